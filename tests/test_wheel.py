"""The command as installed from the wheel, without the `local` extra."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.replies import PLAN
from tests.support.web import Api, received

pytestmark = pytest.mark.wheel


@pytest.fixture
def installed(tmp_path):
    (tmp_path / "prompts.py").write_text("raise SystemExit('imported from the working directory')")
    return lambda *words: subprocess.run(
        [os.environ["TRIAGO_UNDER_TEST"], *words], cwd=tmp_path, capture_output=True, text=True, check=False
    )


def test_it_plans_with_its_own_templates(installed, serve):
    serve(lambda _: json.dumps(PLAN))
    planned = installed("plan", "Export invoices", "--json")
    assert planned.returncode == 0, planned.stderr
    assert "YOUR TASK" in installed("context", json.loads(planned.stdout)["child_ids"][0]).stdout


def test_with_no_model_it_says_what_to_install_or_set(installed):
    planned = installed("plan", "Export invoices")
    assert planned.returncode == 1
    assert "[local]" in planned.stderr
    assert "API_KEY" in planned.stderr
    assert "Export invoices" in installed("list").stdout


def test_it_serves_the_page_with_every_file_that_the_checkout_has(tmp_path):
    command = [os.environ["TRIAGO_UNDER_TEST"], "serve", "--port", "0", "--no-open"]
    static = Path(__file__).parents[1] / "orchestrator/web/static"
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            api = Api(*server.stdout.readline().split()[1].split("/#token="))
            for path in filter(Path.is_file, static.rglob("*")):
                assert api.http.get(f"{api.address}/static/{path.relative_to(static)}").content == path.read_bytes()
            with api.events() as socket:
                made = api.create()
                assert received(socket, 1)[0]["task_id"] == made
        finally:
            server.terminate()
