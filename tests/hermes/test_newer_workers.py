"""Workers of a Hermes after 0.19.0. A stand-in is installed as Hermes is, and records how it was started."""

import json
import shlex
import subprocess
import venv
from pathlib import Path

import pytest

from orchestrator.agents.hermes_installation import code_behind
from tests.support.newer_hermes import add_columns

CLIENT = "hermes_cli.kanban_worker_client"
RECORDER = """
import json, os, subprocess, sys
from pathlib import Path
brief = next(Path(os.environ.get("HERMES_KANBAN_DB", "/none/none")).parent.rglob("brief*"), None)
seen = {"argv": sys.argv, "environ": dict(os.environ), "brief": brief and [str(brief), brief.read_text()]}
Path(__file__).with_name("seen.json").write_text(json.dumps(seen))
if "HERMES_KANBAN_TASK" in os.environ:
    subprocess.run(["triago", "complete", "--summary", "Done"], check=True)
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class StandIn:
    """A checkout with an editable install in its virtual environment."""

    def __init__(self, root):
        self.root, self.package, self.python = root, root / "hermes_cli", root / "venv/bin/python"
        venv.create(root / "venv", symlinks=True)
        (next(root.glob("venv/lib/*/site-packages")) / "hermes.pth").write_text(f"{root}\n")
        for name, text in {"__init__": "", "main": RECORDER, "_parser": 'FLAGS = ["--reasoning"]'}.items():
            script(self.package / f"{name}.py", text)
        self.command = script(root / "venv/bin/hermes", f"#!{self.python}\nimport hermes_cli.main\n")

    def update(self):
        script(self.package / "kanban_worker_client.py", RECORDER)

    @property
    def seen(self):
        return json.loads((self.package / "seen.json").read_text())


@pytest.fixture
def hermes(tmp_path, crew, monkeypatch):
    stand_in = StandIn(tmp_path / "hermes-agent")
    monkeypatch.setenv("HERMES_BIN", str(stand_in.command))
    return stand_in


@pytest.mark.parametrize("layout", ["console script", "link", "wrapper", "python wrapper", "user script", "launcher"])
def test_the_client_is_found_once_an_update_has_added_it(hermes, tmp_path, layout):
    command = tmp_path / "bin/hermes"
    if layout == "console script":
        command = hermes.command
    elif layout == "link":
        command.parent.mkdir(), command.symlink_to(hermes.command)
    elif layout == "wrapper":
        script(command, f'#!/usr/bin/env bash\nunset PYTHONPATH\nexec "{hermes.command}" "$@"\n')
    elif layout == "python wrapper":
        script(command, f'#!/bin/sh\nexec "{hermes.python}" "{hermes.root}/hermes" "$@"\n')
    elif layout == "user script":
        script(command, hermes.command.read_text())
    else:
        code = shlex.quote("import runpy, sys\nassert sys.argv[1] == '--run-module'\nrunpy.run_module(sys.argv[2])")
        launcher = script(hermes.root / ".hermes/bin/hermes", f'#!/bin/sh\nexec {hermes.python} -I -c {code} "$@"\n')
        script(command, f'#!/bin/sh\nexec {launcher} "$@"\n')
    assert code_behind(str(command)).worker_client is None
    hermes.update()
    # A workspace may hold a package of the same name.
    script(tmp_path / "hermes_cli/__init__.py", "raise SystemExit(1)")
    client = code_behind(str(command)).worker_client
    subprocess.run(client, check=True, cwd=tmp_path)
    assert (client[-1], "--run-module" in client) == (CLIENT, layout == "launcher")
    assert hermes.seen["argv"]


@pytest.mark.parametrize("text", ["", "#!", "#!/bin/sh\nexec docker run hermes\n", "#!/bin/sh\nexec 'open\n", "\0ELF"])
def test_a_command_that_leads_elsewhere_is_unknown(tmp_path, text):
    assert code_behind(str(script(tmp_path / "bin/hermes", text))) is None


@pytest.mark.sqlite_only
@pytest.mark.parametrize("in_worktree", [False, True])
@pytest.mark.one_quick_case
def test_the_client_gets_the_claim_and_the_card_names_the_brief(triago, crew, hermes, repository, in_worktree):
    hermes.update()
    task = crew.task(*(["--workspace", f"worktree:{repository}"] if in_worktree else []), title="Count the florins")
    crew.run()
    seen, shown = hermes.seen, triago.show(task)
    assert (shown["task"]["status"], Path(seen["argv"][0]).stem, seen["argv"][1:]) == (
        "done",
        "kanban_worker_client",
        [],
    )
    assert {f"HERMES_KANBAN_{name}" for name in ("BOARD", "TASK", "RUN_ID", "CLAIM_LOCK", "DB")} <= set(seen["environ"])
    assert not {"TRIAGO_BRIEF", "GIT_CEILING_DIRECTORIES"} & set(seen["environ"])
    path, brief = seen["brief"]
    assert "Count the florins" in brief
    assert path in shown["comments"][0]["body"]
    assert path not in triago("context", task).out


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("model", "flags"),
    [("big", ["--model", "big", "--provider", "nous", "--reasoning", "high"]), (None, ["--reasoning", "high"])],
)
@pytest.mark.one_quick_case
def test_without_the_client_a_model_goes_with_its_provider_and_effort(triago, crew, hermes, model, flags):
    crew.task()
    add_columns(triago)
    triago.sql("UPDATE tasks SET model_override = ?, provider_override = 'nous', reasoning_effort = 'high'", model)
    crew.run()
    assert hermes.seen["argv"][1:-2] == ["-p", "backend", "--cli", *flags, "chat"]


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_arguments_that_the_client_cannot_take_are_refused(triago, crew, hermes):
    hermes.update()
    triago("profile", "set", "backend", "--agent", "hermes", "--agent-args=--verbose")
    task = crew.task()
    assert crew.started() == []
    assert "agent_args" in triago("show", task).out


@pytest.mark.hosts
def test_on_postgresql_the_client_is_refused(triago, crew, hermes):
    hermes.update()
    task = crew.task()
    assert "HERMES_BIN" in " ".join(crew.dispatch()["notices"])
    assert triago.status(task) == "ready"


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("status", "outcome"), [(79, "reclaimed"), (75, "rate_limited"), (1, "crashed")])
def test_a_restart_of_the_gateway_or_a_quota_costs_no_attempt(triago, crew, hermes, status, outcome):
    """These are the statuses in Hermes's source, whose own dispatcher counts no failure for the first two."""
    script(hermes.package / "kanban_worker_client.py", f"raise SystemExit({status})")
    task = crew.task("--max-retries", "1")
    crew.run(), crew.dispatch("--max", "0")
    assert [run["outcome"] for run in triago.show(task)["runs"]] == [outcome]
    assert triago.status(task) == ("blocked" if outcome == "crashed" else "ready")
