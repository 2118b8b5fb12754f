import pytest

from orchestrator.board.create import NewTask, create
from orchestrator.store.sqlite import BoardFile

pytestmark = pytest.mark.sqlite_only


def test_a_backup_has_what_was_committed_and_nothing_of_a_write_under_way(triago, board, tmp_path):
    with board.write() as store:
        create(store, NewTask("Still in the write-ahead log"))
        with store.transaction():
            create(store, NewTask("Not committed"))
            assert triago("backup", tmp_path / "copy.db", "--json").json["tasks"] == 1
    assert [path.name for path in tmp_path.glob("copy*")] == ["copy.db"]
    with BoardFile(tmp_path / "copy.db").reading() as copy:
        assert copy.tasks.count_by_status() == {"ready": 1}


def test_a_backup_overwrites_nothing(triago, home):
    assert "no board" in triago("backup", status=1).err
    triago.create()
    assert "exists" in triago("backup", home / "kanban.db", status=1).err
    assert triago("backup", "--json").json["path"].startswith(str(home / "triago/backups/default-"))


def test_the_verbs_for_a_server_say_that_they_need_one(triago):
    triago.create()
    for verb in ("worker", "migrate"):
        assert "TRIAGO_DATABASE_URL" in triago(verb, status=1).err
