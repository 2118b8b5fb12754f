"""How a chat message becomes a command, and which commands a chat may give.

Whatever is not listed here is refused, so a new verb or flag is closed to chats until it is added.
"""

import argparse
import re
import shlex
from contextlib import suppress

from orchestrator import limits
from orchestrator.domain.problem import UsageError
from orchestrator.notify import addresses

_SLASH = re.compile(r"\s*/?(kanban|triago)(@\w+)?(\s+|$)", re.IGNORECASE)
# A phone's keyboard curls quotes, and joins two hyphens into a dash.
_CURLY_QUOTED = r"(?<![^\s=])(?:[“„](.*?)[”“](?!\S)|\u2018(.*?)\u2019(?!\S)|[“„\u2018])"
_DASHED_FLAG = re.compile(r"—[a-z][a-z-]*(=.*)?", re.DOTALL)
_STRAIGHT_QUOTED = r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'"""
_QUOTED = re.compile(f"{_STRAIGHT_QUOTED}|{_CURLY_QUOTED}", re.DOTALL)
_STOPPING = re.compile(r"(--board[ =]\S+ )?(stop|pause)\b")
_REASON_FLAG = re.compile(r"\s(--|—)reason(\s|=|$)")
# shlex takes time in proportion to the square of a word's length.
_MOST_SPLIT = 50_000
VERBS = {
    "Plan": "plan decompose specify approve reject revise replan undo history graph triage related",
    "Change": "create comment assign reassign link unlink edit hold release block unblock retry complete archive "
    "request-changes",
    "Look": "status diff list show context runs stats assignees diagnostics cost tail watch log",
    "Run": "stop pause resume dispatch claim heartbeat reclaim init gc",
    "Be told": "notify-subscribe notify-list notify-unsubscribe",
}
_ALLOWED_VERBS = {*" ".join(VERBS.values()).split(), "boards list", "boards show", "profile list"}
# None of these is a command, a path, a model or a setting.
_ALLOWED_ARGUMENTS = frozenset(
    """accept decline dismiss duplicate_of fresh limit no_model
    all all_boards archived assignee author board body budget raw
    chat_id created_by created_card days depth part_of dry_run
    event_retention_days failure_limit feedback force format full hold id idea idempotency_key ids include_held
    interval json kinds log_retention_days max max_retries max_runtime mend metadata mine note original parent
    platform preview priority profile reason reclaim result revision search severity since skill sort stat status
    summary tag tail task tenant text thread_id title triage ttl untag user_id verdict yaml yes current_step_key
    workflow_template_id""".split()  # noqa: SIM905
)


def words_of(text: str) -> list[str]:
    """Splits a message into arguments: `/kanban create “Fix it” —triage` gives `create`, `Fix it` and `--triage`."""
    command = text[slash.end() :] if (slash := _SLASH.match(text)) else text
    if words := _stop_with_reason(command):
        return words
    limits.check_text("message", text)
    return _split(command)


def _stop_with_reason(command: str) -> list[str] | None:
    """No reason may get a stop or a pause refused. One that is not a single argument is the rest of the message."""
    if not (flag := _REASON_FLAG.search(command, endpos=_MOST_SPLIT)):
        return None
    before, rest = _split_if_possible(command[: flag.start()]), command[flag.end() :].strip()
    if not before or not _STOPPING.match(" ".join(before)):
        return None
    after = _split_if_possible(rest) if len(rest) <= _MOST_SPLIT else []
    # After a bare `stop`, the ids or --all are still to come.
    if after and (len(after) == 1 or before[-1] == "stop" or after[1].startswith(("--json", "--board", "--all"))):
        return [*before, f"--reason={after[0]}", *after[1:]]
    reason = rest.removesuffix(" --all") if before[-1] == "stop" else rest
    return [*before, f"--reason={reason}", *rest[len(reason) :].split()]


def _split_if_possible(text: str) -> list[str]:
    with suppress(UsageError):
        return _split(text)
    return []


def _split(command: str) -> list[str]:
    try:
        words = shlex.split(_QUOTED.sub(_straightened, command))
    except ValueError:
        raise UsageError(
            'A quote is not closed, so nothing was done. Put text that has an apostrophe in "double quotes".'
        ) from None
    return [f"--{word[1:]}" if _DASHED_FLAG.fullmatch(word) else word for word in words]


def verb_of(args: argparse.Namespace) -> str:
    return str(args.verb_parser.prog.partition(" ")[2])


def check(args: argparse.Namespace) -> None:
    """Refuses a verb or flag that a chat may not use.

    The parsed arguments are checked, not the text, so that an abbreviation or an alias cannot get past.
    """
    if (verb := verb_of(args)) not in _ALLOWED_VERBS:
        raise UsageError(f"`{verb}` cannot be used from a chat. Run it in a terminal.")
    for action in args.verb_parser._actions:
        value, name = getattr(args, action.dest, action.default), (action.option_strings or [action.dest])[0]
        if value != action.default and action.dest not in _ALLOWED_ARGUMENTS:
            raise UsageError(f"A chat cannot set commands, paths or config, so {name} needs a terminal.")
        if value in ("-", ["-"]) and verb not in ("stop", "pause"):
            raise UsageError("A chat has no standard input. Give the text itself, in quotes.")
    if any(skill.strip().startswith(("/", "~")) or ".." in skill for skill in getattr(args, "skill", None) or ()):
        raise UsageError("A chat cannot set paths. Give the skill's name.")
    if verb == "edit" and args.budget is not None:
        raise UsageError("A chat cannot change a budget. Do that in a terminal.")
    chat_id = getattr(args, "chat_id", "").strip()
    if verb == "notify-subscribe" and (addresses.is_url(chat_id) or addresses.is_name(chat_id)):
        raise UsageError("A chat cannot subscribe a URL. Do that in a terminal.")


def _straightened(match: re.Match[str]) -> str:
    if match.lastindex:
        return shlex.quote(match[match.lastindex])
    # A curly quote is not closed. Fail now, or the rest of the message would be searched again for each one.
    if len(match[0]) == 1:
        raise ValueError("an opening quote alone")
    return match[0]
