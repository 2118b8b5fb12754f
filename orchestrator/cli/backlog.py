"""The verbs for a backlog: `triage`, which suggests what to do with each card, and `related`."""

import argparse
from typing import TYPE_CHECKING

from orchestrator.cli import investigating
from orchestrator.cli.arguments import (
    Verbs,
    actor,
    add_filter_flags,
    add_model_flag,
    at_least,
    board_of,
    filter_of,
    full_id,
    has_filter,
    say_result,
    warn_of,
)
from orchestrator.cli.output import ProgressLine, counted, cut, one_line, say, say_json, spent, table
from orchestrator.domain.problem import Remedy, UsageError

if TYPE_CHECKING:
    from orchestrator.operations.assessing import Assessed, Decided, Decisions, Triage

_TITLE_CHARACTERS = 70


def register(verbs: Verbs) -> None:
    triage = verbs.add("triage", _triage, "suggest what to do with each card; with no card, list the suggestions")
    triage.add_argument("ids", metavar="ID", nargs="*")
    triage.add_argument("--all", action="store_true", help="every card in triage, held or not")
    act = triage.add_mutually_exclusive_group()
    act.add_argument("--accept", action="store_true", help="make the suggested changes; --all closes no card")
    act.add_argument("--dismiss", action="store_true", help="drop the suggestions")
    act.add_argument("--start", action="store_true", help="release the accepted cards; a small one starts with no plan")
    act.add_argument("--duplicate-of", metavar="OTHER", help="archive the named cards as duplicates of this one")
    act.add_argument("--decline", metavar="REASON", help="archive the named cards, for this reason")
    act.add_argument("--no-model", action="store_true", help="spend nothing: only duplicates, tags and links")
    investigating.add_flags(triage, act)
    triage.add_argument("--fresh", action="store_true", help="pay for a card again although it has not changed")
    add_model_flag(triage)
    add_filter_flags(triage, with_status=False)

    related = verbs.add_for_task("related", _related, "list the cards and files that bear on a card")
    related.add_argument("--limit", metavar="N", type=at_least(1), default=10, help="of each (default: 10)")


def decided_lines(decided: "Decided", headline: str) -> list[str]:
    details = [*decided.changed, *(f"unchanged: {text}" for text in decided.kept)]
    return [f"{headline} {decided.task.id}  {one_line(decided.task.title)}", *(f"  {text}" for text in details)]


def _triage(args: argparse.Namespace) -> int:
    closes = args.duplicate_of is not None or args.decline is not None
    decides = closes or args.accept or args.dismiss or args.start
    if args.ids and (args.all or has_filter(args)):
        raise UsageError("Give ids, or --all with any filters, but not both.")
    investigating.check_flags(args)
    if args.investigate:
        return investigating.investigate(args)
    if args.drop_test:
        return investigating.drop_tests(args)
    if (args.model or args.fresh) and (decides or not (args.ids or args.all)):
        raise UsageError("--model and --fresh are for assessing.", Remedy("triage", rest="--all", purpose="To assess"))
    if args.model and args.no_model:
        raise UsageError("Give --model or --no-model, not both.")
    if closes and not args.ids:
        raise UsageError("Name each card to close.")
    if decides and not (args.ids or args.all):
        raise UsageError("Name the cards, or give --all.")
    if args.start:
        return _start(args)
    return _close(args) if closes else _decide(args) if decides else _assess(args)


def _assess(args: argparse.Namespace) -> int:
    from orchestrator.operations.assessing import AssessRequest, assess, suggestions

    board, asks = board_of(args), bool(args.ids or args.all)
    if asks:
        request = AssessRequest(args.ids or None, filter_of(args), args.model, not args.no_model, args.fresh)
        with ProgressLine() as progress:
            result = assess(board, actor(), request, progress)
    else:
        result = suggestions(board, filter_of(args))
    warn_of(dict.fromkeys([*result.refused.values(), *filter(None, (card.error for card in result.cards))]))
    if args.json:
        say_json(result.json())
        return int(not result.ok)
    if result.cards:
        say(f"{_table(result.cards)}\n")
        say("\n".join(_next_steps(result, lacks_model=asks and not (result.model or args.no_model))))
    elif not result.refused:
        say(
            "No cards are waiting for triage."
            if asks
            else "No suggestions are waiting. To get some: triago triage --all"
        )
    if result.decided:
        say(f"Left out: {counted(result.decided, 'card')} that you decided on. --fresh takes those too.")
    if result.calls:
        say(f"{spent(result.calls)}.")
    return int(not result.ok)


def _table(cards: "list[Assessed]") -> str:
    """A row for each card, with its reason, questions and links under it."""
    rows = [["ID", "VERDICT", "PRIORITY", "SIZE", "ASSIGNEE", "TITLE"], *map(_row, cards)]
    heading, *lines = table(rows).split("\n")
    indent = " " * heading.index("VERDICT")
    blocks = [
        [line, *(indent + one_line(text) for text in _remarks(card))] for line, card in zip(lines, cards, strict=True)
    ]
    return "\n".join([heading, *(line for block in blocks for line in block)])


