"""One function for each verb that changes something. The CLI, REST, MCP and chat write only through these.

Each takes the board or home and then the actor, checks that the actor may do it, and returns plain values.
"""
