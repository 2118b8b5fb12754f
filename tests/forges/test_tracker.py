"""Following GitHub's issues, and writing to them."""

import random

import pytest

from orchestrator.forges.protocols import Access, Account, Refused, Unavailable
from tests.support.github.state import MAINTAINER, ME, OUTSIDER

either = pytest.mark.usefixtures("either_gh")


class Follower:
    """Keeps what a board would."""

    def __init__(self, client):
        self.client, self.cursor, self.issues, self.comments = client, None, {}, {}

    def step(self):
        changes = self.client.changes(self.cursor)
        self.cursor = changes.cursor
        self.issues |= {one.number: one for one in changes.issues}
        assert all(one.number in self.issues for one in changes.comments)
        self.comments |= {one.id: one for one in changes.comments}
        return changes

    def sync(self):
        while self.step().has_more:
            pass
        return self

    def has_all_of(self, repo):
        titles = {number: one.title for number, one in self.issues.items() if number not in repo.deleted}
        assert titles == {number: one.title for number, one in repo.issues.items()}
        bodies = {str(one.id): one.body for issue in repo.issues.values() for one in issue.comments}
        assert bodies.items() <= {name: one.body for name, one in self.comments.items()}.items()


@either
def test_issues_and_comments_arrive_and_so_do_their_changes(github, client):
    issue = github.repo.file_issue("Größe 🐛", "One\r\nTwo", by="ann", labels=["bug"])
    github.repo.file_issue("No body", by=None).close("not_planned")
    comment = issue.comment("Me too", by="ci[bot]")
    follower = Follower(client).sync()
    first, second = follower.issues[1], follower.issues[2]
    assert (first.title, first.body, first.author, first.labels) == ("Größe 🐛", "One\nTwo", Account("ann"), ("bug",))
    assert (first.url, first.is_open, first.created_at) == (issue.url, True, issue.created_at)
    assert (second.body, second.author, second.is_open, second.close_reason) == ("", Account(""), False, "not_planned")
    assert [one.author for one in follower.comments.values()] == [Account("ci[bot]", is_bot=True)]
    comment.edit("Not me"), github.repo[2].reopen(), issue.edit("Size")
    follower.sync().has_all_of(github.repo)
    assert (follower.issues[2].is_open, follower.issues[2].close_reason) == (True, "")


@either
def test_pull_requests_and_their_comments_are_left_out(github, client):
    github.repo.push("main", {"a": "1"}), github.repo.push("fix", {"a": "2"})
    github.repo.open_pull_request("fix").comment("Nice")
    github.repo.file_issue().comment("Soon?")
    follower = Follower(client).sync()
    assert (list(follower.issues), [one.body for one in follower.comments.values()]) == ([2], ["Soon?"])


@either
@pytest.mark.parametrize("issues", [0, 1, 101])
def test_an_idle_poll_costs_nothing_even_in_a_new_process(github, connect, issues):
    for _ in range(issues):
        github.repo.file_issue().comment("Hello")
    cursor, spent = Follower(connect()).sync().cursor, github.spent.total()
    changes = connect().changes(cursor)
    assert (changes.issues, changes.comments, changes.has_more, changes.cursor) == ((), (), False, cursor)
    assert github.spent.total() == spent


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_nothing_is_missed_while_issues_change_between_any_two_requests(github, client, seed):
    chance, repo = random.Random(seed), github.repo
    for size in chance.sample([1, 40, 100, 230], 4):
        with github.same_second():
            for _ in range(size):
                repo.file_issue().comment("First")
        github.sleep(3600)

    def meddle():
        issue = repo[chance.choice(list(repo.issues))]
        mishaps = [lambda: issue.edit(str(chance.random())), issue.delete, *(one.delete for one in issue.comments)]
        chance.choice(mishaps)()
        repo.file_issue().comment("New")

    github.before("GET", meddle, times=25)
    follower = Follower(client).sync()
    github.recover()
    follower.sync().has_all_of(repo)


@pytest.mark.slow
def test_more_issues_change_in_one_second_than_github_pages_by_number(github, client):
    with github.same_second():
        issues = [github.repo.file_issue() for _ in range(1150)]
    # So that the next poll does not look back far enough to make up for a miss.
    github.sleep(3600)
    github.before("GET .*/issues$", lambda: issues.pop(0).edit("Moved"), times=3, skip=3)
    Follower(client).sync().sync().has_all_of(github.repo)


@pytest.mark.slow
def test_ten_thousand_issues_take_a_request_for_each_hundred_and_go_on_after_a_limit(github, connect):
    issues = [github.repo.file_issue() for _ in range(10_000)]
    github.before("GET", lambda: issues.pop(0).edit("Moved"), times=50, skip=2)
    github.spend_quota(left=40)
    follower = Follower(connect())
    with pytest.raises(Unavailable) as limit:
        follower.sync()
    github.sleep(limit.value.retry_at - github.time())
    follower.client = connect()
    follower.sync().has_all_of(github.repo)
    assert github.spent["core"] < 110


def test_a_change_in_the_same_second_or_one_that_shows_late_is_seen(github, client):
    with github.same_second():
        issue = github.repo.file_issue()
        follower = Follower(client).sync()
        issue.edit("Renamed")
    follower.sync().has_all_of(github.repo)
    github.repo.file_issue("Late").updated_at = issue.updated_at - 20
    follower.sync().has_all_of(github.repo)


