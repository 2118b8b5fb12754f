"""Hermes Agent: its command line, its plain output, and the database in which it counts a conversation's use."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from orchestrator.agents.preset import Invocation, Job, option
from orchestrator.agents.reading import Billing, Reader, Reading, Usage, total
from orchestrator.agents.records import Record, count_at, number_at, text_at
from orchestrator.agents.trouble import Trouble, reset_time, trouble_in_words, trouble_of_error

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


def invocation(job: Job) -> Invocation:
    """The brief goes into the system prompt. The message is an argument, which any user of the machine can read."""
    message = f"work kanban task {job.task_id}"
    if job.resume:
        message += ". This is a new run, and the brief in your system prompt is new. Read it again first."
    argv = [
        *(job.executable, "-p", job.profile, "--cli"),
        *(word for skill in job.skills for word in ("--skills", skill)),
        *job.chosen_args,
        *("chat", "-q", message),
        *option("--resume", job.resume),
        *(["--no-restore-cwd"] if job.resume else []),
        *(["-Q"] if job.goal_mode else []),
    ]
    fits = job.brief.stat().st_size < _MOST_VARIABLE_BYTES
    text = job.brief.read_text(encoding="utf-8") if fits else f"Read your brief in {job.brief} before you start."
    return Invocation(argv, reads_brief=False, environment={"HERMES_EPHEMERAL_SYSTEM_PROMPT": text})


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
