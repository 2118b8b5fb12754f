"""Limits, outages and logins: what every request to GitHub goes through."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import pytest

from orchestrator.forges.gh import Gh
from orchestrator.forges.protocols import Account, ForgeError, Refused, Unavailable
from orchestrator.locks import is_held
from tests.support.github.rest import Reply
from tests.support.github.state import ME

either = pytest.mark.usefixtures("either_gh")


def failure(call, *values, kind=Unavailable):
    with pytest.raises(kind) as caught:
        call(*values)
    return caught.value


@either
@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        (lambda github: github.throttle(30), 30),
        (lambda github: github.throttle(90, status=429), 90),
        (lambda github: github.throttle(10, says_when=False), 60),
        (lambda github: github.spend_quota(resets_in=600), 601),
    ],
)
def test_nothing_is_sent_until_a_rate_limit_ends(github, connect, limit, seconds):
    with github.same_second():
        limit(github)
        error = failure(connect().me)
        assert (error.problem.code, error.retry_at) == ("rate_limited", github.time() + seconds)
        assert (failure(connect().me).retry_at, len(github.requests)) == (error.retry_at, 1)
    github.sleep(seconds)
    assert connect().me() == Account(ME)


def test_the_last_request_of_a_quota_is_not_followed_by_another(github, connect):
    """This machine's clock is years behind GitHub's."""
    client = connect(clock=SimpleNamespace(time=lambda: 1000.0))
    with github.same_second():
        github.spend_quota(resets_in=600, left=1)
        client.me()
    assert (failure(client.me).retry_at, len(github.requests)) == (1601, 1)


@either
def test_graphqls_limit_comes_with_a_200_and_leaves_rest_alone(github, client):
    github.repo.file_issue(), github.spend_quota(resource="graphql")
    assert failure(client.edits, 1).problem.code == "rate_limited"
    assert client.issue(1)


@either
@pytest.mark.parametrize(
    "mishap",
    [
        lambda github: github.outage(),
        lambda github: github.outage(status=None),
        # As a hotel's network answers.
        lambda github: github.outage(status=200),
        lambda github: github.before("", lambda: Reply(200, b'{"login": "per')),
    ],
)
def test_an_outage_names_a_time_and_does_not_stop_a_person_from_trying_sooner(github, client, mishap):
    mishap(github)
    with github.same_second():
        error = failure(client.me)
        assert (error.problem.code, error.retry_at) == ("forge_outage", github.time() + 60)
    github.recover()
    assert client.me() == Account(ME)


@either
def test_graphqls_own_failure_is_an_outage(github, client):
    github.repo.file_issue()
    github.before("POST /graphql", lambda: Reply(200, {"data": None, "errors": [{"message": "Something went wrong"}]}))
    assert "Something went wrong" in str(failure(client.edits, 1))


@either
def test_a_refusal_gives_githubs_reason(github, client):
    github.repo.file_issue(), github.repo.grant(ME, "read")
    error = failure(client.close, 1, "completed", kind=Refused)
    assert (error.status, "Must have admin rights" in str(error)) == (403, True)
    assert "Body is too long" in str(failure(lambda: client.post(1, "x" * 70_000, key=""), kind=Refused))


@either
def test_a_bad_login_and_a_missing_gh_say_what_to_do(github, connect):
    github.user = None
    assert "gh auth login --hostname github.localhost" in str(failure(connect().me, kind=ForgeError))
    assert failure(connect(PATH="").me, kind=ForgeError).problem.code == "gh_missing"


def test_an_enterprise_host_is_named_to_gh(github, connect, tmp_path):
    github.host = "github.example.org"
    assert connect().me() == Account(ME)
    other = Gh("other.example.org", os.environ, tmp_path)
    assert failure(other.get, "user", kind=ForgeError).problem.code == "gh_signed_out"


@pytest.mark.gh
def test_the_persons_settings_for_a_terminal_change_nothing(connect):
    assert connect(GH_FORCE_TTY="80", CLICOLOR_FORCE="1", GH_DEBUG="api", GH_PAGER="false").me() == Account(ME)


def test_requests_take_turns_and_writes_are_a_second_apart_across_clients(github, connect, tmp_path):
    github.repo.file_issue()
    # The server's clock moves on at each write, so the clients get one that moves only when they sleep.
    slept, sent = [], []
    clock = SimpleNamespace(time=lambda: sum(slept), sleep=slept.append)
    lock = tmp_path / "forges/github.localhost.lock"
    github.before("", lambda: sent.append((clock.time(), is_held(lock))), times=4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda label: connect(clock=clock).add_labels(1, [label]), "abcd"))
    assert [later - earlier for (earlier, _), (later, _) in pairwise(sent)] == [1, 1, 1]
    assert all(was_held for _, was_held in sent)
    connect(clock=clock).me()
    assert slept == [1, 1, 1]


def test_a_record_of_limits_that_a_kill_cut_short_is_passed_over(connect, tmp_path):
    (tmp_path / "forges").mkdir()
    (tmp_path / "forges/github.localhost.json").write_text('{"co')
    assert connect(clock=time).me() == Account(ME)
