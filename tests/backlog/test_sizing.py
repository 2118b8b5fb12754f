"""A file that is too large is refused before all of it is read."""

import io

import pytest

from orchestrator.backlog.importing import import_file
from orchestrator.backlog.item import Options
from orchestrator.domain.problem import InvalidInput


class Endless(io.RawIOBase):
    """A pipe that repeats one piece for ever."""

    def __init__(self, start, piece):
        self.pending, self.piece, self.given = start, piece, 0

    def read(self, size):
        block, self.pending = self.pending + self.piece * (size // len(self.piece) // 2), b""
        self.given += len(block)
        return block


@pytest.mark.parametrize(
    "start, piece, limit",
    [
        (b"", b"- An idea\n", "100,000 rows"),
        (b"# Ideas\nSome words\n", b"  1. An idea\n", "100,000 rows"),
        (b"- All\n", b"  - [ ] An idea\n", "100,000 rows"),
        (b"", b"An idea\n", "100,000 rows"),
        (b"", b"## An idea\n", "100,000 rows"),
        (b"Title,Body\n", b'An idea,"Two\nlines"\n', "100,000 rows"),
        (b'{"issues": [', b'"An idea",', "100,000 rows"),
        (b"", b'{"title": "An idea"}\n', "100,000 rows"),
        (b"[", b'[{"title": "A", "labels": [1]}],', "100,000 rows"),
        (b"", b'\xef\xbb\xbf{"title": "An idea"}\r\n', "100,000 rows"),
        ("[".encode("utf-16"), '"Café",'.encode("utf-16-le"), "100,000 rows"),
        (b"", b"\0x", "8 MB"),
        (b"- All\n", b"\n", "2,000,000 lines"),
    ],
)
@pytest.mark.one_quick_case
def test_an_endless_file_is_refused_early(board, home, start, piece, limit):
    with pytest.raises(InvalidInput, match=f"limit of {limit}"):
        import_file(board, pipe := Endless(start, piece), Options())
    assert (pipe.given < 20_000_000, home.exists()) == (True, False)


@pytest.mark.parametrize(
    "number, status",
    [("1" * 40, 0), ("1e99999999999999999999", 0), ("NaN", 0), ("1" * 5000, 1)],
    ids=lambda one: str(one)[:6],
)
def test_a_number_that_the_count_cannot_read_is_left_to_the_reader(triago, number, status):
    done = triago("import", "-", stdin=b'[{"title": "An idea", "n": %s}]' % number.encode(), status=status)
    assert ("too long" in done.err) == bool(status)


def test_a_long_file_is_refused_unread(triago, tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**31)
    assert "limit of 1 GB" in triago("import", path, status=1).err


@pytest.mark.parametrize(
    "card",
    [
        "- Idea {}\n  - a\n  - b\n",
        "- Idea {}\n  ```\n- a\n- b\n  ```\n",
        "Idea {}\n  - a\n  - b\n",
        "## Idea {}\na\nb\n",
    ],
)
def test_only_what_becomes_a_card_is_counted(triago, monkeypatch, card):
    monkeypatch.setattr("orchestrator.backlog.item.MAX_ROWS", 5)
    text = "".join(map(card.format, range(5)))
    assert triago("import", "-", "--json", stdin=text.encode()).json["imported"] == 5
