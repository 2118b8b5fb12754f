"""Holds Claude Code to a policy, while the program itself stays outside with its login.

Claude Code starts each command, hook and MCP server through CLAUDE_CODE_SHELL_PREFIX, which here is `main`. That
confines them, and answers the hook that asks whether a tool may be used. So if the prefix is ever ignored, no command
is approved. Claude Code's own sandbox would not do: `git add -A` fails in it, and it cannot have the whole network.

`main` runs for every command, so this module imports only the standard library and `sandbox/`.
"""

import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.domain.problem import ConfigError
from orchestrator.sandbox.policy import Policy, outside
from orchestrator.sandbox.wrapping import wrapped

if TYPE_CHECKING:
    from orchestrator.agents.programs import Job

_HOOK = "triago-permission-hook"
_FILE_TOOLS = ("Read", "Edit", "Write", "NotebookEdit")
_WEB_TOOLS = ("WebFetch", "WebSearch")
# Its other tools act outside the sandbox: they message the person's own sessions, or schedule work for later.
_OTHER_TOOLS = ("Bash", "TaskStop", "Agent", "Skill", "ToolSearch", "TodoWrite")
# Python is isolated, because it starts in a folder that the agent writes, which PYTHONPATH may name.
_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main(*sys.argv[2:])"
_MOST_GUIDE_BYTES = 200_000


def confined(job: "Job", policy: Policy) -> tuple[list[str], dict[str, str]]:
    """The flags, which go after the person's own, and the environment."""
    prefix, saved, before_command = (job.brief.with_name(name) for name in ("confine", "confined-to.json", "path.sh"))
    saved.write_text(policy.dumps())
    start = [sys.executable, "-I", "-S", "-c", _START, str(Path(__file__).parents[2]), str(saved)]
    prefix.write_text(f'#!/bin/sh\nexec {shlex.join(start)} "$@"\n')
    prefix.chmod(0o700)
    own = [f". {shlex.quote(name)}\n" for name in [job.environ.get("CLAUDE_ENV_FILE")] if name]
    before_command.write_text("".join([f"export PATH={shlex.quote(job.environ.get('PATH', os.defpath))}\n", *own]))
    variables = {
        "CLAUDE_CODE_SHELL_PREFIX": str(prefix),
        "CLAUDE_ENV_FILE": str(before_command),
        "CLAUDE_CODE_TMPDIR": str(policy.temporary),
        # It would keep its memory among the person's settings, and run git in the folder from outside.
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
    }
    web = _WEB_TOOLS if policy.hosts is None else ()
    flags = [
        *("--tools", ",".join([*_FILE_TOOLS, *_OTHER_TOOLS, *web])),
        # An agent may have written the folder's settings, and they can name commands that skip the prefix.
        *("--setting-sources", "user"),
        *("--settings", _saved(job, "settings.json", json.dumps(_settings(job, policy, variables)))),
    ]
    if (guide := _guide(job, policy)) and not any(word.startswith("--append-system") for word in job.extra_args):
        flags += ["--append-system-prompt-file", _saved(job, "guide.md", guide)]
    return flags, outside(job.environ, job.workspace) | variables


def _saved(job: "Job", name: str, text: str) -> str:
    (path := job.brief.with_name(name)).write_text(text, encoding="utf-8")
    return str(path)


def _settings(job: "Job", policy: Policy, variables: Mapping[str, str]) -> dict[str, Any]:
    """Only the last --settings counts, so these include any that the profile gives."""
    given = _given_settings(job)
    hooks, permissions = given.get("hooks", {}), given.get("permissions", {})
    ask = [{"type": "command", "command": _HOOK}]
    # The hook covers the tools. These rules also cover a file that a card mentions as @PATH.
    hidden = policy.hidden_around([path for path, access in policy.paths.items() if access != "hidden"])
    literals = [re.sub(r"[][*?\\()]", r"\\\g<0>", str(path)) for path in (Path("/proc"), *hidden)]
    denied = [f"Read(/{literal}{below})" for literal in literals for below in ("", "/**")]
    return given | {
        "env": given.get("env", {}) | variables,
        "sandbox": {"enabled": False},
        "disableAllHooks": False,
        "permissions": permissions | {"deny": [*permissions.get("deny", ()), *denied, *_folders_refusals(job, policy)]},
        "hooks": hooks
        | {
            "PreToolUse": [*hooks.get("PreToolUse", ()), {"matcher": "|".join(_FILE_TOOLS), "hooks": ask}],
            "PermissionRequest": [*hooks.get("PermissionRequest", ()), {"hooks": ask}],
        },
    }


