"""Opening a pull request on GitHub, and following its checks and reviews."""

import pytest

from orchestrator.forges.protocols import Access, Account, Address, Refused, Unavailable
from tests.support.github.state import MAINTAINER, ME, OUTSIDER

pytestmark = pytest.mark.usefixtures("either_gh")


@pytest.fixture
def repo(github):
    github.repo.push("main", {"app": "one\n"}), github.repo.push("fix", {"app": "two\n"}, by=ME)
    return github.repo


@pytest.fixture
def pull(repo):
    return repo.open_pull_request("fix")


def opened(client, branch="fix", **options):
    return client.open_pull_request(branch, base="main", title="Fix hunter2", body="Uses hunter2", **options)


def test_a_pull_request_is_opened_once_though_the_reply_is_lost(github, repo, connect):
    assert connect().find_pull_request("fix") is None
    github.lose_reply()
    with pytest.raises(Unavailable):
        opened(connect(), draft=True)
    found, (pull,) = opened(connect()), repo.pulls
    assert (found.url, found.state, found.is_draft, found.head_commit) == (pull.url, "open", True, pull.head)
    assert (pull.title, pull.body, found.merge_commit) == ("Fix [secret]", "Uses [secret]", None)


def test_a_forks_branch_is_told_from_another_of_the_same_name(github, repo, pull, connect):
    """gh would put its own values in place of ":branch" and "{repo}"."""
    branch, fork = "branch/{repo}&é#1", Address(github.host, ME, "app")
    repo.push(branch, {"theirs": "1"}), repo.open_pull_request(branch, by=MAINTAINER)
    commit = repo.fork().push(branch, {"ours": "1"})
    assert connect(f"{ME}/app").repository().forked_from == connect().address
    assert connect().find_pull_request(branch, fork=fork) is None
    assert opened(connect(), branch, fork=fork).head_commit == commit
    assert [connect().find_pull_request(branch, fork=one).number for one in (None, fork)] == [2, 3]


def test_a_fork_may_have_the_same_owner(github, repo, client):
    commit = github.create_repository("acme/other", parent=repo).push("more", {"new": "1"})
    assert opened(client, "more", fork=Address(github.host, "acme", "other")).head_commit == commit


def test_a_closed_pull_request_is_found_and_an_open_one_comes_first(pull, client):
    pull.close()
    assert client.find_pull_request("fix").state == "closed"
    pull.repository[opened(client).number].close(), pull.reopen()
    assert client.find_pull_request("fix").number == pull.number


def test_github_says_why_it_opens_none(repo, client):
    with pytest.raises(Refused, match="head is invalid"):
        opened(client, "never-pushed")


def test_conflicts_are_unknown_at_first_and_follow_the_base(repo, pull, client):
    assert [client.pull_request(1).has_conflicts for _ in range(2)] == [None, False]
    repo.push("main", {"app": "three\n"})
    assert [client.pull_request(1).has_conflicts for _ in range(2)] == [None, True]


def test_a_reviewers_commit_and_a_merge_are_seen(repo, pull, client):
    commit = pull.push({"test": "1"})
    assert client.pull_request(1).head_commit == commit
    pull.merge("squash", delete_branch=True)
    found = client.pull_request(1)
    assert (found.state, found.merge_commit) == ("merged", repo.commit_of("main"))
    assert client.find_pull_request("fix") == found


def test_checks_of_both_kinds_give_their_latest_results(repo, pull, client):
    assert client.checks(pull.head) == []
    states = {None: "pending", "success": "passed", "skipped": "passed", "failure": "failed", "timed_out": "failed"}
    states |= {"cancelled": "inconclusive", "action_required": "inconclusive"}
    pull.set_check("failure", "success")
    for conclusion in states:
        pull.set_check(conclusion, str(conclusion))
    repo.set_status("fix", "error", "jenkins"), repo.set_check("main", "failure", "of the base")
    expected = {str(name): state for name, state in states.items()} | {"jenkins": "failed"}
    assert {one.name: one.state for one in client.checks(pull.head)} == expected


@pytest.mark.parametrize("is_gh_new", [False, True])
def test_a_log_is_the_plain_end_of_the_jobs_or_else_the_summary(github, repo, pull, client, is_gh_new):
    github.is_gh_new = is_gh_new
    pull.set_check("failure", "short", log="\x1b[31mFAILED\x1b[0m größe\x07\nHTTP/1.1 200 OK")
    pull.set_check("failure", "long", log="noise\n" * 20_000 + "the end")
    pull.set_check("failure", "expired", log=None, summary="2 failed")
    pull.set_check("failure", "other", app="circleci", summary="3 failed")
    repo.set_status("fix", "failure", description="4 failed")
    short, long, *others = map(client.log, client.checks(pull.head))
    assert (short, others) == ("FAILED größe\nHTTP/1.1 200 OK\n", ["2 failed", "3 failed", "4 failed"])
    assert long.endswith("noise\nthe end\n") and len(long) < 100_000


def test_reviews_and_threads_are_read_without_the_persons_unsent_ones(pull, client):
    review = pull.review(body="Not yet", comments=[("app", 1, "Rename"), ("other", None, "Split")])
    pull.review("APPROVED", by="lint[bot]"), pull.review("PENDING", by=ME, comments=[("app", 1, "Draft")])
    review.threads[1].resolve(), pull.push({"app": "three\n"})
    first, second = client.reviews(1)
    assert (first.state, first.body, first.commit) == ("changes_requested", "Not yet", review.commit)
    assert (second.state, second.author.is_bot) == ("approved", True)
    threads = client.threads(1)
    assert [(one.path, one.is_resolved, one.is_outdated) for one in threads] == [("app", 0, 1), ("other", 1, 0)]
    assert [(one.body, one.author.login, one.review_id) for one in threads[0].comments] == [
        ("Rename", MAINTAINER, first.id)
    ]


def test_a_thread_that_graphql_shows_late_is_not_lost(github, pull, client):
    review = pull.review(comments=[("app", 1, "Rename")])
    threads, review.threads = review.threads, []
    assert client.threads(1) == []
    review.threads = threads
    assert len(client.threads(1)) == 1


def test_a_thread_is_answered_once(github, pull, connect):
    first, second = pull.review(comments=[("app", 1, "Rename"), ("app", 1, "Test")]).threads
    threads = connect().threads(1)
    github.lose_reply()
    with pytest.raises(Unavailable):
        connect().reply(1, threads[0], "Done", key="round 1")
    for thread in threads:
        connect().reply(1, thread, "Done", key="round 1")
    first.reply("Thanks")
    assert (len(first.comments), len(second.comments)) == (3, 2)
    assert [one.is_ours for one in connect().threads(1)[0].comments] == [False, True, False]


def test_a_person_with_only_a_fork_learns_which_reviewers_can_push(repo, pull, client):
    repo.grant(ME, "read"), pull.review(), pull.review(by=OUTSIDER)
    assert [client.reviewer_access(1, Account(one)) for one in (MAINTAINER, OUTSIDER)] == [Access.WRITE, Access.NONE]


def test_following_an_idle_pull_request_costs_nothing(github, pull, client):
    def poll():
        return client.pull_request(1), client.checks(pull.head), client.reviews(1), client.threads(1)

    (thread,) = pull.review(comments=[("app", 1, "Rename")]).threads
    pull.set_check("success"), pull.mergeable()
    before, spent = poll(), github.spent.total()
    assert (poll(), github.spent.total()) == (before, spent)
    thread.resolve()
    assert client.threads(1, fresh=True)[0].is_resolved
