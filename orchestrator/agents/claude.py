"""Claude Code, as a worker and as a planner. In both roles it prints `stream-json`."""

import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents import claude_sandbox
from orchestrator.agents.programs import (
    CLOUD_LOGIN,
    Asker,
    CannotConfine,
    Confinement,
    Finished,
    Invocation,
    Job,
    NoReply,
    Placing,
    Planner,
    Program,
    Question,
    Reply,
    commands_in,
    option,
    user_folder,
    with_added_folders,
)
from orchestrator.agents.reading import (
    Billing,
    Reader,
    Reading,
    Record,
    Trouble,
    Usage,
    at,
    call_line,
    count_at,
    list_at,
    number_at,
    result_lines,
    split,
    text_at,
    text_of_content,
    total,
    trouble_of_error,
)
from orchestrator.domain.problem import ConfigError, Problem, Remedy
from orchestrator.providers import PROVIDERS, CallUsage, anthropic_usage, dollars

_BUDGET_FLAG = "--max-budget-usd"
# Claude Code refuses a budget of zero.
_LEAST_BUDGET_USD = 0.0001
_TROUBLES = {
    "rate_limit": Trouble.USAGE_LIMIT,
    "overloaded": Trouble.OVERLOADED,
    **dict.fromkeys(("billing_error", "oauth_org_not_allowed", "account_on_hold"), Trouble.NO_CREDIT),
    **dict.fromkeys(("authentication_failed", "verification_required", "cloud_credential_error"), Trouble.NO_LOGIN),
    "error_max_budget_usd": Trouble.BUDGET,
}
_NO_CONVERSATION = "No conversation found with session ID"
# It does not resume another account's conversation unless it is told to. Only a person may move one between accounts.
_ANOTHER_ACCOUNTS = re.compile(
    r"--allow-account-switch|session belongs to another account|This session wasn.t opened|Nothing was sent: "
)
# With this file, an administrator allows no other MCP server, and Claude Code refuses to start with a flag about them.
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
_HAS_MANAGED_MCP = os.access(f"{_MANAGED}/managed-mcp.json", os.F_OK)
_ONLY_OUR_SERVERS = [] if _HAS_MANAGED_MCP else ["--strict-mcp-config"]
# Several replies are open at once only while subagents run side by side.
_OPEN_REPLIES = 100
_LONGEST_LINE = 4 * 1024 * 1024
_GATEWAY, _KEYS = "ANTHROPIC_BASE_URL", PROVIDERS["anthropic"].key_names
_PROVIDER_SWITCHES = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", _GATEWAY)
# --bare would be shorter, but it also turns off the login.
_PLANNER_FLAGS = [
    *("--print", "--output-format", "stream-json", "--verbose"),
    *(*_ONLY_OUR_SERVERS, "--safe-mode", "--disable-slash-commands", "--no-session-persistence"),
]
_MAY_HAVE_REPLIED = ("error_max_turns", "error_max_structured_output_retries")
_PLANNER_VARIABLES = {
    # Even with no tools, it would read and send any file that a card mentions as @PATH.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    # It would run git in its folder, and describe whichever repository lies around that.
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
    # One retry lets it refresh its login. The waiting for a busy server is ours, so that it is on record.
    "CLAUDE_CODE_MAX_RETRIES": "1",
}


def _invocation(job: Job) -> Invocation:
    command, *args = job.server
    # Without alwaysLoad, the model must search for kanban_complete before it can call it.
    server = {"command": command, "args": args, "env": dict(job.identity), "alwaysLoad": True}
    servers = json.dumps({"mcpServers": {"kanban": server | {"timeout": job.call_seconds * 1000}}})
    budget = None if job.budget_usd is None else f"{max(job.budget_usd, _LEAST_BUDGET_USD):.4f}"
    confining, environ = claude_sandbox.confined(job, job.policy) if job.policy else ([], job.environ)
    return Invocation(
        [
            *(*job.argv, "-p", "--output-format", "stream-json", "--verbose"),
            *([] if _HAS_MANAGED_MCP else ["--mcp-config", servers, *_ONLY_OUR_SERVERS]),
            *_allow_list(job),
            *("--permission-mode", "acceptEdits", "--permission-prompts", "none"),
            *option(_BUDGET_FLAG, budget),
            *option("--resume", job.resume),
            *job.chosen_args,
            *confining,
        ],
        environ,
    )


