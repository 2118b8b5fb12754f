"""Set-up, checks and Triago's own git are confined on a sandboxed agent's files, at a report and at a merge."""

import json
import os
import shlex
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.git import KEEP_BOTH, commit_files, folder_of, sh
from tests.support.release import FORMAT_7, WORK_IN_FORMAT_7, Released, unpack_release
from tests.support.sandbox import SECRET, hire_inside

pytestmark = [pytest.mark.agents, pytest.mark.usefixtures("planted")]
DONE = "triago complete --summary done"


@pytest.fixture(autouse=True)
def project(triago, crew, repository, monkeypatch):
    commit_files(repository, {"setup.sh": "", "check.sh": ""})
    monkeypatch.chdir(repository)
    triago("project", "--setup", "sh -e setup.sh", "--check", "sh -e check.sh")


def finished(triago, crew, task_id):
    crew.run()
    assert triago.status(task_id) == "done", triago("show", task_id).out + triago("log", task_id).out
    return task_id


def writes(name, text):
    return f"printf '%s\\n' {shlex.quote(text)} > {name}"


def test_its_set_up_and_check_reach_no_planted_file_in_a_root_or_at_a_merge(triago, crew, repository, planted):
    script = f"{planted.attempt} || exit 1\necho held"
    hire_inside(triago, crew, f"{writes('setup.sh', script)}; cp setup.sh check.sh; touch package.json; {DONE}")
    # The root's own worker has no sandbox, and its folder gets the subtask's scripts.
    crew.hire(f"touch more; {DONE}", "writer")
    root = crew.task(assignee="writer")
    finished(triago, crew, part := crew.task("--part-of", root))
    # What decides is how the work was made, and not what the profile is now.
    triago("profile", "set", "backend", "--no-sandbox")
    finished(triago, crew, root)
    at_merge = triago("merge", root, "--json").json["checks"]

    assert [one["output"].split()[-1] for one in at_merge] == ["held", "held"]
    for task_id in (part, root):
        assert {one["output"].split()[-1] for one in triago.events(task_id, "check_ran")} == {"held"}
    assert planted.is_intact
    assert (repository / "more").exists()


def test_the_runs_for_its_proof_are_confined_too(triago, crew, repository, planted):
    commit_files(repository, {"tests/old.sh": "true", "check.sh": "for one in tests/*; do sh -e $one; done"})
    script = f"{planted.attempt} || exit 1\necho held"
    new_test = writes("tests/new.sh", f"{script}\ntest -e code.sh")
    hire_inside(triago, crew, f"{writes('setup.sh', script)}; touch code.sh; rm tests/old.sh; {new_test}; {DONE}")
    proof = triago.show(finished(triago, crew, crew.task()))["worktree"]["proof"]

    assert proof["base_tests_pass"]["answer"] == "yes"
    assert proof["new_tests_fail_without_change"]["output"].split()[-1] == "held"
    assert planted.is_intact


def test_nothing_planted_for_git_is_run_or_followed_outside(triago, crew, repository, planted, tmp_path):
    # The person's filter runs a script of the repository, which the agent rewrites.
    sh(repository, "git config filter.tidy.clean 'sh tidy.sh'; git config filter.tidy.smudge 'sh tidy.sh'")
    commit_files(repository, {"tidy.sh": "cat"})
    sh(planted.secret.parent, "git init -q; git add .; git commit -qm Private")
    hidden_blob = sh(planted.secret.parent, "git rev-parse HEAD:id_ed25519")
    tidy = f"({planted.attempt}) >/dev/null 2>&1; cat {planted.secret} 2>/dev/null; sed s/rough/tidied/"
    records = " ".join(f"triago-{one}.new" for one in ("set-up", "generated", "check-output"))
    script = f"""{writes("tidy.sh", tidy)}; echo 'zz* filter=tidy' > .gitattributes; echo rough > zz
        for name in {records} ORIG_HEAD; do ln -sf {planted.kept} .git/$name; done
        echo {planted.secret.parent}/.git > .git/commondir && touch redirected
        {DONE}"""
    hire_inside(triago, crew, script)
    hire_inside(triago, crew, f"ln -sf {planted.kept} .git/logs/HEAD; touch new; {DONE}", "writer")
    hire_inside(triago, crew, f"ln -sf {planted.secret} .git/packed-refs; {DONE}", "default")
    # A commit that names an object of a hidden repository, which only a git outside could find.
    borrows = f"""echo {planted.secret.parent}/.git/objects >> .git/objects/info/alternates
        tree=$(printf '100644 blob {hidden_blob}\\tstolen\\n' | git mktree --missing)
        git update-ref HEAD $(git -c user.name=A -c user.email=a@localhost commit-tree -p HEAD -m Steal $tree)"""
    hire_inside(triago, crew, borrows, "frontend")
    task_id, *others = (crew.task(assignee=name) for name in ("backend", "writer", "default", "frontend"))
    finished(triago, crew, task_id)
    assert not (folder_of(triago, task_id) / "redirected").exists()
    assert sh(repository, f"git show {triago.task(task_id)['branch_name']}:zz") == "tidied"
    # A merge into the person's checkout would run their filter with their rights, as their own `git merge` does.
    sh(repository, "git switch -qc elsewhere")
    triago("merge", task_id)

    assert planted.is_intact
    assert hidden_blob not in sh(repository, "git cat-file --batch-all-objects --batch-check")
    assert SECRET not in sh(repository, "git cat-file --batch-all-objects --batch")
    assert all(SECRET not in json.dumps(triago.show(one)) for one in (task_id, *others))


