"""Runs the releases that wrote earlier formats, taken from the project's git history."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

FORMAT_6, FORMAT_7 = "13ba44a", "f1decfd"
# Runs a script as the worker of a claimed task, in the folder that the release prepares, as its dispatcher would.
WORK = """
import subprocess, sys
from orchestrator.board.board import Board
from orchestrator.board.claims import claim
from orchestrator.dispatch.workspaces import prepare
from orchestrator.home import Home
board = Board.locate(Home.locate())
with board.write() as store:
    made = prepare(board, store, task := claim(store, sys.argv[1]))
    with store.transaction():
        store.tasks.update(task, workspace_path=str(made.path), branch_name=made.branch or task.branch_name)
subprocess.run(["sh", "-ec", sys.argv[2]], cwd=made.path, check=True)
"""
WORK_IN_FORMAT_7 = """
import json, subprocess, sys
claimed = subprocess.check_output([sys.executable, "-P", "-m", "orchestrator", "claim", sys.argv[1], "--json"])
subprocess.run(["sh", "-ec", sys.argv[2]], cwd=json.loads(claimed)["workspace"], check=True)
"""


def unpack_release(folder, commit=FORMAT_6):
    checkout = Path(__file__).parents[2]
    archive = subprocess.run(["git", "-C", checkout, "archive", commit], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this copy of the project lacks the commit {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class Released:
    def __init__(self, release, repository, work=WORK):
        self._work = work
        self._variables, self._repository = {"PYTHONPATH": str(release)}, repository

    def _python(self, *words, status=0):
        command = [sys.executable, "-P", *map(str, words)]
        variables = os.environ | self._variables
        done = subprocess.run(command, cwd=self._repository, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout

    def __call__(self, *words):
        return self._python("-m", "orchestrator", *words)

    def create(self, *flags):
        return json.loads(self("create", "Old", "--assignee", "backend", "--json", *flags))["id"]

    def work(self, task_id, script, then="complete"):
        self._python("-c", self._work, task_id, script)
        self(then, task_id)
