"""The full-text index of one board: the words that it holds, how it follows the board, and its queries.

The index is derived data. It is brought up to date before it is asked, so writing a card costs nothing here. Cards are
known by their number, which is `tasks.rowid`.
"""

import json
import re
import sys
import threading
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

import apsw

from orchestrator.store.database import Database, batches, marks

# Splits text into the words that are indexed, and reads what a person types into a search box. The stores are given
# words and never raw text, so both treat every language alike, and no text becomes query syntax.

# Chinese, Japanese and Thai put no spaces between words, and Korean attaches particles. Each letter is a word there.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
)
# A longer run, such as a pasted key, counts as several words. PostgreSQL refuses a very long one.
_LETTERS = 64
_VERSION = re.compile(r"(?<![0-9])[0-9]{1,9}(?:\.[0-9]{1,9}){1,5}")
_ASCII_WORD = re.compile(f"[a-z0-9]{{1,{_LETTERS}}}")
_MIXED_CASE = re.compile(rf"\b[A-Za-z0-9][a-z0-9]*+[A-Z][A-Za-z0-9]{{1,{_LETTERS}}}")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u065f]")
# Unicode does not take these apart into a letter and an accent.
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_TYPED = re.compile(r'(?P<hash>#?)["“„](?P<quoted>[^"“”]*)(?P<closed>["“”]?)|(?P<bare>\S+)')
_stemming = threading.Lock()


