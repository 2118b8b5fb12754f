"""A sandboxed worker's `triago` command, on the outside of its run's relay. See sandbox/relay.py.

The arguments are untrusted, and this process has the person's rights. So it takes only the verbs and flags listed here,
none of which names a file or a command. A new verb or flag is refused until it is added.
"""

import argparse
import sys

from orchestrator.cli.arguments import FILE_ARGUMENTS, actor, board_of
from orchestrator.cli.main import handle, parse, run
from orchestrator.domain.problem import Conflict

_VERBS = (
    *("heartbeat", "comment", "complete", "block", "create", "link", "assign", "edit", "hold", "unblock"),
    *("show", "list", "context", "runs", "diff", "assignees", "stats", "mcp"),
)
# By the names under which argparse stores them. The operations refuse some values of these, as they do for any worker.
_ARGUMENTS = {
    *("id", "ids", "board", "json", "note", "text", "author", "reason", "profile", "original", "stat"),
    *("result", "summary", "metadata", "verdict", "created_card"),
    *("title", "body", "assignee", "parent", "part_of", "tenant", "priority", "triage", "hold", "workspace", "skill"),
    *("tag", "untag", "budget", "max_runtime", "max_retries", "idempotency_key", "created_by"),
    *("workflow_template_id", "current_step_key", "mine", "status", "search", "archived", "sort"),
}


def _admit(args: argparse.Namespace) -> None:
    parser = args.verb_parser
    if (verb := parser.prog.removeprefix("triago ")) not in _VERBS:
        raise Conflict(f"A sandboxed worker cannot run `triago {verb}`. It has {', '.join(_VERBS)}.")
    for action in parser._actions:
        if getattr(args, action.dest, action.default) == action.default or action.dest in _ARGUMENTS:
            continue
        if action.dest not in FILE_ARGUMENTS:
            raise Conflict(f"A sandboxed worker cannot give {(action.option_strings or [action.dest])[0]}.")
        # The client has opened the file, with its own rights, and sent it as standard input.
        setattr(args, action.dest, "-")
    with board_of(args).read() as store:
        actor().check_run_is_current(store.tasks.get(str(actor().task_id)))


def _command() -> int:
    _admit(args := parse(sys.argv[1:]))
    return handle(args)


if __name__ == "__main__":
    run(_command)
