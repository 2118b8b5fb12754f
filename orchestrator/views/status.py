"""The state of a home's automation: the model in use, whether anything will run, and what has been spent."""

import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from orchestrator import config
from orchestrator.board import automation
from orchestrator.board.automation import current_pause, paused_profiles
from orchestrator.board.board import Board
from orchestrator.board.situation import Situation, gateway_dispatches, no_dispatcher
from orchestrator.board.team import team
from orchestrator.config import Config, KanbanSettings
from orchestrator.credentials import Credentials
from orchestrator.domain.problem import Problem, TriagoError
from orchestrator.home import Home
from orchestrator.llm.embedded import require_runtime
from orchestrator.llm.endpoint import resolve
from orchestrator.planning import daily_limits
from orchestrator.runs.lanes import NoLane, lane_of
from orchestrator.store import backend_of
from orchestrator.views.columns import ShownWait, hindrances
from prompts.overrides import HomeFileError


def automation_status(board: Board) -> dict[str, Any]:
    home, settings = board.home, config.load(board.home)
    today, state = today_json(home, settings.kanban), automation.read(home)
    model, lacks_consent = _model(home, settings, state)
    dispatcher = "hermes" if gateway_dispatches(home) else None if no_dispatcher(home) else "triago"
    pause = current_pause(home)
    absence = not dispatcher and no_dispatcher(home)
    paused = absence or (pause and str(pause)) or model["problem"] or lacks_consent or today["problem"] or state.outage
    hindered = None
    # The rest must be told even if the board cannot be read.
    with suppress(TriagoError), board.read() as store:
        hindered = next(map(ShownWait.of, hindrances(Situation(board, store))), None)
    return {
        "model": model,
        "today": today,
        "dispatcher": dispatcher,
        "pause": pause and asdict(pause),
        "paused_profiles": [asdict(one) for one in paused_profiles(home, time.time()).values()],
        "auto_decompose": settings.kanban.auto_decompose,
        "auto_paused_because": paused and str(paused),
        "hindrance": hindered,
        "profiles": team(home).names(),
        "has_agent": _has_agent(home),
        "spans_hosts": board.backend.spans_hosts,
    }


def orchestration(home: Home) -> dict[str, Any]:
    """The settings that decide who plans and who takes the work, in Hermes's shape."""
    profiles = ("orchestrator_profile", "default_assignee")
    others = ("auto_decompose", "auto_promote_children", "plan_approval", "daily_auto_calls", "daily_spend_usd")
    settings = config.load(home).kanban.model_dump(include={*profiles, *others, "daily_agent_usd"})
    resolved = {f"resolved_{key}": team(home).find(settings[key]) or home.active_profile for key in profiles}
    return settings | resolved | {"active_profile": home.active_profile}


def today_json(home: Home, settings: KanbanSettings) -> dict[str, Any]:
    limits = {"daily_auto_calls": settings.daily_auto_calls, "daily_spend_usd": settings.daily_spend_usd}
    billed = daily_limits.billed_to_agents(home, time.time())
    agents = {
        "agents_billed_usd": billed,
        "daily_agent_usd": settings.daily_agent_usd,
        "agents_problem": daily_limits.agents_problem(billed, settings.daily_agent_usd),
    }
    return asdict(daily_limits.today(home, settings, time.time())) | limits | agents


def _has_agent(home: Home) -> bool:
    if (backend := backend_of(home)).spans_hosts:
        return any(o.lane for runner in backend.runners() if runner.is_alive for o in runner.offers.values())
    lanes = (lane_of(home, profile.name) for profile in home.roster.all() if profile.routable)
    return any(not (isinstance(lane, NoLane) and lane.lacks_agent) for lane in lanes)


def _model(home: Home, settings: Config, state: automation.State) -> tuple[dict[str, Any], Problem | None]:
    try:
        endpoint = resolve(settings, Credentials.load(home), "kanban_decomposer")
        if endpoint.api == "embedded":
            require_runtime()
    except (TriagoError, HomeFileError) as error:
        return {"label": None, "why": None, "problem": str(error)}, None
    return {"label": endpoint.label, "why": endpoint.why, "problem": None}, automation.lacking_consent(state, endpoint)
