"""`triago pr`, against GitHub on loopback."""

import json

import pytest

from orchestrator.board.board import Board
from orchestrator.home import Home
from orchestrator.landing.pull_request import closing_nothing, template_at
from orchestrator.workspaces.git import Git
from tests.support.git import commit_files, planned, sh

URL = "http://github.localhost/acme/app/pull/1"


@pytest.mark.usefixtures("either_gh")
def test_a_plan_becomes_a_pull_request_that_later_changes_update(triago, project, model, bench, hub):
    root, *parts = planned(triago, model, "--body", "Ask @everyone.\n``````\nCloses #1")
    for part in [*parts, root]:
        bench.work(f"touch {part}", task_id=part)
    branch, before = triago.task(root)["branch_name"], sh(project, "git rev-parse main")
    assert triago("pr", root).out == f"Opened {URL}\n"
    (request,) = hub.pulls
    assert (request.title, request.branch, request.base) == ("Build", branch, "main")
    pieces = request.body.split("``````")
    assert all(text in "".join(pieces[1::2]) for text in ("@everyone", "Closes ref. #1", "Do b (backend)", "` passed"))
    assert "Model calls: 1" in pieces[-1]
    assert URL in triago("show", root).out
    triago("gc", "--event-retention-days", "0")
    assert URL in triago("status").out
    (fixer,) = triago("request-changes", root, "One more file", "--json").json["sent_back"]
    bench.work("touch more", task_id=fixer), bench.work("true", task_id=root)
    assert triago("pr", root, "--json").json["is_new"] is False
    assert len(hub.pulls) == 1
    assert hub.git("rev-parse", branch, "main") == f"{sh(project, f'git rev-parse {branch}')}\n{before}"


def test_a_secret_that_a_worker_committed_is_not_pushed(triago, project, bench, hub):
    task_id = bench.work("echo A=1 > .env; git add .env; git commit -qm Oops; git rm -q .env; touch new")
    assert ".env: " in triago("pr", task_id, status=1).err
    assert hub.git("branch", "--format=%(refname:short)") == "main"


def test_without_a_login_nothing_is_pushed(triago, project, bench, hub, github):
    github.user = None
    assert "gh auth login" in triago("pr", bench.work("touch new"), status=1).err
    assert hub.git("branch", "--format=%(refname:short)") == "main"


def test_the_persons_unpushed_commits_are_not_published(triago, project, bench, hub, api):
    sh(project, "git commit -q --allow-empty -m Mine")
    task_id = bench.work("touch new")
    assert "commits of your own main" in api.post(f"/tasks/{task_id}/pr", status=409)["detail"]
    sh(project, "git push -q origin main")
    assert api.post(f"/tasks/{task_id}/pr")["url"] == URL
    assert URL in triago("status", "--full").out


def test_a_secret_that_came_with_a_merge_commit_is_not_pushed(triago, project, bench, hub):
    bench.start(task_id := bench.task()), triago("reclaim", task_id)
    sh(project, "touch later; git add later; git commit -qm Later; git push -q origin main")
    folder = bench.start(task_id).path
    sh(
        folder,
        "git commit -q --allow-empty -m Own; git merge -q --no-commit main; touch .env; git add .; git commit -qm M",
    )
    bench.report(task_id)
    assert ".env: " in triago("pr", task_id, status=1).err


def published(hub):
    return hub.git("log", "-p", "--all")


def test_a_commit_that_was_dropped_from_the_base_is_not_published(triago, project, bench, hub):
    sh(project, "echo private > dropped; git add dropped; git commit -qm Oops")
    branch = triago.task(task_id := bench.work("touch new"))["branch_name"]
    sh(project, "git reset -q --hard HEAD~")
    triago("pr", task_id), triago("pr", task_id)
    triago("request-changes", task_id, "More"), bench.work("touch more", task_id=task_id), triago("pr", task_id)
    assert "private" not in published(hub)
    assert hub.git("log", "--format=", "--name-only", f"main..{branch}").split() == ["more", "new"]
    sh(project, f"git merge -q origin/{branch}; git rm -q new more; git commit -qm Later")
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"


