"""Whole commands, timed from outside. The two programs take turns, each on a scratch home of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from tests.support.scripted_server import serving

_BOARD_SIZE = 30
_WORK = {"api": "backend", "button": "frontend", "help": "writer"}


@dataclass
class Program:
    executable: str
    home: Path

    def __call__(self, *words: str) -> str:
        environment = os.environ | {"HERMES_HOME": str(self.home), "HOME": str(self.home.parent)}
        command = [self.executable, "kanban", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    def card(self) -> str:
        return str(json.loads(self("create", "Add CSV export for invoices", "--triage", "--json"))["id"])

    def timed(self, *words: str, successes: int = 0) -> float:
        started = time.perf_counter()
        out = self(*words)
        seconds = time.perf_counter() - started
        # Hermes exits 0 on failure too.
        if out.count('"ok": true') != successes:
            raise SystemExit(f"{self.executable} failed: {out}")
        return seconds


def plan_reply(request: dict[str, Any]) -> str:
    """The same three tasks, in the form that each program asks for."""
    tasks = [{"title": f"Do the {key}", "body": f"All of the {key}.", "assignee": who} for key, who in _WORK.items()]
    if "response_format" in request:
        ours = [task | {"key": key, "needs": ["api"] * (key != "api")} for key, task in zip(_WORK, tasks, strict=True)]
        return json.dumps({"rationale": "Three parts.", "tasks": ours})
    theirs = [task | {"parents": [0] * (index > 0)} for index, task in enumerate(tasks)]
    return json.dumps({"fanout": True, "rationale": "Three parts.", "tasks": theirs})


def _slow_reply(request: dict[str, Any]) -> str:
    time.sleep(1)
    return plan_reply(request)


def report() -> None:
    executables = [os.environ["HERMES_UNDER_TEST"], str(Path(sys.executable).with_name("triago"))]
    with tempfile.TemporaryDirectory() as scratch, serving(plan_reply) as server:
        programs = [Program(executable, Path(scratch, str(index))) for index, executable in enumerate(executables)]
        for program in programs:
            for name in _WORK.values():
                (program.home / "profiles" / name).mkdir(parents=True)
                (program.home / "profiles" / name / "profile.yaml").write_text(f"description: Does {name} work\n")
            (program.home / "config.yaml").write_text(server.config)
        cards = {program.home: [program.card() for _ in range(_BOARD_SIZE)] for program in programs}

        def compare(name: str, rounds: int, measure: Callable[[Program], float]) -> None:
            times = [[measure(program) for program in programs] for _ in range(rounds)]
            theirs, ours = map(median, zip(*times, strict=True))
            print(f"| {name} | {theirs:.3f} s | {ours:.3f} s | {theirs / ours:.1f} |", flush=True)

        print("| Command | Hermes | Triago | Times faster |\n|---|---|---|---|")
        compare("`list`", 15, lambda program: program.timed("list"))
        compare("`show`", 15, lambda program: program.timed("show", cards[program.home][0]))
        compare("`create`", 15, lambda program: program.timed("create", "A task"))
        server.script = _slow_reply
        sweep = "`decompose --all`, 30 cards, 1 s model"
        compare(sweep, 1, lambda program: program.timed("decompose", "--all", "--json", successes=_BOARD_SIZE))
        server.script = plan_reply
        single = "`decompose`, instant model"
        compare(single, 9, lambda program: program.timed("decompose", program.card(), "--json", successes=1))
