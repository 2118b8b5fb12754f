"""Shows a file in a small space: its outline, and the passages that are closest to a card."""

from collections.abc import Mapping

from orchestrator.triage.code_search import words_in
from orchestrator.triage.outline import definitions

_PASSAGE_LINES = 10
_MOST_PASSAGES = 4
_LINE_CHARACTERS = 160
_OUTLINE_SHARE = 0.4


def excerpt(path: str, text: str, weights: Mapping[str, float], characters: int) -> str:
    """Numbered lines of the file, in at most `characters`. `weights` says what each of the card's words counts for."""
    lines = text.split("\n")
    matches = [words_in(line[:_LINE_CHARACTERS]) & weights.keys() for line in lines]
    defining = {one.line for one in definitions(path, text)}
    chosen: dict[int, str] = {}
    used = 0

    def worth(numbers: range) -> float:
        """Each word counts once, and once more if it is in the definition that opens the passage."""
        words = sorted({word for number in numbers for word in matches[number]})
        opening = sorted(matches[numbers[0]]) if numbers[0] in defining else []
        return sum(weights[word] for word in [*words, *opening])

    def take(numbers: list[int], up_to: float) -> None:
        nonlocal used
        for number in numbers:
            if number not in chosen and (line := lines[number].rstrip()):
                cut = line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]} ..."
                if used + len(numbered := f"{number + 1}: {cut}") + 1 > up_to:
                    return
                chosen[number] = numbered
                used += len(numbered) + 1

    starts = [number for number, words in enumerate(matches) if words] or [0]
    candidates = [range(start, min(start + _PASSAGE_LINES, len(lines))) for start in starts]
    passages: list[range] = []
    for one in sorted(candidates, key=worth, reverse=True):
        if len(passages) < _MOST_PASSAGES and all(abs(one.start - other.start) >= _PASSAGE_LINES for other in passages):
            passages.append(one)
    in_passages = [number for passage in passages for number in (*_enclosing(lines, defining, passage.start), *passage)]
    outline = sorted(defining, key=lambda number: (-worth(range(number, number + 1)), _depth(lines[number]), number))
    take(in_passages, characters * (1 - _OUTLINE_SHARE))
    take(outline, characters)
    take(in_passages, characters)
    return "\n".join(chosen[number] for number in sorted(chosen))


def _enclosing(lines: list[str], defining: set[int], number: int) -> list[int]:
    """The definitions that a line lies in, going by indentation."""
    found, depth = [], _depth(lines[number])
    for earlier in sorted((one for one in defining if one < number), reverse=True):
        if _depth(lines[earlier]) < depth:
            found.append(earlier)
            depth = _depth(lines[earlier])
    return found


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