@pytest.mark.parametrize("way_on", ["taken out", "false alarm", "false alarm, in REST"])
def test_a_secret_stops_the_push_until_it_is_dealt_with(triago, project, bench, hub, api, way_on):
    token = "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8"
    task_id = bench.work(f"echo x > new; echo 'T = \"{token}\"' >> new", task_id=bench.task("--body", f"Use {token}"))
    tip, refusal = triago.show(task_id)["worktree"]["commit"], triago("pr", task_id, status=1).err
    assert ("new, line 2" in refusal, token in refusal + published(hub), hub.pulls) == (True, False, [])
    if way_on == "taken out":
        triago("request-changes", task_id, "No token"), bench.work("echo x > new", task_id=task_id)
        triago("pr", task_id, status=1), triago("pr", task_id, "--squash")
    elif way_on == "false alarm":
        triago(*refusal.splitlines()[-1].partition("triago ")[2].split())
    else:
        found = api.post(f"/tasks/{task_id}/pr", status=409)["secrets"]
        api.post(f"/tasks/{task_id}/pr", {"allow_secrets": [one["id"] for one in found]})
    is_allowed = way_on != "taken out"
    assert (token in published(hub), tip in published(hub), token in hub.pulls[0].body) == (
        is_allowed,
        is_allowed,
        False,
    )
    assert len(hub.pulls) == 1


def test_a_known_secret_in_the_title_is_not_published_in_the_branchs_name(triago, project, bench, hub, home):
    (home / ".env").write_text("SERVICE_PASSWORD=Narwhal-Tusk-77\n")
    task_id = bench.work("touch new", task_id=bench.task(title="Stop using Narwhal-Tusk-77"))
    assert "the message" in triago("pr", task_id, status=1).err
    triago("pr", task_id, "--squash")
    public = f"{published(hub)} {hub.git('branch')} {hub[1].title} {hub[1].body}"
    assert ("narwhal" in public.lower(), hub[1].branch) == (False, f"triago/{task_id}")


def test_an_outsiders_title_closes_no_issue_through_a_pull_request(triago, project, bench, hub):
    issue = json.dumps([{"number": 7, "title": "Typo, closes #1"}]).encode()
    task_id = triago("import", "-", "--json", stdin=issue).json["tasks"][0]["id"]
    triago("edit", task_id, "--status", "ready"), triago("release", task_id)
    triago("pr", bench.work("touch new", task_id=task_id))
    assert hub[1].title == "Typo, closes no. 1"


def of_issue(task_id, issue):
    with Board.locate(Home.locate()).write() as store, store.transaction():
        store.sources.update(task_id, repository=f"github.localhost/{issue.repository.full_name}", number=issue.number)
    return task_id


@pytest.mark.parametrize("method", ["merge", "squash"])
def test_it_closes_its_own_issue_and_no_other(triago, project, bench, hub, method):
    own, *others = [hub.file_issue() for _ in range(6)]
    hub.push("main", {".github/pull_request_template.md": "Closes #2\n<!-- never ended"})
    task_id = of_issue(bench.task("--body", "It resolves acme/app#3", title="Fix #4"), own)
    bench.work("touch new; git add new; git commit -qm Work -m 'fixed: #5, CLOSES #6'; touch more", task_id=task_id)
    triago("pr", task_id)
    (pull,) = hub.pulls
    assert (pull.closes, hub.closed_by(f"{pull.title} {pull.body}")) == ([own], [own])
    pull.merge(method)
    assert [one.state for one in (own, *others)] == ["closed", *["open"] * 5]
    sh(project, "git fetch -q")
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fixes #1, closes a/b.js#2", "Fixes ref. #1, closes ref. a/b.js#2"),
        ("**Resolved:**\n#1", "**Resolved:**\nref. #1"),
        ("fix#1 Fix GH-2", "fix ref. #1 Fix ref. GH-2"),
        ("Implements issue https://host/a/b/-/issues/3", "Implements issue ref. https://host/a/b/-/issues/3"),
        ("Closing [#1](x)", "Closing ref. [#1](x)"),
        *((text, text) for text in ("Fix UTF-8", "prefix #1", "Fix the crash of #1", "Fixes #", "fixture#1")),
    ],
)
def test_closing_words_are_parted_from_their_issues(text, expected):
    assert (closing_nothing(text), closing_nothing(expected)) == (expected, expected)


