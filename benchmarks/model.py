"""A scripted model that answers at once, in the form that each program asks for."""

import json
import re
from typing import Any

WORK = {"api": "backend", "button": "frontend", "help": "writer"}
SPEC_TITLE = "Do it as specified"


def reply(request: dict[str, Any]) -> str:
    asked = "\n".join(str(message["content"]) for message in request["messages"])
    if "response_format" not in request:
        return json.dumps(_for_hermes())
    if cards := re.findall(r"^# Card (\S+)$", asked, re.MULTILINE):
        opinion = {"verdict": "ready", "reason": "It is clear.", "assignee": "backend"}
        return json.dumps({"assessments": [{"card": card} | opinion for card in cards]})
    if '"out_of_scope"' in asked:
        lists = {"approach": ["Change it."], "acceptance": ["It works."], "out_of_scope": []}
        return json.dumps({"title": SPEC_TITLE, "goal": "It works.", "risk": "none"} | lists)
    tasks = [task(key, who) | {"needs": ["api"] * (key != "api")} for key, who in WORK.items()]
    return json.dumps({"rationale": "Three parts.", "tasks": tasks})


def task(key: str, assignee: str = "backend") -> dict[str, Any]:
    return {"key": key, "title": f"Do the {key}", "body": f"All of the {key}.", "assignee": assignee, "risk": "none"}


def _for_hermes() -> dict[str, Any]:
    tasks = [task(key, who) | {"parents": [0] * (key != "api")} for key, who in WORK.items()]
    return {"fanout": True, "rationale": "Three parts.", "tasks": tasks}
