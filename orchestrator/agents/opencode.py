"""OpenCode, which is only a worker: its command line, and the output of `opencode run --format json`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents.programs import (
    Confinement,
    Invocation,
    Job,
    Program,
    commands_in,
    has_flag,
    option,
    user_folder,
)
from orchestrator.agents.reading import (
    Billing,
    Reader,
    Record,
    Trouble,
    Usage,
    at,
    call_line,
    count_at,
    number_at,
    result_lines,
    text_at,
    total,
    trouble_of_error,
)
from orchestrator.sandbox.policy import Policy

# These folders of its data hold programs and git settings, which it would later run for the person.
_RUN_LATER = ("bin", "snapshot", "worktree")
_SETTINGS = (".opencode", "opencode.json", "opencode.jsonc")
_IGNORED = "node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n"
_LOG_FIELD = re.compile(r'([\w.]+)=(?:"((?:[^"\\]|\\.)*)"?|(\S*))')


def _invocation(job: Job) -> Invocation:
    server = {"type": "local", "command": list(job.server), "environment": dict(job.identity)}
    config: dict[str, object] = {
        "mcp": {"kanban": server | {"timeout": job.call_seconds * 1000}},
        # Otherwise the run ends at the first call that would need a person's approval.
        "experimental": {"continue_loop_on_deny": True},
    }
    allows_all = has_flag(job.extra_args, "--auto")
    confined = {"snapshot": False, "autoupdate": False}
    config |= confined if job.policy else {} if allows_all else _permissions(job)
    argv = [
        *(*job.argv, "run", "--format", "json", "--dir", str(job.workspace)),
        # At a usage limit OpenCode waits and retries, and says so only in its log.
        *([] if has_flag(job.extra_args, "--print-logs", "--log-level") else ["--print-logs", "--log-level", "ERROR"]),
        *(["--auto"] if job.policy and not allows_all else []),
        *option("--session", job.resume),
        *job.chosen_args,
        "Do the task in this brief.",
    ]
    return Invocation(argv, {**job.environ, "OPENCODE_CONFIG_CONTENT": json.dumps(config)})


def _data_folder(environ: Mapping[str, str]) -> Path:
    return (user_folder(environ, "XDG_DATA_HOME", ".local/share") / "opencode").resolve()


def _with_own_files(policy: Policy, job: Job) -> Policy:
    """Its conversations and its login. The login is writable only if it has tokens to refresh."""
    data, settings = _data_folder(job.environ), user_folder(job.environ, "XDG_CONFIG_HOME", ".config") / "opencode"
    fixed = [data / name for name in _RUN_LATER]
    locks = user_folder(job.environ, "XDG_STATE_HOME", ".local/state") / "opencode/locks"
    for folder in (*fixed, settings, locks):
        folder.mkdir(parents=True, exist_ok=True)
    # It ends at once if it cannot write this file in a folder of its settings.
    nearby = [user_folder(job.environ, "HOME", ""), job.workspace, *job.workspace.parents]
    for folder in (settings, *(one / ".opencode" for one in nearby if not (one / ".opencode").is_symlink())):
        with suppress(OSError), (folder / ".gitignore").open("x") as file:
            file.write(_IGNORED)
    if not (login := data / "auth.json").exists():
        login.touch(mode=0o600)
        login.write_text("{}")
    with suppress(OSError):
        fixed += [] if b'"oauth"' in login.read_bytes() else [login.resolve()]
    hidden = tuple(path for path in policy.hidden if path != login.resolve())
    # The login is listed either way, so that no command can put a link to another file in its place.
    writable = (*policy.writable, data, locks.resolve(), login.resolve())
    return replace(policy, writable=writable, readable=(*policy.readable, *fixed), hidden=hidden)


def _permissions(job: Job) -> dict[str, object]:
    """Deny the shell and the web, then apply the user's own rules, then allow the checks. The last match wins.

    OpenCode puts `tools` before every `permission` rule, and merges this config over the user's key by key. So both
    keys for the shell are patterns that match `bash`, and neither replaces the user's `bash` key.
    """
    # A pattern has no escapes, but `?` matches any one character. `{` would begin a substitution in the config.
    patterns = [re.sub(r"[*{]", "?", text) + (" *" if more else "") for text, more in commands_in(job.checks)]
    return {
        "tools": {"bas?": False, "webfetch": False, "websearch": False},
        "permission": {"b?sh": dict.fromkeys(patterns, "allow")},
    }


class OpenCodeReader(Reader):
    """Each step reports its own use. The model is named only in errors."""

    cut_record = r'^\{"type":"(?:tool_use|text|step_\w+)"|"sessionID":"'
    log_prefixes = ("timestamp=",)

    def __init__(self, start: Mapping[str, Any] | None = None) -> None:
        super().__init__(start)
        # For a transcript: the use since its last closing line.
        self._undescribed = Usage()
        self._logged_cause = ""

    @staticmethod
    def owns(record: Record) -> bool:
        return "sessionID" in record and "type" in record and ("part" in record or "error" in record)

    def take_record(self, record: Record) -> None:
        self._note_conversation(text_at(record, "sessionID"))
        if record["type"] == "error":
            self._take_error(record.get("error"))
            return
        self._note_recovery()
        if record["type"] == "step_finish":
            usage = self._known.usage + _usage_of_step(record)
            self._note(usage=usage, billing=Billing.BILLED if usage.usd else None)

    def take_text(self, line: str) -> None:
        if line == "Error: Session not found":
            self._note_error(line, Trouble.NO_CONVERSATION)
        elif line.startswith(self.log_prefixes):
            fields = {name: quoted or bare for name, quoted, bare in _LOG_FIELD.findall(line)}
            # The small model only writes the conversation's title.
            if fields.get("message") == "stream error" and fields.get("small") != "true":
                self._take_logged_error(fields)
            elif fields.get("message") == "failed":
                self._logged_cause = fields.get("error", "")

    def describe(self, record: Record) -> list[str]:
        kind, part = record["type"], record.get("part")
        if kind == "text":
            return [text_at(part, "text")]
        if kind == "tool_use":
            state = at(part, "state")
            failed = at(state, "status") == "error" or bool(at(state, "metadata", "exit"))
            result = result_lines(text_at(state, "error") or text_at(state, "output"), failed=failed)
            return [call_line(text_at(part, "tool"), at(state, "input")), *result]
        lines = [f"error: {_error_text(record.get('error'))}"] if kind == "error" else []
        self._undescribed += _usage_of_step(record)
        if self._undescribed and (lines or (kind == "step_finish" and at(part, "reason") != "tool-calls")):
            lines.append(f"[used {self._undescribed}]")
            self._undescribed = Usage()
        return lines

    def _take_error(self, error: object) -> None:
        text, name = _error_text(error), at(error, "name")
        if name == "UnknownError":
            text = self._logged_cause or text
        status = count_at(error, "data", "statusCode")
        self._note_error(text, Trouble.NO_LOGIN if name == "ProviderAuthError" else trouble_of_error(text, status))

    def _take_logged_error(self, fields: dict[str, str]) -> None:
        if fields.get("mode") != "subagent":
            self._note_conversation(fields.get("session.id", ""))
            self._note_model("/".join(filter(None, (fields.get("providerID"), fields.get("modelID")))))
        error = fields.get("error.error", "").removeprefix("AI_APICallError: ")
        # The log is another stream, so its line can come after the record that ended the run.
        if self._known.is_retrying or not self._known.error:
            self._note_error(error, trouble_of_error(error), is_retrying=True)


def _usage_of_step(record: Record) -> Usage:
    tokens = at(record, "part", "tokens")
    fresh = total(count_at(tokens, "input"), count_at(tokens, "cache", "write"))
    output = total(count_at(tokens, "output"), count_at(tokens, "reasoning"))
    # The cost is 0 for a model that OpenCode has no price for.
    return Usage(fresh, count_at(tokens, "cache", "read"), output, number_at(record, "part", "cost") or None)


def _error_text(error: object) -> str:
    return text_at(error, "data", "message") or text_at(error, "name")


PROGRAM = Program(
    _invocation,
    OpenCodeReader,
    protocol="resuming",
    never_gives_up=True,
    opens=lambda opening: (["--session", opening.conversation], {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}),
    # It imports the plugins that these name in spite of that variable.
    always_loads=_SETTINGS,
    confinement=Confinement(
        logins=lambda environ: [_data_folder(environ) / name for name in ("auth.json", "mcp-auth.json")],
        settings=_SETTINGS,
        allow_list=(
            "Unless your settings allow more, you may read and edit files in this folder, and run each command of the "
            "task's check as it is written, with more arguments after it."
        ),
        widened=_with_own_files,
    ),
)
