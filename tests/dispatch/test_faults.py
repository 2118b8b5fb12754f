"""The short, seeded form of scripts/faults. Each run asserts what must hold as it goes."""

import pytest

from benchmarks.faults import hosts, one_file, soak

pytestmark = pytest.mark.faults


def test_hosts_daemons_and_the_server_are_killed_and_cut_off():
    assert hosts.run(60, seed=1, outage=20, patience=10).startswith("66 tasks done once each")


def test_the_disk_fills():
    assert "done once each" in one_file.full_disk()


def test_eight_writers_are_killed():
    assert "of 8 writers" in one_file.killed_writers(200, seed=1)


def test_a_soak_of_misbehaving_workers_ends_by_itself():
    assert "held at a limit" in soak.run(200, seed=1)
