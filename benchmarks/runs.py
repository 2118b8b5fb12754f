"""The workloads in which workers run. Each worker is a shell command that ends at once."""

import json
import shlex
import time
from collections.abc import Callable
from statistics import median

import psutil

from benchmarks import registry
from benchmarks.site import Site, check
from benchmarks.table import duration
from tests.support.postgres import running_cluster

_EDITS = "echo done >$HERMES_KANBAN_TASK.txt; triago complete --summary Done"
_TEST = "import unittest\\nclass Sum(unittest.TestCase):\\n    def test_it(self): self.assertEqual(1 + 1, %s)\\n"


def _cpu() -> float:
    """The whole machine's but for this process's, since a daemon does not wait for all that it starts."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - time.process_time()


def _run_chain(site: Site, tasks: int, *flags: str, first: str = "true") -> tuple[str, float, float]:
    """A daemon runs a plan whose tasks each wait for the last. Gives its root, the seconds, and the CPU's seconds."""
    site.run("profile", "set", "backend", "--command", shlex.join(["sh", "-ec", f"{first}; {_EDITS}"]), *flags)
    root, chain = site.add("The plan", assignee="backend"), list[str]()
    for number in range(tasks):
        chain.append(site.add(f"Step {number}", assignee="backend", part_of=root, parents=chain[-1:]))

    def is_done() -> bool:
        check(not site.value("SELECT COUNT(*) FROM tasks WHERE status = 'blocked'"), "A task is blocked.")
        return not site.value("SELECT COUNT(*) FROM tasks WHERE status != 'done'")

    started, used = time.perf_counter(), _cpu()
    with site.started("daemon"):
        site.until(is_done, every=0.1)
        seconds = time.perf_counter() - started
    return root, seconds, _cpu() - used


def chain(site: Site) -> list[str]:
    site.clone(site.inputs.repositories[0])
    site.make_project()
    root, seconds, cpu = _run_chain(site, site.size)
    merging, _ = site.timed("merge", root)
    check(len(list(site.folder.glob("t_*.txt"))) == site.size + 1, "The merge lacks a task's file.")
    return [duration(seconds / (site.size + 1)), duration(cpu), duration(merging)]


def set_up(tool: registry.Tool) -> Callable[[Site], list[str]]:
    def measure(site: Site) -> list[str]:
        site.needs(tool.name)
        site.clone(site.inputs.repositories[0])
        downloads = site.enter_context(registry.depended_on(site, tool))
        site.run("profile", "set", "backend", "--command", "true", "--sandbox")
        site.make_project("--setup", tool.setup)
        _, seconds, _ = _run_chain(site, site.size, first=tool.uses)
        return [f"{len(downloads)}; {duration(seconds / (site.size + 1))}"]

    return measure


def reaction(site: Site) -> list[str]:
    site.run("profile", "set", "backend", "--command", "sh -c 'date +%s.%N; triago complete --summary Done'")

    def once(number: int) -> float:
        first = site.add("First")
        second = site.add("Second", assignee="backend", parents=[first])
        # An uneven pause, so that the rounds do not fall in step with the daemon's polling.
        time.sleep(0.1 + number / 100)
        began = time.time()
        site.ask("PATCH", f"/tasks/{first}", status="done", summary="Done")
        site.until(lambda: site.value("SELECT status FROM tasks WHERE id = :id", id=second) == "done", every=0.1)
        return float((site.home / f"kanban/logs/{second}.log").read_text().split()[0]) - began

    with site.started("daemon"):
        return [duration(median(map(once, range(site.size))))]


def investigation(site: Site) -> list[str]:
    site.clone(site.inputs.repositories[0])
    site.shell("sh", "-ec", f"printf '{_TEST}' 2 >tests/test_sum_old.py; git add -A; git commit -qm Test")
    site.run("--board", "default", "project", "--check", "python -B -m unittest discover -s tests -p 'test_sum_*.py'")
    report = shlex.join(["triago", "complete", "--summary", "Tried", "--metadata", '{"reproduced": true}'])
    script = f"printf '{_TEST}' 3 >tests/test_sum_new.py; {report}"
    site.run("profile", "set", "backend", "--command", shlex.join(["sh", "-ec", script]))
    card = json.loads(site.run("create", "The sum is wrong", "--triage", "--assignee", "backend", "--json"))["id"]
    seconds, said = site.timed("triage", "--investigate", card)
    check(f"{card}  reproduced" in said, said[:600])
    return [duration(seconds)]


def on_hosts(site: Site) -> list[str]:
    cluster = site.enter_context(running_cluster(durable=True))
    site.environment["TRIAGO_DATABASE_URL"] = site.enter_context(cluster.database())
    site.run("profile", "set", "backend", "--command", "triago complete --summary Done")
    for _ in range(site.size):
        site.add("Work", assignee="backend")
    started = time.perf_counter()
    with site.started("daemon"), site.started("worker"), site.started("worker"):
        site.until(lambda: site.api.get("/stats").json()["by_status"].get("done") == site.size, every=0.1)
        return [f"{site.size / (time.perf_counter() - started):.1f}"]
