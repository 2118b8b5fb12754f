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
from orchestrator.store.commons import commons
from orchestrator.triage import allowance, automation
from orchestrator.triage.doctor import Finding
from prompts.overrides import HomeFileError


def examine_dispatch(board: Board) -> Iterator[Finding]:
    home = board.home
    if board.is_shared:
        yield from _stations(home)
    for name in () if board.is_shared else home.roster.names():
        lane = lane_of(home, name)
        if isinstance(lane, NoLane):
            yield Finding("workers", "warning", f"{name}: {lane.remedy}")
        else:
            yield Finding("workers", "ok", f"{name}: {' '.join([lane.name, *lane.argv[:1]])}")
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


def _stations(home: Home) -> Iterator[Finding]:
    with suppress(TriagoError):
        stations = commons(home).stations()
        if not any(station.is_alive for station in stations):
            yield Finding("workers", "warning", "no `triago worker` is running on any host, so no task can start")
        for station in stations:
            runs = ", ".join(name for name, offer in station.offers.items() if offer.lane) or "nothing"
            state = f"runs {runs}, {station.places} at once" if station.is_alive else "is silent"
            yield Finding("workers", "ok" if station.is_alive else "warning", f"{station.name} {state}")
            for name, offer in station.offers.items() if station.is_alive else ():
                if not offer.lane:
                    yield Finding("workers", "warning", f"{name} on {station.host}: {offer.remedy}")
