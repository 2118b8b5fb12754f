import os

import pytest

from orchestrator.forges.gh import Gh
from orchestrator.forges.github import GitHub
from orchestrator.forges.protocols import Address


@pytest.fixture
def connect(github, tmp_path):
    """Makes a client that remembers nothing, as after a kill."""

    def connect(name="acme/app", clock=github, **variables):
        gh = Gh(github.host, os.environ | variables, tmp_path / "forges", clock)
        return GitHub(Address(github.host, *name.split("/")), gh, lambda text: text.replace("hunter2", "[secret]"))

    return connect


@pytest.fixture
def client(connect):
    return connect()
