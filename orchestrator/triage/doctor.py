"""Checks the config, each slot's model, the roster and the board."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

from decomposer.matching import look_alikes
from orchestrator import config
from orchestrator.board.board import Board
from orchestrator.board.team import Team, team
from orchestrator.config import SLOTS, Config
from orchestrator.credentials import Credentials
from orchestrator.errors import TriagoError
from orchestrator.home import Home
from orchestrator.llm import embedded, embeddings
from orchestrator.llm.connection import Connection
from orchestrator.llm.embedded import SMALL_MODEL_NOTICE
from orchestrator.llm.endpoint import Endpoint, resolve
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.transport import Progress
from orchestrator.providers import EMBEDDED_MODEL
from orchestrator.store.sqlite import in_memory
from orchestrator.store.store import Store
from profiles.describe import Description
from profiles.roster import Roster
from prompts.model import Prompt
from prompts.overrides import HomeFileError
from prompts.render import render


@dataclass(frozen=True)
class Finding:
    area: str
    level: Literal["ok", "warning", "error"]
    text: str


def examine(board: Board, *, ask_models: bool, progress: Progress) -> list[Finding]:
    home = board.home
    board_findings = list(_board(board))
    findings = [Finding("home", "ok", f"{home.root}{'' if home.root.exists() else ' (made by the first write)'}")]
    try:
        settings, credentials = config.load(home), Credentials.load(home)
    except (TriagoError, HomeFileError) as error:
        return [*findings, Finding("config", "error", str(error)), *_roster(home, progress), *board_findings]
    findings += _config(home, settings)
    # A check-up makes no home, and writes to no damaged board.
    recordable = home.root.exists() and all(finding.level != "error" for finding in board_findings)
    answers: dict[tuple[str, ...], Finding] = {}
    for slot in SLOTS:
        try:
            endpoint = resolve(settings, credentials, slot)
        except TriagoError as error:
            findings.append(Finding(slot, "error", str(error)))
            continue
        findings.append(Finding(slot, "ok", _choice(endpoint)))
        identity = (endpoint.label, endpoint.access)
        if identity not in answers:
            ledger_store = board.write() if recordable and ask_models else in_memory()
            answers[identity] = _probe(endpoint, ledger_store, ask_models, progress)
        findings.append(Finding(slot, answers[identity].level, answers[identity].text))
    if any(label.endswith(EMBEDDED_MODEL) for label, *_ in answers):
        findings.append(Finding("models", "warning", SMALL_MODEL_NOTICE))
    return [*findings, *_roster(home, progress), *board_findings]


def _config(home: Home, settings: Config) -> Iterator[Finding]:
    paths = [str(path) for path in config.config_paths(home) if path.exists()]
    yield Finding("config", "ok", ", then ".join(paths) or "no config.yaml, so defaults apply")
    for key in ("orchestrator_profile", "default_assignee"):
        if (name := getattr(settings.kanban, key)) and not _team(home).find(name):
            yield Finding("config", "warning", f"kanban.{key} names '{name}', which is not a profile, so it is ignored")


def _choice(endpoint: Endpoint) -> str:
    parts = [f"{endpoint.label} ({endpoint.why})"]
    if endpoint.api != "embedded":
        parts += [f"at {endpoint.address}", f"with {endpoint.key.origin}" if endpoint.key.value else "with no key"]
    strategy = f", strategy {endpoint.strategy}" * (endpoint.slot == "kanban_decomposer")
    return f"{' '.join(parts)}, timeout {endpoint.timeout:g} s{strategy}"


def _probe(endpoint: Endpoint, opened: AbstractContextManager[Store], ask: bool, progress: Progress) -> Finding:
    try:
        if endpoint.api == "embedded" and embedded.on_disk(endpoint.model) is None:
            return Finding("", "warning", "not asked: it is downloaded on first use")
        if not ask:
            return Finding("", "ok", "not asked (--offline)")
        with opened as store, Connection(endpoint) as connection:
            # The server may have learnt to take a schema since we stepped down.
            with store.transaction():
                store.calls.remember_format(endpoint.address, endpoint.model, "json_schema")
            ledger = Ledger(store, "doctor")
            connection.model(ledger, progress).ask(Prompt(render("probe.system.md"), "Ready?"), Description)
            calls, accepted = ledger.calls, store.calls.accepted_format(endpoint.address, endpoint.model)
    except TriagoError as error:
        return Finding("", "error", str(error))
    seconds = sum(call.milliseconds or 0 for call in calls) / 1000
    tokens = sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in calls)
    return Finding("", "ok", f"answers in {seconds:.1f} s ({tokens} tokens, format {accepted})")


def _team(home: Home) -> Roster | Team:
    try:
        return team(home)
    except TriagoError:
        # The board's finding says why the server cannot be used.
        return home.roster


def _roster(home: Home, progress: Progress) -> Iterator[Finding]:
    profiles = _team(home).all()
    routable = [profile for profile in profiles if profile.routable]
    if not routable:
        yield Finding("roster", "error", "no profile is routable: run `triago profile set NAME --routable`")
    else:
        yield Finding("roster", "ok", f"routable: {', '.join(profile.name for profile in routable)}")
    if barred := [profile.name for profile in profiles if not profile.routable]:
        yield Finding("roster", "ok", f"not routable: {', '.join(barred)}")
    yield from (Finding("roster", "error", profile.problem) for profile in profiles if profile.problem)
    if home.root.exists() and (bare := [profile.name for profile in routable if not profile.description]):
        remedy = "`triago profile describe --auto --all` writes them"
        yield Finding("roster", "warning", f"no description, so routed by name alone: {', '.join(bare)}. {remedy}")
    for group in look_alikes(routable, embeddings.similarity(progress, may_download=False)):
        remedy = f"Say what sets each apart: `triago profile describe {group[-1]} --text ...`"
        yield Finding("roster", "warning", f"described too alike to route between: {', '.join(group)}. {remedy}")


def _board(board: Board) -> Iterator[Finding]:
    try:
        with board.read() as store:
            store.check_integrity()
            counts, stranded = store.tasks.count_by_status(), store.links.stranded()
    except TriagoError as error:
        yield Finding("board", "error", str(error))
        return
    tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no tasks"
    yield Finding(
        "board", "ok", f"{board.storage}: {f'intact, {tally}' if board.exists() else 'made by the first write'}"
    )
    for archived, waiter in stranded:
        remedy = f"`triago unlink {archived} {waiter}` frees it"
        yield Finding("board", "warning", f"{waiter} waits for {archived}, which was archived unfinished. {remedy}")
