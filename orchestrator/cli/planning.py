"""plan, decompose and specify: asking a model about cards, printing each plan, and asking whether to run it."""

import argparse
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import (
    Verbs,
    actor,
    add_card_flags,
    add_model_flag,
    add_worker_model_flag,
    at_least,
    board_of,
    new_task,
    text_from,
    warn_of,
)
from orchestrator.cli.output import ProgressLine, ask, counted, named, say, say_card, say_json, spent, warn
from orchestrator.cli.setup import board_for_idea
from orchestrator.domain.plan import PlanState, StoredPlan
from orchestrator.domain.problem import InvalidInput, Problem, Remedy, TriagoError, UsageError
from orchestrator.domain.wait import WaitKind
from orchestrator.limits import DEFAULT_DEPTH
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.operations.planning import Outcome, PlanRequest

_NOT_PLAIN_TEXT = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".pages")


def register(verbs: Verbs) -> None:
    plan = verbs.add("plan", _plan, "make a card from an idea or a document, and decompose it")
    plan.add_argument(
        "idea", help="a requirements document's path, or text whose first line is the title; - reads standard input"
    )
    plan.add_argument("-y", "--yes", action="store_true", help="do not ask; a risky plan or a tree still waits")
    again = plan.add_mutually_exclusive_group()
    again.add_argument("--fresh", action="store_true", help="plan all of a document, even if it was planned before")
    again.add_argument("--against", metavar="ID", help="plan how a document differs from this card's")
    add_card_flags(plan)
    add_worker_model_flag(plan, "--worker-model", "subtasks inherit it")
    parsers = [plan]
    for verb, summary in (
        ("decompose", "split a triage card, or a subtask that has not started, into routed tasks"),
        ("specify", "rewrite a triage card as one task's spec"),
    ):
        parser = verbs.add(verb, _triage, summary)
        parser.set_defaults(verb=verb)
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument("id", nargs="?", metavar="ID")
        which.add_argument("--all", action="store_true", help="every card in triage, up to 8 at once")
        parser.add_argument("--include-held", action="store_true", help="with --all: held cards too")
        parser.add_argument("--tenant", metavar="NAME", help="only this tenant's cards")
        parsers.append(parser)
    for parser in parsers:
        parser.add_argument(
            "--author", metavar="NAME", help="recorded on what is written (default: the active profile)"
        )
        parser.add_argument("--preview", action="store_true", help="store a proposal, to approve, revise or reject")
        add_model_flag(parser)
        parser.set_defaults(depth=None)
    for parser in parsers[:2]:
        levels = f"plan epics down to this many levels, at one request each (default: {DEFAULT_DEPTH})"
        parser.add_argument("--depth", metavar="N", type=at_least(1), help=levels)


def _plan(args: argparse.Namespace) -> int:
    from orchestrator.operations.documents import Given, submit_idea
    from orchestrator.operations.planning import Outcome, PlanRequest

    if args.idea == "-" and "-" in (args.body, args.body_file):
        raise UsageError("Only one of the idea and the body can come from standard input.")
    is_local = getattr(args, "may_read_files", False)
    document = document_at(args.idea) if is_local else None
    path, idea = document or (None, text_from("idea", args.idea, None) or "")
    new = replace(new_task(args, "", triage=True, created_by=args.author), document=path.name if path else None)
    # A person's own key asks for a card of its own. A chat gives every message a key.
    fresh = args.fresh or bool(is_local and new.idempotency_key and not args.against)
    given = Given(source=str(path.resolve()) if path else None, fresh=fresh, against=args.against)
    is_on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    asks = is_on_terminal and not (args.yes or args.json or args.preview)
    board = board_for_idea(args, may_ask=is_on_terminal and not (args.yes or args.json))
    request = PlanRequest("decompose", args.model, args.author, preview=asks or args.preview, depth=args.depth)
    made = submit_idea(board, actor(), idea, new, request, given)
    request = made.request(replace(request, confirmed=args.yes))
    warn_of(made.warnings)
    task, terminal = made.task, Terminal(board, args, asks=asks, more_json=made.news_json)
    if made.news and not args.json:
        say(f"{made.news}\n" if made.verb else made.news)
    if made.verb is None:
        if args.json:
            say_json(made.unplanned.json() | made.news_json, one_line=True)
        return 0
    if task.status != "triage" and made.verb == "decompose":
        with board.read() as store:
            child_ids = [subtask.id for subtask in store.parts.subtasks(task.id)]
        terminal.report(Outcome("decompose", task.id, True, "already planned under this idempotency key", child_ids))
        return 0
    try:
        return terminal.plan_with_user(task.id, request) if asks else terminal.plan([task.id], request)
    finally:
        with board.read() as store:
            saved = store.tasks.find(task.id)
            if saved and saved.status == "triage" and not store.plans.proposal(task.id):
                warn(f"The idea is kept as {task.id}, in triage. To plan it: triago decompose {task.id}")
            elif made.verb == "replan" and store.editions.differences(task.id, only_unplanned=True):
                warn(f"{task.id} has the new text, but its plan is as it was. To change it: triago replan {task.id}")


