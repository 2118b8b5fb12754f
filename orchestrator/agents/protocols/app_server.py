"""Codex's app server, which takes a message in mid-turn as `codex exec` does not.

It is given the settings of the job's `codex exec` command line, and its log has that command's records.
"""

import argparse
import asyncio
import itertools
import re
from dataclasses import replace
from typing import Any

from orchestrator.agents.protocols import resuming
from orchestrator.agents.protocols.conversation import Agent, Conversation, Message, Pipes, log, log_line
from orchestrator.agents.reading import Record, at, text_at

_KEY = "CODEX_API_KEY"
_SHOWN_ITEMS = ("agentMessage", "commandExecution", "mcpToolCall", "fileChange", "webSearch")
_METHOD_NOT_FOUND = -32601


class _Refused(Exception):
    """The server answered a request with an error, or has gone."""


class _AppServer(Conversation):
    can_steer = True

    def __init__(self, agent: Agent, flags: argparse.Namespace) -> None:
        self._agent, self._flags = agent, flags
        self._pipes: Pipes | None = None
        self._reading: asyncio.Task[None]
        self._numbers, self._answers = itertools.count(1), dict[object, asyncio.Future[Record]]()
        self._thread = self._turn = ""
        self._turn_is_over, self._has_failed = asyncio.Event(), False
        self._usage: object = None
        self._queued: dict[str, Message] = {}

    async def turn(self, message: Message) -> bool:
        self._turn_is_over.clear()
        # Until the turn completes.
        self._has_failed = True
        try:
            if self._pipes is None:
                await self._open()
            await self._request("turn/start", **self._input(message))
        except _Refused as error:
            log_line(f"Error: {error}\n".encode(errors="replace"))
            return False
        await self._turn_is_over.wait()
        return not self._has_failed

    async def steer(self, message: Message) -> bool:
        if not self._turn:
            return False
        try:
            await self._request("turn/steer", expectedTurnId=self._turn, **self._input(message))
        except _Refused:
            return False
        return True

    async def end(self) -> int:
        assert self._pipes
        return await self._pipes.dismiss() or int(self._has_failed)

    async def _open(self) -> None:
        job, command, flags = self._agent.job, self._agent.command, self._flags
        # Only `exec` reads the key from its environment. Given this way, it is not saved over the person's login.
        key = command.variables.get(_KEY)
        settings = [*flags.config, *(['cli_auth_credentials_store="ephemeral"'] if key else [])]
        given = {"-c": settings, "--enable": flags.enable, "--disable": flags.disable}
        args = [word for flag, values in given.items() for value in values for word in (flag, value)]
        self._pipes = await Pipes.start(replace(command, argv=[*job.argv, "app-server", *args]))
        self._reading = asyncio.create_task(self._read(self._pipes))
        client = {"name": "triago", "version": "1"}
        await self._request("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        await self._pipes.send({"method": "initialized"})
        if key:
            await self._request("account/login/start", type="apiKey", apiKey=key)
        roots = [str(job.workspace / folder) for folder in (".", *flags.add_dir)]
        chosen = {"model": flags.model, "sandbox": flags.sandbox, "runtimeWorkspaceRoots": roots}
        if job.resume:
            opened = await self._request(
                "thread/resume", threadId=job.resume, excludeTurns=True, cwd=str(job.workspace), **chosen
            )
        else:
            # Given a `cwd` here, Codex would mark that folder as trusted in the person's config.
            opened = await self._request("thread/start", **chosen)
        self._thread = text_at(opened, "thread", "id")
        log("thread.started", thread_id=self._thread, model=text_at(opened, "model"))

    def _input(self, message: Message) -> Record:
        self._queued[message.id] = message
        said = [{"type": "text", "text": message.text}]
        return {"threadId": self._thread, "clientUserMessageId": message.id, "input": said}

    async def _request(self, method: str, **params: Any) -> object:
        assert self._pipes
        answer = self._answers[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        await self._pipes.send({"id": number, "method": method, "params": params})
        await asyncio.wait([answer, self._reading], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise _Refused(f"Codex exited before it answered {method}")
        if error := answer.result().get("error"):
            raise _Refused(f"{method}: {text_at(error, 'message')}")
        return answer.result().get("result")

    async def _read(self, pipes: Pipes) -> None:
        try:
            while (record := await pipes.receive()) is not None:
                if "method" in record and "id" in record:
                    # It asks for an approval or an answer.
                    refusal = {"code": _METHOD_NOT_FOUND, "message": "nobody is there to ask"}
                    await pipes.send({"id": record["id"], "error": refusal})
                elif "method" in record:
                    await self._take(text_at(record, "method"), record.get("params"))
                elif answer := self._answers.pop(record.get("id"), None):
                    answer.set_result(record)
        finally:
            self._turn_is_over.set()

    async def _take(self, method: str, params: object) -> None:
        item = at(params, "item")
        # A subagent has a thread of its own.
        if self._thread and (thread := text_at(params, "threadId")) not in ("", self._thread):
            if method == "thread/tokenUsage/updated":
                log("thread.subagent_usage", thread_id=thread, usage=_as_exec_prints(at(params, "tokenUsage", "total")))
            return
        if method == "turn/started":
            self._turn = text_at(params, "turn", "id")
            log("turn.started")
        elif method == "turn/completed":
            self._end_turn(at(params, "turn"))
        # On resuming it repeats the old totals. Logged before `thread.started`, they would be counted again.
        elif method == "thread/tokenUsage/updated" and self._thread:
            self._usage = _as_exec_prints(at(params, "tokenUsage", "total"))
            log("turn.usage", usage=self._usage)
        elif method == "error":
            log("error", message=_error_text(at(params, "error")))
        elif method in ("warning", "configWarning"):
            log(
                "item.completed", item={"type": "error", "message": text_at(params, "message") or at(params, "summary")}
            )
        elif method in ("item/started", "item/completed") and at(item, "type") in _SHOWN_ITEMS:
            log(method.replace("/", "."), item=_as_exec_prints(item))
        elif method == "item/completed" and (message := self._queued.pop(text_at(item, "clientId"), None)):
            await message.on_shown()

    def _end_turn(self, turn: object) -> None:
        self._turn, self._has_failed = "", at(turn, "status") != "completed"
        if self._has_failed:
            log(
                "turn.failed", error={"message": _error_text(at(turn, "error")) or f"the turn was {at(turn, 'status')}"}
            )
        else:
            log("turn.completed", usage=self._usage)
        self._turn_is_over.set()


def _error_text(error: object) -> str:
    details = text_at(error, "additionalDetails")
    return text_at(error, "message") + (details and f" ({details})")


def _as_exec_prints(value: object) -> object:
    """`exec` has the same fields in snake case. What lies deeper is a tool's own, and stays."""
    if not isinstance(value, dict):
        return value
    fields = {_snake(name): _snake(str(one)) if name in ("type", "status") else one for name, one in value.items()}
    if isinstance(changes := fields.get("changes"), list):
        fields["changes"] = [{"path": at(one, "path"), "kind": at(one, "kind", "type")} for one in changes]
    return {name: one for name, one in fields.items() if one is not None and name != "command_actions"}


def _snake(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


def begin(agent: Agent) -> Conversation:
    """A profile whose --agent-args only `exec` takes, such as --profile or --oss, keeps `exec`."""
    parser, job = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False), agent.job
    for names in (("-c", "--config"), ("--enable",), ("--disable",), ("--add-dir",)):
        parser.add_argument(*names, action="append", default=[])
    for names in (("-m", "--model"), ("-s", "--sandbox"), ("-C", "--cd")):
        parser.add_argument(*names)
    try:
        flags, rest = parser.parse_known_args(agent.command.argv[len(job.argv) :])
    except argparse.ArgumentError:
        return resuming.begin(agent)
    is_plain = set(rest) <= {"exec", "--json", "--skip-git-repo-check", "resume", job.resume, "-"}
    return _AppServer(agent, flags) if is_plain and flags.cd == str(job.workspace) else resuming.begin(agent)
