"""Hermes Agent, as a worker and as a planner.

Version 0.19.0 runs a task in the worker's process. Later ones give a task a provider and an effort. In the latest, a
small client hands the claim to the profile's gateway, which reads everything else from the board. As a planner, Hermes
is asked through the `triago-ask` command of our plugin.
"""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from orchestrator.agents import hermes_installation as installation
from orchestrator.agents.programs import (
    CLOUD_LOGIN,
    Asker,
    Confinement,
    Invocation,
    Job,
    NoReply,
    Placing,
    Planner,
    Program,
    Question,
    Reply,
    option,
)
from orchestrator.agents.reading import (
    Billing,
    Reader,
    Reading,
    Record,
    Trouble,
    Usage,
    count_at,
    number_at,
    reset_time,
    text_at,
    total,
    trouble_in_words,
    trouble_of_error,
)
from orchestrator.domain.problem import ConfigError, Problem, Remedy
from orchestrator.providers import SUBSCRIPTIONS, CallUsage, canonical, openai_usage
from orchestrator.sandbox.policy import Policy

_SYSTEM_PROMPT = "HERMES_EPHEMERAL_SYSTEM_PROMPT"
_IDENTITY = "identity.json"
# In a profile's folder, these name or hold what Hermes runs.
_SETTINGS = ("config.yaml", ".env", "profile.yaml")
_RUN_LATER = ("plugins", "hooks", "skills", "cron", "scripts", "bin")
# Linux refuses a longer environment variable.
_MOST_VARIABLE_BYTES = 100_000
# Hermes indents the model's words and its tool calls, so a line that starts like one of these is its own.
_CONVERSATION = re.compile(r"(?:Session: +|session_id: |↻ Resumed session )(\S+)")
_GAVE_UP = re.compile(r"❌ (?!Non-retryable client error)(.+)")
_DETAILS = "   📋 Details: "
# With -Q, an error is printed in the place of the model's last words.
_QUIET_ERROR = re.compile(r"(?:Error: |API call failed after \d+ retries: |HTTP \d{3}: ).+")
_NO_PROVIDER = re.compile(r"Run `hermes (?:auth|model)|No inference provider|isn't configured yet")
# Compressing a conversation and delegating both start a session whose parent is the old one.
_FAMILY = """
WITH RECURSIVE family(id) AS (
    SELECT ?
    UNION SELECT parent_session_id FROM sessions JOIN family USING (id)
    UNION SELECT sessions.id FROM sessions JOIN family ON parent_session_id = family.id
)
SELECT * FROM sessions WHERE id IN family ORDER BY started_at
"""
_STARTED_IN = "SELECT id FROM sessions WHERE cwd = ? AND started_at >= ? AND parent_session_id IS NULL"
# The client starts a gateway if none is running, and that gateway then serves other tasks too. So it must not inherit
# what belongs to one run. With TRIAGO_BRIEF, it would even be stopped as one of that run's processes.
_OF_ONE_RUN = ("TRIAGO_BRIEF", "GIT_CEILING_DIRECTORIES", "PWD", _SYSTEM_PROMPT)
# Hermes signs in to these either with a subscription or with a key, and does not say which.
_EITHER_WAY = ("anthropic", "nous", "auto", "custom")