def _given_settings(job: "Job") -> dict[str, Any]:
    if not (given := job.values_of("--settings")):
        return {}
    try:
        return dict(json.loads(given[-1] if given[-1].startswith("{") else (job.workspace / given[-1]).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"the --settings of profile '{job.profile}' cannot be read: {error}") from None


def _folders_refusals(job: "Job", policy: Policy) -> list[str]:
    """The `deny` rules of the folder's settings. Whoever wrote them, they only narrow what the agent may do."""
    rules: list[str] = []
    for name in ("settings.json", "settings.local.json"):
        with suppress(ValueError, LookupError, TypeError):
            listed = json.loads(_text(job.workspace / ".claude" / name, policy))["permissions"]["deny"]
            rules += [rule for rule in listed if isinstance(rule, str)]
    return rules


def _guide(job: "Job", policy: Policy) -> str:
    """Claude Code leaves these out with the folder's settings. It would also follow a link to a hidden file."""
    texts = {
        name: _text(job.workspace / name, policy) for name in ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
    }
    return "\n\n".join(f"The project's {name}:\n\n{text}" for name, text in texts.items() if text)


def _text(path: Path, policy: Policy) -> str:
    with suppress(OSError):
        if _may(policy, "Read", path) and path.is_file() and path.stat().st_size <= _MOST_GUIDE_BYTES:
            return path.read_text(encoding="utf-8", errors="replace")
    return ""


def main(policy_file: str, command: str) -> None:
    policy = Policy.loads(Path(policy_file).read_text())
    if command == _HOOK:
        print(json.dumps(answer(policy, json.load(sys.stdin))))
        return
    shell = os.environ.get("SHELL", "")
    argv = [shell if Path(shell).name in ("bash", "zsh") else "bash", "-c", command]
    argv, variables = wrapped(policy, argv, Path.cwd(), os.environ)
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], argv, variables)


def answer(policy: Policy, question: Mapping[str, Any]) -> dict[str, Any]:
    """The hook's reply. PreToolUse comes even where the person's own rules allow a call, so it does the refusing."""
    event, tool, given = question["hook_event_name"], question["tool_name"], question["tool_input"]
    field = "notebook_path" if tool == "NotebookEdit" else "file_path"
    if tool in _FILE_TOOLS:
        path = Path(question["cwd"], os.path.expanduser(given[field]))  # noqa: PTH111
        meant = _as_commands_see_it(policy, path)
        is_allowed = _may(policy, tool, meant)
        moved = {} if meant == path else {"updatedInput": given | {field: str(meant)}}
    else:
        is_allowed, moved = tool in _OTHER_TOOLS or (tool in _WEB_TOOLS and policy.hosts is None), {}
    why = "The sandbox does not allow this. Your brief says what it allows."
    if event == "PermissionRequest":
        reply: dict[str, Any] = {
            "decision": {"behavior": "allow"} if is_allowed else {"behavior": "deny", "message": why}
        }
    else:
        reply = moved if is_allowed else {"permissionDecision": "deny", "permissionDecisionReason": why}
    return {"hookSpecificOutput": {"hookEventName": event} | reply}


def _as_commands_see_it(policy: Policy, path: Path) -> Path:
    """To a command, /tmp is the run's temporary folder."""
    if path.parts[:2] != ("/", "tmp") or any(listed.parts[:3] == path.parts[:3] for listed in policy.paths):
        return path
    return path if Path("/tmp") in policy.paths else policy.temporary.joinpath(*path.parts[2:])


def _may(policy: Policy, tool: str, path: Path) -> bool:
    # The file tools run outside, where /proc shows the dispatcher's environment.
    if Path(os.path.realpath(path)).is_relative_to("/proc"):
        return False
    return policy.access_to(path) in (("read", "write") if tool == "Read" else ("write",))
