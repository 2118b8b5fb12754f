"""Any program that speaks the Agent Client Protocol, as `--agent acp:COMMAND`. `protocols/acp.py` writes its log."""

from dataclasses import replace
from pathlib import Path

from orchestrator import agents
from orchestrator.agents.programs import Confinement, Invocation, Job, Program, user_folder
from orchestrator.agents.reading import (
    Billing,
    Reader,
    Record,
    Trouble,
    Usage,
    call_line,
    count_at,
    number_at,
    result_lines,
    text_at,
    trouble_of_error,
)
from orchestrator.sandbox.policy import Policy

# The names under which agents keep conversations and logs, beside the settings that have to stay read-only.
_RECORDS = ("sessions", "session-state", "projects", "chats", "history", "todos", "tmp", "log", "logs", "debug")


def _with_own_files(policy: Policy, job: Job) -> Policy:
    """The protocol does not say where an agent keeps its files, so this goes by its command's first word."""
    name = Path(job.argv[0]).name.partition("-")[0]
    known = agents.named(name).confinement if name in agents.NAMES and name != agents.HOST else None
    if known and not known.is_its_own:
        return known.widened(policy, job)
    own = [user_folder(job.environ, "HOME", "") / f".{name}"]
    own += [user_folder(job.environ, "XDG_DATA_HOME", ".local/share") / name]
    own += [user_folder(job.environ, "XDG_STATE_HOME", ".local/state") / name]
    records = [path.resolve() for folder in own for one in _RECORDS if (path := folder / one).is_dir()]
    logins = [path.resolve() for path in known.logins(job.environ)] if known else []
    return replace(
        policy,
        writable=(*policy.writable, *(path for path in records if policy.access_to(path) != "hidden")),
        hidden=tuple(path for path in policy.hidden if path not in logins),
    )


class AcpReader(Reader):
    cut_record = r'^\{"type":"acp\.\w+"'

    @staticmethod
    def owns(record: Record) -> bool:
        return text_at(record, "type").startswith("acp.")

    def take_record(self, record: Record) -> None:
        self._note_conversation(text_at(record, "conversation"))
        self._note_model(text_at(record, "model"))
        if record["type"] == "acp.error":
            error = text_at(record, "message")
            stated = Trouble(record["trouble"]) if record.get("trouble") else None
            self._note_error(error, stated or trouble_of_error(error, count_at(record, "status")))
        elif used := _usage(record):
            self._note(usage=self._known.usage + used)
            self._note(billing=Billing.BILLED if self._known.usage.usd or self._start.get("has_key") else None)

    def describe(self, record: Record) -> list[str]:
        kind = record["type"].removeprefix("acp.")
        if kind == "session":
            conversation = text_at(record, "conversation")
            parts = [
                text_at(record, "agent"),
                text_at(record, "model"),
                conversation and f"conversation {conversation}",
            ]
            return [f"[{', '.join(filter(None, parts))}]"]
        if kind == "call" and record.get("kind") == "execute":
            return [call_line("shell", text_at(record, "input", "command") or text_at(record, "title"))]
        if kind == "call":
            return [call_line(text_at(record, "title"), record.get("input"))]
        if kind == "result":
            return result_lines(text_at(record, "text"), failed=bool(record.get("failed")))
        if kind == "error":
            return [f"error: {text_at(record, 'message')}"]
        return [f"[used {_usage(record)}]"] if kind == "usage" else [text_at(record, "text")]


def _usage(record: Record) -> Usage:
    fresh, cached, output = (count_at(record, f"{kind}_tokens") for kind in ("input", "cached", "output"))
    return Usage(fresh, cached, output, number_at(record, "usd") or None)


def _invocation(job: Job) -> Invocation:
    state = {"XDG_STATE_HOME": str(job.policy.caches / "state")} if job.policy else {}
    return Invocation([*job.argv, *job.extra_args], {**job.environ, **state})


PROGRAM = Program(
    _invocation,
    AcpReader,
    protocol="acp",
    confinement=Confinement(
        widened=_with_own_files,
        allow_list=(
            "Unless your settings allow more, you may read and edit files in this folder, and run each command of the "
            "task's check as it is written, with plain arguments after it."
        ),
    ),
)
