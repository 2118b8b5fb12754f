"""A pytest plugin that chooses the quick tests, and those that are run again on PostgreSQL."""

import json
import os
import re
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

from orchestrator.store.sqlite import SqliteDatabase

# These start git or workers, usually hundreds of times.
_SLOW_FIXTURES = {"repository", "crew"}
_OTHER_SUITES = {"real_model", "hermes", "agents", "wheel", "browser", "fuzz", "hosts", "faults", "gh"}
# What these test depends on the store by more than its SQL: odd values, locks and runners.
_ABOUT_THE_STORE = {"store", "board", "backlog", "dispatch", "runs"}
_RECORD = os.environ.get("SQL_RECORD")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests too")
    parser.addoption("--postgres", action="store_true", help="keep each test's boards on a PostgreSQL server")


# First, so that `-m slow` sees the marks that are added here.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    _mark_slow(items)
    is_asked_for = config.args_source == config.ArgsSource.ARGS or config.option.keyword
    if not (is_asked_for or config.option.slow or "slow" in config.option.markexpr):
        _keep(config, items, lambda item: "slow" not in _marks(item))
    if config.option.postgres:
        _keep(config, items, lambda item: "sqlite_only" not in _marks(item))
        if _RECORD:
            _keep(config, items, _reaching_the_store(items).__contains__)


def _marks(item):
    return {mark.name for mark in item.iter_markers()}


def _keep(config, items, is_wanted):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def _mark_slow(items):
    seen = set()
    for item in items:
        function, marks = (item.parent, item.originalname), _marks(item)
        is_slow = function in seen if "one_quick_case" in marks else _SLOW_FIXTURES.intersection(item.fixturenames)
        if marks & _OTHER_SUITES:
            continue
        seen.add(function)
        if is_slow:
            item.add_marker("slow")


def _reaching_the_store(items):
    """The tests about the store, the quick ones with workers, and enough others to run every recorded statement."""
    recorded = defaultdict(set)
    for name, statements in map(json.loads, Path(_RECORD).read_text().splitlines()):
        recorded[name].update(statements)
    candidates = [item for item in items if recorded[item.nodeid]]
    quick = {item for item in candidates if "slow" not in _marks(item)}
    chosen = {item for item in items if item.path.parent.name in _ABOUT_THE_STORE}
    chosen |= {item for item in quick if "crew" in item.fixturenames}
    left = set().union(*(recorded[item.nodeid] for item in candidates))
    left.difference_update(*(recorded[item.nodeid] for item in chosen))
    while left:
        best = max(candidates, key=lambda item: len(recorded[item.nodeid] & left) * (5 if item in quick else 1))
        chosen.add(best)
        left -= recorded[best.nodeid]
    return chosen


@pytest.fixture(autouse=bool(_RECORD))
def sql_record(request):
    """Appends the test's name and a checksum of each statement that it ran on SQLite."""
    statements, rows = set(), SqliteDatabase.rows

    def noting(db, sql, *values, **named):
        statements.add(sql)
        return rows(db, sql, *values, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SqliteDatabase, "rows", noting)
        yield
    if not request.config.option.postgres:
        # A list of values is the same statement, however long it is.
        sums = {zlib.crc32(re.sub(r"\?(, \?)+", "?", sql).encode(errors="replace")) for sql in statements}
        with Path(_RECORD).open("ab", buffering=0) as record:
            record.write(f"{json.dumps([request.node.nodeid, list(sums)])}\n".encode())
