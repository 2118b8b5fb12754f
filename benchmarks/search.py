"""Related cards and search on a large board, whose words are about as varied as those of real issues."""

import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from statistics import median

from benchmarks.measuring import timed
from orchestrator.backlog.exporting import migrate
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.board.situation import Situation
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.search.cards import related_cards
from orchestrator.store.store import Store
from orchestrator.store.tasks import TaskFilter
from orchestrator.views import columns
from tests.support.postgres import running_cluster

_CARDS = 100_000
_VOCABULARY = 60_000
_ROUNDS = 9


def fill(board: Board) -> tuple[list[Task], list[str]]:
    """Some of the cards, and the words from the commonest to the rarest. Their frequencies follow Zipf's law."""
    chance = random.Random(0)
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    words = ["".join(chance.choices(syllables, k=chance.randint(2, 4))) for _ in range(_VOCABULARY)]
    weights = list(accumulate(1 / rank for rank in range(1, _VOCABULARY + 1)))

    def text(least: int, most: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=chance.randint(least, most)))

    with board.write() as store, store.transaction():
        tasks = [create(store, NewTask(text(4, 12), text(10, 190), triage=True)) for _ in range(_CARDS)]
    return chance.sample(tasks, _ROUNDS), words


def measure(board: Board, tasks: list[Task], words: list[str]) -> dict[str, float]:
    def seconds(read: Callable[[Store], object]) -> float:
        started = time.perf_counter()
        with board.read() as store:
            read(store)
        return time.perf_counter() - started

    def related(task: Task) -> float:
        return seconds(lambda store: related_cards(store, task))

    def after_a_change(task: Task) -> float:
        with board.write() as store:
            create(store, NewTask(task.title, task.body, triage=True))
        return related(task)

    def page(typed: str) -> float:
        wanted = TaskFilter(search=typed)
        return median(
            seconds(lambda store: columns.first_pages(Situation(board, store), wanted, 20)) for _ in range(_ROUNDS)
        )

    # With an empty cache of models, the command finds no encoder.
    environment = {**board.home.environ, "HF_HUB_CACHE": str(board.home.root / "no-models")}
    command = [str(Path(sys.executable).with_name("triago")), "related"]
    return {
        "The first search, which builds the index": related(tasks[0]),
        "Related cards": median(map(related, tasks)),
        "Related cards, after a new card": median(map(after_a_change, tasks)),
        "The page's search for a rare word": page(words[20_000]),
        "The page's search for the commonest word": page(words[0]),
        "`triago related`, the whole command": median(timed([*command, task.id], environment)[0] for task in tasks),
    }


def report() -> None:
    with tempfile.TemporaryDirectory() as scratch, running_cluster() as cluster, cluster.database() as server:
        file, schema = (
            Board.locate(Home.locate(os.environ | {"HERMES_HOME": scratch, "TRIAGO_DATABASE_URL": url}))
            for url in ("", server)
        )
        tasks, words = fill(file)
        migrate(schema.home, schema.slug)
        figures = [measure(board, tasks, words) for board in (file, schema)]
        sizes = [Path(scratch, name).stat().st_size / 1e6 for name in ("kanban.db", "kanban.db.search")]
    print(f"| At {_CARDS:,} cards | SQLite | PostgreSQL |\n|---|---|---|")
    for name in figures[0]:
        print(f"| {name} | {' | '.join(f'{one[name]:.3f} s' for one in figures)} |")
    print(f"\nOn SQLite the board has {sizes[0]:.0f} MB, and its index {sizes[1]:.0f} MB.")