def _row(card: "Assessed") -> list[str]:
    task, found = card.task, card.assessment

    def suggested(now: object, new: object) -> str:
        return str(now) if new in (None, now) else f"-> {new}"

    size = ", ".join(filter(None, [found.size, "split" if found.split else ""]))
    verdict = (found.verdict or "-").replace("_", " ")
    return [
        task.id,
        verdict,
        suggested(task.priority, found.priority),
        size or "-",
        suggested(task.assignee or "-", found.assignee),
        cut(task.title, _TITLE_CHARACTERS),
    ]


def _remarks(card: "Assessed") -> list[str]:
    found = card.assessment
    links = {"duplicate of": filter(None, [found.duplicate_of]), "waits for": found.waits_for, "blocks": found.blocks}
    remarks = [
        found.reason,
        *found.citations,
        *(f"? {question}" for question in found.questions),
        *(f"-> {how} {other}  {card.titles.get(other, '')}" for how, others in links.items() for other in others),
        f"-> tags: {', '.join(found.tags)}" if found.tags else "",
        "" if card.state == "suggested" else f"This was {card.state}.",
        "The card has changed since, so assess it again." if card.is_outdated else "",
        "The model gave no opinion on this card." if card.error or found.lacks_opinion else "",
    ]
    return list(filter(None, remarks))


def _next_steps(result: "Triage", *, lacks_model: bool) -> list[str]:
    lines = []
    if lacks_model:
        lines.append(
            "No model is set, so these come from the board alone. For more: triago config set model PROVIDER:NAME"
        )
    if waiting := [card for card in result.cards if card.state == "suggested"]:
        lines.append("No card has changed. To go on: triago triage --accept ID... | --all, or --dismiss")
    if closing := sum(card.assessment.closes for card in waiting):
        lines.append(f"{counted(closing, 'card')} would be closed. --all leaves those for you to name.")
    return lines


def _decide(args: argparse.Namespace) -> int:
    from orchestrator.operations.assessing import decide

    result = decide(board_of(args), actor(), args.ids or None, filter_of(args), accept=args.accept)
    status = _report(args, result, "Accepted" if args.accept else "Dismissed")
    if args.accept and args.all and result.done and not args.json:
        say("To start the accepted cards: triago triage --start --all")
    return status


def _start(args: argparse.Namespace) -> int:
    from orchestrator.operations.assessing import accepted, start

    board, nothing = board_of(args), "No accepted card waits to be started."
    if not args.dry_run:
        return _report(args, start(board, actor(), args.ids or None, filter_of(args)), "Released", nothing)
    cards = [one for one in accepted(board, filter_of(args)) if args.all or one.task.id in args.ids]
    rows = [
        [one.task.id, str(one.task.priority), "after a plan" if one.why_planned else "as it is", one.task.title]
        for one in cards
    ]
    text = table([["ID", "PRIORITY", "STARTS", "TITLE"], *rows]) if rows else nothing
    say_result(args, {"cards": [one.json() for one in cards]}, text)
    return 0


def _close(args: argparse.Namespace) -> int:
    from orchestrator.operations.assessing import close

    original = None if args.duplicate_of is None else full_id(args, args.duplicate_of)
    return _report(args, close(board_of(args), actor(), args.ids, original, args.decline or ""), "Closed")


def _report(
    args: argparse.Namespace, result: "Decisions", headline: str, nothing: str = "No suggestions are waiting."
) -> int:
    warn_of(result.refused.values())
    lines = [line for decided in result.done for line in decided_lines(decided, headline)]
    if result.to_name:
        cards, ids = counted(len(result.to_name), "card"), " ".join(result.to_name)
        lines.append(f"Left for you to name: {cards} to close. To do that: triago triage --accept {ids}")
    if result.to_assess:
        cards, ids = counted(len(result.to_assess), "card"), " ".join(result.to_assess)
        lines.append(f"Passed over: {cards} on which the model gave no opinion. To ask it again: triago triage {ids}")
    if lines or args.json or not result.refused:
        say_result(args, result.json(), "\n".join(lines) or nothing)
    return int(bool(result.refused))


def _related(args: argparse.Namespace) -> None:
    from orchestrator.operations.assessing import related_json

    found = related_json(board_of(args), args.id, args.limit)
    rows = [
        [card["id"], card["status"], card["title"] + ("  (likely duplicate)" if card["likely_duplicate"] else "")]
        for card in found["cards"]
    ]
    files = "".join(f"\n  {one_line(file['path'])}" for file in found["files"])
    say_result(args, found, (table(rows) or "No related cards.") + (files and f"\n\nFiles{files}"))
