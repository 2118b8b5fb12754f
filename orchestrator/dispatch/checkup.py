"""`doctor`'s findings on whether work would run."""

import time
from collections.abc import Iterator
from contextlib import suppress

from orchestrator import config
from orchestrator.board.board import Board
from orchestrator.credentials import Credentials
from orchestrator.dispatch.explain import no_dispatcher
from orchestrator.dispatch.lanes import NoLane, lane_of
from orchestrator.errors import TriagoError
from orchestrator.llm.resolve import resolve
from orchestrator.locks import is_held
from orchestrator.notify.status import delivery_states
from orchestrator.triage import allowance, automation
from orchestrator.triage.doctor import Finding
from prompts.overrides import HomeFileError


def examine_dispatch(board: Board) -> Iterator[Finding]:
    home = board.home
    for name in home.roster.names():
        lane = lane_of(home, name)
        if isinstance(lane, NoLane):
            yield Finding("workers", "warning", f"{name}: {lane.remedy}")
        else:
            yield Finding("workers", "ok", f"{name}: {' '.join([lane.name, *lane.argv[:1]])}")
    if is_held(home.gateway_lock):
        text = (
            "Hermes's gateway runs every task with Hermes, and applies no check or verdict. "
            "For Triago's lanes and checks, set kanban.dispatch_in_gateway to false and run `triago daemon`"
        )
        yield Finding("workers", "warning", text)
    absence = no_dispatcher(board)
    yield Finding("dispatcher", "warning" if absence else "ok", absence or "a daemon is running")
    with suppress(TriagoError), board.read() as store:
        for address, how in delivery_states(home, store).items():
            yield Finding("notifications", "ok" if how.is_well else "warning", f"{address}: {how.text}")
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
