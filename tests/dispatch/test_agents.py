"""The real Claude Code, Codex and OpenCode as workers, reporting through `triago mcp` for a scripted model."""

import json
import os
import re
import sys
import tarfile
import threading

import pytest

from tests.support.agent_model import COMPLETE, agent_model, point_agents_at
from tests.support.git import PERSON, folder_of, sh, state_of
from tests.support.real_agents import assert_completes, first_subtask, isolate
from tests.support.replies import plan, task
from tests.support.workers import until

pytestmark = pytest.mark.agents


@pytest.fixture
def llm(team, tmp_path, monkeypatch):
    """The model of all three. Their keys are only in the profile's .env."""
    user = isolate(monkeypatch, tmp_path / "user")
    monkeypatch.setenv("PATH", os.environ["AGENTS_UNDER_TEST"], prepend=os.pathsep)
    with agent_model() as model:
        variables = point_agents_at(model, user)
        (team / "profiles/backend/.env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        yield model


@pytest.mark.parametrize("agent", COMPLETE)
def test_it_completes_a_subtask_with_the_tasks_model(triago, llm, crew, serve, agent):
    task = first_subtask(triago, serve)
    triago("profile", "set", "backend", "--agent", agent)
    chosen = "loopback/chosen" if agent == "opencode" else "chosen"
    triago.sql("UPDATE tasks SET model_override = ? WHERE id = ?", chosen, task)
    assert_completes(triago, crew, llm, task, COMPLETE[agent])
    assert llm.turns[0]["model"] == "chosen"


@pytest.mark.parametrize(
    ("agent_args", "made"), [("", {"written"}), ("--allowedTools 'Bash(git init *)'", {"written", "repository"})]
)
def test_with_no_sandbox_claude_needs_leave_for_commands(triago, llm, crew, serve, tmp_path, agent_args, made):
    task, workspace = first_subtask(triago, serve), tmp_path / "workspace"
    workspace.mkdir()
    triago.sql("UPDATE tasks SET workspace_kind = 'dir', workspace_path = ? WHERE id = ?", str(workspace), task)
    triago("profile", "set", "backend", "--agent", "claude", "--no-sandbox", f"--agent-args={agent_args}")
    llm.calls += [
        ("Write", {"file_path": str(workspace / "written"), "content": "text"}),
        ("Write", {"file_path": str(tmp_path / "outside"), "content": "text"}),
        ("Bash", {"command": "git init repository"}),
    ]
    assert_completes(triago, crew, llm, task, COMPLETE["claude"])
    assert {path.name for path in workspace.iterdir()} == made
    assert not (tmp_path / "outside").exists()


def test_two_agents_edit_the_same_line_of_a_real_project_and_the_root_has_both(
    triago, llm, team, serve, daemon, tmp_path
):
    with tarfile.open(os.environ["SDIST_UNDER_TEST"]) as sdist:
        sdist.extractall(tmp_path, filter="data")
    (project,) = tmp_path.glob("itsdangerous-*")
    identity = "git config --global user.name 'Test Person'; git config --global user.email person@example.org"
    sh(project, f"{identity}; git init -q -b main; git add .; git commit -qm Start; echo unsaved >> README.md")
    before, module = state_of(project), "src/itsdangerous/__init__.py"
    line = "from .signer import Signer as Signer"
    exports = {name: f"from .signer import {name} as {name}" for name in ("SigningAlgorithm", "_lazy_sha1")}
    check = f"PYTHONPATH=src {sys.executable} -c 'from itsdangerous import Signer, SigningAlgorithm, _lazy_sha1'"
    check += f" && PYTHONPATH=src {sys.executable} -m pytest -q tests/test_itsdangerous/test_signer.py"

    serve(lambda _: json.dumps(plan(task("algorithm", "backend"), task("digest", "frontend"))))
    outcome = triago("plan", "Export more", "--workspace", f"worktree:{project}", "--check", check, "--json").json
    root, (first, second) = outcome["task_id"], outcome["child_ids"]
    for profile, agent in {"backend": "codex", "frontend": "claude", "default": "claude"}.items():
        triago("profile", "set", profile, "--agent", agent)
    both_are_working = threading.Barrier(2, timeout=120)

    def path_in(task_id):
        return team / "kanban/workspaces" / task_id / module

    def together(call):
        return lambda: (both_are_working.wait(), call)[1]

    def resolve():
        conflict = re.search(r"<<<<<<< .*>>>>>>> [^\n]*", path_in(root).read_text(), re.DOTALL)[0]
        change = {"old_string": conflict, "new_string": "\n".join([line, *exports.values()])}
        return "Edit", {"file_path": str(path_in(root))} | change

    sed = f"sed -i 's/^{line}$/&; {exports['SigningAlgorithm']}/' {module}"
    llm.calls += [together(("exec_command", {"cmd": sed})), (COMPLETE["codex"], {"summary": "Exported it."})]
    with agent_model() as author, agent_model() as judge:
        for folder, model in {team / "profiles/frontend": author, team: judge}.items():
            (folder / ".env").write_text(f"ANTHROPIC_BASE_URL={model.origin}\nANTHROPIC_API_KEY=workers-key\n")
        edit = {"file_path": str(path_in(second)), "old_string": line, "new_string": f"{line}; {exports['_lazy_sha1']}"}
        done = (COMPLETE["claude"], {"summary": "Exported."})
        author.calls += [together(("Read", {"file_path": str(path_in(second))})), ("Edit", edit), done]
        # The judge first reports without resolving anything. It is refused, and goes on in the same run.
        judge.calls += [done, ("Read", {"file_path": str(path_in(root))}), resolve, done]
        daemon()
        until(lambda: triago.status(root) in ("done", "blocked"), 240)
    outcomes = [[run["outcome"] for run in triago.show(one)["runs"]] for one in (first, second, root)]
    assert outcomes == [["completed"]] * 3
    assert f"there are conflicts in: {module}" in json.dumps(judge.turns[0])
    assert f"conflicts are not resolved in {module}" in json.dumps(judge.turns[1])
    assert state_of(project) == before
    assert set(sh(project, f"git log --format='%an <%ae>' main..triago/{root}").splitlines()) == {PERSON}
    assert sh(project, f"git diff --name-only main triago/{root}; git branch --no-merged triago/{root}") == module
    sh(project, f"git merge -q --squash triago/{root}; git commit -qm 'Export more'; {check}")
    until(lambda: triago("gc") and not any(folder_of(triago, one).exists() for one in (first, second, root)))