def _allow_list(job: Job) -> list[str]:
    """--allowedTools adds to the user's rules, so it is preferred. It cannot take a rule with parentheses inside."""
    plain, nested = [], []
    for text, takes_arguments in commands_in(() if job.policy else job.checks):
        literal = text.replace("\\", "\\\\").replace("*", "\\*") if takes_arguments else text
        escaped = re.sub(r"[\\()]", r"\\\g<0>", literal)
        rule = f"Bash({escaped}{' *' if takes_arguments else ''})"
        if "(" in text or ")" in text:
            nested.append(rule)
        else:
            plain.append(rule)
    settings = json.dumps({"permissions": {"allow": nested}}) if nested else None
    return [
        "--allowedTools",
        "Bash(triago *)" if _HAS_MANAGED_MCP else "mcp__kanban",
        *plain,
        *option("--settings", settings),
    ]


def _settings_folder(environ: Mapping[str, str]) -> Path:
    return user_folder(environ, "CLAUDE_CONFIG_DIR", ".claude")


def _obstacle(placing: Placing) -> Problem | None:
    """With a provider's address but not its key, or the reverse, the work or the login would go to the wrong place."""
    keys = (
        [key for key in placing.withheld_keys() if key.startswith("ANTHROPIC_")] if _GATEWAY in placing.dotenv else []
    )
    switches = [name for name in _PROVIDER_SWITCHES if placing.environ.get(name) not in (None, "", "0")]
    if name := next(iter(keys), None):
        sentence = (
            f"the home's .env sets {_GATEWAY}, but {name} there is the planner's, and Claude Code would send its own "
            "login to that address"
        )
    elif name := next((name for name in switches if name in placing.withheld_companions()), None):
        sentence = (
            f"{name} is set, but its credentials are withheld, and without it Claude Code would send the work to "
            "another provider"
        )
    else:
        return None
    passing = Remedy(
        "profile set", rest=f"{placing.profile} --env-passthrough {name}", purpose="Unset it, or pass it on"
    )
    return Problem("withheld_login", sentence, (passing,))