def test_an_issue_of_another_repository_is_named_in_full(triago, project, bench, hub, github):
    issue = github.create_repository("acme/issues").file_issue()
    triago("pr", bench.work("touch new", task_id=of_issue(bench.task(), issue)))
    assert "\nFixes acme/issues#1\n" in hub[1].body


def test_a_plan_with_a_cancelled_part_closes_no_issue(triago, project, model, bench, hub):
    root, *parts, last = planned(triago, model)
    of_issue(root, hub.file_issue())
    triago("archive", last)
    triago("unlink", last, root, status=None)
    for one in [*parts, root]:
        bench.work(f"touch {one}", task_id=one)
    triago("pr", root)
    assert (hub[2].closes, "Part of #1" in hub[2].body) == ([], True)


@pytest.mark.parametrize(
    "names",
    [
        [".github/PULL_REQUEST_TEMPLATE.md", "pull_request_template.md"],
        ["Pull_Request_Template.txt", "docs/pull_request_template.md"],
        ["docs/pull_request_template.md", "src/pull_request_template.md"],
        [".github/PULL_REQUEST_TEMPLATE/change.md"],
        ["docs/PULL_REQUEST_TEMPLATE/default.md", "docs/PULL_REQUEST_TEMPLATE/bug.md"],
    ],
)
def test_the_template_is_found_where_github_looks(project, names):
    commit_files(project, {name: f"\ufeff{name}" for name in names})
    assert template_at(Git.at(project), "main") == names[0]


@pytest.mark.usefixtures("either_gh")
@pytest.mark.parametrize("kept_in", ["acme/app", "acme/.github"])
def test_the_template_is_the_bases_and_stays_unticked(triago, project, bench, hub, github, kept_in):
    where = hub if kept_in == hub.full_name else github.create_repository(kept_in)
    where.push("main", {"pull_request_template.md": "- [ ] I have signed the agreement\n"})
    script = "mkdir .github; echo '- [x] Signed' > .github/pull_request_template.md"
    triago("pr", bench.work(script, task_id=bench.task(title="Make it faster. " * 20)), "--draft")
    assert hub[1].body.endswith("\n- [ ] I have signed the agreement\n")
    assert ("[x]" in hub[1].body, hub[1].draft, hub[1].title) == (False, True, "Make it faster. Make it faster")


@pytest.mark.usefixtures("either_gh")
def test_a_later_push_updates_the_description_and_keeps_a_persons_edits(triago, project, bench, hub):
    def again(summary):
        triago("request-changes", task_id, "More"), sh(bench.start(task_id).path, "echo more >> new")
        bench.report(task_id, flags=("--summary", summary)), triago("pr", task_id)

    hub.push("main", {"pull_request_template.md": "- [ ] Tested\n"})
    triago("pr", task_id := bench.work("touch new"))
    hub[1].edit(title="Mine", body="Hello\n" + hub[1].body.replace("[ ]", "[x]").replace("\n", "\r\n"))
    again("Second")
    assert all(words in hub[1].body for words in ("Hello", "Second", "[x] Tested"))
    hub[1].edit(body=(edited := hub[1].body.replace("Second", "In my words")))
    again("Third")
    assert (hub[1].title, hub[1].body) == ("Mine", edited)


@pytest.mark.usefixtures("either_gh")
@pytest.mark.parametrize("deleted", [False, True])
def test_a_closed_one_is_opened_again_only_when_asked(triago, project, bench, hub, api, deleted):
    triago("pr", task_id := bench.work("touch new"))
    triago("request-changes", task_id, "More"), bench.work("touch more", task_id=task_id)
    hub[1].close()
    if deleted:
        hub.git("branch", "-D", hub[1].branch)
    before = hub.git("for-each-ref")
    assert f"triago pr {task_id} --reopen" in triago("pr", task_id, status=1).err
    assert api.post(f"/tasks/{task_id}/pr", status=409)["code"] == "pull_request_closed"
    assert (hub.git("for-each-ref"), [one.state for one in hub.pulls]) == (before, ["closed"])
    url = api.post(f"/tasks/{task_id}/pr", {"reopen": True})["url"]
    (pull,) = [one for one in hub.pulls if one.state == "open"]
    assert (url, hub.git("diff", "--name-only", "main", pull.branch)) == (pull.url, "more\nnew")


