"""Longer pieces of work on the command line. Each runs on a site of its own, and gives one figure for each line."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from statistics import median
from typing import Any

import apsw
import psutil

from benchmarks import model, registry, runs
from benchmarks.inputs import Inputs
from benchmarks.programs import Program
from benchmarks.site import Site, check
from benchmarks.table import duration
from tests.support.github import programs
from tests.support.github.server import GitHub
from tests.support.postgres import running_cluster

_EPICS = 8
_QUIET_SECONDS = 4


@dataclass(frozen=True)
class Workload:
    name: str
    lines: tuple[str, ...]
    measure: Callable[[Site], list[str]]
    sizes: tuple[int, ...]
    hermes: bool = False
    is_default: bool = True

    def figures(self, program: Program, inputs: Inputs, size: int) -> list[str]:
        with Site(program, inputs, size) as site:
            return self.measure(site)


def _small_board(site: Site) -> list[str]:
    site.fill(site.size)

    def create() -> tuple[float, str]:
        seconds, said = site.timed("create", "Add CSV export for invoices", "--triage", "--json")
        return seconds, json.loads(said)["id"]

    def saying(text: str, *words: str) -> float:
        seconds, said = site.timed(*words)
        check(text in said, f"{words} did not say {text}: {said[:600]}")
        return seconds

    creates, ids = zip(*(create() for _ in range(7)), strict=True)
    lists = [saying(one, "list") for one in ids]
    shows = [saying("Add CSV export", "show", one) for one in ids]
    plans = [saying('"ok": true', "decompose", one, "--json") for one in ids[:5]]
    check(site.value("SELECT COUNT(*) FROM tasks WHERE title = 'Do the api'") == len(plans), "A plan is missing.")
    statuses = [] if site.program.is_hermes else [saying("call", "status") for _ in ids]
    return [duration(median(times)) if times else "" for times in (lists, shows, creates, plans, statuses)]


def _triage(site: Site) -> list[str]:
    site.fill(site.size)
    seconds, _ = site.timed("triage", "--all", "--no-model")
    check(site.value("SELECT COUNT(*) FROM triago_assessments") >= site.size // 4, "Too few cards were assessed.")
    return [duration(seconds)]


_WRITERS = {
    True: """from hermes_cli import kanban_db
import sqlite3
db = kanban_db.connect()
assert db.execute("PRAGMA synchronous").fetchone()[0] == 2
def add():
    # With several writers it raises this now and then, after a commit that did succeed.
    try:
        kanban_db.create_task(db, title="A task", assignee="default")
    except sqlite3.DatabaseError as error:
        assert "torn-extend" in str(error), error
""",
    False: """from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home
opened = Board.locate(Home.locate()).write()
store = opened.__enter__()
def add():
    create(store, NewTask("A task", assignee="default"))
""",
}
_TOGETHER = """import sys, time
print(flush=True)
input()
began = time.time()
for _ in range(int(sys.argv[1])):
    add()
