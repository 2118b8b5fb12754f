"""`triago doctor`: checks the config, models, roster, board, dispatcher, and the attachment to Hermes."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

from decomposer.routing import look_alikes
from orchestrator import config
from orchestrator.agents import MODEL, offer_logins
from orchestrator.agents.hermes_installation import is_launcher, real_hermes
from orchestrator.agents.programs import wants_sandbox
from orchestrator.board import automation
from orchestrator.board.automation import current_pause, paused_profiles
from orchestrator.board.board import Board
from orchestrator.board.situation import Situation, gateway_dispatches, no_dispatcher
from orchestrator.board.team import Team, team
from orchestrator.config import SLOTS, Config
from orchestrator.credentials import Credentials
from orchestrator.domain.problem import Remedy, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor
from orchestrator.hermes import attaching
from orchestrator.hermes.attaching import Record, record_plugin_health
from orchestrator.hermes.hiding import hermes_uses_home
from orchestrator.hermes.launcher import PROBE
from orchestrator.home import Home
from orchestrator.llm import embedded, embeddings
from orchestrator.llm.embedded import SMALL_MODEL_NOTICE
from orchestrator.llm.endpoint import Endpoint, resolve
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.transport import Progress
from orchestrator.locks import is_held
from orchestrator.notify.subscriptions import delivery_states
from orchestrator.operations.permissions import require_person
from orchestrator.planning import daily_limits
from orchestrator.providers import EMBEDDED_MODEL
from orchestrator.runs import confinement, environment
from orchestrator.runs.lanes import NoLane, lane_of
from orchestrator.sandbox.wrapping import INSTALL_RUNTIME, can_filter_hosts
from orchestrator.secrecy.gate import SHAPES_ONLY
from orchestrator.secrecy.known import Known
from orchestrator.store import backend_of
from orchestrator.store.sqlite import in_memory
from orchestrator.store.store import Store
from orchestrator.views.diagnostics import diagnose
from profiles.describe import Description
from profiles.roster import Roster
from prompts.model import Prompt
from prompts.overrides import HomeFileError
from prompts.render import render

PLUGIN = "hermes plugin"
_TIMEOUT_SECONDS = 120
_ATTACH_AGAIN = Remedy("attach", purpose="To mend that").advice


@frozen
class Finding:
    area: str
    level: Literal["ok", "warning", "error"]
    text: str


def examine(board: Board, actor: Actor, *, ask_models: bool, progress: Progress) -> list[Finding]:
    """Runs every check. With `ask_models`, each model gets one small test request."""
    if ask_models:
        require_person(actor, "send the models a test request, which --offline leaves out")
    return [*_planning(board, ask_models, progress), *_dispatching(board), *_hermes(board.home)]


def verify_attachment(home: Home) -> tuple[list[Finding], bool]:
    """Tries the launcher and the plugin, just after `attach`.

    Records whether the plugin works, and returns that too.
    """
    findings = [*_hermes(home), *_models_after_attach(home)]
    plugin_works = any((finding.area, finding.level) == (PLUGIN, "ok") for finding in findings)
    record_plugin_health(home, plugin_works)
    return findings, plugin_works


def _planning(board: Board, ask_models: bool, progress: Progress) -> list[Finding]:
    home = board.home
    board_findings = list(_board(board))
    findings = [Finding("home", "ok", f"{home.root}{'' if home.root.exists() else ' (made by the first write)'}")]
    try:
        settings, credentials = config.load(home), Credentials.load(home)
    except (TriagoError, HomeFileError) as error:
        return [*findings, Finding("config", "error", str(error)), *_roster(home, progress), *board_findings]
    findings += _config(home, settings)
    # Test requests go in the board's ledger, unless that would create the home or write to a damaged board.
    recordable = home.root.exists() and all(finding.level != "error" for finding in board_findings)
    answers: dict[tuple[str, ...], Finding] = {}
    lacks_model = False
    for slot in SLOTS:
        try:
            endpoint = resolve(settings, credentials, slot)
        except TriagoError as error:
            findings.append(Finding(slot, "error", str(error)))
            continue
        findings.append(Finding(slot, "ok", _choice(endpoint)))
        lacks_model |= endpoint.is_last_resort
        identity = (endpoint.label, endpoint.access)
        if identity not in answers:
            ledger_store = board.write() if recordable and ask_models else in_memory()
            answers[identity] = _probe(endpoint, ledger_store, ask_models, progress)
        findings.append(Finding(slot, answers[identity].level, answers[identity].text))
    if any(label.endswith(EMBEDDED_MODEL) for label, *_ in answers):
        findings.append(Finding("models", "warning", SMALL_MODEL_NOTICE))
    if lacks_model and (logins := offer_logins(home.environ)):
        findings.append(Finding("models", "warning", logins[0].advice))
    return [*findings, *_roster(home, progress), *board_findings]


def _config(home: Home, settings: Config) -> Iterator[Finding]:
    paths = [str(path) for path in config.config_paths(home) if path.exists()]
    yield Finding("config", "ok", ", then ".join(paths) or "no config.yaml, so defaults apply")
    for key in ("orchestrator_profile", "default_assignee"):
        if (name := getattr(settings.kanban, key)) and not _team(home).find(name):
            yield Finding("config", "warning", f"kanban.{key} names '{name}', which is not a profile, so it is ignored")


def _choice(endpoint: Endpoint) -> str:
    parts = [f"{endpoint.label} ({endpoint.why})"]
    if endpoint.program:
        access = endpoint.key.origin if endpoint.key.value else "its own sign-in"
        parts.append(f"through {endpoint.program.argv[0]} with {access}")
    elif endpoint.api != "embedded":
        parts += [f"at {endpoint.address}", f"with {endpoint.key.origin}" if endpoint.key.value else "with no key"]
    strategy = f", strategy {endpoint.strategy}" if endpoint.slot == "kanban_decomposer" else ""
    return f"{' '.join(parts)}, timeout {endpoint.timeout:g} s{strategy}"


def _probe(endpoint: Endpoint, opened: AbstractContextManager[Store], ask: bool, progress: Progress) -> Finding:
    try:
        if endpoint.api == "embedded" and embedded.on_disk(endpoint.model) is None:
            return Finding("", "warning", "not asked: it is downloaded on first use")
        if not ask:
            return Finding("", "ok", "not asked (--offline)")
        # The SDKs take longer to import than all the other checks take to run.
        from orchestrator.llm.connection import Connection

        with opened as store, Connection(endpoint) as connection:
            # Try a native schema again. The server may have gained support since Triago fell back to a weaker format.
            with store.transaction():
                store.calls.forget_fallbacks(endpoint.address, endpoint.model)
            ledger = Ledger(store, "doctor")
            model = connection.model(ledger, SHAPES_ONLY, progress)
            model.ask(Prompt(render("probe.system.md"), "Ready?"), Description)
            calls = ledger.calls
            accepted = store.calls.fallback(endpoint.address, endpoint.model, Description.__name__) or "json_schema"
    except TriagoError as error:
        return Finding("", "error", str(error))
    seconds = sum(call.milliseconds or 0 for call in calls) / 1000
    tokens = sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in calls)
    return Finding("", "ok", f"answers in {seconds:.1f} s ({tokens} tokens, format {accepted})")


def _team(home: Home) -> Roster | Team:
    try:
        return team(home)
    except TriagoError:
        # The PostgreSQL server cannot be used. `_board` reports why.
        return home.roster


def _roster(home: Home, progress: Progress) -> Iterator[Finding]:
    profiles = _team(home).all()
    routable = [profile for profile in profiles if profile.routable]
    if not routable:
        yield Finding(
            "roster", "error", f"no profile is routable. {Remedy('profile set', rest='NAME --routable').advice}"
        )
    else:
        yield Finding("roster", "ok", f"routable: {', '.join(profile.name for profile in routable)}")
    if unroutable := [profile.name for profile in profiles if not profile.routable]:
        yield Finding("roster", "ok", f"not routable: {', '.join(unroutable)}")
    yield from (Finding("roster", "error", profile.problem) for profile in profiles if profile.problem)
    if home.root.exists() and (undescribed := [profile.name for profile in routable if not profile.description]):
        remedy = Remedy("profile describe", rest="--auto --all", purpose="To write them").advice
        yield Finding(
            "roster", "warning", f"no description, so routed by name alone: {', '.join(undescribed)}. {remedy}"
        )
    for group in look_alikes(routable, embeddings.similarity(progress, may_download=False)):
        remedy = Remedy("profile describe", (), f"{group[-1]} --text TEXT", "Say what sets each apart").advice
        yield Finding("roster", "warning", f"described too alike to route between: {', '.join(group)}. {remedy}")


def _board(board: Board) -> Iterator[Finding]:
    try:
        with board.read() as store:
            store.check_integrity()
            counts, stranded = store.tasks.count_by_status(), store.links.stranded()
            malformed = any(one.code == "malformed_value" for one in diagnose(Situation(board, store)))
    except TriagoError as error:
        yield Finding("board", "error", str(error))
        return
    tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no tasks"
    yield Finding(
        "board", "ok", f"{board.storage}: {f'intact, {tally}' if board.exists() else 'made by the first write'}"
    )
    if malformed:
        text = "another program stored values that do not fit their columns"
        yield Finding("board", "warning", f"{text}. {Remedy('diagnostics', purpose='To see where').advice}")
    for archived, waiter in stranded:
        remedy = Remedy("unlink", (archived, waiter), purpose="To free it").advice
        yield Finding("board", "warning", f"{waiter} waits for {archived}, which was archived unfinished. {remedy}")


def _dispatching(board: Board) -> Iterator[Finding]:
    home = board.home
    yield from _runners(home) if board.backend.spans_hosts else _own_lanes(home)
    yield from _environments(home)
    # A broken config is reported by another check.
    with suppress(TriagoError):
        yield from _sandbox(home)
        with board.read() as store:
            refusals = Situation(board, store).sandbox_refusals
        yield from (Finding("sandbox", "warning", f"tasks wait: {trial.refusal}") for trial in refusals)
    if gateway_dispatches(home):
        unchecked = "" if home.plugin_marker.exists() else ", and applies no check or verdict until Triago is attached"
        text = (
            f"Hermes's gateway runs every task with Hermes{unchecked}. "
            f"For Triago's lanes, set kanban.dispatch_in_gateway to false. {Remedy('daemon', purpose='Then').advice}"
        )
        yield Finding("workers", "warning", text)
    if pause := current_pause(home):
        yield Finding("pause", "warning", str(pause.problem))
    for paused in paused_profiles(home, time.time()).values():
        yield Finding("pause", "warning", str(paused.problem))
    if board.backend.is_taken(home.old_daemon_lock):
        text = f"a daemon of an earlier release is running. {Remedy('pause', purpose='Restart it, or end it').advice}"
        yield Finding("dispatcher", "warning", text)
    absence = no_dispatcher(board.home)
    yield Finding("dispatcher", "warning" if absence else "ok", str(absence or "a daemon is running"))
    with suppress(TriagoError), board.read() as store:
        for address, how in delivery_states(home, store).items():
            yield Finding("notifications", "ok" if how.is_healthy else "warning", f"{address}: {how.text}")
    # A broken config or model is reported by the other checks.
    with suppress(TriagoError, HomeFileError):
        settings, state = config.load(home), automation.read(home)
        endpoint = resolve(settings, Credentials.load(home), "kanban_decomposer")
        problem = (
            automation.lacking_consent(state, endpoint)
            or daily_limits.today(home, settings.kanban, time.time()).problem
            or state.outage
        )
        if not settings.kanban.auto_decompose:
            yield Finding("auto-decompose", "ok", "off")
        else:
            yield Finding(
                "auto-decompose", "warning" if problem else "ok", str(problem or f"on, with {endpoint.label}")
            )


def _own_lanes(home: Home) -> Iterator[Finding]:
    for name in home.roster.names():
        lane = lane_of(home, name)
        if isinstance(lane, NoLane):
            yield Finding("workers", "warning", f"{name}: {lane.problem}")
        else:
            yield Finding("workers", "ok", f"{name}: {' '.join([lane.name, *lane.argv[:1]])}")


def _sandbox(home: Home) -> Iterator[Finding]:
    """Tries the sandbox, if some profile is meant to have it."""
    if not (names := ", ".join(profile.name for profile in home.roster.all() if wants_sandbox(profile))):
        return
    if not (settings := config.sandbox_of(home)).enabled:
        yield Finding("sandbox", "warning", f"off, so not confined: {names}. {Remedy('sandbox', rest='--on').advice}")
    elif problem := confinement.obstacle():
        yield Finding("sandbox", "warning", f"cannot run, so not confined: {names}. {problem}")
    else:
        yield Finding("sandbox", "ok", f"works, and confines {names}")
        if settings.hosts and not can_filter_hosts():
            text = f"only Codex can reach the listed hosts. Install Node and socat, and run `{INSTALL_RUNTIME}`"
            yield Finding("sandbox", "warning", text)


def _environments(home: Home) -> Iterator[Finding]:
    """Which of this shell's variables the workers would not get, by name only."""
    known = Known.of(home)
    profiles = [profile for profile in home.roster.all() if profile.agent != MODEL and not profile.problem]
    # The profiles that share each finding.
    withheld: dict[tuple[str, str], list[str]] = {}
    for profile in profiles:
        try:
            given = environment.for_profile(home, known, profile.name)
        except HomeFileError as error:
            yield Finding("environment", "error", f"{profile.name}: {error}")
            continue
        outcome = given.inheritance
        if outcome.withheld:
            names = ", ".join(sorted(outcome.withheld - outcome.companions)), ", ".join(sorted(outcome.companions))
            withheld.setdefault(names, []).append(profile.name)
        if outcome.asked_for:
            yield Finding("environment", "ok", f"{profile.name} is passed {', '.join(sorted(outcome.asked_for))}")
        if absent := [name for name in profile.env_passthrough if name not in given.variables]:
            text = f"{profile.name} asks for {', '.join(absent)}, which this shell cannot pass"
            yield Finding("environment", "warning", text)
    for (secret, companions), sharing in withheld.items():
        who = "workers and checks" if len(sharing) == len(profiles) else ", ".join(sharing)
        also = f", nor what works only with them: {companions}" if companions else ""
        remedy = Remedy("profile set", rest="PROFILE --env-passthrough NAME", purpose="To pass one").advice
        yield Finding("environment", "warning" if companions else "ok", f"{who} will not get {secret}{also}. {remedy}")