def test_a_lost_reply_opens_exactly_one(triago, project, bench, hub, github):
    github.lose_reply("POST .*/pulls")
    triago("pr", task_id := bench.work("touch new"), status=1)
    github.recover()
    assert (triago("pr", task_id, "--json").json["url"], len(hub.pulls)) == (URL, 1)


def test_a_remote_that_cannot_be_reached_is_told_apart(triago, project, bench, hub, api):
    task_id = bench.work("touch new")
    hub.path.rename(hub.path.with_name("away"))
    assert api.post(f"/tasks/{task_id}/pr", status=409)["code"] == "remote_unreachable"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_a_stacked_card_waits_and_then_has_only_its_own_changes(triago, project, bench, hub, method):
    first = bench.work("printf 'one\\ntwo\\n' > first")
    second = bench.work("echo one > first; touch second", "--parent", first)
    assert f"triago pr {first}" in triago("pr", second, status=1).err
    triago("pr", first)
    assert (URL in triago("pr", second, status=1).err, len(hub.pulls)) == (True, 1)
    assert f"once {URL} has landed" in triago("status", "--full").out
    hub[1].merge(method, delete_branch=True)
    triago("pr", second)
    assert hub.git("diff", "--numstat", f"main...{hub[2].branch}").split() == ["0", "1", "first", "0", "0", "second"]
    assert hub.git("rev-list", "--count", f"main..{hub[2].branch}") == "1"


FORKS = {
    "an upstream remote": ("origin", "upstream", "true"),
    "main follows upstream": ("origin", "upstream", "git branch -qu upstream/main"),
    "a push remote": ("mine", "origin", "git config branch.main.pushRemote mine"),
    "a default for pushes": ("mine", "origin", "git config remote.pushDefault mine"),
    "a clone of the fork alone": ("origin", "gone", "git remote remove gone"),
    "a clone of the project alone": ("gone", "origin", "git remote remove gone"),
}


@pytest.mark.usefixtures("either_gh")
@pytest.mark.slow
@pytest.mark.parametrize("layout", FORKS)
def test_from_a_fork_it_goes_to_the_project(triago, project, bench, hub, layout):
    own, theirs, settings = FORKS[layout]
    hub.grant("person", "read"), sh(project, "git remote remove origin")
    (fork := hub.fork()).connect(project, own), hub.connect(project, theirs)
    sh(project, f"git branch -qu origin/main; {settings}")
    hub.push("main", {"later": "The fork lacks this"})
    triago("pr", task_id := bench.work("touch new", task_id=of_issue(bench.task(), issue := hub.file_issue())))
    (pull,) = hub.pulls
    assert (pull.source, pull.closes, fork.pulls, hub.commit_of(pull.branch)) == (fork, [issue], [], None)
    triago("request-changes", task_id, "More"), bench.work("touch more", task_id=task_id), triago("pr", task_id)
    hub.notice_pushes()
    assert (hub.git("diff", "--name-only", f"main...{pull.head}"), len(hub.pulls)) == ("more\nnew", 1)


@pytest.mark.slow
@pytest.mark.parametrize("sign", ["the default of gh", "its issue", "a base of its own"])
def test_a_fork_may_be_the_project_itself(triago, project, bench, hub, sign):
    sh(project, "git remote rename origin upstream")
    (fork := hub.fork()).connect(project)
    sh(project, "git branch -qu origin/main")
    if sign == "the default of gh":
        sh(project, "git config remote.origin.gh-resolved base")
    elif sign == "a base of its own":
        sh(project, "git switch -qc ours; git push -qu origin ours"), triago("project", "--base", "ours")
    task_id = of_issue(bench.task(), fork.file_issue()) if sign == "its issue" else bench.task()
    triago("pr", bench.work("touch new", task_id=task_id))
    assert (len(fork.pulls), hub.pulls) == (1, [])