def folded(text: str) -> str:
    """The text without letter case and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


def words(text: str) -> list[str]:
    text = folded(text)
    return (_ASCII_WORD if text.isascii() else _patterns()[0]).findall(text)


def compounds(text: str) -> list[str]:
    """What `words` misses: the parts of a name such as InputStream, and a version such as 2.9.10 as a whole."""
    names = (_HUMP.split(name[:_LETTERS]) for name in _MIXED_CASE.findall(text.replace("_", " ")))
    return [part.lower() for parts in names if len(parts) > 1 for part in parts] + _VERSION.findall(text)


def is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_patterns()[1].match(word))


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    # Compiling these ranges takes milliseconds, which a board in English need not pay.
    return re.compile(rf"[^\W_{_UNSPACED}]{{1,{_LETTERS}}}|[{_UNSPACED}]"), re.compile(f"[{_UNSPACED}]")


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    """An English word without its ending. SQLite's Porter stemmer is used, as it is many times faster than Python's."""
    if not (word.isascii() and word.isalpha()):
        return word
    with _stemming:
        (token,) = _porter()(word.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None)
    return str(token[-1])


@cache
def _porter() -> "apsw.FTS5Tokenizer":
    return apsw.Connection(":memory:").fts5_tokenizer("porter", ["ascii"])


@dataclass
class Query:
    """What a card must have, all of it."""

    whole_words: set[str] = field(default_factory=set)
    partial_words: set[str] = field(default_factory=set)
    # Words that must follow each other, joined by spaces. A space at either end demands the end of a word there.
    phrases: set[str] = field(default_factory=set)
    # Text such as C++ or %, whose signs are in no index.
    literals: list[str] = field(default_factory=list)
    # For each #tag, the board's tags that it may mean.
    tags: list[list[str]] = field(default_factory=list)

    def has_its_words_in(self, title: str, body: str | None) -> bool:
        """What `Index.matching` asks of a card, for a wording that is in no index."""
        # Splitting a text into words is slow, and most texts lack even the letters.
        letters = folded(f"{title} {body or ''}")
        if not all(word in letters for word in self.whole_words | self.partial_words):
            return False
        text = _text(title, body, None, "")
        beginnings = [f" {word}" for word in self.partial_words if len(word) < _SHORTEST_INFIX]
        return all(part in text for part in [*(f" {word} " for word in self.whole_words), *beginnings, *self.phrases])


def parse(typed: str, board_tags: list[str]) -> Query:
    query = Query()
    for match in _TYPED.finditer(typed):
        text, is_quoted = match["bare"] or match["quoted"], not match["bare"]
        name = text if match["hash"] else text[1:] if text.startswith("#") else ""
        if name and (tags := _tags_meant(name, board_tags)):
            query.tags.append(tags)
            continue
        found = words(text)
        if not found or not (is_quoted or (text[0].isalnum() and folded(text)[-1].isalnum())):
            query.literals += text.casefold().split()
        if not found:
            continue
        # The last word may be half typed, unless a closing quote follows it.
        query.whole_words.update(found if match["closed"] else found[:-1])
        query.partial_words.update([] if match["closed"] else found[-1:])
        if len(found) > 1:
            query.phrases.add(f" {' '.join(found)}{' ' if match['closed'] else ''}")
    return query


def _tags_meant(name: str, board_tags: list[str]) -> list[str]:
    """The tag with this name, or else those that begin with it."""
    begun = [tag for tag in board_tags if folded(tag).startswith(folded(name))]
    return [tag for tag in begun if folded(tag) == folded(name)] or begun


# Raise this when `words`, `compounds` or `stem` changes its result. Every card is then indexed again.
_WORDS_VERSION = 1
# Another program may change a card and log no event. Only comparing every card finds that, which takes about 7 ms for
# each thousand. So a board up to this size is compared at every search, and a larger one once a day.
_ALWAYS_COMPARED = 2000
_COMPARE_AGAIN_SECONDS = 24 * 3600
_CARDS_IN_A_STEP = 500
_SHORTEST_INFIX = 3
_MOST_SORTED = 5000
_COUNTS = "SELECT (SELECT COUNT(*) FROM triago_search_cards), COUNT(*) FROM triago_search_cards WHERE card > ?"
_CARDS = """SELECT t.rowid, t.title, t.body, (SELECT STRING_AGG(tag, ' ') FROM triago_tags WHERE task_id = t.id), t.id
            FROM tasks t"""


@dataclass(frozen=True)
class Position:
    """How far an index has followed its board."""

    cards: int
    last_card: int
    last_event: int
    # The highest id ever given to an event, which may have been deleted since.
    events_ever: int
    # A digest of the last card's id and the last event. It changes if the board is replaced or renumbered.
    landmarks: int
    compared_at: int
    words_version: int = _WORDS_VERSION


class Index(ABC):
    """Subclasses give the store's own full-text search. Its table is `triago_search`, with `rowid` and `text`."""

    # The name of the SQL function that gives a substring's position.
    position_of: str

    def __init__(self, db: Database) -> None:
        self.db = db
        self.cards = 0
        # Answers that hold until a card changes.
        self._matches: dict[str, list[int]] = {}

    @abstractmethod
    def board(self) -> AbstractContextManager[Database]:
        """The board as it is now. A caller's snapshot may be older, and must not take a shared index back in time."""

    @abstractmethod
    def match(self, query: str) -> str:
        """A condition that the row `s` matches the query that this SQL expression gives."""

    @abstractmethod
    def query(self, groups: Iterable[Iterable[str]], *, prefix: bool = False) -> str:
        """A query for one word of each group, or with `prefix` for a word's beginning."""

    @abstractmethod
    def pairs(self) -> str:
        """A table with the columns `key` and `value`, made from the next value, which is a JSON object."""

    @abstractmethod
    def insert_texts(self, texts: Mapping[int, str]) -> None: ...

    def close(self) -> None:
        self.db.close()

    def transaction(self) -> AbstractContextManager[None]:
        """A turn at changing the index."""
        return self.db.transaction()

    def catch_up(self, *, thorough: bool = False) -> None:
        with self.transaction():
            for _ in self._catching_up(sys.maxsize, 0 if thorough else _COMPARE_AGAIN_SECONDS):
                pass

    def catching_up_early(self) -> Iterator[None]:
        """Does what a search would soon have to, and yields between short transactions. It may be left at any yield."""
        return self._catching_up(_CARDS_IN_A_STEP, _COMPARE_AGAIN_SECONDS // 2)

    def _catching_up(self, step: int, compare_after: int) -> Iterator[None]:
        """Others may catch up meanwhile. Each step reads its cards in its turn, so none is taken back in time."""
        with self._turn() as board:
            stored = self.db.value("SELECT position FROM triago_search_position")
            before = Position(**json.loads(stored)) if stored else None
            # Read before the cards, so that a change in between is looked at again next time.
            now = _position_of(board, before.compared_at if before else 0)
            if not (before and _log_tells_all(board, before, now)):
                # Whoever comes before the last step must compare every card too.
                before = now = self._move_to(replace(now, compared_at=0))
            began, touched = board.now(), []
            was_compared = now.compared_at and 0 <= began - now.compared_at < compare_after
            thorough = now.cards <= _ALWAYS_COMPARED or not was_compared
            if not thorough:
                sql = """SELECT rowid FROM tasks WHERE id IN (SELECT task_id FROM task_events WHERE id > ?)
                         UNION SELECT rowid FROM tasks WHERE rowid > ?"""
                touched = board.column(sql, [before.last_event, before.last_card])
        yield from self._updating(touched, step)
        if thorough or (now != before and self._may_hold_deleted(now)):
            with self._turn() as board:
                indexed = self.db.column("SELECT card FROM triago_search_cards")
                every = {*board.column("SELECT rowid FROM tasks"), *indexed}
            yield from self._updating(every, step)
            now = replace(now, compared_at=began if now.cards > _ALWAYS_COMPARED else 0)
        if now != before:
            self._move_to(now)
        self.cards, self._matches = now.cards, {}

    def _may_hold_deleted(self, now: Position) -> bool:
        """Deleting a card deletes its events, and logs none."""
        with self._turn() as board:
            newer = board.value("SELECT COUNT(*) FROM tasks WHERE rowid > ?", [now.last_card])
            indexed, past = self.db.rows(_COUNTS, [now.last_card])[0]
        return bool(indexed - past != now.cards or past > newer)

    @contextmanager
    def _turn(self) -> Iterator[Database]:
        with self.transaction(), self.board() as board:
            yield board

    def _move_to(self, position: Position) -> Position:
        with self.transaction():
            self.db.upsert("triago_search_position", "id", id=1, position=json.dumps(asdict(position)))
        return position

    def _updating(self, cards: Collection[int], step: int) -> Iterator[None]:
        numbers = sorted(cards)
        for start in range(0, len(numbers), step):
            with self._turn() as board:
                self._update(board, numbers[start : start + step])
            yield

    def _update(self, board: Database, numbers: Sequence[int]) -> None:
        """Index those of these cards that have changed, and forget those that are gone."""
        counts: Counter[str] = Counter()
        for batch in batches(numbers):
            cards = {row[0]: row[1:] for row in board.rows(f"{_CARDS} WHERE t.rowid IN ({marks(batch)})", batch)}
            digests = {number: _digest(card) for number, card in cards.items()}
            sql = f"SELECT card, digest FROM triago_search_cards WHERE card IN ({marks(batch)})"
            indexed = dict(self.db.rows(sql, batch))
            if outdated := [number for number, digest in indexed.items() if digests.get(number) != digest]:
                among = f"IN ({marks(outdated)})"
                for (text,) in self.db.rows(f"SELECT text FROM triago_search WHERE rowid {among}", outdated):
                    counts.subtract(set(text.split()))
                self.db.write(f"DELETE FROM triago_search WHERE rowid {among}", outdated)
                self.db.write(f"DELETE FROM triago_search_cards WHERE card {among}", outdated)
            if texts := {
                number: _text(*card) for number, card in cards.items() if digests[number] != indexed.get(number)
            }:
                self.insert_texts(texts)
                rows = []
                for number, text in texts.items():
                    counts.update(distinct := set(text.split()))
                    rows.append((number, digests[number], len(distinct)))
                self.insert("triago_search_cards", rows)
        self._count_words(counts)

    def _count_words(self, changes: Counter[str]) -> None:
        adding = "ON CONFLICT (word) DO UPDATE SET cards = triago_search_words.cards + excluded.cards"
        for batch in batches(sorted(word for word, change in changes.items() if change)):
            self.insert("triago_search_words", [(word, stem(word), changes[word]) for word in batch], adding)
            if fewer := [word for word in batch if changes[word] < 0]:
                self.db.write(f"DELETE FROM triago_search_words WHERE cards <= 0 AND word IN ({marks(fewer)})", fewer)

    def insert(self, table: str, rows: Sequence[Sequence[Any]], ending: str = "") -> None:
        each = ", ".join([f"({marks(rows[0])})"] * len(rows))
        self.db.write(f"INSERT INTO {table} VALUES {each} {ending}", [value for row in rows for value in row])

    def matching(self, query: Query) -> list[int]:
        """The cards with all the query's words and phrases."""
        if (key := repr(query)) not in self._matches:
            selects = list(self._selects(query))
            sql = " INTERSECT ".join(f"SELECT card FROM ({select}) found" for select, _ in selects)
            if query.phrases:
                in_order = " AND ".join([f"{self.position_of}(text, ?) > 0"] * len(query.phrases))
                sql = f"SELECT rowid AS card FROM triago_search WHERE rowid IN ({sql}) AND {in_order}"
            values = [*(value for _, values in selects for value in values), *query.phrases]
            joined = self._rows(f"SELECT STRING_AGG(CAST(card AS TEXT), ',') FROM ({sql}) cards", values)[0][0]
            self._matches[key] = list(set(_numbers(joined)))
        return self._matches[key]

    def _selects(self, query: Query) -> Iterator[tuple[str, list[str]]]:
        plain = f"SELECT s.rowid AS card FROM triago_search s WHERE {self.match('?')}"
        if query.whole_words:
            yield plain, [self.query([word] for word in query.whole_words)]
        for word in query.partial_words:
            queries = [self.query([[word]], prefix=True)]
            if len(word) >= _SHORTEST_INFIX:
                sql = f"SELECT word FROM triago_search_words WHERE {self.position_of}(word, ?) > 1"
                queries += [self.query([[longer]]) for (longer,) in self._rows(sql, [word])]
            yield f"SELECT s.rowid AS card {self._each_match()}", [json.dumps(dict.fromkeys(queries, 0))]

    def _each_match(self) -> str:
        return f"FROM {self.pairs()} q CROSS JOIN triago_search s WHERE {self.match('q.key')}"

    def frequencies(self, stems: Collection[str]) -> dict[str, int]:
        """In how many cards each stem is. A card counts once for each form of it."""
        found = dict.fromkeys(stems, 0)
        for batch in batches(list(stems)):
            sql = f"SELECT stem, SUM(cards) FROM triago_search_words WHERE stem IN ({marks(batch)}) GROUP BY stem"
            found |= {one: min(int(cards), self.cards) for one, cards in self._rows(sql, batch)}
        return found

    def postings(self, stems: Collection[str]) -> tuple[dict[str, list[int]], dict[int, int]]:
        """The cards that have each stem, and how many different words each of those cards has."""
        queries = {self.query([forms]): one for one, forms in self._forms(stems).items()}
        sql = f"""SELECT q.value, STRING_AGG(CAST(s.rowid AS TEXT), ','),
                  STRING_AGG(CAST((SELECT words FROM triago_search_cards WHERE card = s.rowid) AS TEXT), ',')
                  {self._each_match()} GROUP BY 1"""
        postings: dict[str, list[int]] = {one: [] for one in stems}
        lengths: dict[int, int] = {}
        for one, cards, sizes in self._rows(sql, [json.dumps(queries)]):
            postings[one] = _numbers(cards)
            lengths.update(zip(postings[one], _numbers(sizes), strict=True))
        return postings, lengths

    def with_all(self, stems: Collection[str], limit: int) -> list[int]:
        """The shortest cards that have all these stems."""
        if not (forms := self._forms(stems)):
            return []
        found = f"SELECT s.rowid AS number FROM triago_search s WHERE {self.match('?')} LIMIT {_MOST_SORTED}"
        sql = f"""SELECT card FROM ({found}) found JOIN triago_search_cards ON card = number
                  ORDER BY words, card DESC LIMIT ?"""
        return [number for (number,) in self._rows(sql, [self.query(forms.values()), limit])]

    def _forms(self, stems: Collection[str]) -> dict[str, list[str]]:
        forms: dict[str, list[str]] = {}
        for batch in batches(list(stems)):
            sql = f"SELECT stem, word FROM triago_search_words WHERE stem IN ({marks(batch)})"
            for one, word in self._rows(sql, batch):
                forms.setdefault(one, []).append(word)
        return forms

    def _rows(self, sql: str, values: Sequence[Any]) -> list[Any]:
        return self.db.rows(sql, values)


def _numbers(joined: str | None) -> list[int]:
    """Queries join numbers with commas, since one long value is read many times faster than a row for each."""
    return list(json.loads(f"[{joined or ''}]"))


def _text(title: str, body: str | None, tags: str | None, task_id: str) -> str:
    """A card's words with a space on either side of each. The sign between its fields keeps a phrase within one."""
    fields = [*map(words, (title, body or "", tags or "", task_id)), compounds(f"{title} {body or ''}")]
    return f" {' ¶ '.join(' '.join(field) for field in fields if field)} "


def _digest(values: Iterable[object]) -> int:
    return zlib.crc32("\0".join(map(str, values)).encode(), _WORDS_VERSION)


def _position_of(board: Database, compared_at: int) -> Position:
    sql = "SELECT (SELECT COUNT(*) FROM tasks), (SELECT MAX(rowid) FROM tasks), (SELECT MAX(id) FROM task_events)"
    cards, last_card, last_event = (value or 0 for value in board.rows(sql)[0])
    ever = max(last_event, board.highest_id_ever("task_events"))
    return Position(cards, last_card, last_event, ever, _landmarks(board, last_card, last_event), compared_at)


def _landmarks(board: Database, card: int, event: int) -> int:
    found = board.rows("SELECT id FROM tasks WHERE rowid = ?", [card])
    return _digest(found + board.rows("SELECT task_id, kind, created_at FROM task_events WHERE id = ?", [event]))


def _log_tells_all(board: Database, before: Position, now: Position) -> bool:
    """Whether this is still the same board, and no event since `before` has been deleted."""
    logged = board.value("SELECT COUNT(*) FROM task_events WHERE id > ?", [before.last_event])
    return bool(
        before.words_version == now.words_version
        and before.landmarks == _landmarks(board, before.last_card, before.last_event)
        and logged == now.events_ever - before.events_ever
    )
