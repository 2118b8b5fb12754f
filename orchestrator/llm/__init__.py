"""Choosing a model, asking it, repairing its replies and recording what was spent."""
