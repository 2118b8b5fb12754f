"""Finds cards by their text. It chooses where the board's index is kept, and has it catch up before each answer.

An answer covers everything that is committed. On a board with a stored index, it does not cover the changes of a
transaction that is still open.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from orchestrator.domain.problem import StoreError
from orchestrator.store.database import DamagedFile, Database, batches, marks
from orchestrator.store.search_index import Index, parse
from orchestrator.store.sqlite import SqliteDatabase

T = TypeVar("T")

# A board within both limits is indexed in some tens of milliseconds, so its index is not worth storing.
_SMALL_BOARD_CARDS = 200
_SMALL_BOARD_BYTES = 200_000
# While no event is logged, one connection looks for other changes at most this often.
_FRESH_SECONDS = 2
_WHOLE_TEXT = """t.id || ' ' || t.title || ' ' || COALESCE(t.body, '') || ' ' ||
    COALESCE((SELECT STRING_AGG(tag, ' ') FROM triago_tags WHERE task_id = t.id), '') || ' ' ||
    COALESCE((SELECT STRING_AGG(r.title || ' ' || COALESCE(r.body, ''), ' ')
              FROM triago_revisions r WHERE r.task_id = t.id), '')"""
# The wordings that a model replaced. They are in no index, where they would change every card's ranking as a duplicate.
_ORIGINALS = "SELECT t.rowid, r.title, r.body FROM triago_revisions r JOIN tasks t ON t.id = r.task_id"
_IS_TAGGED = "EXISTS (SELECT 1 FROM triago_tags WHERE task_id = t.id)"
# Of a body, only the start says what a card is about. The rest is mostly logs and code.
COMPARED_CHARACTERS = 4000


class CardText(NamedTuple):
    # Cards are numbered in the order in which they were made.
    number: int
    id: str
    title: str
    # Only its start.
    body: str


class Search:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._index: Index | None = None
        # The board's last event and last card when the index caught up, and when that was.
        self._seen: tuple[list[Any], float] | None = None

    def close(self) -> None:
        if self._index:
            self._index.close()
        self._index = self._seen = None

    def conditions(self, typed: str) -> tuple[list[str], list[Any]]:
        """Conditions on `tasks t` for what a person typed, and their values."""
        tags = self._db.column("SELECT DISTINCT tag FROM triago_tags") if "#" in typed else []
        query, conditions, values = parse(typed, tags), [], []
        if query.whole_words or query.partial_words:
            found = {number for number, title, body in self._db.rows(_ORIGINALS) if query.has_its_words_in(title, body)}
            found.update(self._ask(lambda index: index.matching(query)))
            condition, value = self._db.is_among("t.rowid", list(found))
            conditions.append(condition)
            values.append(value)
        for meant in query.tags:
            conditions.append(f"t.id IN (SELECT task_id FROM triago_tags WHERE tag IN ({marks(meant)}))")
            values += meant
        if query.literals:
            conditions.append(f"has_words({_WHOLE_TEXT}, ?)")
            values.append(" ".join(query.literals))
        return conditions, values

    def count(self) -> int:
        """How many cards the board has, archived ones included."""
        return self._ask(lambda index: index.cards)

    def frequencies(self, stems: Collection[str]) -> dict[str, int]:
        """In how many cards each stem is."""
        return self._ask(lambda index: index.frequencies(stems))

    def postings(self, stems: Collection[str]) -> tuple[dict[str, list[int]], dict[int, int]]:
        """The numbers of the cards that have each stem, and how many different words each of those cards has."""
        return self._ask(lambda index: index.postings(stems))

    def with_all(self, stems: Collection[str], limit: int) -> list[int]:
        """The numbers of the shortest cards that have all these stems."""
        return self._ask(lambda index: index.with_all(stems, limit))

    def number_of(self, task_id: str) -> int:
        """A card that is not on the board yet counts as the next."""
        sql = "SELECT COALESCE((SELECT rowid FROM tasks WHERE id = ?), (SELECT MAX(rowid) + 1 FROM tasks), 1)"
        return int(self._db.value(sql, [task_id]))

    def newest(self, limit: int) -> list[CardText]:
        return self._texts("ORDER BY t.rowid DESC LIMIT ?", [limit])

    def newest_tagged(self, limit: int) -> list[CardText]:
        sql = "SELECT rowid FROM tasks WHERE id IN (SELECT task_id FROM triago_tags) ORDER BY rowid DESC LIMIT ?"
        if self._db.value("SELECT 1 FROM triago_tags LIMIT 1 OFFSET ?", [10 * limit]):
            # With so many tags, going back from the newest card ends sooner than sorting all the tagged ones.
            sql = f"SELECT t.rowid FROM tasks t WHERE {_IS_TAGGED} ORDER BY t.rowid DESC LIMIT ?"
        return self.numbered(self._db.column(sql, [limit]))

    def oldest_untagged(self, limit: int) -> list[CardText]:
        return self._texts(f"WHERE NOT {_IS_TAGGED} ORDER BY t.rowid LIMIT ?", [limit])

    def tags_of(self, task_ids: Sequence[str]) -> dict[str, set[str]]:
        """Cards without tags are left out."""
        found: dict[str, set[str]] = {}
        for batch in batches(task_ids):
            sql = f"SELECT task_id, tag FROM triago_tags WHERE task_id IN ({marks(batch)})"
            for task_id, tag in self._db.rows(sql, batch):
                found.setdefault(task_id, set()).add(tag)
        return found

    def verify(self) -> None:
        """Compare a stored index with every card, which also drops the words of deleted text. No index is made."""
        if self._db.has_stored_index():
            self._seen = None
            self._ask(lambda index: index.catch_up(thorough=True))

    def stored_index(self) -> Index | None:
        """The index that processes share, if the board is to have one. It may outlive the store, and must be closed."""
        return self._db.stored_index() if self._db.has_stored_index() or not self._is_small() else None

    def numbered(self, numbers: Sequence[int]) -> list[CardText]:
        return [card for batch in batches(numbers) for card in self._texts(f"WHERE t.rowid IN ({marks(batch)})", batch)]

    def _texts(self, clauses: str, values: Sequence[Any]) -> list[CardText]:
        body = f"COALESCE(SUBSTR(t.body, 1, {COMPARED_CHARACTERS}), '')"
        rows = self._db.rows(f"SELECT t.rowid, t.id, t.title, {body} FROM tasks t {clauses}", values)
        return list(map(CardText._make, rows))

    def _ask(self, question: Callable[[Index], T]) -> T:
        """A stored index that fails, as on a full disk or a read-only server, gives way to one in memory."""
        try:
            return question(self._current())
        except (StoreError, OSError) as error:
            if isinstance(self._index, MemoryIndex):
                raise
            self.close()
            if isinstance(error, DamagedFile):
                self._db.delete_stored_index()
            self._index = MemoryIndex(self._db)
            return question(self._current())

    def _current(self) -> Index:
        if self._index is None:
            self._index = self.stored_index() or MemoryIndex(self._db)
        ends = self._db.rows("SELECT (SELECT MAX(id) FROM task_events), (SELECT MAX(rowid) FROM tasks)")
        if not self._seen or self._seen[0] != ends or time.monotonic() - self._seen[1] > _FRESH_SECONDS:
            self._index.catch_up()
            # The changes of an open transaction may yet be committed or rolled back.
            self._seen = None if self._db.touched else (ends, time.monotonic())
        return self._index

    def _is_small(self) -> bool:
        size = "OCTET_LENGTH(title) + COALESCE(OCTET_LENGTH(body), 0)"
        sizes = self._db.rows(f"SELECT {size} FROM tasks LIMIT ?", [_SMALL_BOARD_CARDS + 1])
        return len(sizes) <= _SMALL_BOARD_CARDS and sum(one or 0 for (one,) in sizes) <= _SMALL_BOARD_BYTES


# The full-text index in SQLite's FTS5: in a file beside the board, or in memory. It is no part of the board's file, so
# that searching writes nothing there, and Hermes meets no table that its own SQLite may be unable to read.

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
    _is_set_up = False

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self._is_set_up:
            self.db.rows("PRAGMA secure_delete = ON; PRAGMA cache_size = -65536; PRAGMA temp_store = MEMORY")
            self._is_set_up = True
        with self.db.transaction():
            if not self.db.value("SELECT 1 FROM sqlite_master"):
                for statement in _TABLES:
                    self.db.write(statement)
            yield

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

    def board(self) -> AbstractContextManager[Database]:
        return nullcontext(self._board)


class FileIndex(_Fts5Index):
    """An index that all processes share. Only its owner can read its file."""

    def __init__(self, board: Path, path: Path) -> None:
        super().__init__(SqliteDatabase(path))
        self._board = board

    @contextmanager
    def board(self) -> Iterator[Database]:
        # Opening a board that has been removed would make it again.
        self._board.stat()
        with closing(SqliteDatabase(self._board)) as db, db.read_only():
            yield db
