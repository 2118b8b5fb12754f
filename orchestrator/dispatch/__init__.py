"""Keeping work running: the daemon, its tick, scheduling, supervision, and other hosts.

log_writer, register and worktree_run are processes of a run. Running workers start them by name, so they stay here.
"""
