import pytest

from tests.operations.conftest import door  # noqa: F401


@pytest.fixture
def inside(team, repository, monkeypatch):
    """The person's checkout, as the working directory."""
    monkeypatch.chdir(repository)
    return repository


@pytest.fixture
def project(triago, inside):
    """The same as a project, whose check fails while there is a file named `broken`."""
    triago("project", "--check", "test ! -e broken || { echo it is broken; false; }")
    return inside
