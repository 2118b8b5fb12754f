"""Codex, as a worker and as a planner: `codex exec --json`, and the file in which it keeps a conversation."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import reduce
from pathlib import Path
from typing import Any

from orchestrator.agents.programs import (
    CLOUD_LOGIN,
    Confinement,
    Invocation,
    Job,
    NoReply,
    Opening,
    Planner,
    Program,
    Question,
    Reply,
    has_flag,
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
    result_lines,
    split,
    text_at,
    text_of_content,
    trouble_of_error,
)
from orchestrator.providers import CallUsage, token_count
from orchestrator.sandbox.policy import SERVICE_VARIABLES, Policy, outside
from orchestrator.sandbox.wrapping import with_sockets_hidden

# Codex refuses any of these beside our own --sandbox.
_SANDBOX_FLAGS = ("-s", "--sandbox", "--approve-for-me", "--dangerously-bypass-approvals-and-sandbox")
_NO_CONVERSATION = re.compile(r"Error: thread/resume.*no rollout found")
_ONLINE_FEATURES = ("apps", "plugins", "browser_use", "computer_use", "image_generation")
# In an untrusted folder it does not load that file by itself.
_READ_THE_GUIDE = 'developer_instructions="Read AGENTS.md in your folder before you begin, and follow it."'
_MOST_THREADS = 10_000
_KEY = "CODEX_API_KEY"
# Codex has no single switch for its tools. A planner still reads the user's config, which may say where the model is.
_FEATURES_OFF = [
    *("shell_tool", "unified_exec", "view_image", "image_generation", "browser_use", "computer_use", "multi_agent"),
    *("apps", "plugins", "hooks", "goals", "sleep_tool", "tool_suggest", "unbounded_connection_retries"),
]
_PLANNER_SETTINGS: dict[str, Any] = {
    **{f"features.{name}": False for name in _FEATURES_OFF},
    "agents.enabled": False,
    "tools.update_plan.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "web_search": "disabled",
    "approval_policy": "never",
    "notify": [],
    "skills.include_instructions": False,
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "project_doc_max_bytes": 0,
}
_PLANNER_FLAGS = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox", "read-only"]
_STATUS = re.compile(r"""status["']?:? ?(\d{3})\b""")


def _invocation(job: Job) -> Invocation:
    command, *args = job.server
    # Unless the server is required, the first turn does not wait for its tools.
    server = {"command": command, "args": args, "required": True, "default_tools_approval_mode": "approve"}
    settings = server | {"tool_timeout_sec": job.call_seconds} | {f"env.{name}": v for name, v in job.identity.items()}
    overrides = [f"mcp_servers.kanban.{key}={json.dumps(v, ensure_ascii=False)}" for key, v in settings.items()]
    # A login shell would read /etc/profile, which on many systems replaces the PATH that leads to the check's programs.
    overrides += ["allow_login_shell=false"] if job.checks or job.policy else []
    has_own_choice = has_flag(job.extra_args, *_SANDBOX_FLAGS)
    policy = None if has_own_choice else job.policy
    overrides += _confining(job, policy) if policy else []
    if job.policy and any(job.workspace.glob(".codex/*")):
        # Another agent may have written these settings, and the servers that they name run outside the sandbox.
        overrides += [_distrusting(job.workspace)]
        overrides += [_READ_THE_GUIDE] if (job.workspace / "AGENTS.md").exists() else []
    return Invocation(
        [
            *(*job.argv, "exec", "--json", "--skip-git-repo-check", "-C", str(job.workspace)),
            *option("--sandbox", None if has_own_choice or policy else "workspace-write"),
            *option("--add-dir", None if policy else _uv_cache(job)),
            *(word for override in overrides for word in ("-c", override)),
            *job.chosen_args,
            # `resume` does not take the sandbox's flags, so it comes after them.
            *option("resume", job.resume),
            "-",
        ],
        outside(job.environ, job.workspace) if policy else job.environ,
    )