def _triage(args: argparse.Namespace) -> int:
    from orchestrator.operations.planning import Outcome, PlanRequest, cards_to_plan

    board, request = board_of(args), PlanRequest(args.verb, args.model, args.author, args.preview, depth=args.depth)
    if not args.all:
        with board.read() as store:
            task = store.tasks.find(args.id)
        if task and args.tenant not in (None, task.tenant):
            Terminal(board, args).report(Outcome(args.verb, args.id, False, f"task is not in tenant '{args.tenant}'"))
            return 1
        return Terminal(board, args).plan([args.id], request)
    ids, passed_over = cards_to_plan(board, args.tenant, include_held=args.include_held)
    for why, count in passed_over.items():
        warn(f"Passed over {counted(count, 'card')} {why}.")
    if ids:
        return Terminal(board, args, is_brief=True).plan(ids, request)
    if args.json:
        say_json({"specified" if args.verb == "specify" else "decomposed": 0, "total": 0}, one_line=True)
    else:
        say("No cards are waiting for a plan.")
    return 0


def document_at(idea: str) -> tuple[Path, str] | None:
    """The path and the text of the file that an idea names. None if the idea is only words."""
    from orchestrator.credentials import KEY_FILE_TEXT
    from orchestrator.operations.planning import DOCUMENT_SUFFIX, looks_like_file

    # Unlike Path's methods, these take any text, such as an idea that is too long to be a file's name.
    name = os.path.expanduser(idea.strip())  # noqa: PTH111
    # A file's own name may end in a space.
    name = idea if os.path.isfile(idea) else name  # noqa: PTH113
    exists, is_folder = os.path.exists(name), os.path.isdir(name)  # noqa: PTH110, PTH112
    is_in_folder = DOCUMENT_SUFFIX.search(name) and os.path.isdir(os.path.dirname(name).rstrip("/"))  # noqa: PTH112, PTH120
    if idea == "-" or not ((exists and not is_folder) or is_in_folder or looks_like_file(idea)):
        return None
    if not exists or is_folder:
        problem = f"{idea} is a folder" if is_folder else f"There is no file {idea}"
        raise InvalidInput(f"{problem}, so nothing was planned. Name a document, or give the idea as a sentence.")
    path = Path(name)
    if secret := _secret_name(path):
        raise InvalidInput(f"{idea} was not read, because '{secret}' is named like a secret.")
    if path.suffix.lower() in _NOT_PLAIN_TEXT:
        raise InvalidInput(f"{idea} is not plain text. Save it as Markdown or as text.")
    if not (text := text_from("document", None, name) or "").strip():
        raise InvalidInput(f"{idea} is empty.")
    if KEY_FILE_TEXT.search(text):
        raise InvalidInput(f"{idea} holds a key or a certificate, so it was not used.")
    return path, text


def _secret_name(path: Path) -> str | None:
    """The first name like a secret's on the way to a file, through every link. The folder that we are in is exempt."""
    from orchestrator.credentials import SECRET_FILE

    steps = [path]
    while steps[-1].is_symlink():
        steps.append(steps[-1].parent / steps[-1].readlink())
    names = (name for step in [*steps, path.resolve()] for name in Path(os.path.relpath(step)).parts)
    return next(filter(SECRET_FILE.fullmatch, names), None)


