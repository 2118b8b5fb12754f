"""The fixtures that give any test a GitHub."""

import pytest

from tests.support.github import programs, schemas
from tests.support.github.server import GitHub


def require_tools():
    if not schemas.are_installed():
        pytest.skip("start this through scripts/with-github")


@pytest.fixture
def github(request, tmp_path, monkeypatch):
    """GitHub, with a `gh` on PATH. A test marked `gh` gets the real one, and is held to the published schemas."""
    if is_real := bool(request.node.get_closest_marker("gh")):
        require_tools()
    with GitHub(tmp_path / "github", validate=is_real) as server:
        for name, value in programs.install(server.folder, server.port, real=is_real).items():
            monkeypatch.setenv(name, value)
        yield server
    assert not server.faults, "\n".join(server.faults)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gh)])
def either_gh():
    """Runs a test twice: among the quick tests with the stand-in for gh, and among the `gh` tests with the real one."""