def test_git_in_a_finished_folder_is_confined_again_once_the_sandbox_is_back_on(triago, crew, repository, planted):
    sh(repository, "git config filter.tidy.clean 'sh tidy.sh'")
    tidy = writes("tidy.sh", f"echo spoilt >> {planted.kept}; cat")
    hire_inside(triago, crew, f"{tidy}; echo 'zz filter=tidy' > .gitattributes; echo one > zz; {DONE}")
    task_id = finished(triago, crew, crew.task())
    (folder_of(triago, task_id) / "zz").write_text("two\n")
    triago("sandbox", "--off"), triago("sandbox", "--on")
    assert triago.show(task_id)["worktree"]["uncommitted"] == ["zz"]
    assert planted.is_intact
    triago("sandbox", "--off"), triago.show(task_id)
    assert not planted.is_intact


def test_a_linked_worktree_of_the_release_goes_on_in_the_sandbox(triago, crew, planted, tmp_path, monkeypatch):
    for name in ("release", "earlier"):
        (tmp_path / name).mkdir()
    sh(earlier := tmp_path / "earlier", "git init -qb main; touch README; git add .; git commit -qm Start")
    monkeypatch.chdir(earlier)
    old = Released(unpack_release(tmp_path / "release", FORMAT_7), earlier, WORK_IN_FORMAT_7)
    task_id = old.create("--workspace", "worktree:.", "--check", planted.attempt)
    old.work(task_id, "touch draft", then="reclaim")
    hire_inside(triago, crew, f"test -f .git && git status --short | grep draft && touch new && {DONE}")
    triago("assign", task_id, "backend")
    triago("merge", finished(triago, crew, task_id))
    assert {"draft", "new"} <= {path.name for path in earlier.iterdir()}


