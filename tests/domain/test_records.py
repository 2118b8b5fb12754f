import copy
from dataclasses import asdict, dataclass, field, replace

import pytest

from orchestrator.domain.records import frozen


def observed(declare):
    """All that a caller can see of a record and of its subclass, whose methods are called first."""

    @declare
    class Base:
        name: str
        tags: tuple = field(default_factory=tuple)
        key: str = field(default="", compare=False, repr=False)

    @declare
    class Derived(Base):
        size: int = 0

    derived, base = Derived("a", size=2), Base("a", key="secret")
    with pytest.raises(TypeError, match="size"):
        Base("a", size=2)
    return (
        [repr(derived), repr(base), asdict(derived), asdict(replace(base, name="b"))],
        [derived == Derived("a"), base == Base("a"), base == Derived("a"), copy.deepcopy(derived) == derived],
        [hash(derived), hash(base)],
    )


@pytest.mark.parametrize("slots", [False, True])
def test_a_record_behaves_as_a_frozen_dataclass(slots):
    assert observed(frozen(slots=slots)) == observed(dataclass(frozen=True, slots=slots))
