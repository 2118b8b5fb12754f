"""Other programs, other askers and kill -9, while a card is being planned."""

import json
import signal
import subprocess
import sys
import threading
import time

import pytest

from orchestrator.domain.problem import Conflict
from orchestrator.planning.apply import Owners, apply
from tests.support.replies import PLAN, SPEC, plan

EDITS = {
    "body": "UPDATE tasks SET body = 'edited' WHERE title = 'Card'",
    "title": "UPDATE tasks SET title = 'Card ' WHERE title = 'Card'",
    "new comment": "INSERT INTO task_comments (task_id, author, body, created_at) "
    "SELECT id, 'default', 'wait!', 1 FROM tasks WHERE title = 'Card'",
    "edited comment": "UPDATE task_comments SET body = 'no, this'",
    "prerequisite": "UPDATE tasks SET body = 'edited' WHERE title = 'Earlier'",
    "link": "DELETE FROM task_links",
    "status": "UPDATE tasks SET status = 'archived' WHERE title = 'Card'",
    "deletion": "DELETE FROM tasks WHERE title = 'Card'",
}


@pytest.mark.parametrize(("verb", "reply"), [("decompose", PLAN), ("specify", SPEC)])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_during_the_call_stands_and_no_plan_is_built(triago, model, verb, reply, edit):
    card = triago.card("Card", "--body", "first", "--parent", triago.create("Earlier"))
    triago("comment", card, "this")
    edited = []

    def edit_then_reply(_):
        triago.sql(EDITS[edit])
        edited.extend(triago.sql("SELECT * FROM tasks"))
        return reply

    model.says(edit_then_reply)
    triago(verb, card, status=1)
    assert triago.sql("SELECT * FROM tasks") == edited
    assert triago.sql("SELECT id FROM triago_plans WHERE state <> 'stale'") == []
    assert triago.sql("SELECT * FROM triago_leases") == []


def test_no_repair_is_paid_for_once_the_card_has_changed(triago, model):
    card = triago.card("Card")
    model.says(lambda _: triago.sql(EDITS["body"]) or plan(), PLAN)
    assert "changed" in triago("decompose", card, status=1).err
    assert len(model.requests) == 1
    triago("decompose", card)
    assert "edited" in model.last_turn


def test_fields_set_during_the_call_are_kept_and_inherited(triago, model):
    card = triago.card()
    model.says(lambda _: triago.sql("UPDATE tasks SET priority = 3, assignee = 'reviewer'") or PLAN)
    first, *_ = triago("decompose", card, "--json").json["child_ids"]
    assert (triago.task(first)["priority"], triago.task(card)["assignee"]) == (3, "reviewer")


@pytest.fixture
def held_call(serve):
    arrived, release = threading.Event(), threading.Event()

    def script(_):
        arrived.set()
        release.wait(60)
        return json.dumps(PLAN)

    yield serve(script), arrived, release
    release.set()


def test_two_decomposes_pay_for_one_call_and_hold_up_no_writer(triago, held_call):
    server, arrived, release = held_call
    card = triago.card()
    with triago.start("decompose", card) as first:
        assert arrived.wait(30)
        assert "already being planned" in triago("decompose", card, status=1).err
        assert "already being planned" in triago("specify", card, status=1).err
        triago.create("Written meanwhile")
        release.set()
        assert first.wait(30) == 0
    assert (len(server.requests), len(triago.show(card)["subtasks"])) == (1, 3)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.one_quick_case
def test_a_stopped_asker_leaves_a_record_and_frees_the_card(triago, held_call, stop):
    _, arrived, release = held_call
    card = triago.card()
    with triago.start("decompose", card, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as first:
        assert arrived.wait(30)
        first.send_signal(stop)
        assert "Traceback" not in first.communicate(timeout=30)[1]
    release.set()
    triago("decompose", card)
    assert triago.outcomes() == ["sent", "ok"]


def test_another_hosts_lease_holds_until_it_expires(triago, model):
    card = triago.card()
    triago.sql("INSERT INTO triago_leases VALUES (?, 'x', 'elsewhere', 1, '', ?)", card, int(time.time()) + 100)
    triago("decompose", card, status=1)
    triago.sql("UPDATE triago_leases SET expires_at = ?", int(time.time()) - 1)
    triago("decompose", card)


# Runs the real command, and kills it just before the first statement that contains a given text.
KILLED_AT = """
import os, sys, apsw
def trace(cursor, sql, values):
    if sys.argv[1] in sql + str(values): os.kill(os.getpid(), 9)
    return True
apsw.connection_hooks.append(lambda connection: connection.set_exec_trace(trace))
from orchestrator.cli.main import main
main(["decompose", sys.argv[2]])
"""


@pytest.mark.parametrize("moment", ["INSERT INTO triago_parts", "INSERT INTO task_links", "'decomposed'", "'promoted'"])
@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_kill_9_inside_the_commit_leaves_nothing_and_the_plan_is_not_paid_for_twice(triago, serve, moment):
    server = serve(lambda _: json.dumps(PLAN))
    card = triago.card()
    tables = "SELECT * FROM tasks; SELECT * FROM task_links; SELECT * FROM task_events; SELECT * FROM triago_parts"
    before = triago.sql(tables)
    assert subprocess.run([sys.executable, "-c", KILLED_AT, moment, card], check=False).returncode == -9
    assert triago.sql(tables) == before
    assert triago.sql("PRAGMA integrity_check") == [("ok",)]
    assert len(triago("decompose", card, "--json").json["child_ids"]) == 3
    assert len(server.requests) == 1


def test_a_stored_plan_applies_only_once(triago, model, board):
    card = triago.card()
    triago("decompose", card)
    with board.write() as store, pytest.raises(Conflict) as refused:
        apply(store, store.plans.live(card), Owners(None, None, "default"), "user")
    assert refused.value.problem.code == "illegal_plan_move"
    assert len(triago("list", "--json").json) == 4
