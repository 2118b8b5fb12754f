"""Time and peak memory of whole commands, as a board and its record of calls grow."""

import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import httpx

from benchmarks.measuring import filled, timed
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.config import KanbanSettings
from orchestrator.planning import daily_limits
from orchestrator.store.tasks import TaskFilter
from orchestrator.web.access import PREFIX

_SIZES = (10_000, 100_000)
_CALLS = (5_000, 50_000)
_ROUNDS = 3
_TRIAGO = str(Path(sys.executable).with_name("triago"))
_MODELS = ("openai:gpt-6-luna", "anthropic:claude-sonnet-5-6", "deepseek:deepseek-chat")


def report() -> None:
    beside_hermes()
    print()
    whole_board_reads()
    print()
    costs()


def whole_board_reads() -> None:
    found: dict[str, list[str]] = {}
    for size in _SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            board = filled(scratch, size)
            for command in ("diagnostics", "list --json", "export"):
                found.setdefault(f"`{command}`", []).append(_command(board, command))
            for route in ("/board", "/export"):
                found.setdefault(f"The server, for `{route}`", []).append(_served(board, route))
    _print_table(found, [f"{size:,} tasks" for size in _SIZES])


def costs() -> None:
    found: dict[str, list[str]] = {}
    for size in _CALLS:
        for days, when in ((100, "over 100 days"), (0, "all today")):
            with tempfile.TemporaryDirectory() as scratch:
                board = with_calls(scratch, size, days)
                for command in ("cost", "cost --json"):
                    found.setdefault(f"`{command}`, {when}", []).append(_command(board, command))
                found.setdefault(f"The check of the daily limits, {when}", []).append(_limit_check(board))
    _print_table(found, [f"{size:,} calls" for size in _CALLS])


def with_calls(scratch: str, size: int, days: int) -> Board:
    """Five calls for each card, with a 5 kB prompt each, spread evenly over the last days."""
    board, chance = filled(scratch, 0), random.Random(1)
    now = moment = time.time()
    with board.write(lambda: moment) as store, store.transaction():
        for number in range(size):
            moment = now - days * 86400 * (1 - number / size)
            if number % 5 == 0:
                card = create(store, NewTask(f"Idea {number}", triage=True))
            call = store.calls.begin(
                task_id=card.id,
                profile=None,
                purpose="decompose",
                model=chance.choice(_MODELS),
                request="word " * 1000,
                automatic=True,
            )
            tokens = {"input_tokens": chance.randrange(1000, 9000), "output_tokens": chance.randrange(100, 2000)}
            store.calls.update(call, outcome="ok", cached_tokens=chance.randrange(1000), **tokens)
    return board


def _command(board: Board, command: str) -> str:
    runs = [timed([_TRIAGO, *command.split()], board.home.environ) for _ in range(_ROUNDS)]
    seconds, megabytes = map(median, zip(*runs, strict=True))
    return f"{seconds:.2f} s, {megabytes:.0f} MB"


def _limit_check(board: Board) -> str:
    rounds = []
    for _ in range(21):
        started = time.perf_counter()
        daily_limits.today(board.home, KanbanSettings(), time.time())
        rounds.append(time.perf_counter() - started)
    return f"{median(rounds) * 1000:.1f} ms"


def _served(board: Board, route: str) -> str:
    """The time of one request, and the peak memory of a server that has answered only that."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {**board.home.environ, "HERMES_DASHBOARD_SESSION_TOKEN": "benchmark"}
    command = [_TRIAGO, "dashboard", "--port", str(port), "--no-open"]
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server,
        httpx.Client(headers={"Authorization": "Bearer benchmark"}, timeout=600, trust_env=False) as client,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    seconds = client.get(f"http://127.0.0.1:{port}{PREFIX}{route}").raise_for_status().elapsed
                    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]
                    return f"{seconds.total_seconds():.2f} s, {int(kilobytes) / 1024:.0f} MB"
                time.sleep(0.1)
            raise RuntimeError("The dashboard did not start.")
        finally:
            server.terminate()


def _print_table(rows: dict[str, list[str]], headings: list[str]) -> None:
    print(f"| What is measured | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}")
    for name, figures in rows.items():
        print(f"| {name} | {' | '.join(figures)} |")


def beside_hermes() -> None:
    """Each program gets a copy of the same board."""
    programs = {"Hermes": os.environ["HERMES_UNDER_TEST"], "Triago": _TRIAGO}
    found: dict[str, dict[tuple[str, int], str]] = {}
    for size in _SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            board = filled(scratch, size)
            with board.read() as store:
                (task,) = store.tasks.matching(TaskFilter(status="todo", limit=1))
            (board.home.root / "config.yaml").write_text("kanban: {auto_decompose: false, max_spawn: 0}\n")
            commands = [["create", "A task"], ["show", task.id], ["stats"], ["dispatch", "--max", "0"], ["list"]]
            for name, executable in programs.items():
                home = shutil.copytree(board.home.root, Path(scratch, name))
                environment = os.environ | {"HERMES_HOME": str(home), "HOME": scratch}
                for words in commands:
                    runs = [timed([executable, "kanban", *words], environment) for _ in range(_ROUNDS)]
                    seconds, megabytes = map(median, zip(*runs, strict=True))
                    found.setdefault(words[0], {})[name, size] = f"{seconds:.2f} s, {megabytes:.0f} MB"
    columns = [(name, size) for name in programs for size in _SIZES]
    print(f"| Command | {' | '.join(f'{name}, {size:,}' for name, size in columns)} |\n|---|---|---|---|---|")
    for verb, figures in found.items():
        print(f"| `{verb}` | {' | '.join(figures[column] for column in columns)} |")
