"""What has been happening on a board: what models and agents have cost, a task's log, and counts of tasks."""

import codecs
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from typing import IO, Any, TypeVar

from orchestrator.board.board import Board
from orchestrator.board.bounds import AgentSpending
from orchestrator.domain.plan import Call
from orchestrator.domain.run import RunUsage
from orchestrator.domain.task import Status
from orchestrator.llm.ledger import Tally, price
from orchestrator.store.plans import Charge
from orchestrator.store.store import Store

T = TypeVar("T")
# Every time zone's midnight falls on a quarter hour.
_QUARTER_HOUR = 900


def cost_report(boards: Sequence[Board], since: int) -> dict[str, Any]:
    own: list[Charge] = []
    restored: list[list[tuple[Hashable, Charge]]] = []
    titles: dict[str | None, str] = {}
    for board in boards:
        with board.read() as store:
            own += store.calls.charges(since)
            # A call is known by what is recorded as it begins, because an export may catch it before its reply.
            restored.append([((one[0], was_id, *one[2:5]), one) for one, was_id in store.calls.restored_charges(since)])
            titles.update(store.calls.titles(since))
    copies = _without_copies((one[:5] for one in own), restored)
    charges = sorted([*own, *copies], key=lambda one: one[0]) if any(restored) else own

    @cache
    def day_of(quarter: int) -> str:
        return time.strftime("%Y-%m-%d", time.localtime(quarter * _QUARTER_HOUR))

    cards: defaultdict[str | None, Tally] = defaultdict(Tally)
    model_days: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)
    for at, task_id, model, _, _, outcome, prompt, cached, output, usd, is_priced in charges:
        amount = price(model, outcome, at, prompt, cached, output, usd, is_priced=bool(is_priced))
        cards[task_id].add(amount, prompt, output)
        model_days[model, day_of(at // _QUARTER_HOUR)].add(amount, prompt, output)
    total = Tally()
    models: defaultdict[str, Tally] = defaultdict(Tally)
    days: defaultdict[str, Tally] = defaultdict(Tally)
    for (model, day), part in model_days.items():
        for tally in (total, models[model], days[day]):
            tally.include(part)
    agents = _agents_report(boards, since)
    return total.json() | {
        "agents": agents,
        # All that is known to have been billed.
        "total_usd": round(total.known_usd + (agents["billed_usd"] or 0), 8),
        "by_card": [{"task_id": one, **tally.json(), "title": titles.get(one)} for one, tally in cards.items()],
        "by_model": [{"model": model, **tally.json()} for model, tally in models.items()],
        "by_day": [{"day": day, **days[day].json()} for day in sorted(days)],
    }


def call_json(store: Store, call: Call) -> dict[str, Any]:
    request, reply = store.calls.transcript(call.id)
    return asdict(call) | {"request": request, "reply": reply}


def _agents_report(boards: Sequence[Board], since: int) -> dict[str, Any]:
    """A plan's figure includes its subtasks'. A run that a restore copied is counted once."""
    runs: list[RunUsage] = []
    restored: list[list[tuple[Hashable, RunUsage]]] = []
    roots: dict[str, str] = {}
    titles: dict[str, str] = {}
    for board in boards:
        with board.read() as store:
            own = store.usage.since(since)
            runs += [run for run in own if not run.restored]
            restored.append([(_likeness(run), run) for run in own if run.restored])
            roots |= {run.task_id: run.root_id for run in own if run.root_id} | (store.parts.all_roots() if own else {})
            ids = {one for run in own for one in (run.task_id, _top(roots, run.task_id))}
            titles |= store.tasks.titles_of(ids)
    runs = [*runs, *_without_copies(map(_likeness, runs), restored)]

    def grouped(name: str, key_of: Callable[[RunUsage], str | None]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for run in runs:
            groups[key_of(run)].append(run)
        rows = [{name: key, **vars(AgentSpending.of(group))} for key, group in groups.items() if key]
        return [row | {"title": titles.get(row[name])} for row in rows] if name == "task_id" else rows

    plans = set(roots.values())
    return vars(AgentSpending.of(runs)) | {
        "by_card": grouped("task_id", lambda run: run.task_id),
        "by_plan": grouped("task_id", lambda run: top if (top := _top(roots, run.task_id)) in plans else None),
        "by_model": grouped("model", lambda run: ":".join(filter(None, [run.lane, run.model]))),
        "by_day": grouped("day", lambda run: time.strftime("%Y-%m-%d", time.localtime(run.created_at))),
    }


def _top(roots: dict[str, str], task_id: str) -> str:
    seen = {task_id}
    while (root_id := roots.get(task_id)) and root_id not in seen:
        seen.add(task_id := root_id)
    return task_id


def _likeness(run: RunUsage) -> tuple[object, ...]:
    """What a copy has in common with its run. A restore may give the task and the run new ids."""
    return run.created_at, run.profile, run.conversation, run.input_tokens, run.output_tokens, run.usd


def _without_copies(own: Iterable[Hashable], restored: Iterable[Iterable[tuple[Hashable, T]]]) -> Iterator[T]:
    """The restored records that are counted nowhere else: neither where they were made, nor on an earlier board.

    Each comes with its likeness, which it shares with its copies. Several records may be alike, so they are counted.
    """
    counted = Counter(own)
    for board in restored:
        here: Counter[Hashable] = Counter()
        for likeness, record in board:
            here[likeness] += 1
            if here[likeness] > counted[likeness]:
                counted[likeness] += 1
                yield record


_PIECE_BYTES = 64 * 1024
# An agent's record is one line, and cannot be read in parts.
_LONGEST_LINE_BYTES = 4 * 1024 * 1024


def pieces_of(log: IO[bytes], tail: int | None, *, raw: bool) -> Iterator[str]:
    """The text a piece at a time, since a log that another program wrote can be larger than memory.

    `tail` keeps only that many bytes from the end of the text.
    """
    with log:
        size = log.seek(0, os.SEEK_END)
        # A transcript is much shorter than the records that it is made from.
        log.seek(0 if tail is None else max(0, size - tail - (0 if raw else _LONGEST_LINE_BYTES)))
        if raw:
            yield from _decoded(iter(lambda: log.read(_PIECE_BYTES), b""))
            return
        from orchestrator.agents.command import transcript

        lines = transcript(_decoded(iter(lambda: log.readline(_LONGEST_LINE_BYTES), b"")))
        if tail is None:
            yield from filter(None, lines)
        elif tail:
            yield "".join(lines).encode(errors="replace")[-tail:].decode(errors="replace")


def _decoded(pieces: Iterator[bytes]) -> Iterator[str]:
    held = ""
    for text in codecs.iterdecode(pieces, "utf-8", "replace"):
        # A carriage return is escaped unless a newline follows, which may be in the next piece.
        piece, held = (held + text).removesuffix("\r"), "\r" * text.endswith("\r")
        yield piece
    if held:
        yield held


def stats(store: Store) -> dict[str, Any]:
    oldest = store.tasks.oldest_ready()
    return {
        "by_status": {status: n for status, n in store.tasks.count_by_status().items() if status != Status.ARCHIVED},
        "by_assignee": _by_assignee(store),
        "oldest_ready_age_seconds": None if oldest is None else store.now() - oldest,
        "now": store.now(),
    }


def assignees(store: Store, on_disk: Collection[str]) -> list[dict[str, Any]]:
    counts = _by_assignee(store)
    return [
        {"name": name, "on_disk": name in on_disk, "counts": counts.get(name, {})}
        for name in sorted({*counts, *on_disk})
    ]


def _by_assignee(store: Store) -> dict[str, dict[str, int]]:
    counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for assignee, status, count in store.tasks.count_by_assignee():
        counts[assignee][status] = count
    return dict(counts)
