"""Faults, each followed by a check of what must hold. They need root, and a network namespace of their own."""
