"""What a person meets at a terminal: help, suggestions, short ids, the outline of `list`, and colour."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from orchestrator.cli.main import build_parser


def on_a_terminal(*words, **variables):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name} | {"TERM": "xterm"}
    command = [sys.executable, "-P", "-m", "orchestrator", *words]
    with subprocess.Popen(command, stdout=theirs, env=environment | variables):
        os.close(theirs)
        printed = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while block := os.read(ours, 4096):
                printed += block
    os.close(ours)
    return printed.decode().replace("\r\n", "\n")


def with_ids(triago, *ids):
    for task_id in ids:
        triago.sql("UPDATE tasks SET id = ? WHERE id = ?", task_id, triago.create(f"Title of {task_id}"))


def test_help_fits_one_screen_and_every_verb_is_one_step_away(triago):
    short, full = triago("--help").out, triago("help").out
    assert (len(short.splitlines()) <= 24, max(map(len, short.splitlines())) <= 80) == (True, True)
    assert len(re.findall(r"^  \w", short, re.MULTILINE)) == 12
    verbs = build_parser()._subparsers._group_actions[0].choices
    assert set(re.findall(r"^  (\S+)", full, re.MULTILINE)) == set(verbs) - {"help", "ls"}
    assert triago("help", "profile", "set").out == triago("profile", "set", "--help").out


@pytest.mark.parametrize(
    ("words", "guess"), [(["aprove"], "approve"), (["LIST"], "list"), (["add"], "create"), (["boards", "lst"], "list")]
)
def test_a_mistyped_verb_gets_a_suggestion(triago, words, guess):
    said = triago(*words, status=2).err
    assert (f"Did you mean {guess}" in said, len(said.splitlines()), "notify" in said) == (True, 1, False)


def test_a_unique_prefix_of_an_id_is_enough(triago):
    with_ids(triago, "t_3fa00001", "t_3fb00002", "t_90000003")
    assert [triago.task(written)["id"] for written in ("3fa", "t_3fa", "3FA", "3fa00001")] == ["t_3fa00001"] * 4
    triago("link", "3fa", "9"), triago("block", "3fb", "Stuck")
    assert (triago.show("9")["parents"], triago.status("3fb")) == (["t_3fa00001"], "blocked")
    assert "unknown task id 77" in triago("show", "77", status=1).err
    # Last, because the new task's random id could begin like the others.
    assert triago.show(triago.create("Next", "--parent", "9"))["parents"] == ["t_90000003"]


def test_an_ambiguous_prefix_names_the_candidates_and_changes_nothing(triago):
    with_ids(triago, "t_3fa00001", "t_3fb00002", "t_90000003")
    said = triago("archive", "9", "3f", status=1).err
    assert ("Title of t_3fa00001" in said, "t_3fb00002" in said, triago.status("9")) == (True, True, "ready")
    assert "unknown task id" in triago("archive", "t_", status=1).err


def test_a_workers_reason_is_never_read_as_an_id(triago, monkeypatch):
    with_ids(triago, "t_a0000001", "t_b0000002")
    monkeypatch.setenv("HERMES_KANBAN_TASK", "t_b0000002")
    assert "cannot block t_a0000001" in triago("block", "a000", "Meant for that one", status=1).err
    triago("block", "a", "key", "is", "missing")
    assert triago.events("b", "blocked") == [{"reason": "a key is missing"}]


def test_priority_desc_reverses_the_priorities_as_in_hermes(triago):
    ids = [triago.create("A task", "--priority", priority) for priority in ("5", "0", "9", "0")]
    listed = triago("list", "--json", "--sort", "priority-desc").json
    assert [task["id"] for task in listed] == [ids[1], ids[3], ids[0], ids[2]]


def test_a_terminal_shows_subtasks_under_their_root_and_marks_holds_and_a_pipe_does_not(triago, model):
    root, other = triago.card("Root"), triago.create("Other")
    subtasks = triago("decompose", root, "--json").json["child_ids"]
    triago("hold", root)
    lines = on_a_terminal("list", NO_COLOR="1").splitlines()
    assert [line.split()[0] for line in lines] == [root, *subtasks, other]
    assert [("(held)" in line, "  - " in line) for line in lines[:4]] == [(True, False), *[(True, True)] * 3]
    assert "(held)" not in lines[4]
    piped = triago("list").out
    assert ([line.split()[0] for line in piped.splitlines()], "(held)" in piped) == ([root, other, *subtasks], False)


@pytest.mark.parametrize("verb", ["list", "show"])
def test_colour_is_ours_alone_and_only_on_a_terminal_that_wants_it(triago, verb):
    task = triago.create()
    triago.sql("UPDATE tasks SET title = ?", "Sly \x1b[5m title")
    words = [verb, task] if verb == "show" else [verb]
    coloured, plain = on_a_terminal(*words), on_a_terminal(*words, NO_COLOR="1")
    assert ("\x1b[33mready" in coloured, "\x1b[5m" in coloured, "\x1b" in plain) == (True, False, False)
    assert re.sub(r"\x1b\[\d+m", "", coloured) == plain == triago(*words).out


def test_columns_line_up_after_wide_characters(triago):
    triago.create("One", "--assignee", "設計"), triago.create("Two", "--assignee", "abcd")
    first, second = on_a_terminal("list", NO_COLOR="1").splitlines()
    assert (first.endswith("設計  One"), second.endswith("abcd  Two")) == (True, True)


def test_planning_a_task_that_is_not_in_triage_says_how_to_get_it_there(triago):
    task = triago.create()
    assert f"triago edit {task} --status triage" in triago("decompose", task, status=1).err


def test_windows_gets_one_line_and_no_traceback():
    script = (
        "import sys; sys.modules['fcntl'] = None; from orchestrator.cli.main import run; sys.platform = 'win32'; run()"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, "WSL" in done.stderr, len(done.stderr.splitlines())) == (1, True, 1)
