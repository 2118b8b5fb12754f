"""What a subscriber to a whole board is told: all that is new to them, in one message.

It compares the board's present state with what the subscriber has been told, and follows no events. So nothing is lost
while no dispatcher runs, and what was settled meanwhile is never sent.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256

from orchestrator.board.board import Board
from orchestrator.domain.problem import Remedy
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task
from orchestrator.domain.wait import WaitKind
from orchestrator.home import DEFAULT_BOARD
from orchestrator.notify.messages import defused, one_line
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.store.subscriptions import WHOLE_BOARD, Address, Subscription, Told

# The pause between two messages doubles while news keeps coming, and is short again after a quiet time.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _QUIET_SECONDS = 5, 300, 600
# What has gone is remembered for this long, so that trouble which comes and goes is told once.
_REMEMBERED_SECONDS = 3600
# For each part of a message. Discord's limit for the whole is 2,000.
_NEEDS_CHARACTERS, _LANDED_CHARACTERS = 1100, 500
# This many cards with one reason are told as one.
_FEWEST_GROUPED = 3
READY_TO_MERGE = "ready_to_merge"
# A subscription to the task itself tells of these.
_TOLD_TO_FOLLOWERS = {
    *(WaitKind.GAVE_UP, WaitKind.ASKED, WaitKind.BLOCKED, WaitKind.REVIEW, WaitKind.PROPOSAL),
    *(WaitKind.QUESTIONS, WaitKind.PARKED, WaitKind.LIMIT, READY_TO_MERGE),
}


@frozen
class News:
    """One thing that needs a person, or has landed."""

    # From `key_of`. It stays the same for as long as this is the same occasion.
    key: str
    detail: str
    task_id: str = ""
    title: str = ""
    command: str = ""
    code: str = ""
    has_landed: bool = False


# Gives all of a board's news, told or not, with the most important first.
NewsSource = Callable[[Board, Store], Sequence[News]]


def key_of(*facts: object) -> str:
    return sha256(" ".join(map(str, facts)).encode(errors="replace")).hexdigest()[:16]


def start_from(store: Store, address: Address, news: Sequence[News]) -> None:
    """A new subscriber is told nothing of what is there already."""
    if store.board_subscriptions.told(address) is None:
        store.board_subscriptions.put_told(address, Told({one.key: None for one in news}))


def note_completion(store: Store, address: Address, task: Task) -> None:
    """Whoever was told that a task has completed is not told again that its work can be merged."""
    if told := store.board_subscriptions.told(address):
        items = told.items | {key_of(task.id, READY_TO_MERGE, task.completed_at): None}
        store.board_subscriptions.put_told(address, replace(told, items=items))


def can_be_told(store: Store, subscription: Subscription, now: float) -> bool:
    """While a message is unsent, later news gathers for the next one. So an outage ends in two messages at most."""
    told = store.board_subscriptions.told(subscription.address)
    return not store.outbox.has(subscription) and (told is None or now >= told.told_at + told.pause)


def is_behind(store: Store, subscription: Subscription, news: Sequence[News], now: float) -> bool:
    told = store.board_subscriptions.told(subscription.address)
    return told is None or _remembered(told, news, int(now)) != told.items


def tell(board: Board, store: Store, gate: Gate, subscription: Subscription, news: Sequence[News]) -> None:
    """Call it in a transaction, which then holds both the message and the record of what it tells."""
    address, now = subscription.address, store.now()
    start_from(store, address, news)
    if not (told := store.board_subscriptions.told(address)):
        return
    followed = {one.task_id for one in store.subscriptions.all() if one.address == address}
    fresh = [
        one
        for one in news
        if one.key not in told.items and not (one.task_id in followed and one.code in _TOLD_TO_FOLLOWERS)
    ]
    if fresh:
        store.outbox.add(replace(subscription, task_id=WHOLE_BOARD), _message(board, gate, fresh))
        was_quiet = now > told.told_at + told.pause + _QUIET_SECONDS
        pause = _FIRST_PAUSE_SECONDS if was_quiet else min(2 * told.pause, _LONGEST_PAUSE_SECONDS)
        told = replace(told, told_at=now, pause=pause)
    store.board_subscriptions.put_told(address, replace(told, items=_remembered(told, news, now)))


def _remembered(told: Told, news: Sequence[News], now: int) -> dict[str, int | None]:
    gone = {key: since or now for key, since in told.items.items()}
    kept: dict[str, int | None] = {key: since for key, since in gone.items() if now - since < _REMEMBERED_SECONDS}
    return kept | {one.key: None for one in news}


def _message(board: Board, gate: Gate, news: Sequence[News]) -> str:
    is_default = board.slug == DEFAULT_BOARD
    where = "" if is_default else f" on {board.slug}"
    status = Remedy("status" if is_default else f"status --board {board.slug}")
    parts = []
    for heading, has_landed, room in (
        ("? Needs you", False, _NEEDS_CHARACTERS),
        ("✓ Landed", True, _LANDED_CHARACTERS),
    ):
        if some := [one for one in news if one.has_landed == has_landed]:
            entries, left = _entries(gate, some, room)
            parts.append("\n".join([f"{heading}{where} ({len(some):,})", *entries]))
            parts[-1] += f"\nand {left:,} more: {status}" if left else ""
    return defused("\n\n".join(parts))


def _entries(gate: Gate, news: Sequence[News], room: int) -> tuple[list[str], int]:
    """As many entries as fit, and how many of `news` they leave out."""
    by_reason: dict[str, list[News]] = {}
    for one in news:
        by_reason.setdefault(one.key if one.has_landed else one.detail, []).append(one)
    entries: list[str] = []
    left = len(news)
    for one in news:
        alike = by_reason[one.key if one.has_landed else one.detail]
        is_grouped = len(alike) >= _FEWEST_GROUPED
        if is_grouped and one is not alike[0]:
            continue
        more = f" (and {len(alike) - 1:,} more, for the same reason)" if is_grouped else ""
        rows = [one_line(gate, text) for text in (f"{one.task_id} {one.title}", one.detail, one.command)]
        first, *rest = filter(None, rows)
        entry = "\n  ".join([f"- {first}{more}", *rest])
        # Making text safe for a chat lengthens it.
        room -= len(defused(entry)) + 1
        if room < 0 and entries:
            break
        entries.append(entry)
        left -= len(alike) if is_grouped else 1
    return entries, left
