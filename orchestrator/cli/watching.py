"""The verbs that follow what is happening: tail, watch and log."""

import argparse
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, at_least, board_of
from orchestrator.cli.output import moment, one_line, say, say_json

if TYPE_CHECKING:
    from orchestrator.domain import Event, Task

_TAIL_BYTES = 4096
_LOOK_BACK_EVENTS = 20


def register(verbs: Verbs) -> None:
    tail = verbs.add("tail", _tail, "print a task's events, and go on as more come")
    tail.add_argument("id", metavar="ID")
    watch = verbs.add("watch", _watch, "print the whole board's events as they come")
    watch.add_argument("--assignee", metavar="PROFILE", type=str.lower)
    watch.add_argument("--tenant", metavar="NAME")
    watch.add_argument("--kinds", metavar="KIND,...", default="", help="such as completed,blocked,gave_up")
    for parser in (tail, watch):
        parser.add_argument("--interval", metavar="SECONDS", type=_interval, default=0.25, help="between looks")
        # A chat cannot wait for more.
        parser.set_defaults(follows=True)

    log = verbs.add("log", _log, "print what a task's workers wrote")
    log.add_argument("id", metavar="ID")
    log.add_argument("--tail", metavar="BYTES", type=at_least(0), nargs="?", const=_TAIL_BYTES, help="only the end")


def _interval(text: str) -> float:
    if not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError("must be more than 0, and at most a day")
    return float(text)


def _tail(args: argparse.Namespace) -> None:
    with board_of(args).read() as store:
        task, cursor = store.tasks.get(args.id), store.events.last_id()
        earlier = store.events.of(task.id)
    for event in earlier:
        _print(args, event, task)
    _follow(args, cursor, lambda event, _: event.task_id == task.id)


def _watch(args: argparse.Namespace) -> None:
    kinds = set(args.kinds.replace(",", " ").split())

    def is_wanted(event: "Event", task: "Task | None") -> bool:
        matches = all(getattr(args, name) in (None, getattr(task, name, None)) for name in ("assignee", "tenant"))
        return matches and (not kinds or event.kind in kinds)

    with board_of(args).read() as store:
        cursor = store.events.last_id() - (0 if args.follows else _LOOK_BACK_EVENTS)
    _follow(args, cursor, is_wanted)


def _follow(args: argparse.Namespace, cursor: int, is_wanted: Callable[["Event", "Task | None"], bool]) -> None:
    """Until Ctrl-C, which is the normal way to end it."""
    board = board_of(args)
    try:
        while True:
            with board.read() as store:
                news = [(event, store.tasks.find(event.task_id)) for event in store.events.after(cursor)]
            for event, task in news:
                cursor = event.id
                if is_wanted(event, task):
                    _print(args, event, task)
            if not args.follows:
                return
            if not news:
                time.sleep(args.interval)
    except KeyboardInterrupt:
        return


def _print(args: argparse.Namespace, event: "Event", task: "Task | None") -> None:
    from orchestrator.cli.task_view import payload_text

    if args.json:
        say_json(asdict(event), one_line=True)
    else:
        title = f" ({one_line(task.title)})" if task else ""
        payload = one_line(payload_text(event.payload))
        say(f"{moment(event.created_at)}  {event.task_id}{title}  {event.kind}  {payload}".rstrip())


def _log(args: argparse.Namespace) -> None:
    board = board_of(args)
    with board.read() as store:
        log = board.read_log(store.tasks.get(args.id).id, args.tail)
    if args.json:
        say_json({"task_id": args.id, "path": str(board.log(args.id)), "log": log[0] if log else ""})
    else:
        say(log[0].removesuffix("\n") if log else "No worker has run this task.")
