"""The verb `sync`."""

import argparse
import sys
from textwrap import indent
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, actor, board_of, interruptible, warn_of
from orchestrator.cli.output import ProgressLine, ask, counted, say, say_json, warn
from orchestrator.domain.problem import UsageError

if TYPE_CHECKING:
    from orchestrator.operations.following import Post

_MAX_LISTED = 20


def register(verbs: Verbs) -> None:
    sync = verbs.add("sync", _sync, "bring the board up to date with the project's tracker")
    sync.add_argument("--full", action="store_true", help="also look for deleted and transferred issues now")
    sync.add_argument(
        "--post",
        metavar="ID",
        nargs="*",
        help="show the questions, labels and closings that would go upstream, and ask; with ids, send just those",
    )
    sync.add_argument("--yes", action="store_true", help="with --post: send all that is shown, without asking")


def _sync(args: argparse.Namespace) -> int:
    from orchestrator.operations import syncing

    if args.yes and args.post is None:
        raise UsageError("--yes goes with --post.")
    if args.post is not None:
        from orchestrator.operations.following import posts

        # This refuses an agent before anything is done.
        posts(board_of(args), actor())
    with interruptible(), ProgressLine() as progress:
        done = syncing.sync(board_of(args), actor(), thorough=args.full, progress=progress.update)
    if not args.json:
        if left_out := len(done.news[:-_MAX_LISTED]):
            say(f"{left_out:,} earlier lines are left out; --json prints them all.")
        for line in done.news[-_MAX_LISTED:] or ([] if done.problems else ["Nothing has changed."]):
            say(line)
    warn_of(done.problems)
    # Without the latest news, a question that has been answered might be posted.
    posted = _post(args) if args.post is not None and not done.problems else {}
    if args.json:
        say_json(done.json() | posted)
    return int(bool(done.problems or posted.get("refused")))


def _post(args: argparse.Namespace) -> dict[str, object]:
    from orchestrator.operations import following

    board, ids = board_of(args), args.post
    shown = [one for one in following.posts(board, actor()) if not ids or one.id in ids]
    listed = {"posts": [one.json() for one in shown]}
    if not args.json:
        say("\n".join(map(_described, shown)) or "Nothing waits to be posted.")
    if not ids and shown:
        if args.yes or (not args.json and sys.stdin.isatty() and ask("Send these? [y/N] ").lower() in ("y", "yes")):
            ids = [one.id for one in shown]
        elif not args.json:
            say(f"Nothing was sent. To send these: triago sync --post {' '.join(one.id for one in shown)}")
    if not ids:
        return listed | following.Posted().json()
    with interruptible(), ProgressLine() as progress:
        done = following.post(board, actor(), ids, progress.update)
    if not args.json:
        say(f"Sent {counted(len(done.sent), 'post')}.")
        for post_id, problem in done.refused.items():
            warn(f"{post_id} was not sent. {problem}")
    return listed | done.json()


def _described(post: "Post") -> str:
    closing = f"comment, and close as {post.closes_as}" if post.closes_as else "comment"
    heading = f"{post.id}  #{post.number} ({post.task_id})  {f'add the label {post.label}' if post.label else closing}"
    return "\n".join(filter(None, [heading, indent(post.comment, "    ")]))