class _SavedConversation:
    """Claude Code's own record of a conversation. Its output gives a reply's tokens only as they stood at the start."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._read_to = folder, dict[Path, int]()
        # Of the newest replies, by id.
        self.usage: dict[str, Usage] = {}

    def read(self, conversation: str) -> None:
        """Reads what has been added since the last call."""
        patterns = (f"*/{conversation}.jsonl", f"*/{conversation}/subagents/*.jsonl") if self._folder else ()
        with suppress(OSError):
            for path in (path for pattern in patterns for path in Path(str(self._folder)).glob(pattern)):
                with path.open("rb") as file:
                    file.seek(self._read_to.get(path, 0))
                    while (line := file.readline(_LONGEST_LINE)).endswith(b"\n") or len(line) == _LONGEST_LINE:
                        self._read_to[path] = file.tell()
                        self._take(split(line.decode(errors="replace"))[0])

    def _take(self, record: Record | None) -> None:
        if at(record, "type") == "assistant":
            self.usage[text_at(record, "message", "id")[:100]] = _tokens(at(record, "message", "usage"))
            if len(self.usage) > 2 * _OPEN_REPLIES:
                del self.usage[next(iter(self.usage))]


class ClaudeReader(Reader):
    cut_record = r'^\{"type":"(?:system|assistant|user|result)"|"session_id":"'

    def __init__(self, start: Mapping[str, Any] | None = None) -> None:
        super().__init__(start)
        # The replies since the last result: the newest by id, since each block of a reply repeats its usage.
        self._running = Usage()
        self._replies: dict[str, Usage] = {}
        self._saved = _SavedConversation(self._start.get("folder"))
        self._limit_resets_at: int | None = None
        # The conversation of the last result, and its `total_cost_usd`.
        self._last_total: tuple[str, float] = ("", 0)

    @staticmethod
    def start_of_run(environ: Mapping[str, str], workspace: str, resume: str | None) -> dict[str, Any]:
        folder = _settings_folder(environ)
        return {"resume": resume, "folder": str(Path(workspace, folder, "projects"))}

    @staticmethod
    def owns(record: Record) -> bool:
        is_known = record.get("type") in ("system", "assistant", "user", "result", "rate_limit_event")
        return "session_id" in record and (is_known or "uuid" in record)

    def take_record(self, record: Record) -> None:
        kind = record.get("subtype") if record.get("type") == "system" else record.get("type")
        self._note_conversation(text_at(record, "session_id"))
        if kind == "init":
            self._note_model(text_at(record, "model"))
            if _uses_a_key(record):
                self._note(billing=Billing.BILLED)
        elif kind == "rate_limit_event":
            self._take_limits(at(record, "rate_limit_info"))
        elif kind == "api_retry":
            self._note_error(_retry_text(record), _TROUBLES.get(text_at(record, "error")), is_retrying=True)
        elif kind == "assistant":
            self._take_reply(record)
        elif kind == "result":
            self._take_result(record)

    def describe(self, record: Record) -> list[str]:
        kind = record.get("subtype") if record.get("type") == "system" else record.get("type")
        if kind == "init":
            return [f"[Claude Code, {text_at(record, 'model')}, conversation {text_at(record, 'session_id')}]"]
        if kind == "api_retry":
            return [f"error: {_retry_text(record)}"]
        if kind == "result":
            error = [f"error: {_error_text(record)}"] if record.get("is_error") else []
            return [*error, f"[used {self._usage_of_result(record)}]"]
        lines = []
        # The result repeats an error's text.
        for block in [] if record.get("error") else list_at(record, "message", "content"):
            if at(block, "type") == "text" and kind == "assistant":
                lines.append(text_at(block, "text"))
            elif at(block, "type") == "tool_use":
                lines.append(call_line(text_at(block, "name"), at(block, "input")))
            elif at(block, "type") == "tool_result":
                lines += result_lines(text_of_content(at(block, "content")), failed=bool(at(block, "is_error")))
        return lines

    def _conclusion(self) -> Reading:
        if self._replies and self._known.conversation:
            self._saved.read(self._known.conversation)
        newest = (self._saved.usage.get(reply) or usage for reply, usage in self._replies.items())
        return replace(self._known, usage=sum(newest, self._known.usage + self._running))

    def _take_limits(self, limits: object) -> None:
        """Only a subscription has these. What is used beyond its allowance is billed."""
        self._note(
            billing=Billing.BILLED if at(limits, "isUsingOverage") else self._known.billing or Billing.SUBSCRIPTION
        )
        self._limit_resets_at = count_at(limits, "resetsAt") if at(limits, "status") == "rejected" else None

    def _take_reply(self, record: Record) -> None:
        if kind := text_at(record, "error"):
            # A subagent's failure is only a tool's result to the main agent.
            if not record.get("parent_tool_use_id"):
                self._note_failure(text_of_content(at(record, "message", "content")), _TROUBLES.get(kind))
            return
        self._note_recovery()
        self._replies[text_at(record, "message", "id")[:100]] = _tokens(at(record, "message", "usage"))
        if len(self._replies) > _OPEN_REPLIES:
            usage = self._replies.pop(oldest := next(iter(self._replies)))
            self._running += self._saved.usage.get(oldest) or usage

    def _take_result(self, record: Record) -> None:
        if usage := self._usage_of_result(record):
            self._note(usage=self._known.usage + usage)
            self._running, self._replies = Usage(), {}
        self._last_total = text_at(record, "session_id"), number_at(record, "total_cost_usd") or 0
        self._note_model(self._known.model or next(iter(_by_model(record, "modelUsage")), ""))
        if _used_a_cloud(record):
            self._note(billing=Billing.BILLED)
        if not record.get("is_error"):
            self._note_recovery()
        elif not self._take_refusal_to_resume(error := _error_text(record)):
            stated = _TROUBLES.get(text_at(record, "subtype")) or (error == self._known.error and self._known.trouble)
            self._note_failure(error, stated or trouble_of_error(error, count_at(record, "api_error_status")))

    def take_text(self, line: str) -> None:
        if self._start.get("resume") and not self._replies:
            self._take_refusal_to_resume(line)

    def _take_refusal_to_resume(self, error: str) -> bool:
        if not (error.startswith(_NO_CONVERSATION) or (self._start.get("resume") and _ANOTHER_ACCOUNTS.search(error))):
            return False
        self._note_error(error, Trouble.NO_CONVERSATION)
        self._note(conversation=None)
        return True

    def _note_failure(self, error: str, trouble: Trouble | None) -> None:
        self._note_error(error, trouble, self._limit_resets_at if trouble == Trouble.USAGE_LIMIT else None)

    def _usage_of_result(self, record: Record) -> Usage:
        """`total_cost_usd` and `modelUsage` include earlier turns and runs. `usage` leaves out subagents."""
        if "model_usage_since_last_result" in record:
            models = _by_model(record, "model_usage_since_last_result")
            return sum(map(_usage_of_model, models.values()), Usage(0, 0, 0, 0.0))
        usd = None if self._start.get("resume") else number_at(record, "total_cost_usd")
        conversation, before = self._last_total
        if usd and conversation == text_at(record, "session_id") and usd >= before:
            usd -= before
        return replace(_tokens(record.get("usage")), usd=usd)


def _uses_a_key(record: Record) -> bool:
    """False does not prove a subscription: a gateway's token and a missing login look the same."""
    return text_at(record, "apiKeySource") not in ("", "none", "oauth")


