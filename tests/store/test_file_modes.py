"""Boards and their copies hold prompts and workers' reports, so only their owner may read them."""

import os
import stat

import pytest


@pytest.fixture(autouse=True)
def lax_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(*paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


@pytest.mark.sqlite_only
def test_new_boards_and_backups_are_private_in_a_home_that_exists(triago, team, board, tmp_path):
    triago("boards", "create", "web")
    triago.create("On web", "--board", "web")
    with board.write():
        assert modes(*(team / f"kanban.db{end}" for end in ("", "-wal", "-shm"))) == {0o600}
    triago("backup", tmp_path / "copy.db")
    assert modes(team / "kanban/boards/web/kanban.db", tmp_path / "copy.db") == {0o600}


@pytest.mark.sqlite_only
def test_a_board_that_its_owner_shared_stays_shared(triago, home):
    triago.create()
    (home / "kanban.db").chmod(0o660)
    triago.create()
    assert modes(home / "kanban.db") == {0o660}


@pytest.mark.parametrize("name", ["board.json", "board.csv"])
def test_a_new_export_is_private(triago, tmp_path, name):
    triago("export", tmp_path / name)
    assert modes(tmp_path / name) == {0o600}
