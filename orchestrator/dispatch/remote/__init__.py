"""Running tasks on several hosts.

A runner is one `triago worker` process. Dispatchers send it runs, and it starts and supervises a worker (the agent's
process) for each. Stored data and JSON output call a runner a "station".
"""
