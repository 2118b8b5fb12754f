"""Gemini CLI, which is only a worker, through the Agent Client Protocol."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents import acp
from orchestrator.agents.programs import Invocation, Job, user_folder
from orchestrator.sandbox.policy import Policy


def _invocation(job: Job) -> Invocation:
    # This makes it keep its conversations apart from its settings, which can name commands and so stay read-only.
    confined = {"SANDBOX": "sandbox-exec"} if job.policy else {}
    # In a folder that it does not trust, it starts no MCP server.
    return Invocation([*job.argv, "--acp", "--skip-trust", *job.chosen_args], {**job.environ, **confined})


def _home(environ: Mapping[str, str]) -> Path:
    return user_folder(environ, "GEMINI_CLI_HOME", "").resolve()


def _logins(environ: Mapping[str, str]) -> list[Path]:
    return [(_home(environ) / ".gemini" / name).resolve() for name in ("oauth_creds.json", ".env")]


def _with_own_files(policy: Policy, job: Job) -> Policy:
    """Its conversations and its login, whose tokens it has to refresh."""
    (state := _home(job.environ) / ".cache/.gemini").mkdir(parents=True, exist_ok=True)
    tokens, _ = logins = _logins(job.environ)
    hidden = tuple(path for path in policy.hidden if path not in logins)
    return replace(policy, writable=(*policy.writable, state.resolve(), *filter(Path.exists, [tokens])), hidden=hidden)


class GeminiReader(acp.AcpReader):
    """It reports no money. With a key, that is estimated."""

    @staticmethod
    def start_of_run(environ: Mapping[str, str], workspace: str, resume: str | None) -> dict[str, Any]:
        return {"resume": resume, "has_key": bool(environ.get("GEMINI_API_KEY") or environ.get("GOOGLE_API_KEY"))}


PROGRAM = replace(
    acp.PROGRAM,
    invocation=_invocation,
    reader=GeminiReader,
    confinement=replace(acp.PROGRAM.confinement, logins=_logins, settings=(".gemini/",), widened=_with_own_files),
)
