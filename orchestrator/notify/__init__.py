"""Tells subscribers what became of their tasks."""
