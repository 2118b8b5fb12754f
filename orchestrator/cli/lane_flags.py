"""The flags that say what runs a profile's work."""

import argparse
import shlex
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.limits import check_text
from profiles.profile import AGENTS


def add_lane_flags(parser: argparse.ArgumentParser) -> None:
    lane = parser.add_mutually_exclusive_group()
    lane.add_argument("--agent", choices=AGENTS, help="the agent that does the work")
    lane.add_argument("--command", metavar="CMD", help="any executable and its arguments; no shell is involved")
    parser.add_argument("--agent-args", metavar="ARGS", help="more arguments for the agent, as --agent-args='...'")


def lane_fields(args: argparse.Namespace) -> dict[str, str | bool]:
    """The fields of profile.yaml to set. Choosing one lane clears the other."""
    fields: dict[str, str | bool] = {}
    if args.agent:
        fields = {"agent": args.agent, "command": "", "agent_args": ""}
    elif args.command is not None:
        words = _words("--command", args.command)
        if not words:
            raise UsageError("--command is empty.")
        # The worker starts in its workspace, where ./worker.sh would mean another file.
        if "/" in words[0] and Path(words[0]).is_file():
            words[0] = str(Path(words[0]).absolute())
        fields = {"command": shlex.join(words), "agent": "", "agent_args": ""}
    if args.agent_args is not None:
        fields["agent_args"] = shlex.join(_words("--agent-args", args.agent_args))
    return fields


def _words(flag: str, text: str) -> list[str]:
    check_text(flag, text)
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{flag} cannot be split into words: {error}.") from None
