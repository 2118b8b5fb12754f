"""A task's log as text: as it was written, or as a transcript that a person can read."""

import codecs
import os
from collections.abc import Iterator
from typing import IO

from orchestrator.agents.command import transcript

_PIECE_BYTES = 64 * 1024
# An agent's record is one line, and cannot be read in parts.
_LONGEST_LINE_BYTES = 4 * 1024 * 1024


def pieces_of(log: IO[bytes], tail: int | None, *, raw: bool) -> Iterator[str]:
    """The text a piece at a time, since a log that another program wrote can be larger than memory.

    `tail` keeps only that many bytes from the end of the text.
    """
    with log:
        size = log.seek(0, os.SEEK_END)
        # A transcript is much shorter than the records that it is made from.
        log.seek(0 if tail is None else max(0, size - tail - (0 if raw else _LONGEST_LINE_BYTES)))
        if raw:
            yield from _decoded(iter(lambda: log.read(_PIECE_BYTES), b""))
            return
        lines = transcript(_decoded(iter(lambda: log.readline(_LONGEST_LINE_BYTES), b"")))
        if tail is None:
            yield from filter(None, lines)
        elif tail:
            yield "".join(lines).encode(errors="replace")[-tail:].decode(errors="replace")


def _decoded(pieces: Iterator[bytes]) -> Iterator[str]:
    held = ""
    for text in codecs.iterdecode(pieces, "utf-8", "replace"):
        # A carriage return is escaped unless a newline follows, which may be in the next piece.
        piece, held = (held + text).removesuffix("\r"), "\r" * text.endswith("\r")
        yield piece
    if held:
        yield held
