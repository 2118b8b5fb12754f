"""Running the work: the tick, lanes, checks and process control."""
