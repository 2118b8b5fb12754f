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


@pytest.fixture
def hub(project, github, monkeypatch):
    """The project's repository on GitHub."""
    monkeypatch.setattr("orchestrator.forges.gh.WRITE_PAUSE_SECONDS", 0)
    github.repo.connect(project)
    return github.repo
