"""Runs on other hosts. A station is one `triago worker`: it is sent runs, and supervises their processes."""
