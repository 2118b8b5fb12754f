"""From an idea to a merged branch with no help: the real Claude Code on a real project, against a scripted model."""

import json
import os
import re
import site
import sys
import tarfile
from contextlib import ExitStack

import pytest

from tests.support.agent_model import agent_model
from tests.support.git import PERSON, folder_of, sh
from tests.support.real_agents import isolate
from tests.support.replies import plan, task
from tests.support.workers import until

pytestmark = pytest.mark.agents

PACKAGE = "src/itsdangerous"
EXPORTS, LAST_EXPORT = f"{PACKAGE}/__init__.py", "from .signer import Signer as Signer"
# With no network, set-up borrows pytest from the tests' own environment.
SETUP = (
    f"{sys.executable} -m venv --without-pip .venv && printf '%s\\n' $PWD/src {site.getsitepackages()[0]}"
    " > $(echo .venv/lib/*/site-packages)/project.pth"
)
CHECK = "python -m pytest -q tests/test_itsdangerous/test_signer.py"
ROTATE = "def rotate(keys, new):\n    return [*keys, new]\n"
RETIRE = "def retire(keys):\n    return keys[1:]\n"
END = None


def report(summary, **more):
    return "mcp__kanban__kanban_complete", {"summary": summary, **more}


def ending_runs(model):
    """END among the calls makes the model stop, so that the calls after it are left for the task's next run."""
    answer = model.next_call
    model.next_call = lambda request: (
        model.calls.pop(0) if request.get("tools") and model.calls[:1] == [END] else answer(request)
    )
    return model


def test_a_feature_with_a_conflict_a_failing_check_and_a_failed_review(
    triago, team, serve, daemon, tmp_path, monkeypatch
):
    isolate(monkeypatch, tmp_path / "user")
    monkeypatch.setenv("PATH", os.environ["AGENTS_UNDER_TEST"], prepend=os.pathsep)
    with tarfile.open(os.environ["SDIST_UNDER_TEST"]) as sdist:
        sdist.extractall(tmp_path, filter="data")
    monkeypatch.chdir(project := next(tmp_path.glob("itsdangerous-*")))
    identity = "git config --global user.name 'Test Person'; git config --global user.email person@example.org"
    sh(project, f"{identity}; git init -q -b main; git add .; git commit -qm Start; echo unsaved >> README.md")
    assert triago("project", "--setup", SETUP, "--check", CHECK, "--json").json["warnings"] == []

    parts = [task("rotate", "backend"), task("retire", "frontend"), task("docs", "writer", needs=["rotate", "retire"])]
    serve(lambda _: json.dumps(plan(*parts, task("review", "reviewer", needs=["docs"]))))
    outcome = triago("plan", "Support key rotation", "--json").json
    root, (rotate, retire, docs, review) = outcome["task_id"], outcome["child_ids"]
    workspaces = team / "kanban/boards/itsdangerous-2-2-0/workspaces"

    def write(task_id, name, text):
        return "Write", {"file_path": str(workspaces / task_id / name), "content": text}

    def replace(task_id, name, pattern, text):
        path = workspaces / task_id / name

        def edit():
            old = re.search(pattern, path.read_text(), re.DOTALL)[0]
            return "Edit", {"file_path": str(path), "old_string": old, "new_string": text}

        return [("Read", {"file_path": str(path)}), edit]

    def export(*names):
        return "\n".join([LAST_EXPORT, *(f"from .{name} import {name} as {name}" for name in names)])

    scripts = {
        "backend": [
            # It exports a module that it has not written, so the project's check fails at its first report.
            *replace(rotate, EXPORTS, re.escape(LAST_EXPORT), export("rotate")),
            report("Exported rotate."),
            *(write(rotate, f"{PACKAGE}/rotate.py", ROTATE), report("Added rotate."), END),
        ],
        "frontend": [
            *replace(retire, EXPORTS, re.escape(LAST_EXPORT), export("retire")),
            *(write(retire, f"{PACKAGE}/retire.py", RETIRE), report("Added retire."), END),
            *replace(retire, f"{PACKAGE}/retire.py", r"keys\[1:\]", "keys[1:] or keys"),
            *(report("The last key now stays."), END),
        ],
        "writer": [
            *replace(docs, EXPORTS, rf"{re.escape(LAST_EXPORT)}\n<<<<<<< .*>>>>>>> [^\n]*", export("rotate", "retire")),
            *(write(docs, "docs/rotation.rst", "Key rotation\n"), report("Documented both."), END),
        ],
        "reviewer": [
            *(report(f"{retire}: retire() can drop the last key.", verdict="fail"), END),
            *(report("Both functions are right.", verdict="pass"), END),
        ],
        "default": [report("Keys can be rotated and retired."), END],
    }
    with ExitStack() as stack:
        models = {profile: ending_runs(stack.enter_context(agent_model())) for profile in scripts}
        for profile, model in models.items():
            model.calls += scripts[profile]
            triago("profile", "set", profile, "--agent", "claude")
            folder = team if profile == "default" else team / "profiles" / profile
            (folder / ".env").write_text(f"ANTHROPIC_BASE_URL={model.origin}\nANTHROPIC_API_KEY=workers-key\n")
        daemon()
        until(lambda: (now := triago("status", "--json").json)["ready_to_merge"] or now["needs_you"], 400)
        assert f"triago merge {root}" in triago("status").out
        assert "4 files" in triago("diff", root, "--stat").out
        folders = [folder_of(triago, one) for one in (root, rotate, retire, docs, review)]
        merged = triago("merge", root).out

    outcomes = [[run["outcome"] for run in triago.show(one)["runs"]] for one in (rotate, retire, docs, review, root)]
    assert outcomes == [
        ["completed"],
        ["completed", "completed"],
        ["completed"],
        ["review_failed", "completed"],
        ["completed"],
    ]
    shown = {profile: json.dumps(model.turns) for profile, model in models.items()}
    assert "No module named 'itsdangerous.rotate'" in shown["backend"]
    assert f"there are conflicts in: {EXPORTS}" in shown["writer"]
    assert "retire() can drop the last key" in shown["frontend"]
    assert all(
        "+    return keys[1:] or keys" in shown[one] and "` passed" in shown[one] for one in ("reviewer", "default")
    )
    assert f"`{CHECK}` passed" in merged
    use = "from itsdangerous import retire, rotate; print(retire(retire(rotate(['old'], 'new'))))"
    assert sh(project, f'PYTHONPATH=src {sys.executable} -B -c "{use}"') == "['new']"
    assert sh(project, "git status --porcelain; git branch --format='%(refname:short)'").split() == [
        "M",
        "README.md",
        "main",
    ]
    assert set(sh(project, "git log --format='%an <%ae>'").splitlines()) == {PERSON}
    assert not any(folder.exists() for folder in folders)
