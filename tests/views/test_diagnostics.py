"""A whole board's diagnostics look only at suspects, and must find what looking at every task finds."""

import random

from orchestrator.board.situation import Situation
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Status, Task
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.diagnostics import diagnose, diagnose_each

EVENTS = """blocked gave_up commented unblocked completed edited
            completion_blocked_hallucination suspected_hallucinated_references"""
OUTCOMES = [*map(RunOutcome, ["crashed", "crashed", "spawn_failed", "completed", "uncollected"])]
NOW = 1_000_000


def test_no_task_in_trouble_is_passed_over(board):
    chance, ids = random.Random(1), [f"t_{number}" for number in range(600)]

    def moment():
        return chance.choice([1, NOW])

    with board.write(moment) as store, store.transaction():
        for number, task_id in enumerate(ids):
            status, kind = chance.choice([*Status, "blocked", "todo", "done"]), chance.choice(["scratch", "worktree"])
            failures = {"consecutive_failures": chance.randrange(4), "last_failure_error": "Oops"}
            store.tasks.insert(task := Task(task_id, "A", status, moment(), workspace_kind=kind, **failures))
            if number:
                store.links.add(other := chance.choice(ids[:number]), task_id)
                store.parts.add(other, task_id)
                for event in chance.sample(EVENTS.split(), 3):
                    store.events.add(task_id, event, {"parent": other})
                    if event == "commented":
                        store.comments.add(task_id, "user", "Seen")
                store.progress.record(task_id, conflict=chance.choice(["a", None]), lacks_work_of=other)
            for outcome in chance.sample(OUTCOMES, chance.randrange(3)):
                store.runs.close(store.runs.open(task), outcome)
            if chance.random() < 0.1:
                store.holds.put(task_id, chance.choice(["", "stop", "limit", "approval"]))
    with board.write(lambda: NOW) as store, store.snapshot():
        found = diagnose(situation := Situation(board, store))
        assert found == diagnose_each(situation, store.tasks.matching(TaskFilter()))
    assert len({one.code for one in found}) == 16
