"""The four front doors behind one interface, so that one scenario can be played through each."""

import asyncio
import json
import shlex

import pytest
from mcp import Client

from orchestrator.board.board import Board
from orchestrator.home import Home
from orchestrator.mcp.server import build_server

_JSON = {"Content-Type": "application/json"}
_FLAGS = {"current_step_key": "--step-key", "created_cards": "--created-card"}


class Refused(Exception):
    """The door said no. The text is what it said."""


class Cli:
    def __init__(self, triago):
        self._triago = triago
        self.warning = ""

    def _run(self, *words):
        result = self._triago(*words, status=None)
        self.warning = result.err
        if result.status:
            raise Refused(result.err)
        return result.out

    def _flags(self, fields):
        for name, value in fields.items():
            text = json.dumps(value) if name == "metadata" else value[0] if isinstance(value, list) else value
            yield from (_FLAGS.get(name, f"--{name.replace('_', '-')}"), text)

    def create(self, workspace_kind=None, workspace_path=None, **fields):
        fields |= {"workspace": f"{workspace_kind}:{workspace_path}"} if workspace_kind else {}
        return self._run("create", "A task", *self._flags(fields)).split()[1]

    def comment(self, task_id, body):
        self._run("comment", task_id, body)

    def assign(self, task_id, profile):
        self._run("assign", task_id, profile)

    def hold(self, task_id):
        self._run("hold", task_id)

    def link(self, prerequisite, waiter):
        self._run("link", prerequisite, waiter)

    def complete(self, task_id, **report):
        self._run("complete", task_id, "--summary", "Done", *self._flags(report))

    def block(self, task_id):
        self._run("block", task_id, "Stuck")

    def unblock(self, task_id):
        self._run("unblock", task_id)

    def reclaim(self, task_id):
        self._run("reclaim", task_id)

    def stop(self, task_id, **why):
        self._run("stop", task_id, *self._flags(why))

    def stop_all(self, **why):
        self._run("stop", "--all", *self._flags(why))

    def pause(self, **why):
        self._run("pause", *self._flags(why))

    def resume(self, *task_ids):
        self._run("resume", *task_ids)

    def archive(self, task_id):
        self._run("archive", task_id)

    def decompose(self, task_id):
        self._run("decompose", task_id)

    def undo(self, task_id):
        self._run("undo", task_id, "--force")

    def request_changes(self, task_id, words):
        self._run("request-changes", task_id, words)

    def move_to(self, task_id, repository):
        self._run("edit", task_id, "--workspace", f"worktree:{repository}")

    def merge(self, task_id):
        self._run("merge", task_id)


class Chat(Cli):
    def _run(self, *words):
        reply = self._triago("slash", "--json", f"/kanban {shlex.join(words)}", status=None).json
        self.warning = reply["text"]
        if not reply["ok"]:
            raise Refused(reply["text"])
        return reply["text"]


class Rest:
    def __init__(self, api):
        self._api = api
        self.warning = ""

    def _send(self, method, path, **body):
        response = self._api.http.request(method, path, content=json.dumps(body), headers=_JSON)
        answer = response.json()
        if response.is_error or answer.get("ok") is False:
            said = answer.get("detail") or answer.get("problems") or answer["reason"]
            raise Refused(" ".join([str(said), *(one["command"] or "" for one in answer.get("remedies", ()))]))
        self.warning = answer.get("warning", "")
        return answer

    def create(self, **fields):
        return self._send("POST", "/tasks", title="A task", **fields)["task"]["id"]

    def comment(self, task_id, body):
        self._send("POST", f"/tasks/{task_id}/comments", body=body)

    def assign(self, task_id, profile):
        self._send("PATCH", f"/tasks/{task_id}", assignee=profile)

    def hold(self, task_id):
        self._send("PATCH", f"/tasks/{task_id}", held=True)

    def link(self, prerequisite, waiter):
        self._send("POST", "/links", parent_id=prerequisite, child_id=waiter)

    def complete(self, task_id, **report):
        self._send("PATCH", f"/tasks/{task_id}", status="done", summary="Done", **report)

    def block(self, task_id):
        self._send("PATCH", f"/tasks/{task_id}", status="blocked", block_reason="Stuck")

    def unblock(self, task_id):
        self._send("POST", f"/tasks/{task_id}/unblock")

    def reclaim(self, task_id):
        self._send("POST", f"/tasks/{task_id}/reclaim")

    def stop(self, task_id, **why):
        self._send("POST", f"/tasks/{task_id}/stop", **why)

    def stop_all(self, **why):
        self._send("POST", "/stop", **why)

    def pause(self, **why):
        self._send("POST", "/pause", **why)

    def resume(self, task_id=None):
        self._send("POST", f"/tasks/{task_id}/resume" if task_id else "/resume")

    def archive(self, task_id):
        self._send("PATCH", f"/tasks/{task_id}", status="archived")

    def decompose(self, task_id):
        self._send("POST", f"/tasks/{task_id}/decompose")

    def undo(self, task_id):
        self._send("POST", f"/tasks/{task_id}/undo", force=True)

    def request_changes(self, task_id, words):
        self._send("POST", f"/tasks/{task_id}/request-changes", body=words)

    def move_to(self, task_id, repository):
        self._send("PATCH", f"/tasks/{task_id}", workspace_kind="worktree", workspace_path=str(repository))

    def merge(self, task_id):
        self._send("POST", f"/tasks/{task_id}/merge")


class Mcp:
    """Its tools are fewer. It is a worker's server if the environment names a task."""

    def call(self, name, **arguments):
        async def connected():
            async with Client(build_server(Board.locate(Home.locate()))) as client:
                return await client.call_tool(f"kanban_{name}", arguments)

        result = asyncio.run(connected())
        if result.is_error or not (answer := json.loads(result.content[0].text)).get("ok", True):
            raise Refused(result.content[0].text)
        return answer

    def create(self, assignee="backend", **fields):
        return self.call("create", title="A task", assignee=assignee, **fields)["task_id"]

    def comment(self, task_id, body):
        self.call("comment", task_id=task_id, body=body)

    def link(self, prerequisite, waiter):
        self.call("link", parent_id=prerequisite, child_id=waiter)

    def complete(self, task_id, **report):
        self.call("complete", task_id=task_id, summary="Done", **report)

    def block(self, task_id):
        self.call("block", task_id=task_id, reason="Stuck")

    def unblock(self, task_id):
        self.call("unblock", task_id=task_id)

    def decompose(self, task_id):
        self.call("decompose", task_id=task_id)

    def stop(self, task_id, **why):
        self.call("stop", task_id=task_id, **why)

    def stop_all(self, **why):
        self.call("pause", stop_runs=True, **why)

    def pause(self, **why):
        self.call("pause", **why)

    def resume(self, task_id=None):
        self.call("resume", task_id=task_id)

    def request_changes(self, task_id, words):
        self.call("request_changes", task_id=task_id, body=words)

    def move_to(self, task_id, repository):
        self.call("edit", task_id=task_id, workspace_kind="worktree", workspace_path=str(repository))


def through(*names):
    """Runs a test once for each of these doors, which it gets as `door`."""
    return pytest.mark.parametrize("door", names or ["cli", "rest", "mcp", "chat"], indirect=True)


def open_door(name, request):
    if name == "rest":
        return Rest(request.getfixturevalue("api"))
    return Mcp() if name == "mcp" else {"cli": Cli, "chat": Chat}[name](request.getfixturevalue("triago"))
