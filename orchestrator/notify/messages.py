"""The text that a subscriber is sent about an event.

Text from the board is made safe for a chat first, so that it pings nobody, attaches no file and reveals no secret.
"""

import json
import re
from contextlib import suppress
from functools import partial

from orchestrator.board.board import Board
from orchestrator.board.bounds import LIMIT_REACHED
from orchestrator.board.card import current_retry_state
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Event, Status, Task
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.notify.addresses import saved_urls
from orchestrator.secrecy.gate import Gate
from orchestrator.secrecy.known import Known
from orchestrator.store.store import Store
from orchestrator.workspaces.outgoing import gate_for

# Hermes's gateway also reports these events.
RUN_ENDINGS = ("completed", "blocked", "gave_up", "crashed", "timed_out", "review_requested")
# These events need a person to act. Hermes does not know them.
PLANNING_EVENTS = ("proposed", "questions_asked", "triage_parked", LIMIT_REACHED)
_LINE_CHARACTERS = 300
# Discord's limit is 2,000.
_MIDDLE_CHARACTERS = 1200

_INVISIBLE_SPACE = "\u200b"
# Each match is the first character of something that a chat would act on.
_ACTIVE = re.compile(
    r"""(?<![\w/])@(?=[\w&!]) | @(?=(?i:everyone|here|room|channel|all)\b)  # mentions
    | <(?=[!@\#/a-zA-Z])                                                    # Slack's and Discord's, and HTML
    | \](?=\()                                                              # a link that hides its address
    | `(?=``)                                                               # the end of our code block
    | (?i:M(?=EDIA:)) | \[(?=\[[a-z]+_\w+\]\])                              # Hermes's orders to attach a file""",
    re.VERBOSE,
)
_ACTIVE_IN_JSON = re.compile(r"[@<`]|(?i:M(?=EDIA:))|\](?=\()|\[(?=\[[a-z]+_\w+\]\])")


def message_for(board: Board, store: Store, gate: Gate, task: Task, event: Event) -> str | None:
    """The message about an event, or None if later events have made it out of date."""
    command = "/triago" if board.slug == DEFAULT_BOARD else f"/triago --board {board.slug}"
    told = _run_ending(store, task, event, command) or _planning_event(store, task, event, command)
    if told is None:
        return None
    headline, details, next_step = told
    root = store.parts.root(task.id)
    part_of = f"Part of {root.id}: {root.title}" if root else ""
    line = partial(one_line, gate)
    middle = _cut("\n".join(filter(None, map(line, [*details, part_of]))), _MIDDLE_CHARACTERS)
    return defused("\n".join(filter(None, [line(f"{headline}: {task.title}"), middle, next_step])))


def one_line(gate: Gate, text: str) -> str:
    # Secrets are removed before the line is shortened. Half of a key would not be recognised.
    return _cut(" ".join(gate.mask(text).split()), _LINE_CHARACTERS)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _run_ending(store: Store, task: Task, event: Event, command: str) -> tuple[str, list[str], str] | None:
    is_blocked = task.status == Status.BLOCKED
    unblock = f'To go on: {command} unblock {task.id} --reason "your answer"' if is_blocked else ""
    run = store.runs.find(event.run_id)
    # A check or a judge may have taken the completion back.
    if event.kind == "completed" and (run is None or run.outcome == "completed"):
        summary = (run and run.summary) or event.text("summary") or task.result or ""
        by = f" by {task.assignee}" if task.assignee else ""
        return f"✓ {task.id} completed{by}", [summary.strip().partition("\n")[0]], ""
    request = store.events.review_request(task.id) if task.status == Status.REVIEW else None
    if request and request.stands and request.event_id == event.id:
        send_back = f'Send it back: {command} request-changes {task.id} "what to change"'
        steps = f"Accept it: {command} complete {task.id}\n{send_back}"
        return f"? {task.id} awaits review", [event.text("summary")], steps
    # Giving up records a `blocked` event too. One message is enough for both.
    block = store.events.last_block(task.id)
    if event.kind == "blocked" and block and block.gave_up and block.event_id == event.id + 1:
        return None
    return {
        "blocked": (f"⏸ {task.id} is blocked", [event.text("reason")], unblock),
        "gave_up": (f"✖ {task.id} gave up", [event.text("error")], unblock),
        "crashed": (f"✖ {task.id} crashed", [(run and run.error) or ""], ""),
        "timed_out": (f"⏱ {task.id} timed out", [(run and run.error) or ""], ""),
    }.get(event.kind)


def _planning_event(store: Store, task: Task, event: Event, command: str) -> tuple[str, list[str], str] | None:
    if event.kind not in PLANNING_EVENTS:
        return None
    if event.kind == LIMIT_REACHED:
        told = f"⏸ {task.id} has passed a limit", [event.text("reason")], f"To go on: {command} release {task.id}"
        return told if store.holds.has(task.id) else None
    if event.kind == "proposed":
        stored = store.plans.proposal(task.id)
        if stored is None:
            return None
        tasks = [f"- {one['title']} ({one['assignee'] or 'unassigned'})" for one in json.loads(stored.content)["tasks"]]
        which = f"{task.id} --revision {stored.revision}"
        steps = f"Read it: {command} history {which}\nRun it: {command} approve {which}"
        return (
            f"? {task.id} has a plan for you to approve",
            [f"It waits because {stored.waits_because}.", *tasks],
            steps,
        )
    planning_failure = current_retry_state(store, task) if task.status == Status.TRIAGE else None
    if planning_failure is None or planning_failure.next_at is not None:
        return None
    if event.kind == "triage_parked":
        return (
            f"✖ {task.id} could not be planned",
            [planning_failure.reason],
            f"To try again: {command} retry {task.id}",
        )
    questions = [f"- {question}" for question in event.listed("questions")]
    return f"? {task.id} needs an answer", questions, f'Answer: {command} comment {task.id} "your answer"'


def defused(text: str) -> str:
    """Put an invisible space into anything that a chat would act on, such as @everyone."""
    return _ACTIVE.sub(rf"\g<0>{_INVISIBLE_SPACE}", text)


def defused_json(text: str) -> str:
    """Like `defused`, for JSON. It uses escapes, so the text still parses to the same value."""
    return _ACTIVE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_code(text: str) -> str:
    """Wrap text in a code block, for a chat that renders Markdown. Call `defused` on the text first."""
    return f"```\n{text}\n```"


def gate_to_chats(board: Board, store: Store) -> Gate:
    """The board's gate, which here also knows the subscribers' URLs. A worker may have printed one."""
    return gate_for(board, store).knowing(_urls(board.home))


def masked_reply(home: Home, slug: str | None, text: str) -> str:
    """A command's output, without the secrets of the board that it named."""
    with suppress(TriagoError), (board := Board.locate(home, slug)).read() as store:
        return gate_to_chats(board, store).mask(text)
    # The output then says why the board cannot be read.
    return Gate(Known.of(home).secrets | _urls(home)).mask(text)


def _urls(home: Home) -> dict[str, str]:
    return {url: name for name, url in saved_urls(home).items()}
