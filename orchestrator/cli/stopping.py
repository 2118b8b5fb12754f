"""The verbs that stop work and let it go on: stop, pause and resume."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Printout, Verbs, actor, board_of, change_each, warn_if_paused, warn_of
from orchestrator.cli.output import counted, named, one_line, say, say_json
from orchestrator.domain.problem import Remedy, UsageError
from orchestrator.home import DEFAULT_BOARD, Home

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.operations.stopping import OnBoard, Outcome


def register(verbs: Verbs) -> None:
    stop = verbs.add("stop", _stop, "end these tasks' runs and hold them; --all stops everything")
    stop.add_argument("ids", metavar="ID", nargs="*", help="a root stops with its whole plan")
    stop.add_argument("--all", action="store_true", help="end every run and pause automation, on every board and host")
    pause = verbs.add("pause", _pause, "let runs finish and start nothing new, on every board and host")
    pause.add_argument("ids", nargs="*", default=[], help=argparse.SUPPRESS)
    pause.set_defaults(all=False)
    for parser in (stop, pause):
        parser.add_argument("--reason", metavar="TEXT", default="", help="shown to whoever wonders why nothing runs")
    resume = verbs.add("resume", _resume, "end the pause, or let stopped tasks go on")
    resume.add_argument("ids", metavar="ID", nargs="*", help="only these tasks")


def _stop(args: argparse.Namespace) -> int:
    from orchestrator.operations.stopping import stop

    if args.all == bool(args.ids) and not (args.all and args.reason):
        raise UsageError("Give the ids of the tasks to stop, or --all to stop everything.")
    if args.all:
        return _pause(args)

    def change(board: "Board", task_id: str) -> Printout:
        stopped = stop(board, actor(), task_id, args.reason)
        lines = [f"Stopped {task_id}. To go on: triago resume {task_id}"]
        lines += [f"  ended the run of {named(task)}" for task in stopped]
        return lines, {"stopped": [task.id for task in stopped]}

    return change_each(args, args.ids, change)


def _pause(args: argparse.Namespace) -> int:
    from orchestrator.operations.stopping import pause

    if args.ids and not args.reason:
        raise UsageError("`pause` acts on every task.", Remedy("stop", rest="ID", purpose="To stop one"))
    # A reason that was typed without quotes arrives as several arguments.
    done = pause(Home.locate(), actor(), " ".join([args.reason, *args.ids]), stop_runs=args.all)
    where = "" if done.problems else " on every board"
    lines = [f"Automation is paused{where}. To go on: triago resume"] if done.is_recorded else []
    if args.all:
        lines += _listed(f"Ended {counted(len(done.stopped), 'run')}:", done.stopped)
    if done.leftovers:
        lines.append(f"Ended what runs had left running ({done.leftovers} in all).")
    lines += _listed("These runs go on. To end them: triago stop --all", done.running)
    warn_of(done.warnings)
    return _report(args, done, lines)


def _resume(args: argparse.Namespace) -> int:
    from orchestrator.operations.stopping import resume, resume_task

    def change(board: "Board", task_id: str) -> Printout:
        task = resume_task(board, actor(), task_id)
        return [f"Resumed {task.id} ({task.status})"], {"status": task.status}

    if args.ids:
        status = change_each(args, args.ids, change)
        warn_if_paused(board_of(args))
        return status
    done = resume(Home.locate(), actor())
    if done.is_still_paused:
        lines = ["Triago's own pause has ended." if done.was_paused else "Nothing was resumed."]
    else:
        lines = ["Automation goes on."] if done.was_paused else _listed("Resumed:", done.released)
    lines += _listed(
        "These were stopped one by one, and stay on hold. To let one go on: triago resume ID", done.still_stopped
    )
    return _report(args, done, lines or ["Nothing is paused or stopped."])


def _listed(heading: str, tasks: Sequence["OnBoard"]) -> list[str]:
    def line(task: "OnBoard") -> str:
        return f"  {one_line(task.title)} ({task.task_id}{'' if task.board == DEFAULT_BOARD else f' on {task.board}'})"

    return [heading, *map(line, tasks)] if tasks else []


def _report(args: argparse.Namespace, done: "Outcome", lines: list[str]) -> int:
    if args.json:
        say_json(done.json())
    else:
        say("\n".join(lines))
    warn_of(done.problems)
    return 1 if done.problems else 0
