"""For every status and destination, the move that a person is shown is the move that is made."""

from itertools import product

import pytest

from orchestrator.board import moves
from orchestrator.board.completion import Report
from orchestrator.board.holds import hold
from orchestrator.domain.plan import PlanState
from orchestrator.domain.problem import Problem, TriagoError
from orchestrator.domain.task import PERSON, Status
from orchestrator.operations import completing, runs, tasks
from orchestrator.operations.patching import Destination, Patch, patch

PLAN = {"verb": "specify", "basis": "", "content": '{"tasks": []}', "model": "m", "author": "user"}
# Each state is reached by moves. A person cannot make the last three, so they are written as Hermes would.
PATHS = ["triage", "todo", "ready", "running", "blocked", "done", "archived", "done archived"]
FOREIGN = ["scheduled", "review", "paused"]


def create(board, **fields):
    return tasks.create(board, PERSON, tasks.NewTask("A task", **fields)).task.id


def move(board, card, status, stay=False):
    return patch(board, PERSON, card, Patch(to=Destination(status, stay=stay))).task


def add_prerequisite(board, store, card):
    tasks.link(board, PERSON, create(board), card)


def add_plan(board, store, card):
    """A planned card with no assignee must wait for one."""
    with store.transaction():
        store.plans.move(store.plans.propose(card, **PLAN, waits_because=None), PlanState.LIVE)


def add_proposal(board, store, card):
    with store.transaction():
        store.plans.propose(card, **PLAN, waits_because="you wrote it")


def add_hold(board, store, card):
    hold(store, card, "user")


def check_move(board, store, card, target):
    before = store.tasks.get(card)
    route = moves.decide(store, before, target)
    if isinstance(route, Problem):
        with pytest.raises(TriagoError) as refused:
            move(board, card, target, stay=True)
        assert (refused.value.problem.code, store.tasks.get(card)) == (route.code, before)
        return
    said = "\n".join(moves.effects(store, before, route))
    was_held, had_proposal = store.holds.has(card), bool(store.plans.proposal(card))
    after = move(board, card, target, stay=True)
    happened = after.status, store.holds.has(card), had_proposal and not store.plans.proposal(card)
    assert happened == (route.arrival, was_held or route.holds, "proposal is dropped" in said), (before.status, target)
    assert after.status == target or route.detour in said.split("\n")
    assert ("It is finished." in said) == (before.finished and not after.closed), (before.status, target)


@pytest.mark.parametrize("circumstance", [None, add_prerequisite, add_plan, add_proposal, add_hold])
def test_what_is_shown_is_what_happens(board, circumstance):
    create(board)
    with board.kept_open() as board, board.write() as store:
        for path, target in product([*PATHS, *FOREIGN], Status):
            card = create(board)
            for status in path.split():
                if status in FOREIGN:
                    with store.transaction():
                        store._db.update("tasks", card, status=status)
                else:
                    move(board, card, status)
            if circumstance:
                circumstance(board, store, card)
            if store.tasks.get(card).status != target:
                check_move(board, store, card, target)


@pytest.mark.parametrize("target", [Status.TODO, Status.READY, Status.RUNNING])
def test_a_failed_review_says_that_its_work_goes_back(board, target):
    work = create(board, assignee="backend")
    review = create(board, assignee="reviewer", parents=[work])
    with board.write() as store:
        while store.tasks.get(review).status != Status.BLOCKED:
            runs.claim(board, PERSON, work)
            completing.complete(board, PERSON, work, Report("Done"))
            runs.claim(board, PERSON, review)
            completing.complete(board, PERSON, review, Report("Wrong", metadata={"verdict": "fail"}))
        check_move(board, store, review, target)
        assert store.tasks.get(work).finished == (target == Status.RUNNING)


def test_a_running_root_with_a_new_subtask_says_that_it_will_not_be_done(board):
    root = create(board)
    move(board, root, Status.RUNNING)
    create(board, part_of=root)
    with board.write() as store:
        check_move(board, store, root, Status.DONE)
        assert store.tasks.get(root).status == Status.TODO
