"""What a worker may do, and what only a person may."""

from contextlib import contextmanager

import pytest

from tests.support.doors import Refused, through


@pytest.fixture
def own(triago, team):
    task = triago.create("Mine", "--assignee", "backend")
    triago("claim", task)
    return task


@pytest.fixture
def as_worker(own, monkeypatch):
    @contextmanager
    def acting():
        with monkeypatch.context() as patch:
            patch.setenv("HERMES_KANBAN_TASK", own), patch.setenv("HERMES_KANBAN_RUN_ID", "1")
            yield

    return acting


def everything(triago, home):
    files = {path: path.read_bytes() for path in home.rglob("*") if path.is_file() and "kanban.db" not in path.name}
    return files, triago.sql("SELECT * FROM tasks ORDER BY id"), triago.sql("SELECT COUNT(*) FROM task_events")


@pytest.mark.parametrize(
    "command",
    [
        "assign OTHER writer",
        "reassign OTHER writer",
        "hold OTHER",
        "release OTHER",
        "link OWN OTHER",
        "unlink OWN OTHER",
        "edit OTHER --title Mine",
        "edit OWN --check true",
        "block OTHER Stuck",
        "complete OTHER",
        "claim OTHER",
        "retry OTHER",
        "archive OTHER",
        "archive OWN",
        "reclaim OWN",
        "reassign OWN writer --reclaim",
        "approve OTHER",
        "specify OTHER",
        "decompose OTHER",
        "replan OTHER",
        "comment OWN --author someone Approved",
        "create Next --created-by someone",
        "import -",
        "reject OTHER",
        "undo OTHER",
        "notify-subscribe OTHER --platform telegram --chat-id 1",
        "notify-unsubscribe OTHER --platform telegram --chat-id 1",
        "config set kanban.plan_approval never",
        "profile create intruder",
        "profile set backend --command true",
        "profile describe backend --text Everything",
        "profile describe backend --auto",
        "profile delete writer",
        "init --agent codex",
        "boards create other",
        "boards switch default",
        "prompts copy worker.md",
        "dispatch",
        "daemon",
        "gc",
        "doctor",
        "attach",
    ],
)
def test_a_worker_is_refused_and_nothing_changes(triago, team, own, as_worker, command, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    other = triago.create("Other")
    before = everything(triago, team)
    with as_worker():
        refusal = triago(*command.replace("OTHER", other).replace("OWN", own).split(), status=1).err
    assert (f"worker of {own}" in refusal, everything(triago, team)) == (True, before)


def test_a_worker_arranges_the_cards_that_it_added(triago, as_worker):
    with as_worker():
        first, second = triago.create("First"), triago.create("Second")
        triago("assign", first, "writer"), triago("link", first, second), triago("hold", second)
    shown = triago.show(second)
    assert (triago.task(first)["assignee"], shown["parents"], shown["held"]) == ("writer", [first], True)


@through("cli", "mcp")
def test_a_worker_cannot_make_another_task_wait(triago, door, own, as_worker):
    other = triago.create("Other")
    with as_worker(), pytest.raises(Refused, match="Comment on it instead"):
        door.link(own, other)


@through("cli", "mcp")
def test_a_worker_cannot_invent_an_assignee(door, as_worker):
    with as_worker(), pytest.raises(Refused, match="must be one of"):
        door.create(assignee="ghost")


@through("cli", "mcp")
def test_a_worker_whose_run_is_over_changes_nothing(triago, team, door, own, as_worker):
    with as_worker():
        made = door.create()
        door.comment(own, "In time"), door.complete(own)
    before = everything(triago, team)
    for late in (lambda: door.comment(own, "Late"), door.create, lambda: door.link(own, made), lambda: door.block(own)):
        with as_worker(), pytest.raises(Refused, match="is over"):
            late()
    assert everything(triago, team) == before


def test_a_worker_that_names_another_board_is_refused(triago, as_worker):
    triago("boards", "create", "other")
    with as_worker():
        assert "only its own board" in triago("--board", "other", "create", "Next", status=1).err
    assert len(triago("list", "--json").json) == 1


def test_a_judge_does_not_gain_a_persons_task_through_its_idempotency_key(triago, model, monkeypatch):
    nightly, planned = triago.create("Nightly", "--idempotency-key", "nightly"), triago("plan", "x", "--json").json
    triago("complete", *planned["child_ids"]), triago("claim", planned["task_id"])
    monkeypatch.setenv("HERMES_KANBAN_TASK", planned["task_id"])
    assert triago.create("Gap", "--idempotency-key", "nightly") == nightly
    assert (triago.show(nightly)["root"], triago.show(nightly)["children"]) == (None, [])


@through("cli", "mcp")
def test_a_reviewer_cannot_get_past_a_refused_verdict_by_leaving_it_out(triago, door, own, as_worker):
    with as_worker():
        for report in ({"metadata": {"verdict": "needs work"}}, {}):
            with pytest.raises(Refused, match="pass or fail"):
                door.complete(own, **report)
        door.complete(own, verdict="fail")
    assert triago.status(own) == "blocked"
