"""Telling secrets from other variables, and masking them in text."""
