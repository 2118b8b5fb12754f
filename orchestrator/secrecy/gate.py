"""The one gate for all text that leaves the machine on Triago's account.

It finds the secrets that are known, and those that can be spotted. What is done about them depends on the way out:
`mask` for a text that people read, `placeholders.py` for a model, and `workspaces/outgoing.py` for commits.
"""

from collections.abc import Callable, Iterable, Mapping

from orchestrator.secrecy.masking import Mask
from orchestrator.secrecy.shapes import Kind
from orchestrator.secrecy.spotting import Spot, spots_in

_SUREST_FIRST = {kind: rank for rank, kind in enumerate(Kind)}


class Gate:
    def __init__(self, known: Mapping[str, str]) -> None:
        """`known` maps each known secret to its name."""
        self._known, self._mask = known, Mask(known)

    def knowing(self, more: Mapping[str, str]) -> "Gate":
        return Gate({**self._known, **more})

    def find(self, text: str, path: str = "") -> list[Spot]:
        """The secrets in a text, in order and without overlaps. `path` is the text's file, if it is one."""
        known = (Spot(start, end, Kind.KNOWN, name) for start, end, name in self._mask.places(text))
        return merged([*known, *spots_in(text, path)])

    def mask(self, text: str, path: str = "") -> str:
        """The text with `[NAME]` for each known secret, and `[secret]` for any other. Every line keeps its number."""
        return masked(text, self.find(text, path))


# For text that stays on this machine, or that holds nothing of a person's.
SHAPES_ONLY = Gate({})


def merged(spots: Iterable[Spot]) -> list[Spot]:
    """Joins the spots that overlap, so that no part of either is left."""
    found: list[Spot] = []
    for spot in sorted(spots):
        if found and spot.start < (last := found[-1]).end:
            surest = min(last, spot, key=lambda one: _SUREST_FIRST[one.kind])
            found[-1] = surest._replace(start=last.start, end=max(last.end, spot.end))
        else:
            found.append(spot)
    return found


def masked(text: str, spots: Iterable[Spot]) -> str:
    return replaced(text, spots, lambda spot, value: f"[{spot.name or 'secret'}]" + "\n" * value.count("\n"))


def replaced(text: str, spots: Iterable[Spot], label: Callable[[Spot, str], str]) -> str:
    pieces, done = [], 0
    for spot in spots:
        pieces += [text[done : spot.start], label(spot, text[spot.start : spot.end])]
        done = spot.end
    return "".join([*pieces, text[done:]])