def _used_a_cloud(result: Record) -> bool:
    return any(text_at(one, "provider") not in ("", "firstParty") for one in _by_model(result, "modelUsage").values())


def _by_model(record: Record, key: str) -> Record:
    return found if isinstance(found := record.get(key), dict) else {}


def _tokens(usage: object) -> Usage:
    fresh = total(count_at(usage, "input_tokens"), count_at(usage, "cache_creation_input_tokens"))
    return Usage(fresh, count_at(usage, "cache_read_input_tokens"), count_at(usage, "output_tokens"))


def _usage_of_model(usage: object) -> Usage:
    fresh = total(count_at(usage, "inputTokens"), count_at(usage, "cacheCreationInputTokens"))
    cached, output = count_at(usage, "cacheReadInputTokens"), count_at(usage, "outputTokens")
    return Usage(fresh, cached, output, number_at(usage, "costUSD"))


def _error_text(result: Record) -> str:
    listed = "; ".join(map(text_at, list_at(result, "errors")))
    return listed or text_at(result, "result") or text_at(result, "subtype")


def _retry_text(record: Record) -> str:
    status = f" (HTTP {code})" if (code := count_at(record, "error_status")) else ""
    return f"{text_at(record, 'error')}{status}, retry {record.get('attempt')} of {record.get('max_retries')}"


def _prepare(invocation: Invocation, asker: Asker) -> Invocation:
    if asker.environ.get(_GATEWAY) and _GATEWAY not in invocation.environment:
        name = next(name for name in _KEYS if name in asker.environ)
        raise ConfigError(
            f"{_GATEWAY} is set, but {name} is withheld from Claude Code, which would then send the card elsewhere. "
            f"Unset one of them, or give the model `key_env: {name}` in the config"
        )
    return invocation


def _ask(question: Question) -> Reply:
    args = [*_PLANNER_FLAGS, "--system-prompt-file", question.saved("system", question.system)]
    args += ["--max-turns", str(question.turns), *(_only_reading(question) if question.repository else ["--tools", ""])]
    args += ["--json-schema", json.dumps(question.schema)]
    args += [f"--model={question.model}"] if question.model else []
    args += [f"--effort={question.effort}"] if question.effort else []
    limit = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(question.max_tokens)} if question.max_tokens else {}
    # A reply that misses the schema must come back to our own checks and repair, as it does when there is one turn.
    limit |= {"MAX_STRUCTURED_OUTPUT_RETRIES": "1"} if question.repository else {}
    finished = question.run(args, question.text, _PLANNER_VARIABLES | limit)
    records = finished.records
    result = next((record for record in records if record.get("type") == "result"), None)
    if result is None and question.repository and "unknown option" in finished.err:
        raise CannotConfine("this version of Claude Code cannot be held to one folder. Update it")
    if result is None:
        raise NoReply(finished.last_words)
    usage = replace(_usage_of_call(result), billed_usd=_billed(records, result))
    if result.get("stop_reason") == "refusal":
        raise NoReply(str(result.get("result")), usage=usage, is_refusal=True)
    if result.get("is_error") and result.get("subtype") not in _MAY_HAVE_REPLIED:
        said = result.get("result") or " ".join(result.get("errors") or []) or finished.last_words
        raise NoReply(said, result.get("api_error_status"), usage)
    return Reply(_reply(records, result), result.get("stop_reason") == "max_tokens", usage)