def _confining(job: Job, policy: Policy) -> list[str]:
    """The settings that give Codex's own sandbox the policy, as a permission profile."""
    policy = with_sockets_hidden(policy)
    files = {
        path: access for path, access in policy.paths.items() if access != "hidden" and path != job.brief.resolve()
    }
    # On Linux it can open a part of a hidden folder for writing, but not for reading.
    opened = [path for path in files if files[path] == "read" and policy.access_to(path.parent) == "hidden"]
    # It hides its own daemon's sockets, and fails if it is told to hide one again.
    denied = {path: "deny" for path in policy.hidden_around(opened) if not path.parent.name.startswith("codex-daemon-")}
    # It would take a folder with a `[` in its name for a pattern.
    folder = job.workspace.resolve()
    own = {path.relative_to(folder): files.pop(path) for path in list(files) if path.is_relative_to(folder)}
    network: dict[str, object] = {"enabled": True}
    if policy.hosts is not None:
        network["domains"] = dict.fromkeys(policy.hosts, "allow")
        network["unix_sockets"] = dict.fromkeys(policy.sockets, "allow")
        # On Linux a command has a loopback of its own, and it allows all sockets or none.
        network["dangerously_allow_all_unix_sockets" if sys.platform == "linux" else "allow_local_binding"] = True
    inside = policy.environment(job.environ)
    changed = {name: value for name, value in inside.items() if name == "PATH" or value != job.environ.get(name)}
    settings = {
        "default_permissions": "triago",
        "permissions.triago": {
            "filesystem": {":root": "read", ":workspace_roots": own} | files | denied,
            "network": network,
        },
        "features.network_proxy": policy.hosts is not None,
        "approval_policy": "never",
        **{
            f"shell_environment_policy.set.{name}": v
            for name, v in (dict.fromkeys(SERVICE_VARIABLES, "") | changed).items()
        },
    }
    if policy.hosts is not None:
        # These reach the network from outside the sandbox.
        settings |= {"web_search": "disabled", **{f"features.{name}": False for name in _ONLINE_FEATURES}}
    return [f"{name}={_toml(value)}" for name, value in settings.items()]


def _distrusting(folder: Path) -> str:
    """Codex loads the settings of each trusted folder, from its own up to the repository's root."""
    folders = [one for path in (folder, folder.resolve()) for one in (path, *path.parents)]
    return f"projects={_toml({one: {'trust_level': 'untrusted'} for one in folders})}"


def _opens(opening: Opening) -> tuple[list[str], dict[str, str]]:
    # The conversation names a run's permission profile, which is gone. A daemon would keep it open after the person.
    flags = ["--sandbox", "workspace-write", "--no-daemon", "-c", _distrusting(opening.folder)]
    return ["resume", *flags, opening.conversation], {}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(str(key))}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _uv_cache(job: Job) -> str | None:
    """The folder that uv must write to, if the checks use uv.

    An empty cache would not do. The sandbox has no network, so a new worktree's packages must come from the user's.
    """
    uses_uv = any(re.search(r"\buvx?\s", check) for check in job.checks) or (job.workspace / "uv.lock").exists()
    if not (job.checks and uses_uv):
        return None
    caches = user_folder(job.environ, "XDG_CACHE_HOME", ".cache")
    cache = job.workspace / (job.environ.get("UV_CACHE_DIR") or caches / "uv")
    try:
        # The sandbox passes over a folder that does not exist.
        cache.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return str(cache)