def _invocation(job: Job) -> Invocation:
    """The brief goes into the system prompt. The message is an argument, which any user of the machine can read."""
    code = installation.code_behind(job.argv[0])
    if code and (client := code.worker_client):
        return _for_gateway(job, client)
    notes, effort = {}, job.effort
    if effort and code and code.lacks_flag("--reasoning"):
        notes, effort = {"effort_ignored": f"This Hermes is too old to take the reasoning effort '{effort}'."}, ""
    message = f"work kanban task {job.task_id}"
    if job.resume:
        message += ". This is a new run, and the brief in your system prompt is new. Read it again first."
    argv = [
        *(*job.argv, "-p", job.profile, "--cli"),
        *(word for skill in job.skills for word in ("--skills", skill)),
        *job.chosen_args,
        # A provider alone would be asked for the profile's model, which may be another provider's.
        *option("--provider", job.model and job.provider),
        *option("--reasoning", effort),
        *("chat", "-q", message),
        *option("--resume", job.resume),
        *(["--no-restore-cwd"] if job.resume else []),
        *(["-Q"] if job.goal_mode else []),
    ]
    fits = job.brief.stat().st_size < _MOST_VARIABLE_BYTES
    text = job.brief.read_text(encoding="utf-8") if fits else f"Read your brief in {job.brief} before you start."
    environment = job.environ if job.board_is_file else _reporting_by_mcp(job)
    return Invocation(argv, {**environment, _SYSTEM_PROMPT: text}, reads_brief=False, notes=notes)


def _for_gateway(job: Job, client: list[str]) -> Invocation:
    kept = {name: value for name, value in job.environ.items() if name not in _OF_ONE_RUN}
    folders = [folder for folder in os.get_exec_path(kept) if not Path(folder).is_relative_to(job.workspace)]
    # The gateway takes no prompt from the client, but it shows the worker its task's comments.
    notes = {"briefed": f"To the worker of run {job.run_id}: read your brief in {job.brief} before you start."}
    return Invocation(client, kept | {"PATH": os.pathsep.join(folders)}, reads_brief=False, notes=notes)


def _reporting_by_mcp(job: Job) -> dict[str, str]:
    """The HERMES_KANBAN_* variables would turn on Hermes's own kanban tools, so the MCP server gets them in a file."""
    (file := job.brief.with_name(_IDENTITY)).touch(mode=0o600)
    file.write_text(json.dumps(job.identity))
    kept = {name: value for name, value in job.environ.items() if not name.startswith("HERMES_KANBAN_")}
    return kept | {installation.RUN_VARIABLE: str(file)}


def _with_own_files(policy: Policy, job: Job) -> Policy:
    """Its profile's folder, where it keeps conversations and logs, but not what it would later run from there."""
    folder = Path(job.identity["HERMES_HOME"]).resolve()
    root = folder.parent.parent
    if folder.parent.name != "profiles" or _runs_in_gateway(job.argv[0]):
        why = "runs in its gateway" if folder.parent.name == "profiles" else "keeps its files among the boards"
        off = Remedy("profile set", rest=f"{job.profile} --no-sandbox", purpose="Use another profile, or")
        raise ConfigError(f"Hermes cannot be sandboxed for '{job.profile}', because it {why}.", off)
    if not installation.is_connected(folder):
        installation.connect(folder)
    for name in _RUN_LATER:
        (folder / name).mkdir(exist_ok=True)
    for missing in (folder / name for name in _SETTINGS if not (folder / name).exists()):
        missing.touch(mode=0o600)
    own = [(folder / name).resolve() for name in (*_RUN_LATER, *_SETTINGS)]
    # Hermes's installer puts its code in the home.
    needed = [
        *own,
        *(root / name for name in ("hermes-agent", "node", "bin")),
        job.brief.resolve().with_name(_IDENTITY),
    ]
    return replace(
        policy,
        writable=(*policy.writable, folder),
        readable=(*policy.readable, *needed),
        hidden=tuple(path for path in policy.hidden if path not in own and path.parent != folder),
    )


def _runs_in_gateway(executable: str) -> bool:
    """Whether this Hermes only hands a task to its gateway, which takes no flags and starts a new conversation."""
    return bool((code := installation.code_behind(executable)) and code.worker_client)


def _obstacle(placing: Placing) -> Problem | None:
    if (placing.extra_args or not placing.board_is_file) and _runs_in_gateway(placing.executable):
        lack = (
            "takes no agent_args. Remove them, and put the settings in the profile's config.yaml"
            if placing.board_is_file
            else "needs a SQLite file. Name a Hermes 0.19.0 in HERMES_BIN, or use another agent"
        )
        return Problem("runs_in_gateway", f"this Hermes runs its workers in its gateway, which {lack}")
    if placing.board_is_file or installation.is_connected(placing.folder):
        return None
    connect = Remedy("worker", rest="--connect-hermes", purpose="To add Triago's MCP server to the profile's config")
    return Problem("not_connected", "Hermes's own kanban tools need a SQLite file", (connect,))


