"""Keeps a long card within an agent's context.

A document stands in its card's body and in the brief, and a proposal quotes each requirement twice more.
"""

import json
from typing import Any

from orchestrator.board.outsiders import OwnWords

Json = dict[str, Any]
# A result is left as it is unless it has this many characters besides the brief.
_LONGEST_WHOLE = 20_000
_BODY_CHARACTERS = 200


def abridged(shown: Json) -> Json:
    """The result of kanban_show, with every member still there, and the brief whole."""
    if len(json.dumps(shown | {"worker_context": ""}, default=str)) <= _LONGEST_WHOLE:
        return shown
    shown, left_out = dict(shown), []

    def is_in_brief(body: str | None) -> bool:
        return body is not None and len(body) > _BODY_CHARACTERS and body.strip() in shown["worker_context"]

    if is_in_brief(shown["task"]["body"]):
        shown["task"] = shown["task"] | {"body": OwnWords("[The whole text is in worker_context.]")}
        left_out.append("task.body, which worker_context has")
    if proposal := shown["proposal"]:
        shown["proposal"] = proposal = proposal | {"tasks": list(map(_opening, proposal["tasks"]))}
        left_out.append("the ends of long bodies in proposal.tasks")
        if requirements := proposal.get("requirements"):
            proposal["requirements"] = [one for one in requirements if one["status"] != "quoted"]
            left_out.append("the proposal.requirements that a task quotes")
    told = OwnWords(f"Left out: {'; '.join(left_out)}. To read those, call kanban_show with full set to true.")
    return {"left_out": told} | shown if left_out else shown


def _opening(task: Json) -> Json:
    body = task["body"]
    return task | {"body": f"{body[:_BODY_CHARACTERS]} […]"} if len(body) > _BODY_CHARACTERS else task
