"""Timings against Hermes Agent. Run them with scripts/benchmark."""
