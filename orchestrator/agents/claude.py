"""Claude Code: its command line, and its `stream-json` output."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents.check_commands import commands_in
from orchestrator.agents.preset import Invocation, Job, option
from orchestrator.agents.reading import Billing, Reader, Reading, Usage, total
from orchestrator.agents.records import (
    Record,
    at,
    call_line,
    count_at,
    list_at,
    number_at,
    result_lines,
    split,
    text_at,
    text_of_content,
)
from orchestrator.agents.trouble import Trouble, trouble_of_error

# Claude Code refuses a budget of zero.
_LEAST_BUDGET_USD = 0.0001
_TROUBLES = {
    "rate_limit": Trouble.USAGE_LIMIT,
    "billing_error": Trouble.NO_CREDIT,
    "authentication_failed": Trouble.NO_LOGIN,
    "error_max_budget_usd": Trouble.BUDGET,
}
_NO_CONVERSATION = "No conversation found with session ID"
# Several replies are open at once only while subagents run side by side.
_OPEN_REPLIES = 100
_LONGEST_LINE = 4 * 1024 * 1024


def invocation(job: Job) -> Invocation:
    command, *args = job.server
    # Without alwaysLoad, the model must search for kanban_complete before it can call it.
    server = {"command": command, "args": args, "env": dict(job.identity), "alwaysLoad": True}
    servers = json.dumps({"mcpServers": {"kanban": server | {"timeout": job.call_seconds * 1000}}})
    budget = None if job.budget_usd is None else f"{max(job.budget_usd, _LEAST_BUDGET_USD):.4f}"
    return Invocation(
        [
            *(job.executable, "-p", "--output-format", "stream-json", "--verbose"),
            *("--mcp-config", servers, "--strict-mcp-config"),
            *_allow_list(job),
            *("--permission-mode", "acceptEdits", "--permission-prompts", "none"),
            *option("--max-budget-usd", budget),
            *option("--resume", job.resume),
            *job.chosen_args,
        ]
    )


def _allow_list(job: Job) -> list[str]:
    """--allowedTools adds to the user's rules, so it is preferred. It cannot take a rule with parentheses inside."""
    plain, nested = [], []
    for text, takes_arguments in commands_in(job.checks):
        literal = text.replace("\\", "\\\\").replace("*", "\\*") if takes_arguments else text
        escaped = re.sub(r"[\\()]", r"\\\g<0>", literal)
        rule = f"Bash({escaped}{' *' if takes_arguments else ''})"
        if "(" in text or ")" in text:
            nested.append(rule)
        else:
            plain.append(rule)
    settings = json.dumps({"permissions": {"allow": nested}}) if nested else None
    return ["--allowedTools", "mcp__kanban", *plain, *option("--settings", settings)]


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
    def __init__(self, start: Mapping[str, Any] | None = None) -> None:
        super().__init__(start)
        # The replies since the last result: the newest by id, since each block of a reply repeats its usage.
        self._running = Usage()
        self._replies: dict[str, Usage] = {}
        self._saved = _SavedConversation(self._start.get("folder"))
        self._limit_resets_at: int | None = None

    @staticmethod
    def start_of_run(environ: Mapping[str, str], workspace: str, resume: str | None) -> dict[str, Any]:
        folder = environ.get("CLAUDE_CONFIG_DIR") or Path(environ.get("HOME") or Path.home(), ".claude")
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
            if uses_a_key(record):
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
        models = _by_model(record, "modelUsage")
        self._note_model(self._known.model or next(iter(models), ""))
        if any(text_at(one, "provider") not in ("", "firstParty") for one in models.values()):
            self._note(billing=Billing.BILLED)
        if not record.get("is_error"):
            self._note_recovery()
        elif (error := _error_text(record)).startswith(_NO_CONVERSATION):
            self._note_error(error, Trouble.NO_CONVERSATION)
            self._note(conversation=None)
        else:
            stated = _TROUBLES.get(text_at(record, "subtype")) or (error == self._known.error and self._known.trouble)
            self._note_failure(error, stated or trouble_of_error(error, count_at(record, "api_error_status")))

    def _note_failure(self, error: str, trouble: Trouble | None) -> None:
        self._note_error(error, trouble, self._limit_resets_at if trouble == Trouble.USAGE_LIMIT else None)

    def _usage_of_result(self, record: Record) -> Usage:
        """After --resume, `total_cost_usd` and `modelUsage` include the earlier runs. `usage` leaves out subagents."""
        if "model_usage_since_last_result" in record:
            models = _by_model(record, "model_usage_since_last_result")
            return sum(map(_usage_of_model, models.values()), Usage(0, 0, 0, 0.0))
        usd = None if self._start.get("resume") else number_at(record, "total_cost_usd")
        return replace(_tokens(record.get("usage")), usd=usd)


def uses_a_key(record: Record) -> bool:
    """False does not prove a subscription: a gateway's token and a missing login look the same."""
    return text_at(record, "apiKeySource") not in ("", "none", "oauth")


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