def _runners(home: Home) -> Iterator[Finding]:
    with suppress(TriagoError):
        runners = backend_of(home).runners()
        if not any(runner.is_alive for runner in runners):
            yield Finding("workers", "warning", f"no runner is alive, so no task can start. {Remedy('worker').advice}")
        for runner in runners:
            runs = ", ".join(name for name, offer in runner.offers.items() if offer.lane) or "nothing"
            state = f"runs {runs}, {runner.slots} at once" if runner.is_alive else "is silent"
            yield Finding("workers", "ok" if runner.is_alive else "warning", f"{runner.name} {state}")
            for name, offer in runner.offers.items() if runner.is_alive else ():
                if not offer.lane:
                    yield Finding("workers", "warning", f"{name} on {runner.host}: {offer.remedy}")


def _hermes(home: Home) -> Iterator[Finding]:
    hermes = real_hermes(home.environ)
    try:
        if (record := Record.read(home)) is not None:
            yield _launcher(home, Path(record.launcher))
            if hermes or hermes_uses_home(home):
                yield from _plugin(home, hermes)
        elif hermes or hermes_uses_home(home):
            text = f"not attached, so Hermes plans with its own decomposer. {Remedy('attach').advice}"
            yield Finding("hermes", "warning", text)
    except (TriagoError, HomeFileError) as error:
        yield Finding("hermes", "error", str(error))


