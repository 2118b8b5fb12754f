"""Timings of each feature through each door. Run them with scripts/benchmark."""
