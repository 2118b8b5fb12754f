"""The flags that describe a card, which several verbs share."""

import argparse
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import actor, duration, json_object, text_from

if TYPE_CHECKING:
    from orchestrator.operations.tasks import NewTask


def add_body_flags(parser: argparse.ArgumentParser) -> None:
    body = parser.add_mutually_exclusive_group()
    body.add_argument("--body", metavar="TEXT", help="the details; - reads standard input")
    body.add_argument("--body-file", metavar="PATH", help="read the details from a file")


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--result", metavar="TEXT", help="a short line on the task")
    parser.add_argument("--summary", metavar="TEXT", help="the handoff to later tasks; - reads standard input")
    parser.add_argument("--metadata", metavar="JSON", type=json_object, help="facts that go with the handoff")


def add_card_flags(parser: argparse.ArgumentParser) -> None:
    add_body_flags(parser)
    parser.add_argument("--assignee", metavar="PROFILE")
    parser.add_argument("--parent", metavar="ID", action="append", default=[], help="wait for this task (repeatable)")
    parser.add_argument("--tenant", metavar="NAME", help="a namespace for the task")
    parser.add_argument("--priority", metavar="N", type=int, default=0, help="higher goes first")
    parser.add_argument("--workspace", default="scratch", help="scratch (default), worktree, worktree:PATH or dir:PATH")
    parser.add_argument("--branch", metavar="NAME", help="the branch of a worktree workspace")
    parser.add_argument("--max-runtime", metavar="TIME", type=duration, help="for one run: 90, 30m, 2h, 1d")
    parser.add_argument("--max-retries", metavar="N", type=int, help="block the task at its Nth failure")
    parser.add_argument("--skill", metavar="NAME", action="append", default=[], help="for the worker (repeatable)")
    parser.add_argument("--tag", metavar="TAG", action="append", default=[], help="a label (repeatable)")
    parser.add_argument(
        "--check", metavar="CMD", default="", help="a shell command that must pass in its workspace before it is done"
    )
    parser.add_argument("--hold", action="store_true", help="keep it from all automation until `release`")
    parser.add_argument("--idempotency-key", metavar="KEY", help="reuse the unarchived task that has this key")
    add_workflow_flags(parser, "stored for other programs")


def add_workflow_flags(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--workflow-template-id", metavar="NAME", help=meaning)
    parser.add_argument("--step-key", metavar="KEY", dest="current_step_key", help=meaning)


def new_task(args: argparse.Namespace, title: str, *, triage: bool, created_by: str | None) -> "NewTask":
    from orchestrator.operations.tasks import NewTask

    return NewTask(
        title=title,
        body=text_from("body", args.body, args.body_file),
        assignee=args.assignee,
        parents=args.parent,
        tenant=args.tenant or None,
        priority=args.priority,
        triage=triage,
        workspace=args.workspace,
        branch=args.branch,
        idempotency_key=args.idempotency_key or None,
        max_runtime_seconds=args.max_runtime,
        max_retries=args.max_retries,
        skills=args.skill,
        tags=args.tag,
        created_by=created_by or actor().name,
        hold=args.hold,
        check=args.check,
        workflow_template_id=args.workflow_template_id,
        current_step_key=args.current_step_key,
    )
