import json
import signal
import subprocess

import pytest

from tests.support.workers import until


def kinds(triago, *flags):
    return [(one["kind"], one["severity"]) for one in triago("diagnostics", "--json", *flags).json]


def test_boards(triago, home, database):
    triago("boards", "create", "Fixes", "--name", "后端修复", "--switch")
    task = triago.create()
    triago("init", "fixes")
    assert triago("boards", "show", "--json").json["name"] == "后端修复"
    assert database or json.loads((home / "kanban/boards/fixes/board.json").read_text())["name"] == "后端修复"
    listed = triago("boards", "list", "--json").json
    assert [(b["slug"], b["is_current"], b["total"]) for b in listed] == [("default", False, 0), ("fixes", True, 1)]
    assert "1 ready" in triago("boards", "show").out
    triago("boards", "switch", "default")
    triago("show", task, status=1)
    triago("boards", "switch", "nowhere", status=1)
    triago("boards", "create", "../up", status=1)


def test_init_gives_the_starters_an_agent_and_leaves_own_profiles(triago):
    triago("profile", "create", "backend", "--description", "Mine")
    triago("init", "--agent", "claude")
    agents = {profile["name"]: profile["agent"] for profile in triago("profile", "list", "--json").json}
    assert agents == dict.fromkeys(agents, "claude") | {"backend": None}


def test_block_and_unblock_in_bulk(triago):
    first = triago.create()
    second = triago.create("Second", "--parent", first)
    triago("block", first, "need input", "--ids", second)
    assert [(run["outcome"], run["summary"]) for run in triago.show(second)["runs"]] == [("blocked", "need input")]
    triago("unblock", first, second, "--reason", "Use v2")
    assert [triago.status(task) for task in (first, second)] == ["ready", "todo"]
    assert all(text in triago("context", first).out for text in ("need input", "Use v2"))


def test_edit(triago):
    task = triago.create("Old", "--tag", "a")
    triago("edit", task, "--title", "New", "--body", "", "--priority", "2", "--tag", "b", "--untag", "a")
    assert triago.events(task, "edited") == [{"fields": ["title", "body", "tags"]}]
    assert (triago.events(task, "reprioritized"), triago.show(task)["tags"]) == ([{"priority": 2}], ["b"])
    assert "not done" in triago("edit", task, "--title", "Lost", "--result", "x", status=1).err
    triago("complete", task)
    triago("edit", task, "--summary", "Better", "--metadata", '{"a": 1}')
    assert (triago.task(task)["title"], triago.show(task)["latest_summary"]) == ("New", "Better")
    triago("edit", task, status=2)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--sort created", "cab"),
        ("--sort created-desc", "bac"),
        ("--sort priority", "bca"),
        ("--sort title", "abc"),
        ("--sort status", "bca"),
        ("--sort assignee", "acb"),
        ("--sort updated", "cab"),
        ("--sort completed-desc --status done", "ca"),
        ("--search ÉTÉ", "a"),
        ("--search urgent", "c"),
        ("--search %", ""),
    ],
)
def test_sort_and_search(triago, flags, expected):
    c = triago.create("c", "--assignee", "z", "--tag", "urgent")
    a = triago.create("a", "--assignee", "y", "--body", "l'été")
    triago.create("b", "--priority", "1")
    triago("complete", a, c)
    triago.sql("UPDATE tasks SET completed_at = completed_at + 9 WHERE id = ?", c)
    assert "".join(task["title"] for task in triago("list", "--json", *flags.split()).json) == expected


def test_stats_and_assignees(triago, team):
    triago.create("x", "--assignee", "ghost")
    triago("archive", triago.create("y", "--assignee", "backend"))
    stats = triago("stats", "--json").json
    assert (stats["by_status"], stats["by_assignee"]) == ({"ready": 1}, {"ghost": {"ready": 1}})
    assert {"name": "ghost", "on_disk": False, "counts": {"ready": 1}} in triago("assignees", "--json").json