print(began, time.time())
"""


def _writers(site: Site) -> list[str]:
    """Through each program's own library, with an fsync for every commit."""
    preamble, pipe = _WRITERS[site.program.is_hermes], subprocess.PIPE
    site.shell(site.program.python, "-P", "-c", preamble)
    command = [str(site.program.python), "-P", "-c", preamble + _TOGETHER, str(site.size // 4)]

    def rate() -> float:
        writers = [subprocess.Popen(command, env=site.environment, stdin=pipe, stdout=pipe) for _ in range(4)]
        check(all(one.stdout and one.stdout.readline() for one in writers), "A writer did not start.")
        for writer in writers:
            assert writer.stdin
            os.write(writer.stdin.fileno(), b"\n")
        moments = [float(word) for writer in writers for word in writer.communicate()[0].split()]
        check(len(moments) == 8, "A writer failed.")
        return site.size / (max(moments) - min(moments))

    # Unless someone else keeps the board open, Hermes's writers lose each other's commits.
    with closing(apsw.Connection(str(site.home / "kanban.db"))) as observer:
        before = observer.execute("SELECT COUNT(*) FROM tasks").get
        rates = [rate() for _ in range(3)]
        check(observer.execute("SELECT COUNT(*) FROM tasks").get == before + 3 * site.size, "Tasks were lost.")
    return [f"{median(rates):,.0f}"]


def _first_search(site: Site, *, on_server: bool = False) -> list[str]:
    site.fill(site.size)
    wanted = json.loads(site.run("create", "Feed the quokka", "--triage", "--hold", "--json"))["id"]
    if on_server:
        cluster = site.enter_context(running_cluster())
        site.environment["TRIAGO_DATABASE_URL"] = site.enter_context(cluster.database())
        site.shell(site.program.executable, "migrate")
    with site.started("daemon") as daemon:
        process = psutil.Process(daemon.pid)

        started = time.perf_counter()
        # The daemon rests for a few seconds before it indexes.
        site.until(lambda: process.cpu_percent(_QUIET_SECONDS) < 2)
        settling = time.perf_counter() - started - _QUIET_SECONDS
        seconds, said = site.timed("list", "--search", "quokka")
    check(wanted in said, f"The card was not found: {said[:600]}")
    return [f"{duration(seconds)}, after {settling:.0f} s"]


def _document(site: Site) -> list[str]:
    def reply(request: dict[str, Any]) -> str:
        listed = re.findall(r"<requirements>\n(.*?)</requirements>", request["messages"][-1]["content"], re.DOTALL)
        ids, number = re.findall(r"^L\d+", "".join(listed), re.MULTILINE), len(site.model.requests)
        parts = _EPICS if number == 1 else 2
        shares = [ids[len(ids) * part // parts : len(ids) * (part + 1) // parts] for part in range(parts)]
        tasks = [model.task(f"k{number}x{part}") | {"covers": share} for part, share in enumerate(shares)]
        return json.dumps(
            {"rationale": "By area.", "tasks": [one | {"epic": True} for one in tasks] if number == 1 else tasks}
        )

    site.model.script = reply
    (site.folder / "PRD.md").write_text(site.inputs.document(site.size, _EPICS), encoding="utf-8")
    seconds, said = site.timed("plan", "PRD.md")
    sent = ["".join(str(one["content"]) for one in request["messages"]) for request in site.model.requests]
    check(len(sent) == 1 + _EPICS and "approve" in said, f"{len(sent)} requests gave no tree: {said[-600:]}")
    shared = commonprefix(sent[1:])  # noqa: RUF071
    return [duration(seconds), f"{sum(map(len, sent)):,}", f"{len(shared):,}"]


def _github(site: Site) -> list[str]:
    github = site.enter_context(GitHub(site.scratch / "github"))  # type: ignore[no-untyped-call]
    gh = programs.install(github.folder, github.port)  # type: ignore[no-untyped-call]
    site.environment |= gh | {"PATH": f"{github.folder / 'bin'}{os.pathsep}{site.environment['PATH']}"}
    site.shell("sh", "-ec", "git init -qb main; git commit -q --allow-empty -m Start")
    github.repo.connect(site.folder)
    site.make_project()
    task = json.loads(site.run("create", "Add a file", "--json"))["id"]
    site.run("claim", task)
    Path(site.value("SELECT workspace_path FROM tasks"), "new.txt").write_text("New\n")
    site.run("complete", task, "--summary", "Done")
    opening, _ = site.timed("pr", task)
    check(len(github.repo.pulls) == 1, "No pull request was opened.")
    site.run("project", "--tracker", "github")
    for _, issue in site.inputs.numbered(site.size):
        github.repo.file_issue(issue["title"][:250], issue["body"])
    syncs = [site.timed("sync")[0] for _ in range(2)]
    check(site.value("SELECT COUNT(*) FROM tasks") == 1 + site.size, "An issue has no card.")
    return list(map(duration, [*syncs, opening]))


def _formats(site: Site) -> list[str]:
    times = []
    for path in site.inputs.exports:
        seconds, said = site.timed("import", path, "--include-closed", "--json")
        report = json.loads(said)
        check(report["tasks"] or report["already_there"], f"{path.name} gave no card.")
        times.append(seconds)
    return [duration(max(times)) if times else ""]


WORKLOADS = [
    Workload(
        "commands",
        tuple(f"`{verb}`, 30 cards" for verb in ("list", "show", "create", "decompose", "status")),
        _small_board,
        (30,),
        hermes=True,
    ),
    Workload("writers", ("Creates a second, from four processes",), _writers, (1200,), hermes=True),
    Workload("backlog", ("`triage --all --no-model`, 1,000 / 10,000 cards",), _triage, (1000, 10_000)),
    Workload(
        "chain",
        ("One step of a chain of 20 / 200 tasks", "The whole chain's CPU time", "Merging the chain"),
        runs.chain,
        (20, 200),
    ),
    Workload("reaction", ("From a completion to the next worker's start",), runs.reaction, (7,)),
    *(
        Workload(tool.name, (f"Sandboxed set-up with {tool.name}: downloads; one step",), runs.set_up(tool), (2,))
        for tool in (registry.UV, registry.NPM)
    ),
    Workload(
        "index", ("First search of 10,000 / 100,000 cards, once a daemon is idle",), _first_search, (10_000, 100_000)
    ),
    Workload(
        "index-postgres",
        ("The same on PostgreSQL",),
        lambda site: _first_search(site, on_server=True),
        (10_000, 100_000),
        is_default=False,
    ),
    Workload(
        "document",
        ("Plan a 100 kB / 1 MB document as eight epics", "Characters sent", "The start that the epics' requests share"),
        _document,
        (100_000, 1_000_000),
    ),
    Workload("investigate", ("Investigate a bug",), runs.investigation, (1,)),
    Workload(
        "github",
        ("First `sync` of 100 / 1,000 issues", "A `sync` with no news", "Open a pull request"),
        _github,
        (100, 1000),
    ),
    Workload("hosts", ("Tasks a second through two runners on PostgreSQL",), runs.on_hosts, (30,), is_default=False),
    Workload("formats", ("Import the slowest of the trackers' exports",), _formats, (1,)),
]