class HermesReader(Reader):
    """Hermes names its conversation only as it exits, and prints no usage. Its database has both."""

    def __init__(self, start: Mapping[str, Any] | None = None) -> None:
        super().__init__(start)
        self._has_started = False
        self._is_quiet = True
        self._details = ""

    @staticmethod
    def start_of_run(environ: Mapping[str, str], workspace: str, resume: str | None) -> dict[str, Any]:
        folder = environ.get("HERMES_HOME") or Path(environ.get("HOME") or Path.home(), ".hermes")
        database = str(Path(folder, "state.db").absolute())
        earlier = asdict(_saved(database, resume).usage) if resume else {}
        where = {"database": database, "workspace": os.path.realpath(workspace), "time": time.time()}
        return {"resume": resume, "earlier": earlier, **where}

    def take_text(self, line: str) -> None:
        if line.startswith("Query: "):
            self._is_quiet = False
        elif line == "Initializing agent...":
            self._has_started = True
        elif match := _CONVERSATION.match(line):
            self._note_conversation(match[1])
            self._has_started = True
        elif line.startswith("Session not found: "):
            self._note_error(line, Trouble.NO_CONVERSATION)
        elif line.startswith(_DETAILS):
            self._details = line
        elif match := _GAVE_UP.match(line):
            # The details are the provider's body, where a reset is in Unix seconds and so needs no present time.
            resets_at = reset_time(self._details, 0) if "resets_at" in self._details else None
            self._note_error(match[1], trouble_of_error(match[1]), resets_at)
        elif self._is_quiet and _QUIET_ERROR.match(line) and (self._has_started or not self._known.error):
            self._note_error(line, trouble_of_error(line))
        elif not (self._has_started or self._is_quiet or self._known.error) or _NO_PROVIDER.search(line):
            self._take_refusal_to_start(line)

    def _take_refusal_to_start(self, line: str) -> None:
        trouble = Trouble.NO_LOGIN if _NO_PROVIDER.search(line) else trouble_in_words(line)
        if trouble and not self._has_started:
            self._note_error(line, trouble)

    def _read_saved_state(self) -> None:
        start = self._start
        if "database" not in start or self._known.trouble == Trouble.NO_CONVERSATION:
            return
        if not (self._known.conversation or start["resume"]):
            # It was killed. Its conversation is the one that began in its workspace, unless another did too.
            found = _rows(start["database"], _STARTED_IN, start["workspace"], start["time"])
            self._note_conversation(text_at(found[0], "id") if len(found) == 1 else "")
        if conversation := self._known.conversation or start["resume"]:
            saved, earlier = _saved(start["database"], conversation), Usage(**start["earlier"])
            self._note_conversation(conversation)
            self._note_model(saved.model or "")
            self._note(
                billing=saved.billing, usage=saved.usage - earlier if earlier or not start["resume"] else Usage()
            )


def _saved(database: str, conversation: str) -> Reading:
    """A conversation's totals, model and billing."""
    sessions = _rows(database, _FAMILY, conversation)
    usage = sum(map(_usage_of_session, sessions), Usage())
    own = next((session for session in sessions if session["id"] == conversation), None)
    saved = Reading(model=text_at(own, "model"), usage=usage)
    if text_at(own, "billing_mode") == "subscription_included":
        return replace(saved, billing=Billing.SUBSCRIPTION)
    return replace(saved, billing=Billing.BILLED if usage.usd else None)


