"""Measures the planner on cases with gold graphs."""