class CodexReader(Reader):
    """Codex reports a conversation's totals, and `exec` does so only when a turn succeeds. It never reports money.

    The totals leave out its subagents. Each of those is a thread with totals of its own, which `exec` never prints.
    """

    cut_record = r'^\{"type":"item\.\w+"|","exit_code":\w+,"status":"'

    def __init__(self, start: Mapping[str, Any] | None = None) -> None:
        super().__init__(start)
        self._totals = Usage()
        self._subagents: dict[str, Usage] = {}
        self._note(billing=Billing.BILLED if self._start.get("has_key") else None)

    @staticmethod
    def start_of_run(environ: Mapping[str, str], workspace: str, resume: str | None) -> dict[str, Any]:
        folder = str(Path(workspace, _settings_folder(environ)))
        earlier = asdict(_saved(folder, resume).usage) if resume else {}
        has_key = bool(environ.get(_KEY)) or _has_stored_key(folder)
        subagents = {thread: asdict(usage) for thread, usage in _subagents(folder, resume).items()} if resume else {}
        return {"resume": resume, "folder": folder, "earlier": earlier, "subagents": subagents, "has_key": has_key}

    @staticmethod
    def owns(record: Record) -> bool:
        kind = text_at(record, "type")
        return kind.startswith(("thread.", "turn.", "item.")) or (
            kind == "error" and len(record) == 2 and "message" in record
        )

    def take_record(self, record: Record) -> None:
        kind = record["type"]
        if kind == "thread.started":
            if text_at(record, "thread_id") != self._known.conversation:
                # A wrapper script may run Codex more than once.
                self._note(usage=self._known.usage + self._totals)
                self._totals = Usage()
            self._note_conversation(text_at(record, "thread_id"))
            self._note_model(text_at(record, "model"))
        elif kind == "turn.usage":
            self._totals = _tokens(record.get("usage"))
        elif kind == "thread.subagent_usage":
            if (thread := text_at(record, "thread_id")[:64]) in self._subagents or len(self._subagents) < _MOST_THREADS:
                self._subagents[thread] = _tokens(record.get("usage"))
        elif kind in ("error", "turn.failed"):
            error = text_at(record, "message") or text_at(record, "error", "message")
            trouble = Trouble.NO_LOGIN if error.startswith("Missing environment variable") else trouble_of_error(error)
            self._note_error(error, trouble, is_retrying=error.startswith("Reconnecting"))
        elif kind == "turn.completed":
            self._totals = _tokens(record.get("usage"))
            self._note_recovery()
        elif self._known.is_retrying and at(record, "item", "type") != "error":
            self._note_recovery()

    def take_text(self, line: str) -> None:
        if _NO_CONVERSATION.match(line):
            self._note_error(line, Trouble.NO_CONVERSATION)

    def describe(self, record: Record) -> list[str]:
        kind, item = record["type"], record.get("item")
        if kind == "thread.started":
            return [f"[Codex, conversation {text_at(record, 'thread_id')}]"]
        if kind == "turn.completed":
            return [f"[the conversation has used {_tokens(record.get('usage'))}]"]
        # `turn.failed` repeats this.
        if kind == "error":
            return [f"error: {text_at(record, 'message')}"]
        if kind == "item.started" and at(item, "type") == "command_execution":
            return [call_line("shell", item)]
        if kind == "item.started" and at(item, "type") == "mcp_tool_call":
            return [call_line(text_at(item, "tool"), at(item, "arguments"))]
        return _describe_finished(item) if kind == "item.completed" else []

    def _conclusion(self) -> Reading:
        earlier = Usage(**self._start.get("earlier", {}))
        if self._start.get("resume") and not earlier:
            # The totals include earlier runs, whose share is unknown.
            return self._known
        before = self._start.get("subagents", {})
        shares = (usage - Usage(**before.get(thread, {})) for thread, usage in self._subagents.items())
        return replace(self._known, usage=sum(shares, self._known.usage + (self._totals - earlier)))

    def _read_saved_state(self) -> None:
        if (folder := self._start.get("folder")) and self._known.conversation:
            saved = _saved(folder, self._known.conversation)
            self._totals = self._totals or saved.usage
            self._subagents |= _subagents(folder, self._known.conversation)
            self._note_model(saved.model or "")
            self._note(billing=self._known.billing or saved.billing)


def _describe_finished(item: object) -> list[str]:
    kind, failed = at(item, "type"), at(item, "status") in ("failed", "declined")
    if kind == "agent_message":
        return [text_at(item, "text")]
    if kind == "error":
        return [f"warning: {text_at(item, 'message')}"]
    if kind == "command_execution":
        return result_lines(text_at(item, "aggregated_output"), failed=failed)
    if kind == "mcp_tool_call":
        text = text_at(item, "error", "message") or text_of_content(at(item, "result", "content"))
        return result_lines(text, failed=failed)
    if kind == "file_change":
        calls = [call_line(text_at(change, "kind"), change) for change in list_at(item, "changes")]
        return calls + result_lines("", failed=failed)
    return [call_line("web_search", item)] if kind == "web_search" else []


def _has_stored_key(folder: str) -> bool:
    """Whether `codex login` was given an API key. A ChatGPT login may store a key too, beside its tokens."""
    with suppress(OSError, ValueError):
        stored = json.loads(Path(folder, "auth.json").read_bytes())
        return bool(text_at(stored, "OPENAI_API_KEY")) and not at(stored, "tokens")
    return False


def _saved(folder: str, conversation: str) -> Reading:
    """A conversation's totals, last model and billing, from the file that Codex calls its rollout."""
    saved = Reading()
    with suppress(OSError, ValueError):
        for path in Path(folder, "sessions").glob(f"*/*/*/rollout-*-{conversation}.jsonl"):
            saved = _read_rollout(path)
    return saved


def _subagents(folder: str, conversation: str) -> dict[str, Usage]:
    """The totals of the threads that a conversation has started, at any depth, by their ids."""
    found = {}
    for path in Path(folder, "sessions").glob("*/*/*/rollout-*.jsonl"):
        # An id begins with its time, so the files of older threads need not be opened.
        if (thread := path.stem[-len(conversation) :]) > conversation:
            with suppress(OSError, ValueError):
                if at(next(_records(path), None), "payload", "session_id") == conversation:
                    found[thread] = _read_rollout(path).usage
    return found


def _read_rollout(path: Path) -> Reading:
    # A thread that has no count yet has used nothing.
    return reduce(_with_saved_record, _records(path), Reading(usage=Usage(0, 0, 0)))


