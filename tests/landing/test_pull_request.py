"""`triago pr`, against GitHub on loopback."""

import json

import pytest

from tests.support.git import planned, sh

URL = "http://github.localhost/acme/app/pull/1"


@pytest.fixture
def hub(project, github, monkeypatch):
    """The project's repository on GitHub."""
    monkeypatch.setattr("orchestrator.forges.gh.WRITE_PAUSE_SECONDS", 0)
    github.repo.connect(project)
    return github.repo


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
    assert all(text in "".join(pieces[1::2]) for text in ("@everyone", "Closes #1", "Do b (backend)", "` passed"))
    assert "Model calls: 1" in pieces[-1]
    assert URL in triago("show", root).out
    triago("gc", "--event-retention-days", "0")
    assert URL in triago("status").out
    (fixer,) = triago("request-changes", root, "One more file", "--json").json["sent_back"]
    bench.work("touch more", task_id=fixer), bench.work("true", task_id=root)
    assert triago("pr", root, "--json").json["is_new"] is False
    assert len(hub.pulls) == 1
    assert hub.git("rev-parse", branch, "main") == f"{sh(project, f'git rev-parse {branch}')}\n{before}"


def test_someone_elses_commit_on_the_remote_branch_is_not_forced_away(triago, project, bench, hub):
    branch = triago.task(task_id := bench.work("touch new"))["branch_name"]
    theirs = sh(project, "git commit-tree -p main -m Theirs main^{tree}")
    sh(project, f"git push -q origin {theirs}:refs/heads/{branch}")
    assert "git push failed" in triago("pr", task_id, status=1).err
    assert (hub.commit_of(branch), hub.pulls) == (theirs, [])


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