def _usage_of_call(result: Record) -> CallUsage:
    """`usage` lacks the last turn if that reply missed the schema. The figures for each model have every turn."""
    if not (models := _by_model(result, "modelUsage").values()):
        return anthropic_usage(result.get("usage"))
    fresh, read, written, output = (
        sum(count_at(one, f"{kind}Tokens") or 0 for one in models)
        for kind in ("input", "cacheReadInput", "cacheCreationInput", "output")
    )
    return CallUsage(fresh + read + written, read, output, None, written)


def _only_reading(question: Question) -> list[str]:
    """--restricted holds the file tools to the working folder, and sets aside every file of settings.

    The person's settings may say where the model is, so they are given back, without the rules that allow more.
    """
    path = _settings_folder(question.environ) / "settings.json"
    try:
        own = dict(json.loads(path.read_bytes())) if path.exists() else {}
        settings = own | {"permissions": {"deny": own.get("permissions", {}).get("deny", [])}}
    except (OSError, ValueError, TypeError, AttributeError):
        raise CannotConfine(f"{path} cannot be read as JSON") from None
    saved = question.saved("settings.json", json.dumps(settings))
    return ["--restricted", "--permission-mode", "dontAsk", "--tools", "Read,Grep,Glob", "--settings", saved]


def _tool_calls(finished: Finished) -> list[str]:
    talk = [one for one in finished.records if one.get("type") in ("assistant", "user")]
    blocks = [block for one in talk for block in one["message"]["content"] if isinstance(block, dict)]
    failed = {block.get("tool_use_id") for block in blocks if block.get("is_error")}
    return [
        f"{block['name']} {json.dumps(block['input'], ensure_ascii=False)}{' failed' if block['id'] in failed else ''}"
        for block in blocks
        if block.get("type") == "tool_use" and block["name"] != "StructuredOutput"
    ]


def _reply(records: list[Record], result: Record) -> str:
    """The model's reply, even if Claude Code found that it does not fit the schema."""
    blocks = [block for one in records if one.get("type") == "assistant" for block in one["message"]["content"]]
    given = [block["input"] for block in blocks if block.get("name") == "StructuredOutput"]
    if structured := result.get("structured_output") or (given and given[-1]):
        return json.dumps(structured, ensure_ascii=False)
    return "".join(block["text"] for block in blocks if block.get("type") == "text")


def _billed(records: list[Record], result: Record) -> float | None:
    """Claude Code gives a price for every call. On a subscription, that is only what the call would have cost."""
    # Only a subscription has these limits. Past them, it may go on as paid extra usage.
    limits = [one["rate_limit_info"] for one in records if one.get("type") == "rate_limit_event"]
    if any(map(_uses_a_key, records)) or _used_a_cloud(result) or any(limit.get("isUsingOverage") for limit in limits):
        return dollars(result.get("total_cost_usd"))
    return 0 if limits else None


PROGRAM = Program(
    _invocation,
    ClaudeReader,
    protocol="stream_json",
    obstacle=_obstacle,
    budget_flag=_BUDGET_FLAG,
    opens=lambda opening: (["--resume", opening.conversation, "--setting-sources", "user"], {}),
    uses_tools=not _HAS_MANAGED_MCP,
    confinement=Confinement(
        is_its_own=True,
        can_lose_network=True,
        logins=lambda environ: [
            _settings_folder(environ) / ".credentials.json",
            user_folder(environ, "CLAUDE_CONFIG_DIR", "") / ".claude.json",
        ],
        settings=(".claude/", ".mcp.json"),
        allow_list=(
            "Unless your settings allow more, you may edit files in this folder, run commands that only read, and run "
            "each command of the task's check as it is written, with more arguments after it."
        ),
        widened=with_added_folders,
    ),
    planner=Planner(
        _ask,
        how_to_sign_in="Sign in with `claude auth login`",
        login_variables=rf"CLAUDE_CODE_(OAUTH|CLIENT)_\w+|ANTHROPIC_FOUNDRY_\w+|AZURE_CLIENT_\w+|{CLOUD_LOGIN}",
        key_variable="ANTHROPIC_API_KEY",
        preferred_keys=_KEYS,
        is_meant=lambda mention: not (mention.has_key or mention.model.startswith(("claude-", "anthropic/"))),
        prepare=_prepare,
        tool_calls=_tool_calls,
    ),
)
