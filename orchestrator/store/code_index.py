"""The index of a repository's files: a SQLite file that says which terms each version of a file holds.

It is a cache, apart from every board, and may be deleted at any time. FTS5 would rank by the statistics of every
version that it holds. With a plain table, a ranking depends only on the commit that is asked about.
"""

import os
import struct
import threading
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import apsw

T = TypeVar("T")

# Raise this when the tables change, or what is taken from a file. It is in the file's name, so that two versions of
# Triago can share a home.
_FORMAT = 4
_UNUSED_SECONDS = 30 * 24 * 3600
_SPARE_VERSIONS = 200
_MOST_PENDING_TERMS = 500_000

_SETTINGS = "PRAGMA cache_size = -65536; PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL"
_TABLES = """
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY, path BLOB NOT NULL, version TEXT NOT NULL, kind TEXT NOT NULL, length INTEGER NOT NULL
);
-- A row holds pairs of numbers, a file's id and a count, for many files. A row for each pair takes far longer to write.
CREATE TABLE IF NOT EXISTS terms (term TEXT NOT NULL, pairs BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS terms_by_term ON terms (term);
"""


class IndexedFile(NamedTuple):
    id: int
    path: str
    kind: str
    # In words.
    length: int


@cache
def stemmer() -> Callable[[str], str]:
    """SQLite's stemmer, which is many times quicker than the one in pure Python."""
    porter, turn = apsw.Connection("").fts5_tokenizer("porter", ["unicode61"]), threading.Lock()

    @lru_cache(maxsize=100_000)
    def stem(word: str) -> str:
        with turn:
            parts = porter(word.encode(), apsw.FTS5_TOKENIZE_AUX, None, include_offsets=False, include_colocated=False)
        return "".join(map(str, parts))

    return stem


class CodeIndex:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._pending: dict[str, array[int]] = defaultdict(lambda: array("I"))

    def files(self, versions: Mapping[str, str]) -> dict[str, IndexedFile]:
        """Those of the given versions that are indexed, by path."""
        rows = self._connection.execute("SELECT id, path, version, kind, length FROM files")
        return {
            path: IndexedFile(file_id, path, kind, length)
            for file_id, raw, version, kind, length in rows
            if versions.get(path := os.fsdecode(raw)) == version
        }

    def add(self, path: str, version: str, kind: str, length: int, terms: Mapping[str, int]) -> IndexedFile:
        sql = "INSERT INTO files (path, version, kind, length) VALUES (?, ?, ?, ?)"
        self._connection.execute(sql, (os.fsencode(path), version, kind, length))
        file_id = self._connection.last_insert_rowid()
        for term, count in terms.items():
            self._pending[term].extend((file_id, count))
        if len(self._pending) > _MOST_PENDING_TERMS:
            self._write_pending()
        return IndexedFile(file_id, path, kind, length)

    def finish_adding(self, current: Iterable[IndexedFile]) -> None:
        """Call this after the last `add`. Other versions are forgotten once they outnumber the `current` ones.

        That is rare, because it rewrites every term.
        """
        self._write_pending()
        kept = {file.id for file in current}
        others = [row for row in self._connection.execute("SELECT id FROM files") if row[0] not in kept]
        if len(others) > len(kept) + _SPARE_VERSIONS:
            for term, pairs in self._connection.execute("SELECT term, pairs FROM terms"):
                for pair in _unpacked(pairs):
                    if pair[0] in kept:
                        self._pending[term].extend(pair)
            self._connection.executemany("DELETE FROM files WHERE id = ?", others)
            self._connection.execute("DELETE FROM terms")
            self._write_pending()

    def counts(self, term: str) -> Iterator[tuple[int, int]]:
        """How often each version of a file holds the term, by the file's id."""
        for (pairs,) in self._connection.execute("SELECT pairs FROM terms WHERE term = ?", (term,)).fetchall():
            yield from _unpacked(pairs)

    def _write_pending(self) -> None:
        rows = ((term, self._pending[term].tobytes()) for term in sorted(self._pending))
        self._connection.executemany("INSERT INTO terms VALUES (?, ?)", rows)
        self._pending.clear()


def _unpacked(pairs: Any) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("II", pairs)


def with_index(folder: Path, repository: str, work: Callable[[CodeIndex], T], *, wait_seconds: int) -> T:
    """Do `work` on a repository's index in one transaction, so that two processes never index the same files.

    A damaged index is made again. If none can be kept in `folder`, or it stays busy, a temporary one is used.
    """
    path = folder / f"{sha256(os.fsencode(repository)).hexdigest()[:20]}-{_FORMAT}.db"
    with suppress(OSError, apsw.Error):
        try:
            return _in_transaction(_opened(path), work, wait_seconds)
        except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, struct.error):
            path.unlink(missing_ok=True)
            return _in_transaction(_opened(path), work, wait_seconds)
    return _in_transaction(apsw.Connection(""), work, wait_seconds)


def _in_transaction(connection: apsw.Connection, work: Callable[[CodeIndex], T], wait_seconds: int) -> T:
    with closing(connection):
        connection.set_busy_timeout(1000 * wait_seconds)
        connection.execute(f"{_SETTINGS}; BEGIN IMMEDIATE; {_TABLES}").fetchall()
        result = work(CodeIndex(connection))
        connection.execute("COMMIT")
        return result


def _opened(path: Path) -> apsw.Connection:
    """Open an index, make it private and mark it as used. Delete the indexes that have long been unused."""
    # A question must not create the home: a home that exists gets no starter profiles.
    path.parent.parent.mkdir(exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    connection = apsw.Connection(str(path))
    path.chmod(0o600)
    os.utime(path)
    for other in path.parent.glob("*.db*"):
        with suppress(FileNotFoundError):
            if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                other.unlink()
    return connection
