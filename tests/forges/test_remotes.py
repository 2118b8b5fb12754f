import os

import pytest

from orchestrator.forges.remotes import addresses, github_address, parse
from tests.support.git import sh


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://github.com/acme/app", "github.com/acme/app"),
        ("https://me:pass@word@WWW.GitHub.com:443/Acme/app.js.git/", "github.com/Acme/app.js"),
        ("git@github.com:acme/app.git", "github.com/acme/app"),
        ("org-12@github.com:/acme/.github", "github.com/acme/.github"),
        ("ssh://git@ssh.github.com:443/acme/app.git", "github.com/acme/app"),
        ("git@gitlab.example.org:group/team/app.git", "gitlab.example.org/group/team/app"),
        ("https://example.org/@github.com/acme/app", None),
        ("https://github.com/acme/..", None),
        ("https://github.com/acme", None),
        ("-oProxyCommand:acme/app", None),
        ("file:///srv/acme/app.git", None),
        ("../acme/app.git", None),
        ("/srv/a:b/app.git", None),
    ],
)
def test_an_address_is_read_from_a_url(url, address):
    assert (found := parse(url)) == address or str(found) == address


@pytest.fixture
def environ(tmp_path, repository):
    """With an ssh that has one alias, and a gh that is signed in to one host of a company."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "ssh").write_text('#!/bin/sh\n[ "$2" = work ] && echo hostname github.com || echo hostname "$2"\n')
    (folder / "gh").write_text('#!/bin/sh\n[ "$4" = --host=git.example.org ] && echo person\n')
    sh(folder, "chmod +x ssh gh")
    return os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "GH_HOST": "", "GIT_DIR": "elsewhere"}


@pytest.mark.parametrize(
    ("url", "setting", "address"),
    [
        ("gh:acme/app", "url.git@github.com:.insteadOf gh:", "github.com/acme/app"),
        (
            "https://github.com/acme/app",
            "url.https://mirror.example.org/.insteadOf https://github.com/",
            "github.com/acme/app",
        ),
        ("https://github.com/acme/app", "url./srv/.insteadOf https://github.com/", "github.com/acme/app"),
        ("git@work:acme/app.git", "a.b c", "github.com/acme/app"),
        ("git@git.example.org:acme/app.git", "a.b c", "git.example.org/acme/app"),
        ("git@gitlab.example.org:acme/app.git", "a.b c", "None"),
    ],
)
def test_a_remote_is_followed_to_a_host_that_gh_knows(repository, environ, url, setting, address):
    sh(repository, f"git remote add origin {url}; git config {setting}")
    assert str(github_address(repository, "origin", environ)) == address


def test_a_remote_may_push_to_a_fork(repository, environ):
    sh(repository, "git remote add origin https://github.com/acme/app; git config remote.origin.pushurl work:me/app")
    assert [github_address(repository, "origin", environ, push=push).owner for push in (False, True)] == ["acme", "me"]
    assert addresses(repository, "missing", environ) == []


@pytest.mark.gh
def test_the_real_gh_tells_which_hosts_it_is_signed_in_to(github, repository):
    (github.folder / "gh").mkdir()
    (github.folder / "gh/config.yml").write_text('version: "1"\n')
    (github.folder / "gh/hosts.yml").write_text("git.example.org:\n  user: person\n  oauth_token: scripted\n")
    sh(repository, "git remote add a https://git.example.org/a/b; git remote add b https://gitlab.example.org/a/b")
    assert [bool(github_address(repository, name, os.environ)) for name in "ab"] == [True, False]
    assert github.requests == []
