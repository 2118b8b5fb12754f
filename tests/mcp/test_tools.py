"""`triago mcp` as a process, driven by the SDK's own client."""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters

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
        assert tools == NINE | steering | {"status", "diff", "stop", "pause", "open", "resume", "triage", "related"}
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
