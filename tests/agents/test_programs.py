"""What every agent program's record must do. A stand-in takes the place of each executable."""

import json
import os
import sys
from pathlib import Path

import pytest

from orchestrator import agents
from orchestrator.agents.programs import Job
from orchestrator.home import Home
from orchestrator.runs.lanes import lane_of
from tests.conftest import KEY

STAND_IN = f"""#!{sys.executable} -IS
import json, os, sys

def conversation():
    # It agrees to every request of a driver, until it is given a message.
    for line in sys.stdin:
        yield line
        if (request := json.loads(line)).get("method") in (None, "turn/start", "session/prompt"):
            return
        if "id" in request:
            result = dict(protocolVersion=1, sessionId="s", thread=dict(id="t"))
            print(json.dumps(dict(jsonrpc="2.0", id=request["id"], result=result)), flush=True)

is_driven = "acp" in sys.argv[0].rpartition("/")[2] or set(sys.argv) & set(["--input-format", "app-server", "--acp"])
stdin = "".join(conversation()) if is_driven else sys.stdin.read()
seen = dict(args=sys.argv[1:], stdin=stdin, env=dict(os.environ), cwd=os.getcwd())
seen["files"] = [open(arg).read() for arg in sys.argv[1:] if arg.endswith(".json") and os.path.isfile(arg)]
with open(sys.argv[0] + ".seen", "w") as file:
    json.dump(seen, file)
sys.stdout.buffer.write(b'{{"type": [], "session_id": 1}}\\n\\xff\\n')
sys.stdout.flush()
sys.exit("The stand-in gives up")
"""


@pytest.fixture
def installed(name, team, tmp_path, monkeypatch):
    """Installs the stand-in, and returns a function that says how it was last run."""
    (path := tmp_path / "bin" / name).parent.mkdir()
    path.write_text(STAND_IN)
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}:{os.defpath}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SOME_API_KEY", KEY)
    monkeypatch.delenv("HERMES_BIN", raising=False)
    return lambda: json.loads(Path(f"{path}.seen").read_text())


@pytest.mark.sqlite_only
@pytest.mark.parametrize("name", agents.PROGRAMS)
def test_a_worker_gets_its_task_and_no_secret_and_its_failure_is_recorded(triago, crew, installed, name, tmp_path):
    agent = f"acp:{tmp_path}/bin/{name}" if name == agents.ACP else name
    as_command, as_agent = ["--command", f"{tmp_path}/bin/{name} -c mine"], ["--agent", agent, "--agent-args=-c mine"]
    triago("profile", "set", "backend", *(as_command if name == agents.COMMAND else as_agent))
    (folder := tmp_path / "work").mkdir()
    task = crew.task("--workspace", f"dir:{folder}", title="Paint it vermilion")
    crew.run(), crew.dispatch("--max", "0")
    seen, program = installed(), agents.named(name)
    assert (seen["cwd"], "mine" in seen["args"]) == (str(folder), True)
    assert "Paint it vermilion" in json.dumps(seen)
    assert KEY not in json.dumps(seen)
    assert (program.budget_flag in seen["args"]) == bool(program.budget_flag)
    is_given_the_server = '"orchestrator", "mcp"' in " ".join(
        [*seen["args"], seen["stdin"], *seen["env"].values(), *seen["files"]]
    )
    assert is_given_the_server == (program.uses_tools and not program.writes_the_board)
    (run,) = triago.show(task)["runs"]
    assert (run["outcome"], "The stand-in gives up" in run["error"]) == ("crashed", True)
    assert triago("cost", "--json").json["agents"]["runs"] == 1


@pytest.mark.parametrize("name", agents.NAMES)
def test_an_agent_is_given_the_tasks_model_and_its_last_conversation(name, tmp_path):
    (brief := tmp_path / "brief.md").write_text("The brief")
    job = Job([name], "t_1", 1, "backend", tmp_path, brief, ["server"], {}, {"KEPT": "1"}, 60, model="big", resume="c1")
    program = agents.named(name)
    call = program.invocation(job)
    assert (call.argv[0], "big" in call.argv, call.environment["KEPT"]) == (name, True, "1")
    assert ("c1" in call.argv or program.protocol == "acp") == program.resumes(name)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("name", agents.NAMES)
def test_a_profile_has_a_lane_only_while_its_agent_is_installed(triago, installed, name, tmp_path):
    triago("profile", "set", "backend", "--agent", name)
    assert lane_of(Home.locate(), "backend").name == name
    (tmp_path / "bin" / name).unlink()
    assert lane_of(Home.locate(), "backend").problem.code == "not_installed"


@pytest.mark.parametrize("name", agents.NAMES)
def test_only_a_program_with_a_planner_is_asked_as_a_model(triago, installed, name, team, tmp_path):
    (plugin := team / "plugins/triago").mkdir(parents=True)
    (plugin / "asking.py").touch()
    if not agents.planner(name):
        assert triago("decompose", triago.card(), "--model", name, status=None).status
        assert not (tmp_path / f"bin/{name}.seen").exists()
        return
    assert "The stand-in gives up" in triago("decompose", triago.card(), "--model", name, status=1).err
    seen = installed()
    assert (KEY in json.dumps(seen), Path(seen["cwd"]).exists()) == (False, False)
    assert triago.outcomes() == ["error"]
