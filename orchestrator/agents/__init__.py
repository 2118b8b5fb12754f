"""The agent programs as workers: how each one is started, and what its output says.

Every run's log writer imports this package, so it uses only the standard library.
"""
