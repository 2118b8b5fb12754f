"""Our locks beside a program that calls flock on the same files, as Hermes does."""

import fcntl

import pytest

from orchestrator.locks import is_held, locked


@pytest.fixture
def path(tmp_path):
    return tmp_path / "locks" / "dispatch.lock"


@pytest.mark.parametrize("shared", [False, True])
def test_our_lock_keeps_another_program_out_until_it_is_released(path, shared):
    with locked(path, wait=0, shared=shared) as acquired:
        theirs = path.open("a")
        assert acquired
        with pytest.raises(BlockingIOError):
            fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert is_held(path)


@pytest.mark.parametrize("shared", [False, True])
def test_another_programs_lock_is_respected_and_its_file_is_left_alone(path, shared):
    path.parent.mkdir()
    path.write_text("pid 42")
    inode = path.stat().st_ino
    with path.open("a") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        with locked(path, wait=0.02, shared=shared) as acquired:
            assert not acquired
        assert is_held(path)
    with locked(path, wait=0, shared=shared) as acquired:
        assert acquired
    assert (path.read_text(), path.stat().st_ino) == ("pid 42", inode)


def test_one_process_cannot_take_an_exclusive_lock_twice(path):
    with locked(path, wait=0) as first, locked(path, wait=0.02) as second:
        assert (first, second) == (True, False)


def test_a_shared_lock_has_several_holders(path):
    with locked(path, wait=0, shared=True) as first, locked(path, wait=0, shared=True) as second:
        assert first and second
        assert is_held(path, by_sharers=True) and not is_held(path)


def test_asking_about_a_lock_creates_nothing(path):
    assert not is_held(path)
    assert not path.parent.exists()
