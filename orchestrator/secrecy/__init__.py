"""Recognising secrets, and masking them. All text that leaves the machine passes `gate.Gate`."""