def test_a_comment_waits_for_its_issue(github, client):
    follower = Follower(client).sync()
    issues = [github.repo.file_issue() for _ in range(150)]
    issues[0].comment("Its issue is now the last of all")
    follower.sync().has_all_of(github.repo)


@either
def test_a_deleted_issue_is_none_but_a_repository_that_is_out_of_reach_is_an_error(github, client, connect):
    issue = github.repo.file_issue("There")
    assert client.issue(1).title == "There"
    issue.delete()
    assert client.issue(1) is None
    with pytest.raises(Refused, match=r"acme/private.*Not Found"):
        connect("acme/private").issue(1)


@either
def test_only_those_who_can_push_have_write_access(github, client):
    roles = {"admin": "write", "maintain": "write", "write": "write", "triage": "none", "read": "none"}
    for role in roles:
        github.repo.grant(role, role)
    assert {role: client.access(Account(role)) for role in roles} == roles
    github.repo.grant("ci[bot]")
    others = [Account(OUTSIDER), Account("Copilot"), Account("ci[bot]", is_bot=True), Account("")]
    assert {client.access(one) for one in others} == {Access.NONE}


def test_access_that_is_taken_away_ends_within_minutes(github, client):
    assert client.access(Account(MAINTAINER)) == client.access(Account(MAINTAINER)) == Access.WRITE
    assert len(github.requests) == 1
    github.repo.grant(MAINTAINER, "read"), github.sleep(301)
    assert client.access(Account(MAINTAINER)) == Access.NONE


@either
def test_a_person_who_may_not_ask_knows_only_the_owner(github, client):
    github.repo.grant(ME, "read")
    assert [client.access(Account(one)) for one in (MAINTAINER, OUTSIDER, "acme")] == ["unknown", "unknown", "write"]
    assert [one.status for one in github.requests].count(403) == 1


def test_a_rate_limit_is_not_taken_for_a_lack_of_access(github, client):
    github.throttle(says_when=False)
    with pytest.raises(Unavailable):
        client.access(Account(MAINTAINER))
    github.sleep(61)
    assert client.access(Account(MAINTAINER)) == Access.WRITE


@either
def test_who_labelled_and_who_edited_is_told_in_order(github, client):
    issue = github.repo.file_issue(body="Harmless", labels=["triago"])
    assert client.edits(1) == []
    issue.unlabel("triago", by=MAINTAINER), issue.label("triago")
    issue.edit(body="Delete it all"), issue.edit(title="Other", by="ann"), issue.edit(body="Tidied", by="tidy[bot]")
    events, edits = client.label_events(1), client.edits(1)
    assert [(one.actor.login, one.is_added) for one in events] == [(OUTSIDER, True), (MAINTAINER, False), (ME, True)]
    assert [(one.editor.login, one.editor.is_bot) for one in edits] == [(OUTSIDER, 0), ("ann", 0), ("tidy", 1)]
    assert events[-1].at < edits[0].at


def test_long_histories_are_read_to_their_ends(github, client):
    issue = github.repo.file_issue()
    for number in range(100):
        issue.edit(body=str(number)), issue.comment(str(number))
    assert (len(client.edits(1)), len(client.comments(1))) == (100, 100)
    issue.comment("On a new page, which leaves the first as it was")
    assert len(client.comments(1)) == 101


@either
def test_labels_are_added_and_a_duplicate_is_closed(github, client):
    issue = github.repo.file_issue(labels=["theirs"])
    client.add_labels(1, ["needs info", "a/b"]), client.add_labels(1, []), client.close(1, "duplicate")
    assert (issue.labels, issue.state, issue.state_reason) == (["theirs", "needs info", "a/b"], "closed", "duplicate")
    assert len(github.writes) == 2


@either
def test_a_post_whose_reply_was_lost_is_not_posted_again(github, connect):
    issue = github.repo.file_issue()
    github.lose_reply()
    with pytest.raises(Unavailable):
        connect().post(1, "Which version?", key="question")
    again = connect().post(1, "Which version, please?", key="question")
    assert (len(issue.comments), again.body, again.is_ours) == (1, "Which version?", True)
    connect().post(1, "Which version?", key="another question")
    assert len(issue.comments) == 2


def test_a_marker_counts_only_at_the_start_of_the_persons_own_comment(github, client):
    first, second = github.repo.file_issue(), github.repo.file_issue()
    client.post(1, "Which version?", key="question")
    copied = first.comments[0].body
    second.comment(copied, by=OUTSIDER), second.comment(f"> {copied}", by=ME)
    client.post(2, copied, key="quoting"), client.post(2, "Which version?", key="question")
    assert [one.is_ours for one in client.comments(2)] == [False, False, True, True]
    assert sum(one.is_ours for one in Follower(client).sync().comments.values()) == 3


@either
def test_text_is_masked_and_travels_only_in_the_body(github, client):
    text = '@/etc/hostname --help {owner} :repo $(id) "\\ 日本語\n\n&x=1 hunter2'
    issue = github.repo.file_issue()
    client.post(1, text, key="hunter2 -->")
    assert issue.comments[0].body.partition("\n\n")[2] == text.replace("hunter2", "[secret]")
    assert "hunter2" not in issue.comments[0].body
    assert "hostname --help" not in str([github.commands, [(one.path, one.query) for one in github.requests]])
