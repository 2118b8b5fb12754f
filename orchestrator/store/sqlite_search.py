"""The full-text index in SQLite's FTS5: in a file beside the board, or in memory.

It is no part of the board's file, so that searching writes nothing there, and Hermes meets no table that its own SQLite
may be unable to read.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from orchestrator.store.database import Database
from orchestrator.store.search_index import Index
from orchestrator.store.sqlite import SqliteDatabase

_TABLES = (
    # Phrases are looked for in the text, so FTS5 needs no positions. A dot is part of a word only in a version.
    """CREATE VIRTUAL TABLE triago_search USING fts5(
        text, tokenize = "ascii tokenchars '.'", detail = none, columnsize = 0)""",
    # Without this, FTS5 would keep a deleted card's words until it next merges its index.
    "INSERT INTO triago_search (triago_search, rank) VALUES ('secure-delete', 1)",
    "CREATE TABLE triago_search_cards (card INTEGER PRIMARY KEY, digest INTEGER NOT NULL, words INTEGER NOT NULL)",
    """CREATE TABLE triago_search_words (
        word TEXT PRIMARY KEY, stem TEXT NOT NULL, cards INTEGER NOT NULL) WITHOUT ROWID""",
    "CREATE INDEX triago_search_stems ON triago_search_words (stem)",
    "CREATE TABLE triago_search_position (id INTEGER PRIMARY KEY, position TEXT NOT NULL)",
)


class _Fts5Index(Index):
    position_of = "INSTR"

    def catch_up(self, *, thorough: bool = False) -> None:
        self.db.rows("PRAGMA secure_delete = ON; PRAGMA cache_size = -65536; PRAGMA temp_store = MEMORY")
        with self.db.transaction():
            if not self.db.value("SELECT 1 FROM sqlite_master"):
                for statement in _TABLES:
                    self.db.write(statement)
            super().catch_up(thorough=thorough)

    def match(self, query: str) -> str:
        return f"s.triago_search MATCH {query}"

    def query(self, groups: Iterable[Iterable[str]], *, prefix: bool = False) -> str:
        return " AND ".join("(" + " OR ".join(f'"{word}"{"*" * prefix}' for word in group) + ")" for group in groups)

    def pairs(self) -> str:
        return "json_each(?)"

    def insert_texts(self, texts: Mapping[int, str]) -> None:
        self.insert("triago_search (rowid, text)", list(texts.items()))


class MemoryIndex(_Fts5Index):
    """An index for one connection to a board in either store, which lasts as long as that."""

    def __init__(self, board: Database) -> None:
        super().__init__(SqliteDatabase(None))
        self._board = board

    @contextmanager
    def board(self) -> Iterator[Database]:
        yield self._board


class FileIndex(_Fts5Index):
    """An index that all processes share. Only its owner can read its file."""

    def __init__(self, board: Path, path: Path) -> None:
        super().__init__(SqliteDatabase(path))
        self._board = board

    @contextmanager
    def board(self) -> Iterator[Database]:
        with closing(SqliteDatabase(self._board)) as db, db.read_only():
            yield db
