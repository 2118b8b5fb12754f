"""The walks of a graph that planning, the guided strategy and the order of a backlog share."""

import pytest

from decomposer import graph


@pytest.mark.parametrize(
    ("needs", "order", "cycle"),
    [
        ({"a": "", "b": "", "c": ""}, "abc", ""),
        ({"a": "c", "b": "", "c": ""}, "cab", ""),
        ({"a": "cb", "b": "d", "c": "d", "d": ""}, "dcba", ""),
        ({"a": "bc", "b": "c", "c": ""}, "cba", ""),
        ({"a": "b", "b": "c", "c": "a", "d": ""}, "cbad", "abca"),
    ],
)
def test_what_a_key_needs_comes_before_it(needs, order, cycle):
    assert graph.needs_first(needs) == list(order)
    assert graph.cycle(needs) == list(cycle)
