"""`triago project`: which board a folder chooses, and where its cards work."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from tests.support.doors import Mcp, Refused, through
from tests.support.git import folder_of, notes_on, planned, sh, state_of
from tests.support.replies import PLAN


def worktree_of(triago, task_id):
    return triago.show(task_id)["worktree"]


@pytest.mark.one_quick_case
def test_the_folder_chooses_the_board_unless_a_flag_or_the_environment_does(triago, inside, tmp_path, monkeypatch):
    outside, before = triago.create("Earlier"), state_of(inside)
    assert "list --board default" in triago("project").err
    assert state_of(inside) == before
    own = triago.create("Own")

    def listed(*flags):
        return [task["id"] for task in triago(*flags, "list", "--json").json]

    sh(inside, "git worktree add -q ../linked; git init -q vendored")
    for folder, ids in {"repository/src": own, "linked": own, ".": outside, "repository/vendored": outside}.items():
        monkeypatch.chdir(tmp_path / folder)
        assert listed() == [ids]
        assert triago("list").err == ("Project: repository\n" if ids == own else "")
    monkeypatch.chdir(inside)
    assert listed("--board", "default") == [outside]
    monkeypatch.setenv("HERMES_KANBAN_BOARD", "default")
    assert listed() == [outside]


@through()
def test_a_card_from_any_door_works_on_the_base_whatever_is_checked_out(triago, project, door):
    sh(project, "git switch -qc feature")
    task_id = door.create()
    worktree = worktree_of(triago, task_id)
    assert (worktree["repository"], worktree["base_branch"]) == (str(project), "main")
    assert worktree["branch"] == f"triago/a-task-{task_id[2:]}"


def test_the_board_keeps_to_its_repository_from_inside_another(triago, project, tmp_path, monkeypatch, model):
    sh(tmp_path, "git init -q other; git -C other commit -q --allow-empty -m Start")
    monkeypatch.chdir(tmp_path / "other")
    result = triago("plan", "Build", "--board", "repository", "--json")
    assert f"The board repository works in {project}" in result.err
    monkeypatch.chdir(project)
    assert {worktree_of(triago, one)["repository"] for one in result.json["child_ids"]} == {str(project)}
    assert triago.task(triago.create("Notes", "--workspace", "scratch"))["workspace_kind"] == "scratch"


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Support key rotation!", "support-key-rotation-"),
        ("../Résumé: a.lock @{x} ~1", "resume-a-lock-x-1-"),
        ("支持密钥轮换", "支持密钥轮换-"),
        ("Make the nightly export of every invoice resumable", "make-the-nightly-export-of-every-invoice-"),
        ("x" * 400, "x" * 40 + "-"),
        ("???", "t_"),
    ],
)
def test_branches_have_readable_names_that_git_takes(triago, project, bench, title, name):
    task_id = bench.work("touch new", task_id=triago.create(title))
    assert (
        sh(project, "git for-each-ref --format='%(refname:short)' refs/heads/triago") == f"triago/{name}{task_id[2:]}"
    )


def test_subtasks_are_named_for_their_own_titles(triago, project, model):
    _, first, *_ = planned(triago, model)
    assert triago.task(first)["branch_name"] == f"triago/do-a-{first[2:]}"


@pytest.mark.one_quick_case
def test_the_commands_are_tried_on_the_base_and_not_in_the_checkout(triago, inside):
    sh(inside, "echo unsaved > draft")
    before = state_of(inside)
    result = triago("project", "--setup", "touch ready", "--check", "test -e ready && ls draft")
    assert "`touch ready` passed" in result.out
    assert "No such file" in result.out
    assert "on main already" in result.err
    assert state_of(inside) == before
    assert sh(inside, "git worktree list | wc -l; git branch --format='%(refname)'") == "1\nrefs/heads/main"
    shown = triago("project", "--check", "", "--json").json
    assert (shown["setup"], shown["check"], shown["warnings"]) == ("touch ready", "", [])
    assert triago("project", "--json").json["tried"] == []


@pytest.mark.parametrize(
    ("script", "flags", "cause"),
    [
        ("rm -rf .git", [], "not in a git repository"),
        ("rm -rf .git; git init -q -b main", [], "no branch main with a commit"),
        ("git switch -q --detach", [], "Give --base"),
        ("true", ["--base", "trunk"], "no branch trunk"),
    ],
)
@pytest.mark.one_quick_case
def test_a_refusal_makes_no_board(triago, inside, script, flags, cause):
    sh(inside, script)
    assert cause in triago("project", *flags, status=1).err
    assert [board["slug"] for board in triago("boards", "list", "--json").json] == ["default"]


def test_a_worker_cannot_set_the_commands(triago, project, monkeypatch):
    monkeypatch.setenv("HERMES_KANBAN_TASK", triago.create())
    assert "Only a person" in triago("project", "--check", "true", status=1).err


def test_two_repositories_of_one_name_get_two_boards(triago, project, tmp_path, monkeypatch):
    sh(tmp_path, "mkdir work; git clone -q repository work/repository")
    monkeypatch.chdir(tmp_path / "work/repository")
    assert triago("project", "--json").json["board"] == "repository-2"


@pytest.mark.sqlite_only  # With several hosts, a folder that is missing here may be on another.
@pytest.mark.one_quick_case
def test_a_project_can_take_a_board_follow_a_move_and_be_removed(triago, inside, tmp_path, monkeypatch):
    triago("boards", "create", "team")
    triago("--board", "team", "project", "--check", "true")
    assert "has the board team already" in triago("--board", "second", "project", status=1).err
    monkeypatch.chdir(moved := shutil.move(inside, tmp_path / "moved"))
    assert "is not there" in triago("--board", "team", "create", "A task", status=1).err
    assert triago("--board", "team", "project", "--json").json["check"] == "true"
    assert worktree_of(triago, task_id := triago.create())["repository"] == str(moved)
    triago("project", "--remove")
    assert triago("list", "--json").json == []
    assert triago("--board", "team", "show", task_id)


@pytest.mark.sqlite_only
def test_a_board_that_is_gone_is_not_replaced_by_the_default_one(triago, project, home):
    shutil.rmtree(home / "kanban/boards/repository")
    assert "triago project" in triago("create", "A task", status=1).err
    triago("project")
    assert triago.task(triago.create())["workspace_kind"] == "worktree"


@pytest.mark.one_quick_case
def test_off_a_terminal_plan_says_that_the_repository_was_not_used(triago, inside, model):
    result = triago("plan", "Build", "--json")
    assert f"{inside} was not used" in result.err
    assert triago.task(result.json["task_id"])["workspace_kind"] == "scratch"
    assert "prompts.py" not in json.dumps(model.requests)
    assert triago("plan", "Build", "--workspace", "scratch").err == ""


@pytest.mark.parametrize(("answer", "kind"), [("y", "worktree"), ("n", "scratch"), ("", "scratch")])
def test_on_a_terminal_plan_offers_a_project(triago, inside, serve, answer, kind):
    serve(lambda _: json.dumps(PLAN))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\ny\n".encode())
    command = [sys.executable, "-P", "-m", "orchestrator", "plan", "Build"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=subprocess.DEVNULL) as process:
        os.close(terminal)
        assert process.wait(60) == 0
    os.close(keyboard)
    assert [task["workspace_kind"] for task in triago("list", "--json").json] == [kind] * 4


@pytest.mark.one_quick_case
def test_the_server_offers_the_repository_that_it_runs_in(triago, inside, api):
    assert api.get("/project") == {"project": None, "offer": str(inside)}
    made = api("PUT", "/project", {"check": "false"})
    assert (made["board"], made["tried"][0]["problem"]) == ("repository", "exited with status 1")
    assert api.get("/project")["project"]["check"] == "false"
    assert api.get("/project", board="default") == {"project": None, "offer": None}
    api("DELETE", "/project")
    assert api.get("/project")["offer"] == str(inside)


@pytest.mark.sqlite_only  # With several hosts, a folder that is missing here may be on another.
@pytest.mark.one_quick_case
def test_an_import_gets_the_projects_repository_or_the_one_that_it_names(triago, project, repository):
    backlog = b"- [ ] First\n- [x] Closed\n"
    first, closed = (
        one["id"] for one in triago("import", "-", "--json", "--include-closed", stdin=backlog).json["tasks"]
    )
    assert (worktree_of(triago, first)["branch"], worktree_of(triago, closed)) == (f"triago/first-{first[2:]}", None)
    elsewhere = ("--board", "default")
    (added,) = triago("import", "-", *elsewhere, "--workspace", "worktree:.", "--json", stdin=backlog).json["tasks"]
    assert triago("show", added["id"], *elsewhere, "--json").json["worktree"]["repository"] == str(repository)
    assert "not a repository" in triago("import", "-", "--workspace", "worktree:new", stdin=backlog, status=1).err
    export = triago("export").out.encode()
    assert b"broken" not in export
    assert "keep their workspaces" in triago("import", "-", "--workspace", "worktree", stdin=export, status=1).err


@through("cli", "rest", "mcp")
@pytest.mark.one_quick_case
def test_a_planned_card_can_be_given_a_repository_until_work_begins(triago, door, model, repository, bench):
    root, first, second, _ = planned(triago, model)
    door.move_to(root, repository)
    assert {worktree_of(triago, one)["repository"] for one in (root, first, second)} == {str(repository)}
    bench.start(first), door.block(first)
    sh(repository, "git clone -q . ../other")
    with pytest.raises(Refused, match=f"{first} has begun its work"):
        door.move_to(root, repository.parent / "other")
    assert worktree_of(triago, second)["repository"] == str(repository)


@pytest.mark.one_quick_case
def test_files_from_a_run_in_a_scratch_folder_stay(triago, team, repository, bench):
    sh(scratch := bench.start(task_id := triago.create()).path, "echo mine > notes")
    triago("block", task_id, "There is no code here")
    triago("edit", task_id, "--workspace", f"worktree:{repository}"), triago("unblock", task_id)
    bench.work("test -e README", task_id=task_id)
    assert str(scratch) in notes_on(triago, task_id)
    assert (scratch / "notes").exists()
    assert folder_of(triago, task_id) != scratch


@pytest.mark.one_quick_case
def test_an_agent_plans_takes_a_task_and_does_it(triago, project, serve):
    serve(lambda _: json.dumps(PLAN))
    triago("project", "--setup", "touch ready")
    agent = Mcp()
    first, *_ = agent.call("plan", idea="Export invoices\nAs CSV")["child_ids"]
    triago("hold", first)
    assert (agent.call("next")["task"] or {}).get("id") != first
    with pytest.raises(Refused, match="code: held"):
        agent.call("claim", task_id=first)
    triago("release", first)
    assert agent.call("edit", task_id=first, priority=5)["task"]["priority"] == 5
    assert agent.call("next")["task"]["id"] == first
    claimed = agent.call("claim", task_id=first)
    assert "As CSV" in claimed["brief"]
    sh(claimed["folder"], "test -e ready; touch broken")
    with pytest.raises(Refused, match="it is broken"):
        agent.complete(first)
    assert triago.status(first) == "running"
    sh(claimed["folder"], "mv broken work")
    agent.complete(first)
    assert [one["path"] for one in agent.call("diff", task_id=first)["branches"][0]["files"]] == ["work"]
    for tool, arguments in {"merge": {}, "edit": {"check": "true"}}.items():
        with pytest.raises(Refused):
            agent.call(tool, task_id=first, **arguments)


def test_a_repositorys_own_prompts_module_is_not_taken_for_triagos(triago, inside):
    process = triago.start("status", env=os.environ | {"PYTHONPATH": "."})
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_cards_with_no_work_follow_the_projects_base(triago, project, bench, model):
    fresh, chosen = triago.create("Fresh"), bench.task(title="Chosen")
    waiting, begun = planned(triago, model), planned(triago, model)
    done, merged = (bench.work(f"touch {name}", task_id=triago.create(name)) for name in ("done", "merged"))
    bench.work("touch part", task_id=begun[1])
    triago("merge", merged)
    sh(project, "git branch trunk")
    said = triago("project", "--base", "trunk").err
    everyone = [fresh, chosen, *waiting, *begun, done]
    assert [one for one in everyone if worktree_of(triago, one)["base_branch"] == "trunk"] == [fresh, *waiting]
    assert [one for one in [*everyone, merged] if one in said] == [chosen, begun[0], done]
    sh(project, "git checkout -q trunk; git branch -qD main")
    said = triago("project", "--base", "trunk").err
    assert [one for one in everyone if worktree_of(triago, one)["base_branch"] != "trunk"] == [chosen]
    assert "There is no branch main now" in said
    triago("edit", chosen, "--workspace", "worktree")
    for one in (fresh, chosen):
        assert "into trunk" in triago("merge", bench.work(f"touch {one}", task_id=one)).out


def test_begun_cards_follow_a_renamed_base_that_has_their_start(triago, project, bench, api):
    done = bench.work("touch done", task_id=triago.create("Done"))
    folder = bench.start(running := triago.create("Running")).path
    sh(project, "touch dropped; git add dropped; git commit -qm Dropped")
    late = bench.work("touch late", task_id=triago.create("Late"))
    sh(folder_of(triago, late), "touch more; git add more; git commit -qm More")
    sh(project, "git reset -q --hard HEAD~; git branch -m main trunk")

    def listed():
        report = triago("status", "--json").json
        return [{one["task_id"] for one in report[part]} for part in ("needs_you", "ready_to_merge")]

    assert listed() == [{done, late}, set()]
    assert late in triago("project", "--base", "trunk").err
    sh(folder, "touch running"), bench.report(running)
    assert listed() == [{late}, {done, running}]
    assert [one["id"] for one in api.get("/ready-to-merge")["ready"] if one["group"] == "unmergeable"] == [late]
    for said in (triago("status", "--full"), triago("diff", late)):
        assert all(words in said.out + said.err for words in ("has not run", "its base branch main is gone"))
    triago("merge", "--all")
    assert [one for one in ("done", "running", "late", "dropped") if (project / one).exists()] == ["done", "running"]
