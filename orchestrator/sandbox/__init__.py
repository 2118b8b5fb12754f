"""What a confined command may touch, and the command line that holds it to that."""
