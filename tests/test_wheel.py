"""The command as installed from the wheel, without the `local` extra."""

import json
import os
import subprocess

import pytest

from tests.support.replies import PLAN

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
