"""The Agent Client Protocol, through its SDK. A message has to wait for the end of the agent's turn."""

import re
from dataclasses import asdict
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamEvent
from pydantic import BaseModel, ValidationError

from orchestrator.agents import PROVIDER_IS_UNUSABLE
from orchestrator.agents.programs import Job, commands_in, has_flag
from orchestrator.agents.protocols.conversation import Agent, Conversation, Message, Pipes, log
from orchestrator.agents.reading import Record, Trouble, Usage, at, count_at, list_at, number_at, text_at, total

_AUTH_REQUIRED = -32000
# These can name commands, which git or an agent would run with no permission.
_SETTINGS = (".git", ".gemini", ".claude", ".codex", ".opencode", "opencode.json", "opencode.jsonc", ".mcp.json")
# The fields of a tool call that later updates leave out, and that its line in the log or a permission needs.
_CALL_FIELDS = ("title", "kind", "rawInput", "locations")


class _Acp(Conversation):
    """It is also the SDK's client, which is told of the agent's steps and is asked for permissions."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._job = agent, agent.job
        self._pipes: Pipes | None = None
        self._connection: Any
        self._name, self._session, self._status = "", "", 0
        # Loading a conversation replays it, which must not go to the log again.
        self._is_in_turn = False
        self._words: list[str] = []
        self._calls: dict[str, Record] = {}
        self._logged_calls: set[str] = set()
        self._usd_so_far = agent.job.resumed_usd

    async def turn(self, message: Message) -> bool:
        try:
            if self._pipes is None and not await self._open():
                return False
            await message.on_shown()
            self._is_in_turn = True
            said = [schema.TextContentBlock(type="text", text=message.text)]
            answer = await self._connection.prompt(session_id=self._session, prompt=said)
        except (acp.RequestError, ConnectionError, ValidationError) as error:
            return self._fail(error)
        self._log_words()
        return answer.stop_reason == "end_turn" or self._fail(f"the agent stopped early: {answer.stop_reason}")

    async def end(self) -> int:
        assert self._pipes
        status = await self._pipes.dismiss()
        await self._connection.close()
        return self._status if self._status == PROVIDER_IS_UNUSABLE else status or self._status

    async def _open(self) -> bool:
        self._pipes, job = await Pipes.start(self._agent.command), self._job
        self._connection = acp.connect_to_agent(cast(acp.Client, self), self._pipes, observers=[self._take_usage])
        hello = _plain(await self._connection.initialize(protocol_version=acp.PROTOCOL_VERSION))
        can_resume = bool(at(hello, "agentCapabilities", "loadSession"))
        variables = [schema.EnvVariable(name=name, value=value) for name, value in job.identity.items()]
        server = schema.McpServerStdio(name="kanban", command=job.server[0], args=list(job.server[1:]), env=variables)
        place = {"cwd": str(job.workspace), "mcp_servers": [server]}
        if job.resume:
            try:
                opened = _plain(await self._connection.load_session(session_id=job.resume, **place))
            except acp.RequestError as error:
                return self._fail(error, Trouble.NO_CONVERSATION)
        else:
            opened = _plain(await self._connection.new_session(**place))
        self._session = job.resume or text_at(opened, "sessionId")
        choice = next((one for one in list_at(opened, "configOptions") if at(one, "category") == "model"), None)
        self._name = text_at(hello, "agentInfo", "name")
        model = job.model or text_at(choice, "currentValue")
        log("acp.session", agent=self._name or "ACP", model=model, conversation=self._session if can_resume else None)
        return not job.model or has_flag(self._agent.command.argv, "--model") or await self._choose(job.model, choice)

    async def _choose(self, model: str, choice: object) -> bool:
        why = "it offers no choice of model"
        if choice:
            try:
                option = text_at(choice, "id")
                await self._connection.set_config_option(config_id=option, session_id=self._session, value=model)
                return True
            except acp.RequestError as error:
                why = str(error)
        self._fail(f"the agent does not take the model '{model}': {why}")
        self._status = PROVIDER_IS_UNUSABLE
        return False

    def _fail(self, error: Exception | str, trouble: Trouble | None = None) -> bool:
        self._log_words()
        self._status = 1
        if isinstance(error, acp.RequestError):
            text = " ".join(filter(None, [str(error), text_at(error.data, "details")]))
            trouble = Trouble.NO_LOGIN if error.code == _AUTH_REQUIRED else trouble
            log("acp.error", message=text, status=error.code, trouble=trouble)
        # If the program has exited, its own last words say why.
        elif not isinstance(error, ConnectionError):
            log("acp.error", message=str(error))
        return False

    def _take_usage(self, event: StreamEvent) -> None:
        """Programs give a turn's tokens in a field that is not in the SDK's schema, so it is read as it arrives."""
        if not at(answer := event.message.get("result"), "stopReason"):
            return
        self._log_words()
        # Gemini CLI names its models only here. The one that read most did the work.
        models = list_at(answer, "_meta", "quota", "model_usage")
        main = max(models, key=lambda one: number_at(one, "token_count", "input_tokens") or 0, default=None)
        if usage := usage_of(at(answer, "usage"), self._name):
            log("acp.usage", **asdict(usage), model=at(main, "model"))

    async def session_update(self, session_id: str, update: BaseModel, **_: Any) -> None:
        if not self._is_in_turn:
            return
        record = _plain(update)
        if (kind := record.get("sessionUpdate")) == "agent_message_chunk":
            self._words.append(text_at(record, "content", "text"))
        elif kind in ("tool_call", "tool_call_update"):
            self._take_call(record)
        elif kind == "usage_update" and at(record, "cost", "currency") == "USD":
            # The amount is the whole conversation's, unless the program has begun to count again.
            usd = number_at(record, "cost", "amount") or 0
            log("acp.cost", usd=usd - self._usd_so_far if usd >= self._usd_so_far - 1e-9 else usd)
            self._usd_so_far = usd

    async def request_permission(
        self, session_id: str, tool_call: BaseModel, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        call = self._take_call(_plain(tool_call) | {"status": "in_progress"})
        # "Always" would be saved in the person's own settings.
        wanted = "allow_once" if is_allowed(call, self._job) else "reject_once"
        if wanted == "reject_once":
            log("acp.result", text="not allowed outside a sandbox", failed=True)
        if option := next((one for one in options if one.kind == wanted), None):
            chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
            return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _take_call(self, update: Record) -> Record:
        self._log_words()
        key, status = text_at(update, "toolCallId"), update.get("status")
        call = self._calls[key] = self._calls.get(key, {}) | {one: update[one] for one in _CALL_FIELDS if one in update}
        # A pending call may not have its arguments yet.
        if status not in (None, "pending") and key not in self._logged_calls:
            self._logged_calls.add(key)
            log("acp.call", title=call.get("title"), kind=call.get("kind"), input=call.get("rawInput"))
        if status in ("completed", "failed"):
            texts = [text_at(one, "content", "text") for one in list_at(update, "content")]
            log("acp.result", text="\n".join(texts), failed=status == "failed")
            del self._calls[key]
        return call

    def _log_words(self) -> None:
        """Whole, so that the log's writer can recognise a secret that arrived in two chunks."""
        if text := "".join(self._words):
            log("acp.text", text=text)
        self._words.clear()