@dataclass
class Terminal:
    """Plans cards, prints what became of each, and lets the user decide on a proposal."""

    board: "Board"
    args: argparse.Namespace
    # Whether each card gets only one line.
    is_brief: bool = False
    # Whether a question follows each proposal, in place of the commands that would answer it.
    asks: bool = False
    # The last proposal that was printed, so that the user approves exactly the revision that they saw.
    shown: StoredPlan | None = None
    # What to add to each outcome's JSON.
    more_json: dict[str, str] = field(default_factory=dict)

    def plan(self, ids: list[str], request: "PlanRequest") -> int:
        """Plans the cards with a progress line, prints each outcome as it comes, and returns the exit status."""
        from orchestrator.operations.planning import Outcome, plan_each

        def print_outcome(outcome: Outcome) -> None:
            with progress.finishing_one():
                self.report(outcome)

        try:
            with ProgressLine(len(ids)) as progress:
                outcomes = plan_each(self.board, actor(), ids, request, progress, on_outcome=print_outcome)
        except (TriagoError, HomeFileError) as error:
            if isinstance(error, UsageError) or not self.args.json:
                raise
            # A script that reads JSON expects a line for each card.
            for task_id in ids:
                self.report(Outcome(request.verb, task_id, False, str(error)))
            return 1
        failed = sum(not outcome.ok for outcome in outcomes)
        if not self.args.json:
            if self.is_brief:
                say(f"{len(ids) - failed} of {len(ids)} done" + (f", {failed} failed." if failed else "."))
            if calls := [call for outcome in outcomes for call in outcome.calls]:
                say(f"{spent(calls)}.")
        return 1 if failed else 0

    def plan_with_user(self, task_id: str, request: "PlanRequest") -> int:
        from orchestrator.cli.plan_view import next_steps
        from orchestrator.operations import comments, steering

        answered = None
        while self.plan([task_id], request):
            with self.board.read() as store:
                asked = store.plans.in_state(task_id, PlanState.ASKED)
            if not (asked and asked != answered and (answer := ask("Your answer (or nothing, for later): "))):
                return 1
            comments.comment(self.board, actor(), task_id, answer)
            answered = asked
        while stored := self.shown:
            choice = ask("Run this plan? [y]es, [n]o, [e]dit, [r]evise, or nothing to decide later: ").lower()
            if choice in ("y", "yes"):
                self.report(steering.approve(self.board, actor(), task_id, stored.revision))
                break
            if choice in ("n", "no"):
                steering.reject(self.board, actor(), task_id, stored.revision)
                say("Rejected. The card is held.")
                break
            if choice in ("e", "edit", "r", "revise"):
                self._change(stored, in_editor=choice.startswith("e"))
            elif not choice:
                say(next_steps(stored))
                break
        return 0

    def _change(self, stored: StoredPlan, *, in_editor: bool) -> None:
        try:
            if in_editor:
                self.edit(stored)
            elif feedback := ask("What should change? "):
                self.ask_again(stored.task_id, feedback)
        except InvalidInput as error:
            warn(f"triago: {error}")

    def ask_again(self, task_id: str, feedback: str) -> int:
        from orchestrator.operations.planning import revision_request

        request = revision_request(self.board, actor(), task_id, feedback)
        return self.plan([task_id], replace(request, model=self.args.model, author=self.args.author))

    def edit(self, stored: StoredPlan) -> None:
        """Opens the plan in the user's editor. If they change it, their version becomes the card's proposal."""
        import shlex
        import subprocess
        import tempfile

        from orchestrator.cli.plan_view import as_yaml, from_yaml
        from orchestrator.operations.planning import waiting_outcome
        from orchestrator.operations.steering import write_plan
        from profiles.yaml_file import read_text

        descriptor, name = tempfile.mkstemp(prefix=f"triago-plan-{stored.revision}-", suffix=".yaml")
        path, before = Path(name), as_yaml(stored)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(before)
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        try:
            # The command goes through the shell, as in git, because $EDITOR may hold arguments: `code --wait`.
            if subprocess.run(f"{editor} {shlex.quote(name)}", shell=True, check=False).returncode:
                raise InvalidInput(f"The editor ({editor}) failed.")
            if (text := read_text(path)) != before:
                stored = write_plan(self.board, actor(), stored.task_id, from_yaml(text, name), stored.revision)
        except (TriagoError, HomeFileError) as error:
            raise InvalidInput(
                error, Remedy("revise", (stored.task_id,), f"--file {path}", "Your edit is kept")
            ) from None
        path.unlink()
        self.report(waiting_outcome(stored))

    def report(self, outcome: "Outcome") -> None:
        """Prints what became of one card."""
        from orchestrator.board.details import detail
        from orchestrator.board.situation import Situation
        from orchestrator.board.waits import HOLDS, waits_of
        from orchestrator.cli.plan_view import headline, next_steps, planned, proposal

        if not outcome.ok:
            if self.args.json:
                say_json(outcome.json() | self.more_json, one_line=True)
            else:
                problem = Problem("", outcome.reason, outcome.error.problem.remedies if outcome.error else ())
                warn(f"triago: cannot {outcome.verb} {outcome.task_id}: {problem}")
            return
        with self.board.read() as store:
            card, changes = detail(store, outcome.task_id), None
            waits = list(waits_of(Situation(self.board, store), card.task, {*HOLDS, WaitKind.NO_ASSIGNEE}))
            if outcome.proposal:
                from orchestrator.views.card import changes as changes_in

                changes = changes_in(store, outcome.proposal)
        notes = [f"Note: {note}" for note in outcome.notes]
        if self.args.json:
            say_json(outcome.json() | self.more_json | ({} if changes is None else {"changes": changes}), one_line=True)
        elif self.is_brief:
            say("\n".join([f"{named(card.task)}: {outcome.reason}", *notes]))
        elif outcome.proposal:
            say_card(f"{headline(card.task)}\n{proposal(outcome.proposal)}\n")
            if card.similar_plans:
                say(f"{card.similar_plans}\n")
            if changes is not None:
                say("\n".join(["What changes:", *(changes or ["nothing"]), ""]))
            if not self.asks:
                say(next_steps(outcome.proposal))
            self.shown = outcome.proposal
        else:
            say_card("\n".join([planned(card, waits), *notes, ""]))