def _models_after_attach(home: Home) -> Iterator[Finding]:
    """Warns if Triago cannot plan yet, as when the config names a provider but no model.

    This sends no request. `doctor` has a fuller check in `_planning`.
    """
    try:
        settings, credentials = config.load(home), Credentials.load(home)
        endpoints = [resolve(settings, credentials, slot) for slot in ("kanban_decomposer", "triage_specifier")]
    except (TriagoError, HomeFileError) as error:
        yield Finding("model", "warning", f"nothing can be planned yet. {error}")
        return
    if problem := automation.lacking_consent(automation.read(home), endpoints[0]):
        yield Finding("model", "warning", f"auto-decompose waits, because {problem}")


def _launcher(home: Home, path: Path) -> Finding:
    if not (is_launcher(path) and _output(home, str(path), PROBE).startswith("triago ")):
        return Finding("hermes command", "warning", f"the launcher {path} is gone or does not work. {_ATTACH_AGAIN}")
    if problem := attaching.path_problem(home, path):
        return Finding("hermes command", "warning", problem)
    return Finding("hermes command", "ok", "`hermes kanban decompose`, `specify` and `profile describe` reach Triago")


def _plugin(home: Home, hermes: str | None) -> Iterator[Finding]:
    for folder in attaching.profile_folders(home):
        if not (attaching.is_current(home, folder) and attaching.is_enabled(folder)):
            yield Finding(
                "hermes profile", "warning", f"in {folder}, the plugin is missing, old or off. {_ATTACH_AGAIN}"
            )
    if hermes is None:
        yield Finding(PLUGIN, "warning", "it cannot be tried, since Hermes is not on PATH. Set HERMES_BIN")
        return
    lines = _output(home, hermes, "-p", home.active_profile, "triago-status").splitlines()
    status = next((json.loads(line)["triago_plugin"] for line in lines if line.startswith('{"triago_plugin"')), None)
    if status is None:
        yield Finding(PLUGIN, "warning", "Hermes does not load it. See `hermes plugins list`")
    elif not status["reaches"]:
        lacking = ", ".join(status["lacking"])
        yield Finding(PLUGIN, "warning", f"it changes nothing, so Hermes plans by itself. It does not find {lacking}")
    else:
        yield Finding(PLUGIN, "ok", "the dashboard's Decompose and Specify, and auto-decompose, reach Triago")
        if status["partly"]:
            lacking = ", ".join(status["partly"])
            yield Finding("hermes version", "warning", f"chat or checks work only in part, since it lacks {lacking}")
        if is_held(home.gateway_lock):
            is_loaded = is_held(home.plugin_lock, by_sharers=True)
            text = "it has loaded the plugin" if is_loaded else "it runs without the plugin: hermes gateway restart"
            yield Finding("hermes gateway", "ok" if is_loaded else "warning", text)


def _output(home: Home, *command: str) -> str:
    try:
        return subprocess.run(
            command,
            env={**home.environ, "HERMES_HOME": str(home.root)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
