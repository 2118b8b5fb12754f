"""Generated requests, valid and not, to every route."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.domain.run import CheckResult
from orchestrator.runs.shell import Shell
from tests.support.replies import PLAN

pytestmark = pytest.mark.fuzz

CONFIG = """
[dictionaries]
tasks = {{ values = {ids} }}
profiles = {{ values = ["backend", "default"] }}
boards = {{ values = [""] }}

[parameters]
"path.task_id" = {{ dictionary = "tasks", probability = 0.8 }}
"body.parent_id" = {{ dictionary = "tasks", probability = 0.8 }}
"body.child_id" = {{ dictionary = "tasks", probability = 0.8 }}
"body.ids[*]" = {{ dictionary = "tasks", probability = 0.8 }}
"query.child_id" = {{ dictionary = "tasks", probability = 0.8 }}
"path.name" = {{ dictionary = "profiles", probability = 0.7 }}
"query.board" = {{ dictionary = "boards", probability = 0.9 }}
"""


def test_no_input_gives_a_500(api, serve, tmp_path, monkeypatch):
    serve(lambda _: json.dumps(PLAN))
    # A generated check is a shell command, and a generated path a folder: neither may be acted on.
    monkeypatch.setattr(Shell, "_run", lambda _, command: CheckResult(command, "", ""))
    api("PUT", "/orchestration", {"auto_decompose": False})
    with (tmp_path / "home/config.yaml").open("a") as file:
        file.write("  max_spawn: 0\n")
    root, proposed = api.create(triage=True), api.create(triage=True)
    api.post(f"/tasks/{proposed}/decompose", {"preview": True})
    ids = [root, proposed, api.create(triage=True), *api.post(f"/tasks/{root}/decompose")["child_ids"]]
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(ids=json.dumps(ids)))
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance,ignored_auth"
    run = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{api.address}/openapi.json", "--header", f"Authorization: Bearer {api.token}"),
            *("--checks", checks, "--phases", "coverage,fuzzing", "--max-examples", "30", "--seed", "1"),
            *("--suppress-health-check", "all", "--generation-database", "none", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert api.get("/health")["ok"]
