"""A problem's sentence, its remedies, and the cards that it names."""

import pytest

from orchestrator.domain.problem import Conflict, Problem, Remedy, UnknownTask, problem_of, titled
from orchestrator.domain.task import Task

ROOF = Task("t_0000000a", "Roof {0}", "ready", 0)
SHOW = Remedy("show", (ROOF.id,), purpose="To see why")


@pytest.mark.parametrize(
    ("pieces", "printed"),
    [
        (["It waits"], "It waits"),
        (["It waits", SHOW], "It waits. To see why: triago show t_0000000a"),
        (["It said: well...", SHOW, SHOW], "It said: well... To see why: triago show t_0000000a"),
        (["Why?", Remedy("doctor"), Remedy("", rest="Or wait")], "Why? Run: triago doctor. Or wait"),
        (["It failed:\nline 1", SHOW], "It failed:\nline 1\nTo see why: triago show t_0000000a"),
        (["Not merged: ", Conflict(ROOF, " waits.", SHOW)], f"Not merged: t_0000000a waits. {SHOW.advice}"),
    ],
)
def test_a_terminal_gets_the_sentence_and_then_the_commands(pieces, printed):
    assert str(Problem.of("any", *pieces)) == printed


def test_only_the_cards_that_a_problem_names_become_titles():
    quoted = f"{ROOF.title} ({ROOF.id}) is late. Run `triago unblock {ROOF.id}`."
    problem = Problem.of("any", ROOF, " waits for ", titled(ROOF), f": {quoted}")
    assert problem.sentence == f"t_0000000a waits for Roof {{0}} (t_0000000a): {quoted}"
    assert problem.plain == f"“Roof {{0}}” waits for “Roof {{0}}”: {quoted}"
    assert problem.remedies == ()


@pytest.mark.parametrize(
    ("error", "code"),
    [(UnknownTask("t_1"), "unknown_task"), (Conflict("No", code="busy"), "busy"), (OSError("full"), "os_error")],
)
def test_every_error_has_a_code(error, code):
    assert problem_of(error).code == code
