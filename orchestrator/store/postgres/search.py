"""The full-text index in PostgreSQL: tables of its own in the board's schema, with a GIN index on a tsvector."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from orchestrator.store.database import Database
from orchestrator.store.postgres.database import PostgresDatabase, lock_key
from orchestrator.store.search_index import Index

# A tsvector holds 1 MB. Only a body of nearly that size in which no word repeats comes near it.
_MOST_BYTES = 1_000_000
# The planner cannot see the words of a query that comes from a join, and would read every card for each word.
_PLANNING = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan"


class _IndexDatabase(PostgresDatabase):
    """Takes turns only with others that update the index, and wakes no dispatcher."""

    def _exclusive(self) -> AbstractContextManager[None]:
        turn = f"SELECT pg_advisory_xact_lock({lock_key(f'{self.schema} search')})"
        patience = "SET LOCAL idle_in_transaction_session_timeout = '50s'"
        return self._begun(f"BEGIN ISOLATION LEVEL READ COMMITTED; {patience}; {turn}", "COMMIT")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._begun(f"BEGIN READ ONLY; {_PLANNING}", "COMMIT")


class SchemaIndex(Index):
    """It has a connection of its own, since the caller's may be in a snapshot that cannot write."""

    position_of = "STRPOS"

    def __init__(self, board: PostgresDatabase) -> None:
        super().__init__(_IndexDatabase(board.server, board.slug))

    @contextmanager
    def board(self) -> Iterator[Database]:
        yield self.db

    def match(self, query: str) -> str:
        return f"s.words @@ CAST({query} AS TSQUERY)"

    def query(self, groups: Iterable[Iterable[str]], *, prefix: bool = False) -> str:
        return " & ".join("(" + " | ".join(f"'{word}'{':*' * prefix}" for word in group) + ")" for group in groups)

    def pairs(self) -> str:
        return "json_each_text(CAST(? AS JSON))"

    def insert_texts(self, texts: Mapping[int, str]) -> None:
        self.insert("triago_search", [(number, text, _vector(text)) for number, text in texts.items()])

    def _rows(self, sql: str, values: Sequence[Any]) -> list[Any]:
        with self.db.snapshot():
            return self.db.rows(sql, values)


def _vector(text: str) -> str:
    return " ".join(dict.fromkeys(text.split())).encode()[:_MOST_BYTES].decode(errors="ignore")