def test_tail_and_watch_follow_other_processes(triago):
    task, other = triago.create("x", "--tenant", "acme"), triago.create()
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    tail = triago.start("tail", task, "--json", **interruptible)
    watch = triago.start("watch", "--tenant", "acme", "--kinds", "commented", "--interval", "0.02", **interruptible)
    assert json.loads(tail.stdout.readline())["kind"] == "created"
    with subprocess.Popen(["head", "-1"], stdin=watch.stdout, stdout=subprocess.PIPE, text=True) as first_line:
        # Nothing shows when watch has begun, so go on until it has seen one.
        until(lambda: [triago("comment", one, "hi") for one in (other, task)] and first_line.poll() is not None)
        assert f"{task} (x)  commented" in first_line.stdout.read()
    assert json.loads(tail.stdout.readline())["task_id"] == task
    for process in (tail, watch):
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=30)[1], process.returncode) == ("", 0)


def test_invented_cards_stop_a_completion_and_invented_references_only_warn(triago):
    task, someone_elses = triago.create("x", "--assignee", "backend"), triago.create("y", "--created-by", "writer")
    triago("complete", task, "--created-card", "t_deadbeef", "--created-card", someone_elses, status=1)
    assert triago.events(task, "completion_blocked_hallucination") == [{"phantom_cards": ["t_deadbeef", someone_elses]}]
    assert (triago.status(task), kinds(triago)) == ("ready", [("hallucinated_cards", "error")])
    triago("complete", task, "--summary", f"See t_deadbeef and {someone_elses}")
    assert triago.events(task, "suspected_hallucinated_references") == [{"phantom_refs": ["t_deadbeef"]}]
    assert (kinds(triago), kinds(triago, "--severity", "error")) == ([("prose_phantom_refs", "warning")], [])


@pytest.mark.sqlite_only
def test_diagnostics_of_repeated_failures(triago, crew):
    crew.hire("exit 1")
    task = crew.task()
    found = [crew.run() and kinds(triago, "--task", task) for _ in range(5)]
    assert found[1:] == [
        [],
        [("repeated_crashes", "error")],
        [("repeated_failures", "error"), ("repeated_crashes", "error")],
        [("repeated_crashes", "critical"), ("repeated_failures", "error")],
    ]
    assert f"-> triago log {task}" in triago("diagnostics").out


def test_diagnostics_of_waiting(triago):
    blocked, abandoned, card = triago.create(), triago.create(), triago.card()
    triago.create("Waiter", "--parent", abandoned)
    triago("block", blocked, "why")
    triago("archive", abandoned)
    assert kinds(triago) == [("stranded_dependant", "error")]
    triago.sql("UPDATE task_events SET created_at = 1; UPDATE tasks SET created_at = 1")
    assert kinds(triago)[1:] == [("stuck_in_blocked", "warning"), ("stuck_in_triage", "warning")]
    triago("comment", blocked, "Looking")
    triago("hold", card)
    assert len(kinds(triago)) == 1


def test_bash_completes_verbs_and_flags(triago):
    script = triago("completion", "bash").out
    function = script.rstrip().splitlines()[-1].split()[-2]

    def completed(*words):
        ask = f'COMP_WORDS=(triago {" ".join(words)}); COMP_CWORD={len(words)}; {function}; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(
            ["bash"], input=f"{script}\n{ask}", capture_output=True, text=True, check=True
        ).stdout.split()

    assert (completed("deco"), completed("dispatch", "--dry")) == (["decompose"], ["--dry-run"])


def test_a_person_can_skip_triage_or_reopen(triago):
    card = triago.card()
    later = triago.create("Later", "--parent", card)
    triago("edit", card, "--status", "ready")
    triago("complete", card)
    assert triago.status(later) == "ready"
    triago("edit", card, "--status", "ready")
    assert (triago.status(later), triago.events(card, "status")) == ("todo", [{"status": "ready"}] * 2)


def test_metadata_too_deep_to_read_back_is_refused(triago):
    task = triago.create()
    assert "100 levels" in triago("complete", task, "--metadata", '{"a":' * 101 + "1" + "}" * 101, status=1).err
    assert triago.status(task) == "ready"
