"""Running the work: the tick, lanes, workspaces and process control."""