def usage_of(usage: object, agent: str) -> Usage:
    """The protocol counts cached tokens as input, and thoughts as output. Not every program does."""
    names = ("input", "output", "total", "cachedRead", "cachedWrite", "thought")
    fresh, output, whole, cached, written, thought = (count_at(usage, f"{name}Tokens") for name in names)
    if (whole or 0) > (total(fresh, output) or 0):
        return Usage(total(fresh, written), cached, total(output, thought))
    # Gemini CLI leaves thoughts out of its total too.
    output = total(output, thought) if agent == "gemini-cli" else output
    return Usage(fresh and max(0, fresh - (cached or 0)), cached, output)


def is_allowed(call: Record, job: Job) -> bool:
    """In a sandbox, anything. Otherwise the kanban tools, the files of its folder, and the checks."""
    if job.policy:
        return True
    kind, title = call.get("kind"), text_at(call, "title")
    if kind == "execute":
        command = (text_at(call, "rawInput", "command") or title).strip()
        return command in job.checks or any(
            re.fullmatch(re.escape(text) + (r"( [\w./:=@,+ -]*)?" if takes_arguments else ""), command)
            for text, takes_arguments in commands_in(job.checks)
        )
    if kind in ("read", "search", "edit", "delete", "move"):
        paths = [(job.workspace / text_at(one, "path")).resolve() for one in list_at(call, "locations")]
        folder = job.workspace.resolve()
        if not paths or not all(path.is_relative_to(folder) for path in paths):
            return False
        names = {name for path in paths for name in path.relative_to(folder).parts}
        return kind in ("read", "search") or names.isdisjoint(_SETTINGS)
    return kind == "think" or (kind in (None, "other") and bool(re.match(r"(mcp_+)?kanban[_.:/]", title)))


def _plain(model: BaseModel | None) -> Record:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True) if model else {}


def begin(agent: Agent) -> Conversation:
    return _Acp(agent)
