"""What a chat may ask for. Whatever is not listed here is refused, so a new verb or flag is closed until it is."""

import argparse

from orchestrator.errors import UsageError
from orchestrator.notify import addresses

VERBS = {
    "Plan": "plan decompose specify approve reject revise replan undo history graph",
    "Change": "create comment assign reassign link unlink edit hold release block unblock retry complete archive",
    "Look": "list show context runs stats assignees diagnostics cost tail watch log",
    "Run": "dispatch claim heartbeat reclaim init gc",
    "Be told": "notify-subscribe notify-list notify-unsubscribe",
}
_ALLOWED_VERBS = {*" ".join(VERBS.values()).split(), "boards list", "boards show", "profile list"}
# None of these is a command, a path, a model or a setting.
_ALLOWED_ARGUMENTS = frozenset(
    """all all_boards archived assignee author board body chat_id child created_by created_card days dry_run
    event_retention_days failure_limit feedback force format hold id idea idempotency_key ids include_held interval
    json kinds log_retention_days max max_retries max_runtime metadata mine note original parent platform preview
    priority profile reason reclaim result revision search severity skill sort status summary tag tail task tenant
    text thread_id title triage ttl untag user_id verdict yaml yes""".split()  # noqa: SIM905
)


def verb_of(args: argparse.Namespace) -> str:
    return str(args.verb_parser.prog.partition(" ")[2])


def check(args: argparse.Namespace) -> None:
    """It judges what was parsed, so that no abbreviation or other spelling gets past."""
    if (verb := verb_of(args)) not in _ALLOWED_VERBS:
        raise UsageError(f"`{verb}` cannot be used from a chat. Run it in a terminal.")
    for action in args.verb_parser._actions:
        value, name = getattr(args, action.dest, action.default), (action.option_strings or [action.dest])[0]
        if value != action.default and action.dest not in _ALLOWED_ARGUMENTS:
            raise UsageError(f"A chat cannot set commands, paths or config, so {name} needs a terminal.")
        if value in ("-", ["-"]):
            raise UsageError("A chat has no standard input. Give the text itself, in quotes.")
    if any(skill.strip().startswith(("/", "~")) or ".." in skill for skill in getattr(args, "skill", None) or ()):
        raise UsageError("A chat cannot set paths. Give the skill's name.")
    chat_id = getattr(args, "chat_id", "").strip()
    if verb == "notify-subscribe" and (addresses.is_url(chat_id) or addresses.is_name(chat_id)):
        raise UsageError("A chat cannot subscribe a URL. Do that in a terminal.")
