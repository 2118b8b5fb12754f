"""Output that was recorded from the real programs on a scripted model, and trimmed."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "fixtures/agent-output"
# 2026-12-31 20:00 UTC, a Thursday, when the recordings were made.
NOW = 1798747200


def recorded(name):
    return (FOLDER / f"{name}.log").read_bytes()


def records_of(name):
    return [json.loads(line) for line in recorded(name).splitlines()]
