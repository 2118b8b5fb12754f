import pytest
from hypothesis import given
from hypothesis import strategies as st

from decomposer.graph import faults, stages
from decomposer.plan import PlanTask
from decomposer.routing import mentions
from specifier.card import Card

KEYS = "abcdefg"
graphs = st.dictionaries(st.sampled_from(KEYS), st.lists(st.sampled_from(KEYS), max_size=3), min_size=1)


@st.composite
def acyclic_graphs(draw):
    order = draw(st.permutations(KEYS))
    needs = {key: [other for other in order[:at] if draw(st.booleans())] for at, key in enumerate(order)}
    return dict(sorted(needs.items()))


def tasks_of(needs):
    return [PlanTask(key=key, title=key, body="x", assignee="x", needs=needs[key]) for key in needs]


def can_finish(needs):
    done = set()
    for _ in needs:
        done |= {key for key in needs if set(needs[key]) <= done}
    return done == set(needs)


@given(graphs | acyclic_graphs())
def test_a_graph_passes_exactly_when_it_can_finish(needs):
    assert (faults(tasks_of(needs), max_tasks=12) == []) == can_finish(needs)


@given(acyclic_graphs())
def test_each_task_is_in_the_earliest_stage_that_it_can_be(needs):
    stage_of = {key: number for number, stage in enumerate(stages(needs)) for key in stage}
    assert stage_of == {key: 1 + max((stage_of[need] for need in needs[key]), default=-1) for key in needs}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@Writer, then (@backend).", ["writer", "backend"]),
        ("@backend/@writer(urgent)", ["backend", "writer"]),
        ("请@writer写文档", ["writer"]),
        ("mail me@writer or @writer.io", []),
        ("npm i @backend/api; @backend-old; medium.com/@writer; @stranger", []),
        ("`@writer`\n```\n@backend\n```", []),
        ("``@writer`` and `x`@backend", ["backend"]),
        ("```make``` fails, @backend", ["backend"]),
        ("a stray `\n@backend, see `x`", ["backend"]),
        ("1. Run\n    ```\n    @backend\n    ```\n2. Tell @writer", ["writer"]),
        ("```\ncode\n```\n@backend", ["backend"]),
    ],
)
def test_mentions(text, expected):
    names = ["backend", "writer"]
    assert mentions(Card("x", text), names) == mentions(Card(text), names) == expected
