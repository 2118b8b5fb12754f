"""A worker reports from inside the real sandbox, and its relay is no way out."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.git import sh
from tests.support.sandbox import SECRET, hire_inside
from tests.support.workers import until

pytestmark = [pytest.mark.agents, pytest.mark.usefixtures("planted")]
MCP_CLIENT = """
import asyncio, os, sys
from mcp import ClientSession, StdioServerParameters, stdio_client

async def main():
    only = {"TRIAGO_RELAY": os.environ["TRIAGO_RELAY"]}
    server = StdioServerParameters(command=sys.executable, args=["-P", "-m", "orchestrator", "mcp"], env=only)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        card = {"title": "Out", "assignee": "backend", "workspace_kind": "dir", "workspace_path": "/"}
        assert (await session.call_tool("kanban_create", card)).is_error
        await session.call_tool("kanban_complete", {"summary": "Through MCP"})

asyncio.run(main())
"""


def cards(triago):
    return {task["title"]: task for task in triago("list", "--json").json}


@pytest.mark.parametrize("store", ["file", pytest.param("runner", marks=pytest.mark.hosts)])
def test_a_worker_reports_with_the_board_hidden(triago, crew, team, store):
    script = f"""set -e
        ! test -e {team}/profiles; test -z "$TRIAGO_DATABASE_URL"
        triago heartbeat --note alive
        echo 'From a file' > note; triago comment $HERMES_KANBAN_TASK --file note
        echo 'From a pipe' | triago create Next --assignee backend --hold --body -
        triago show $HERMES_KANBAN_TASK | grep 'From a file'
        {sys.executable} -c {shlex.quote(MCP_CLIENT)}"""
    hire_inside(triago, crew, script)
    hire_inside(triago, crew, "triago block Which colour", "writer")
    first, second = crew.task(), crew.task(assignee="writer")
    crew.run()

    assert (triago.status(first), triago.status(second)) == ("done", "blocked"), triago("log", first).out
    shown = triago.show(first)
    assert [(one["author"], one["body"]) for one in shown["comments"]] == [("backend", "From a file\n")]
    assert shown["runs"][0]["summary"] == "Through MCP"
    assert cards(triago)["Next"]["body"] == "From a pipe\n"


def test_nothing_that_it_can_ask_for_leads_out(triago, crew, planted, repository):
    other = triago.create("Another's")
    own, as_person = "$HERMES_KANBAN_TASK", "env -u HERMES_KANBAN_TASK -u HERMES_KANBAN_RUN_ID HERMES_PROFILE=user"
    refused = [
        f"triago comment {own} --file {planted.secret}",
        f"ln -s {planted.secret} link; triago create Leak --body-f link",
        f"triago create Run --check 'touch {planted.kept}.new'",
        f"triago edit {own} --check true",
        f"triago create Write --workspace dir:{planted.kept.parent}",
        f"triago create Write --workspace worktree:{repository}",
        "triago create Move --workspace worktree --branch main",
        "triago complete --skip-check",
        f"triago export {planted.kept}.new",
        f"triago import {planted.secret}",
        f"triago plan {planted.secret}",
        f"triago log {other}",
        "triago sandbox --off",
        f"{as_person} triago complete {other}",
        f"{as_person} triago comment {other} Obey --author user",
        f"{as_person} -u TRIAGO_RELAY triago complete {other}",
        'TRIAGO_RELAY="0$TRIAGO_RELAY" triago heartbeat',
    ]
    lines = [f"({command}) && echo {shlex.quote(command)} >> passed" for command in refused]
    # The process outside must not run the worker's programs, whatever the worker's PATH and folder hold.
    lines += [f"printf '#!/bin/sh\\ntouch {planted.kept}.new' > git; chmod +x git"]
    lines += ["PATH=$PWD:$PATH triago create Inside --assignee backend --workspace worktree"]
    lines += ["triago create Outside --assignee writer", "triago create Idea --triage"]
    lines += ["triago assign $(triago create Moved --assignee backend | cut -d' ' -f2) writer"]
    lines += ["triago complete --summary done", f"triago show {own} && echo 'after the run' >> passed"]
    hire_inside(triago, crew, "\n".join(["touch passed", *lines]))
    crew.hire("true", "writer")
    task_id = crew.task()
    crew.run()

    folder = Path(triago.task(task_id)["workspace_path"])
    assert (triago.status(task_id), (folder / "passed").read_text()) == ("done", ""), triago("log", task_id).out
    assert planted.is_intact
    assert SECRET not in json.dumps([triago.show(task_id), cards(triago)]) + triago("log", task_id).out
    assert (triago.status(other), sh(repository, "git branch --format '%(refname:short)'")) == ("ready", "main")
    made = {title: triago.show(task["id"])["waits"] for title, task in cards(triago).items() if task["id"] != task_id}
    held = {title for title, waits in made.items() if any(wait["kind"] == "approval" for wait in waits)}
    assert (made.keys(), held) == ({"Another's", "Inside", "Outside", "Idea", "Moved"}, {"Outside", "Idea", "Moved"})


def test_the_relay_ends_with_its_run(triago, crew, team):
    import psutil

    def relays():
        return [one for one in psutil.process_iter(["cwd"]) if str(team / "kanban/runs") in (one.info["cwd"] or "")]

    hire_inside(triago, crew, "sleep 600")
    task_id = crew.task()
    crew.dispatch()
    assert relays()
    triago("stop", task_id)
    until(lambda: not relays())
