"""`doctor`'s findings on whether work would run."""

import time
from collections.abc import Iterator
from contextlib import suppress

from orchestrator import config
from orchestrator.board.board import Board
from orchestrator.board.neighbour import gateway_dispatches
from orchestrator.credentials import Credentials
from orchestrator.dispatch.explain import no_dispatcher
from orchestrator.dispatch.lanes import NoLane, lane_of
from orchestrator.errors import TriagoError
from orchestrator.home import Home
from orchestrator.llm.endpoint import resolve
from orchestrator.notify.routes import delivery_states
from orchestrator.store.backend import backend_of
from orchestrator.triage import allowance, automation
from orchestrator.triage.doctor import Finding
from prompts.overrides import HomeFileError


def examine_dispatch(board: Board) -> Iterator[Finding]:
    home = board.home
    yield from _runners(home) if board.backend.spans_hosts else _own_lanes(home)
    if gateway_dispatches(home):
        unchecked = "" if home.plugin_proof.exists() else ", and applies no check or verdict until `triago attach`"
        text = (
            f"Hermes's gateway runs every task with Hermes{unchecked}. "
            "For Triago's lanes, set kanban.dispatch_in_gateway to false and run `triago daemon`"
        )
        yield Finding("workers", "warning", text)
    absence = no_dispatcher(board)
    yield Finding("dispatcher", "warning" if absence else "ok", absence or "a daemon is running")
    with suppress(TriagoError), board.read() as store:
        for address, how in delivery_states(home, store).items():
            yield Finding("notifications", "ok" if how.is_healthy else "warning", f"{address}: {how.text}")
    # A broken config or model is reported by the other checks.
    with suppress(TriagoError, HomeFileError):
        settings, state = config.load(home), automation.read(home)
        endpoint = resolve(settings, Credentials.load(home), "kanban_decomposer")
        problem = (
            automation.lacking_consent(state, endpoint)
            or allowance.today(home, settings.kanban, time.time()).problem
            or (state.outages and state.notice)
        )
        if not settings.kanban.auto_decompose:
            yield Finding("auto-decompose", "ok", "off")
        else:
            yield Finding("auto-decompose", "warning" if problem else "ok", problem or f"on, with {endpoint.label}")


def _own_lanes(home: Home) -> Iterator[Finding]:
    for name in home.roster.names():
        lane = lane_of(home, name)
        if isinstance(lane, NoLane):
            yield Finding("workers", "warning", f"{name}: {lane.remedy}")
        else:
            yield Finding("workers", "ok", f"{name}: {' '.join([lane.name, *lane.argv[:1]])}")


def _runners(home: Home) -> Iterator[Finding]:
    with suppress(TriagoError):
        runners = backend_of(home).runners()
        if not any(runner.is_alive for runner in runners):
            yield Finding("workers", "warning", "no `triago worker` is running on any host, so no task can start")
        for runner in runners:
            runs = ", ".join(name for name, offer in runner.offers.items() if offer.lane) or "nothing"
            state = f"runs {runs}, {runner.slots} at once" if runner.is_alive else "is silent"
            yield Finding("workers", "ok" if runner.is_alive else "warning", f"{runner.name} {state}")
            for name, offer in runner.offers.items() if runner.is_alive else ():
                if not offer.lane:
                    yield Finding("workers", "warning", f"{name} on {runner.host}: {offer.remedy}")