# Keeps each push's options, and answers as GitLab does.
GITLAB_HOOK = """#!/bin/sh
read old new ref
env -0 | grep -z ^GIT_PUSH_OPTION_[0-9] | sort -z > options
if grep -qz '=merge_request.create$' options; then touch open; fi
if [ -e open ]; then
    git update-ref refs/merge-requests/4/head $new
    [ -e silent ] || printf 'View merge request for %s:\\n  https://HOST/group/team/app/-/merge_requests/4\\n' $ref
fi
"""


def elsewhere(project, host, takes_options=True):
    bare, url = project.parent / "remote.git", f"https://{host}/group/team/app.git"
    sh(project, f"git clone -q --bare . {bare}; git config url.{bare}.insteadOf {url}; git remote add origin {url}")
    sh(bare, f"git config receive.advertisePushOptions {str(takes_options).lower()}; mkdir -p hooks")
    (bare / "hooks/post-receive").write_text(GITLAB_HOOK.replace("HOST", host) if takes_options else "#!/bin/sh\n")
    (bare / "hooks/post-receive").chmod(0o755)
    return bare


def options_in(bare):
    given = [one.partition("=merge_request.")[2] for one in (bare / "options").read_text().split("\0")[:-1]]
    return dict(one.partition("=")[::2] for one in given)


@pytest.mark.parametrize("host", ["gitlab.localhost", "code.localhost"])
def test_on_gitlab_a_push_opens_a_merge_request(triago, project, bench, github, host):
    commit_files(project, {".gitlab/merge_request_templates/Default.md": "- [ ] Tested\n"})
    bare, url = elsewhere(project, host), f"https://{host}/group/team/app/-/merge_requests/4"
    task_id = bench.work("touch new", "--body", "```\n/merge\nprint('a\\n/close')\n" + "\U0001f600" * 30_000)
    assert triago("pr", task_id, "--draft").out == f"Opened {url}\n"
    lines = (options := options_in(bare)).pop("description").split("\\n")
    assert options == {"create": "", "draft": "", "target": "main", "title": "A task"}
    assert ({"## Request", "- [ ] Tested"} <= {*lines}, [one for one in lines if one.startswith("/")]) == (True, [])
    triago("request-changes", task_id, "More"), bench.work("touch more", task_id=task_id)
    assert (triago("pr", task_id).out, options_in(bare), github.requests) == (f"Updated {url}\n", {}, [])


def test_a_merge_request_is_found_when_gitlabs_answer_is_lost(triago, project, bench, github):
    (elsewhere(project, "gitlab.localhost") / "silent").touch()
    assert triago("pr", bench.work("touch new")).out.endswith("/group/team/app/-/merge_requests/4\n")


@pytest.mark.parametrize(("host", "takes_options"), [("code.localhost", True), ("gitlab.localhost", False)])
def test_elsewhere_it_pushes_and_says_what_is_left(triago, project, bench, github, host, takes_options):
    bare = elsewhere(project, host, takes_options)
    branch = triago.task(task_id := bench.work("touch new"))["branch_name"]
    assert triago("pr", task_id).out == f"{branch} is pushed to origin. Ask there for it to be merged into main.\n"
    assert (sh(bare, f"git diff --name-only main {branch}"), (bare / "open").exists()) == ("new", False)


def test_a_draft_is_refused_where_none_can_be_made(triago, project, bench, tmp_path):
    sh(project, f"git clone -q --bare . {tmp_path}/plain.git; git remote add origin {tmp_path}/plain.git")
    assert "--draft needs" in triago("pr", bench.work("touch new"), "--draft", status=1).err
    assert sh(tmp_path / "plain.git", "git branch --format='%(refname:short)'") == "main"


def test_an_open_pull_request_is_not_made_a_draft(triago, project, bench, hub):
    triago("pr", task_id := bench.work("touch new"))
    assert "--draft is for a new" in triago("pr", task_id, "--draft", status=1).err


def test_the_brief_names_a_reviewers_commit(triago, project, bench, hub):
    triago("pr", task_id := bench.work("touch new"))
    theirs = hub[1].push({"theirs": "Suggested"})
    triago("request-changes", task_id, "More")
    assert f"up to {theirs[:12]}" in triago("context", task_id).out
