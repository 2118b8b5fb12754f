"""The ways to hold a conversation with a running agent. Each module has `begin(agent)`, which gives a `Conversation`.

A conversation writes the run's log on standard output, in records that the program's reader knows.
"""