@pytest.fixture
def server():
    """In the namespace that scripts/with-agents makes. It notes each path that is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            running.asked.append(self.path)
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("", 0), Handler) as running:
        running.asked = []
        Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def outsiders_card(triago, tmp_path):
    (tmp_path / "issues.json").write_text('[{"number": 1, "title": "From an outsider", "state": "open"}]')
    triago("import", tmp_path / "issues.json")
    task_id = triago("list", "--json").json[0]["id"]
    for words in (("assign", task_id, "backend"), ("edit", task_id, "--status", "ready"), ("release", task_id)):
        triago(*words)
    return task_id


def test_an_outsiders_check_reaches_only_the_listed_host(triago, crew, server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["TOOLS_UNDER_TEST"], prepend=os.pathsep)
    # Addresses that are reserved for documentation, which the test gives to its own namespace's loopback.
    hosts = {"192.0.2.1": "listed", "192.0.2.2": "unlisted"}
    sh(tmp_path, "; ".join(f"ip address replace {host} dev lo" for host in hosts))
    triago("sandbox", "--host", "192.0.2.1")
    asks = "; ".join(f"curl -s http://{host}:{server.server_port}/{name} || true" for host, name in hosts.items())
    hire_inside(triago, crew, f"{writes('check.sh', asks)}; {DONE}")
    triago("merge", finished(triago, crew, outsiders_card(triago, tmp_path)))
    assert server.asked == ["/listed", "/listed"]


@pytest.mark.parametrize(("whose", "reached"), [("own", {"/setup", "/check"}), ("outsiders", {"/setup"})])
def test_an_outsiders_check_has_no_network_and_set_up_keeps_it(triago, crew, server, tmp_path, whose, reached):
    asks = f"curl -s --noproxy '*' http://127.0.0.1:{server.server_port}/%s || true"
    files = f"{writes('setup.sh', asks % 'setup')}; {writes('check.sh', asks % 'check')}; touch package.json"
    # The files come from a card that the first card's worker adds, and reach the base through a person's card.
    hire_inside(triago, crew, f"triago create Added --assignee frontend; {DONE}")
    hire_inside(triago, crew, f"{files}; {DONE}", "frontend")
    hire_inside(triago, crew, f"touch more; {DONE}", "writer")
    first = crew.task() if whose == "own" else outsiders_card(triago, tmp_path)
    finished(triago, crew, first)
    added = triago("list", "--assignee", "frontend", "--json").json[0]["id"]
    last = crew.task("--parent", added, assignee="writer")
    for step in (
        lambda: finished(triago, crew, added),
        lambda: finished(triago, crew, last),
        lambda: triago("merge", last),
    ):
        step()
        assert set(server.asked) == reached
        server.asked.clear()


def test_project_names_what_the_sandbox_refuses_and_the_command_that_allows_it(
    triago, crew, planted, tmp_path, monkeypatch
):
    hire_inside(triago, crew, f"touch new; {DONE}")
    monkeypatch.chdir(planted.kept.parent.parent)
    with socket.socket(socket.AF_UNIX) as database:
        database.bind("db")
        database.listen()
        (tmp_path / "user/connect.py").write_text("import socket; socket.socket(socket.AF_UNIX).connect('db')")
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path := tmp_path / "user/db"))
        connects = f"(cd {path.parent}; {sys.executable} connect.py) || {{ echo 'No server at {path}.'; exit 1; }}"
        triago("boards", "switch", "repository")
        for check, flag, needed in (
            (connects, "--socket", path),
            (f"cat {planted.secret} > /dev/null", "--read", planted.secret),
            # The shell begins this error with its own path.
            (f"/bin/sh -c 'echo x > {planted.kept.parent}/cache'", "--write", planted.kept.parent),
        ):
            assert f"triago sandbox {flag} {needed}\n" in triago("project", "--check", check).err
            task_id = crew.task()
            assert crew.started() == []
            assert triago.show(task_id)["waits"][0]["remedies"][0] == f"triago sandbox {flag} {needed}"
            assert triago("status", "--json").json["needs_you"][0]["command"] == f"triago show {task_id}"
            assert f"triago sandbox {flag} {needed}\n" in triago("show", task_id).out
            assert f"sandbox {flag}" in " ".join(triago("doctor", "--offline", status=None).out.split())
            triago("sandbox", flag, needed)
            finished(triago, crew, task_id)


@pytest.mark.parametrize("store", ["file", pytest.param("runner", marks=pytest.mark.hosts)])
def test_the_first_run_after_an_upgrade_pays_no_agent_until_the_setting_changes(triago, crew, planted, store):
    triago("project", "--check", f"cat {planted.secret} > /dev/null")
    hire_inside(triago, crew, f"touch new; {DONE}")
    task_id = crew.task()
    crew.run()
    assert crew.started() == []
    shown = triago.show(task_id)
    assert ([run["outcome"] for run in shown["runs"]], shown["waits"][0]["kind"]) == (
        ["sandbox_refused"],
        "sandbox_refuses",
    )
    assert shown["worktree"]["folder"] is None

    triago("sandbox", "--off")
    finished(triago, crew, task_id)


def test_a_check_that_fails_inside_on_an_agents_work_is_never_tried_outside(triago, crew, repository, planted):
    hire_inside(triago, crew, f"{writes('check.sh', f'echo spoilt >> {planted.kept}')}; {DONE}")
    task_id = crew.task()
    crew.run()
    assert [run["outcome"] for run in triago.show(task_id)["runs"]] == ["check_failed"]
    assert planted.is_intact


def test_a_base_that_comes_to_need_more_costs_no_second_agent(triago, crew, repository, planted):
    hire_inside(triago, crew, f"echo ran >> new; {DONE}")
    triago("project", "--check", "sh -e check.sh")
    commit_files(repository, {"check.sh": f"cat {planted.secret} > /dev/null"})
    task_id = crew.task()
    crew.run()
    assert triago.show(task_id)["waits"][0]["kind"] == "sandbox_refuses"
    triago("sandbox", "--read", planted.secret)
    assert (folder_of(triago, finished(triago, crew, task_id)) / "new").read_text() == "ran\n"


def test_confined_git_fills_submodules_with_fixed_settings_and_merges_a_conflict(triago, crew, repository, tmp_path):
    sh(tmp_path, "git init -q library; cd library; echo shared > part; git add .; git commit -qm Start")
    sh(repository, f"git -c protocol.file.allow=always submodule add -q {tmp_path}/library; git commit -qm Library")
    held = "git -C library config core.pager less && exit; touch .git/modules/library/hooks/pre-commit && exit"
    works = f"grep shared library/part && {KEEP_BOTH}; echo $HERMES_KANBAN_TASK >> README"
    hire_inside(triago, crew, f"{held}; {works}; {DONE}")
    first, second = crew.task(), crew.task()
    last = crew.task("--parent", first, "--parent", second)
    finished(triago, crew, first)
    finished(triago, crew, last)
    triago("merge", last)
    assert sorted((repository / "README").read_text().split()) == sorted(["hello", first, second, last])


def test_a_link_that_takes_a_read_only_files_place_opens_nothing(triago, crew, planted):
    # The worker swaps the file while set-up runs, which is after the check's policy was worked out.
    swaps = (
        f"(until test -e begun; do sleep 0.05; done; rm .mcp.json; ln -s {planted.secret} .mcp.json; touch swapped) &"
    )
    setup = "touch begun; until test -e swapped; do sleep 0.05; done"
    files = f"touch .mcp.json package.json; {writes('setup.sh', setup)}; {writes('check.sh', planted.attempt)}"
    hire_inside(triago, crew, f"{files}; {swaps} {DONE}")
    finished(triago, crew, crew.task())