def _usage_of_session(session: Record) -> Usage:
    fresh = total(count_at(session, "input_tokens"), count_at(session, "cache_write_tokens"))
    # The estimate is 0 for a model that Hermes has no price for.
    usd = number_at(session, "actual_cost_usd") or number_at(session, "estimated_cost_usd") or None
    return Usage(fresh, count_at(session, "cache_read_tokens"), count_at(session, "output_tokens"), usd)


def _rows(database: str, query: str, *values: object) -> list[Record]:
    import sqlite3

    try:
        with closing(sqlite3.connect(f"{Path(database).as_uri()}?mode=ro", uri=True, timeout=2)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(query, values)]
    except sqlite3.Error:
        return []


def _prepare(invocation: Invocation, asker: Asker) -> Invocation:
    # A copy of the plugin that an older Triago installed has no `triago-ask` command.
    if not (installation.plugin_folder(asker.folder) / "asking.py").exists():
        install = Remedy("attach", purpose="To install it")
        raise ConfigError("Hermes is asked through Triago's plugin, which is missing or old.", install)
    profile = "default" if asker.folder == asker.home else asker.folder.name
    return Invocation([*invocation.argv, "-p", profile], {**invocation.environment, "HERMES_HOME": str(asker.home)})


def _ask(question: Question) -> Reply:
    from prompts.render import render

    # For some providers, Hermes drops the response format without an error.
    system = f"{question.system}\n\n" + render(
        "reply_schema.md", schema=json.dumps(question.schema, ensure_ascii=False)
    )
    extra_body = dict(question.extra_body)
    if question.sends_schema:
        schema = {"name": question.schema_name, "strict": True, "schema": question.schema}
        extra_body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if question.effort:
        extra_body["reasoning"] = {"effort": question.effort}
    asked = {
        "provider": question.provider,
        "model": question.model,
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": question.text}],
        "max_tokens": question.max_tokens,
        "extra_body": extra_body,
    }
    finished = question.run(["triago-ask"], json.dumps(asked), {})
    told = next((record["triago_answer"] for record in finished.records if "triago_answer" in record), None)
    if told is None:
        raise NoReply(finished.last_words, remedies=(Remedy("doctor", purpose="To check the plugin"),))
    if "error" in told:
        raise NoReply(told["error"], told["status"])
    provider = canonical(told["provider"])
    usage = openai_usage(told["usage"], from_openrouter=provider == "openrouter")
    reply = Reply(told["text"], told["finish_reason"] == "length", usage if usage.input_tokens else CallUsage())
    if provider in SUBSCRIPTIONS:
        return replace(reply, usage=replace(reply.usage, billed_usd=0))
    return (
        reply if provider.partition(":")[0] in _EITHER_WAY else replace(reply, priced_as=f"{provider}:{told['model']}")
    )


PROGRAM = Program(
    _invocation,
    HermesReader,
    find=lambda _, environ: installation.real_hermes(environ),
    how_to_install="Install it, or set HERMES_BIN",
    obstacle=_obstacle,
    resumes=lambda executable: not _runs_in_gateway(executable),
    opens=lambda opening: (
        ["-p", opening.profile, "chat", "--resume", opening.conversation],
        {"HERMES_ENABLE_PROJECT_PLUGINS": "0"},
    ),
    # 75 is a quota. With 79, the client has lost the gateway that ran its task, as when that restarts.
    troubles_by_status={75: Trouble.USAGE_LIMIT, 79: Trouble.INTERRUPTED},
    writes_the_board=True,
    confinement=Confinement(by_default=False, widened=_with_own_files),
    connect=installation.connect,
    planner=Planner(
        _ask,
        how_to_sign_in="Sign in with `hermes model`",
        login_variables=(
            rf"ANTHROPIC_TOKEN|CLAUDE_CODE_OAUTH_TOKEN|(COPILOT_GITHUB|GITHUB|GH)_TOKEN|VERTEX_\w+|{CLOUD_LOGIN}"
        ),
        refuses=("base_url", "api_key"),
        can_drop_schema=True,
        prepare=_prepare,
    ),
)
