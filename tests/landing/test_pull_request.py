"""`triago pr`, with the real gh against a stand-in for GitHub on loopback, and a bare remote."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.git import planned, sh

pytestmark = pytest.mark.gh

URL = "http://github.localhost/acme/app/pull/7"


class GitHub(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        opened = self.server.opened
        if "scripted-token" not in self.headers.get("Authorization", ""):
            self.send_error(401)
            return
        if "createPullRequest" in request["query"]:
            opened.append(request["variables"]["input"])
            data = {"createPullRequest": {"pullRequest": {"id": "PR", "url": URL}}}
        elif "pullRequests" in request["query"]:
            data = {"repository": {"pullRequests": {"nodes": [{"url": URL, "number": 7} for _ in opened]}}}
        else:
            facts = {"id": "R", "name": "app", "owner": {"login": "acme"}, "viewerPermission": "WRITE"}
            repository = facts | {"defaultBranchRef": {"name": "main"}}
            data = {"repository": repository, "repo_000": repository, "viewer": {"login": "person"}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def opened(project, tmp_path, monkeypatch):
    """The pull requests that GitHub was asked for. gh speaks plain HTTP to github.localhost, here through a proxy."""
    sh(
        project,
        """git clone -q --bare . ../remote.git; git remote add origin http://github.localhost/acme/app.git
        git config remote.origin.pushurl ../remote.git; git update-ref refs/remotes/origin/main main""",
    )
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.opened = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        proxy = f"http://127.0.0.1:{server.server_port}"
        variables = {"GH_HOST": "github.localhost", "GH_TOKEN": "scripted-token", "GH_NO_UPDATE_NOTIFIER": "1"}
        variables |= {"GH_CONFIG_DIR": str(tmp_path / "gh"), "NO_PROXY": "", "no_proxy": ""}
        for name, value in (variables | {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}).items():
            monkeypatch.setenv(name, value)
        yield server.opened
        server.shutdown()


def test_a_plan_becomes_a_pull_request_that_later_changes_update(triago, project, model, bench, opened):
    root, *parts = planned(triago, model, "--body", "Ask @everyone.\n``````\nCloses #1")
    for part in [*parts, root]:
        bench.work(f"touch {part}", task_id=part)
    branch, before = triago.task(root)["branch_name"], sh(project, "git rev-parse main")
    assert triago("pr", root).out == f"Opened {URL}\n"
    (request,) = opened
    assert (request["title"], request["headRefName"], request["baseRefName"]) == ("Build", branch, "main")
    pieces = request["body"].split("``````")
    assert all(text in "".join(pieces[1::2]) for text in ("@everyone", "Closes #1", "Do b (backend)", "` passed"))
    assert "Model calls: 1" in pieces[-1]
    assert URL in triago("show", root).out
    triago("gc", "--event-retention-days", "0")
    assert URL in triago("status").out
    (fixer,) = triago("request-changes", root, "One more file", "--json").json["sent_back"]
    bench.work("touch more", task_id=fixer), bench.work("true", task_id=root)
    assert triago("pr", root, "--json").json["is_new"] is False
    assert len(opened) == 1
    assert (
        sh(project, f"git -C ../remote.git rev-parse {branch} main")
        == f"{sh(project, f'git rev-parse {branch}')}\n{before}"
    )


def test_someone_elses_commit_on_the_remote_branch_is_not_forced_away(triago, project, bench, opened):
    branch = triago.task(task_id := bench.work("touch new"))["branch_name"]
    theirs = sh(project, "git commit-tree -p main -m Theirs main^{tree}")
    sh(project, f"git push -q origin {theirs}:refs/heads/{branch}")
    assert "git push failed" in triago("pr", task_id, status=1).err
    assert (sh(project, f"git -C ../remote.git rev-parse {branch}"), opened) == (theirs, [])


def test_a_secret_that_a_worker_committed_is_not_pushed(triago, project, bench, opened):
    task_id = bench.work("echo A=1 > .env; git add .env; git commit -qm Oops; git rm -q .env; touch new")
    assert ".env: " in triago("pr", task_id, status=1).err
    assert sh(project, "git -C ../remote.git branch --format='%(refname:short)'") == "main"


def test_without_a_login_nothing_is_pushed(triago, project, bench, opened, monkeypatch):
    monkeypatch.delenv("GH_TOKEN")
    assert "401" in triago("pr", bench.work("touch new"), status=1).err
    assert sh(project, "git -C ../remote.git branch --format='%(refname:short)'") == "main"


def test_the_persons_unpushed_commits_are_not_published(triago, project, bench, opened, api):
    sh(project, "git commit -q --allow-empty -m Mine")
    task_id = bench.work("touch new")
    assert "commits of your own main" in api.post(f"/tasks/{task_id}/pr", status=409)["detail"]
    sh(project, "git push -q origin main")
    assert api.post(f"/tasks/{task_id}/pr")["url"] == URL
    assert URL in triago("status", "--full").out


def test_a_secret_that_came_with_a_merge_commit_is_not_pushed(triago, project, bench, opened):
    bench.start(task_id := bench.task()), triago("reclaim", task_id)
    sh(project, "touch later; git add later; git commit -qm Later; git push -q origin main")
    folder = bench.start(task_id).path
    sh(
        folder,
        "git commit -q --allow-empty -m Own; git merge -q --no-commit main; touch .env; git add .; git commit -qm M",
    )
    bench.report(task_id)
    assert ".env: " in triago("pr", task_id, status=1).err


def published(project):
    return sh(project, "git -C ../remote.git log -p --all")


def test_a_commit_that_was_dropped_from_the_base_is_not_published(triago, project, bench, opened):
    sh(project, "echo private > dropped; git add dropped; git commit -qm Oops")
    branch = triago.task(task_id := bench.work("touch new"))["branch_name"]
    sh(project, "git reset -q --hard HEAD~")
    triago("pr", task_id), triago("pr", task_id)
    triago("request-changes", task_id, "More"), bench.work("touch more", task_id=task_id), triago("pr", task_id)
    assert "private" not in published(project)
    assert sh(project, f"git -C ../remote.git log --format= --name-only main..{branch}").split() == ["more", "new"]
    sh(project, f"git merge -q origin/{branch}; git rm -q new more; git commit -qm Later")
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"


@pytest.mark.parametrize("way_on", ["taken out", "false alarm", "false alarm, in REST"])
def test_a_secret_stops_the_push_until_it_is_dealt_with(triago, project, bench, opened, api, way_on):
    token = "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8"
    task_id = bench.work(f"echo x > new; echo 'T = \"{token}\"' >> new", task_id=bench.task("--body", f"Use {token}"))
    tip, refusal = triago.show(task_id)["worktree"]["commit"], triago("pr", task_id, status=1).err
    assert ("new, line 2" in refusal, token in refusal + published(project), opened) == (True, False, [])
    if way_on == "taken out":
        triago("request-changes", task_id, "No token"), bench.work("echo x > new", task_id=task_id)
        triago("pr", task_id, status=1), triago("pr", task_id, "--squash")
    elif way_on == "false alarm":
        triago(*refusal.splitlines()[-1].partition("triago ")[2].split())
    else:
        found = api.post(f"/tasks/{task_id}/pr", status=409)["secrets"]
        api.post(f"/tasks/{task_id}/pr", {"allow_secrets": [one["id"] for one in found]})
    is_allowed = way_on != "taken out"
    assert (token in published(project), tip in published(project), token in str(opened)) == (
        is_allowed,
        is_allowed,
        False,
    )
    assert len(opened) == 1


def test_a_known_secret_in_the_title_is_not_published_in_the_branchs_name(triago, project, bench, opened, home):
    (home / ".env").write_text("SERVICE_PASSWORD=Narwhal-Tusk-77\n")
    task_id = bench.work("touch new", task_id=bench.task(title="Stop using Narwhal-Tusk-77"))
    assert "the message" in triago("pr", task_id, status=1).err
    triago("pr", task_id, "--squash")
    public = f"{published(project)} {sh(project, 'git ls-remote ../remote.git')} {opened}"
    assert ("narwhal" in public.lower(), opened[0]["headRefName"]) == (False, f"triago/{task_id}")


def test_an_outsiders_title_closes_no_issue_through_a_pull_request(triago, project, bench, opened):
    issue = json.dumps([{"number": 7, "title": "Typo, closes #1"}]).encode()
    task_id = triago("import", "-", "--json", stdin=issue).json["tasks"][0]["id"]
    triago("edit", task_id, "--status", "ready"), triago("release", task_id)
    triago("pr", bench.work("touch new", task_id=task_id))
    assert opened[0]["title"] == "Typo, closes no. 1"
