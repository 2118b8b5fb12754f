"""Builders for what a scripted model says."""

import json
import re
from pathlib import Path

import httpx

from tests.support.scripted_server import completion

FIXTURES = Path(__file__).parents[2] / "fixtures"


def fixture(name):
    return json.loads((FIXTURES / name).read_text(encoding="utf-8"))


def task(key, assignee="backend", needs=(), **fields):
    return {
        "key": key,
        "title": f"Do {key}",
        "body": f"All of {key}.",
        "assignee": assignee,
        "needs": [*needs],
        "risk": "none",
    } | fields


def plan(*tasks, **fields):
    return {"rationale": "Because.", "tasks": list(tasks)} | fields


PLAN = fixture("replies/plan.json")
SPEC = fixture("replies/spec.json")


def said(content, finish="stop", **extra):
    text = json.dumps(content, ensure_ascii=False) if isinstance(content, dict) else content
    return httpx.Response(200, json=completion(text, finish, **extra))


def claude_said(content, stop="end_turn", **usage):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]
    blocks += [{"type": "text", "text": json.dumps(content) if isinstance(content, dict) else content}] * bool(content)
    usage = {"input_tokens": 100, "output_tokens": 20} | usage
    return httpx.Response(200, json={"type": "message", "content": blocks, "stop_reason": stop, "usage": usage})


def error(status, message, headers=None, **fields):
    return httpx.Response(status, json={"error": {"message": message} | fields}, headers=headers)


def opinions(**by_title):
    """A model that answers for whichever cards it is shown. A keyword is the first word of a card's title."""

    def reply(request):
        asked = next(one["content"] for one in request["messages"] if "# Card " in one["content"])
        cards = re.findall(r"^# Card (\S+)\n<title>(?:<outsider[^>]*>)?(\w+)", asked, re.MULTILINE)
        usual = {"verdict": "ready", "reason": "It is clear."}
        return {"assessments": [{"card": card} | usual | by_title.get(word, {}) for card, word in cards]}

    return reply
