"""A worker that runs again is told of the cards that it added, and cannot add them twice."""

import pytest


@pytest.fixture
def run(triago, team, monkeypatch):
    """One run of a task, which adds a card for each list of arguments and is then lost. Returns the cards' ids."""

    def adds(task, *cards):
        run_id = triago("claim", task, "--json").json["run_id"]
        with monkeypatch.context() as worker:
            for name, value in {"KANBAN_TASK": task, "KANBAN_RUN_ID": str(run_id), "PROFILE": "backend"}.items():
                worker.setenv(f"HERMES_{name}", value)
            ids = [triago.create(*card) for card in cards]
        triago("reclaim", task)
        return ids

    return adds


DOCS = ("Document the flag", "--assignee", "writer", "--body", "In the guide.")


def test_a_retry_is_told_of_its_cards_and_gets_them_back(triago, run):
    task = triago.create("Add a flag", "--assignee", "backend")
    assert "earlier runs" not in triago("context", task).out
    (card,) = run(task, DOCS)
    assert f"- Document the flag ({card}, writer, ready)" in triago("context", task).out
    reworded = ("document  the Flag", "--assignee", "writer", "--body", "And in the README.")
    assert run(task, DOCS, reworded, reworded) == [card] * 3
    assert [one["body"].rpartition("\n")[2] for one in triago.show(card)["comments"]] == ["And in the README."]
    triago("complete", card)
    assert run(task, DOCS) == [card]
    assert len(triago("list", "--json").json) == 2


def test_what_is_not_a_repeat(triago, run):
    task, other = (triago.create(title, "--assignee", "backend") for title in ("Add a flag", "Other"))
    first = run(task, DOCS, DOCS)
    differing = run(
        task, (*DOCS, "--assignee", "backend"), (*DOCS, "--parent", other), (*DOCS, "--idempotency-key", "k")
    )
    ids = [*first, *differing, *run(other, DOCS)]
    triago("archive", *ids)
    assert len({*ids, *run(task, DOCS)}) == 7


def test_a_judge_may_ask_again_for_what_a_finished_subtask_did_not_do(triago, run):
    root = triago.create("Root", "--assignee", "backend")
    triago("complete", triago.create("Part", "--assignee", "backend", "--part-of", root))
    (first,) = run(root, DOCS)
    triago("complete", first)
    assert run(root, DOCS) != [first]