def _records(path: Path) -> Iterator[object]:
    with path.open(encoding="utf-8", errors="replace") as file:
        # Read in pieces, a huge line fails to parse and is passed over.
        while line := file.readline(1024 * 1024):
            yield split(line)[0]


def _with_saved_record(saved: Reading, record: object) -> Reading:
    payload = at(record, "payload")
    if at(record, "type") == "turn_context":
        return replace(saved, model=text_at(payload, "model"), billing=None)
    if at(record, "type") == "token_usage_record":
        return replace(saved, usage=_tokens(at(payload, "thread_token_usage")) or saved.usage)
    if at(payload, "type") == "token_count":
        has_plan = at(payload, "rate_limits", "plan_type") or at(payload, "rate_limits", "primary")
        usage = _tokens(at(payload, "info", "total_token_usage")) or saved.usage
        return replace(saved, usage=usage, billing=Billing.SUBSCRIPTION if has_plan else saved.billing)
    return saved


def _tokens(usage: object) -> Usage:
    whole, cached = count_at(usage, "input_tokens"), count_at(usage, "cached_input_tokens")
    return Usage(whole and max(0, whole - (cached or 0)), cached, count_at(usage, "output_tokens"))


def _settings_folder(environ: Mapping[str, str]) -> Path:
    return user_folder(environ, "CODEX_HOME", ".codex")


def _ask(question: Question) -> Reply:
    settings = _PLANNER_SETTINGS | {"model_instructions_file": question.saved("system", question.system)}
    settings |= {f"mcp_servers.{name}.enabled": False for name in _mcp_servers(question)}
    settings |= {"model_reasoning_effort": question.effort} if question.effort else {}
    args = [*_PLANNER_FLAGS, *_as_args(settings)]
    args += ["--output-schema", question.saved("schema", json.dumps(question.schema))]
    args += [f"--model={question.model}"] if question.model else []
    login = question.run(["login", "status"], "", {})
    finished = question.run([*args, "-"], question.text, {})
    last = {record.get("type"): record for record in finished.records}
    if "turn.completed" not in last:
        said = text_at(last, "turn.failed", "error", "message") or text_at(last, "error", "message")
        said = said or finished.last_words
        raise NoReply(said, int(status[1]) if (status := _STATUS.search(said)) else None)
    items = [record["item"] for record in finished.records if record.get("type") == "item.completed"]
    replies = [item["text"] for item in items if item.get("type") == "agent_message"]
    counts = [
        token_count(last["turn.completed"], "usage", f"{kind}_tokens") for kind in ("input", "cached_input", "output")
    ]
    # If the server reported no tokens, Codex says 0.
    usage = CallUsage(*counts) if counts[0] else CallUsage()
    return _with_payer(Reply(replies[-1] if replies else "", False, usage), question, login.out + login.err)


def _mcp_servers(question: Question) -> list[str]:
    """The user's servers. They can only be turned off by name."""
    listed = question.run(["mcp", "list", "--json", *_as_args(_PLANNER_SETTINGS)], "", {})
    if listed.status:
        raise NoReply(listed.last_words)
    return [server["name"] for server in json.loads(listed.out)]


def _with_payer(reply: Reply, question: Question, login: str) -> Reply:
    """Codex reports no price, and does not say in its output who pays."""
    import tomllib

    path = _settings_folder(question.environ) / "config.toml"
    config = tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    provider = config.get("model_provider", "openai")
    if provider != "openai" and not at(config, "model_providers", provider, "requires_openai_auth"):
        return reply
    if _KEY in question.environ or "API key" in login:
        return replace(reply, priced_as=f"openai:{question.model or config.get('model', '')}")
    return replace(reply, usage=replace(reply.usage, billed_usd=0)) if "using ChatGPT" in login else reply


def _as_args(settings: dict[str, Any]) -> list[str]:
    return [f"--config={name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]


PROGRAM = Program(
    _invocation,
    CodexReader,
    opens=_opens,
    protocol="app_server",
    confinement=Confinement(
        is_its_own=True,
        can_lose_network=True,
        overriding_flags=_SANDBOX_FLAGS,
        logins=lambda environ: [_settings_folder(environ) / name for name in ("auth.json", ".credentials.json")],
        settings=(".codex/",),
        allow_list=(
            "Unless your settings allow more, your commands may write only in this folder and in temporary ones, and "
            "may neither open a port nor change git's own files."
        ),
        widened=with_added_folders,
    ),
    planner=Planner(
        _ask,
        how_to_sign_in="Sign in with `codex login`",
        login_variables=f"CODEX_ACCESS_TOKEN|{CLOUD_LOGIN}",
        key_variable=_KEY,
        refuses=("base_url", "extra_body", "max_tokens"),
        is_meant=lambda mention: not mention.is_attached,
    ),
)
