"""The store lets a plan change its state only as the table of moves says."""

from itertools import product

from orchestrator.domain.plan import PLAN_MOVES, PlanState
from orchestrator.domain.problem import Conflict


def test_a_plan_makes_exactly_the_moves_in_the_table(triago, board):
    card, made = triago.card(), set()
    with board.write() as store:
        with store.transaction():
            plan = store.plans.propose(
                card, verb="decompose", basis="", content="{}", model="m", author="user", waits_because=None
            )
        for before, after in product(PlanState, repeat=2):
            triago.sql("UPDATE triago_plans SET state = ?", before.value)
            try:
                with store.transaction():
                    store.plans.move(plan, after)
                made.add((before, after))
            except Conflict:
                pass
            assert store.plans.get(plan.id).state == (after if (before, after) in made else before)
    assert made == {(before, after) for before, targets in PLAN_MOVES.items() for after in targets}
