"""Running the work: the tick, lanes and process control."""
