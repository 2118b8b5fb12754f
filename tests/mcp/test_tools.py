"""`triago mcp` as a process, driven by the SDK's own client."""

import asyncio
import json
import os
import sys
import threading

import pytest
from mcp import Client, StdioServerParameters

from orchestrator.mcp.server import build_server
from tests.support.doors import Mcp, Refused
from tests.support.replies import PLAN, SPEC

NINE = {"show", "list", "complete", "block", "heartbeat", "comment", "create", "link", "unblock"}


def talk(home, conversation, **variables):
    async def connected():
        environment = {
            "HERMES_HOME": str(home),
            "TRIAGO_DATABASE_URL": os.environ.get("TRIAGO_DATABASE_URL", ""),
        } | variables
        server = StdioServerParameters(
            command=sys.executable, args=["-P", "-m", "orchestrator", "mcp"], env=environment
        )
        async with Client(server) as client:

            async def call(name, refused=False, **arguments):
                result = await client.call_tool(f"kanban_{name}", arguments)
                assert result.is_error == refused, result
                return result.content[0].text if refused else json.loads(result.content[0].text)

            await conversation(call, {tool.name.removeprefix("kanban_") for tool in (await client.list_tools()).tools})

    asyncio.run(connected())


def test_a_worker_is_scoped_to_its_task_and_run(triago, team):
    own = triago.create("Mine", "--assignee", "backend", "--tenant", "acme")
    other = triago.create("Other")
    triago("claim", own)
    triago("block", other, "stuck")

    async def conversation(call, tools):
        assert tools == NINE
        assert "# Task" in (await call("show"))["worker_context"]
        await call("heartbeat", note="going")
        await call("comment", task_id=other, body="For you")
        for name, arguments in {"complete": {"summary": "x"}, "block": {"reason": "x"}, "unblock": {}}.items():
            assert "worker of" in await call(name, refused=True, task_id=other, **arguments)
        assert "must be one of" in await call("create", refused=True, title="x", assignee="ghost")
        made = await call("create", title="Next", assignee="writer", parents=[own])
        assert made["gated"]
        assert "cycle" in await call("link", refused=True, parent_id=made["task_id"], child_id=own)
        assert "summary" in await call("complete", refused=True)
        assert "t_deadbeef" in await call("complete", refused=True, summary="x", created_cards=["t_deadbeef"])
        await call("complete", summary="Done", metadata={"tests": 2}, created_cards=[made["task_id"]])
        assert "is over" in await call("block", refused=True, reason="late")
        assert [task["title"] for task in (await call("list", status="ready", tenant="acme"))["tasks"]] == ["Next"]

    talk(team, conversation, HERMES_KANBAN_TASK=own, HERMES_KANBAN_RUN_ID="1", HERMES_PROFILE="backend")
    assert triago.show(own)["runs"][0]["metadata"] == {"tests": 2}
    assert triago.show(other)["comments"][0]["author"] == "backend"


def test_an_orchestrator_can_also_plan(triago, serve, home):
    replies = [PLAN, SPEC | {"risk": "none"}]
    serve(lambda _: json.dumps(replies.pop(0)))
    stuck = triago.create()
    triago("block", stuck, "why")

    async def conversation(call, tools):
        steering = {"plan", "decompose", "specify", "edit", "next", "claim", "request_changes"}
        assert tools == NINE | steering | {
            "import",
            "sync",
            "status",
            "diff",
            "stop",
            "pause",
            "open",
            "resume",
            "triage",
            "related",
            "investigate",
        }
        first, second = [(await call("create", title=title, triage=True))["task_id"] for title in ("One", "Two")]
        assert len((await call("decompose", task_id=first))["child_ids"]) == 3
        assert (await call("specify", task_id=second))["new_title"] == SPEC["title"]
        assert (await call("unblock", task_id=stuck))["status"] == "ready"
        *_, remedy, code = (await call("unblock", refused=True, task_id=first)).splitlines()
        assert (remedy.endswith(f"call kanban_show with task_id {first}"), code) == (True, "code: illegal_move")
        assert "triago replan" in (await call("specify", task_id=first))["remedies"][0]
        assert (await call("list", limit=2))["truncated"]
        assert "task_id" in await call("show", refused=True)

    talk(home, conversation)


def test_a_client_is_told_which_tools_only_read_and_hears_from_a_long_call(triago, model, board, monkeypatch):
    monkeypatch.setattr("orchestrator.mcp.server._PROGRESS_SECONDS", 0.01)
    heard, card = threading.Event(), triago.card()
    model.says(lambda _: heard.wait(60) and PLAN)

    async def on_progress(*_):
        heard.set()

    async def connected():
        async with Client(build_server(board)) as client:
            assert client.server_info.version in triago("--version").out.split()
            before = triago("export").json["tables"]
            for tool in (await client.list_tools()).tools:
                assert None not in (tool.annotations.read_only_hint, tool.annotations.destructive_hint)
                if tool.annotations.read_only_hint:
                    takes_id = "task_id" in tool.input_schema["properties"]
                    await client.call_tool(tool.name, {"task_id": card} if takes_id else {})
            assert triago("export").json["tables"] == before
            return await client.call_tool("kanban_decompose", {"task_id": card}, progress_callback=on_progress)

    assert not asyncio.run(connected()).is_error
    assert heard.is_set()


@pytest.mark.sqlite_only
def test_a_server_in_a_home_with_no_board_says_so(triago, home):
    assert f"no board at {home}" in Mcp().call("status")["no_board"]
    with pytest.raises(Refused, match="HERMES_HOME"):
        Mcp().call("show", task_id="t_00000000")
    triago("init")
    assert "no_board" not in Mcp().call("status")
