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
    absence = no_dispatcher(board)
    yield Finding("dispatcher", "warning" if absence else "ok", absence or "a daemon is running")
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
