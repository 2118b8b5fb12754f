"""The plugin that `triago attach` copies into a Hermes home.

It runs in Hermes's Python, so it imports only Hermes and the standard library. It holds no rules: it forwards.
"""

import json
from typing import Any

from . import asking, forwarding, gateway
from .forwarding import PYTHON, triago


def register(ctx: Any) -> None:
    lacking = forwarding.lacking() if PYTHON.exists() else [str(PYTHON)]
    partly: list[str] = []
    if not lacking:
        forwarding.take_over_planning()
        partly = [*gateway.take_over_chat(ctx), *gateway.take_over_watchers(), *forwarding.take_over_completion()]

    def report(_: object) -> None:
        reaches = not lacking and triago("--version").startswith("triago ")
        print(json.dumps({"triago_plugin": {"reaches": reaches, "lacking": lacking, "partly": partly}}))

    ctx.register_cli_command("triago-status", "Say whether Hermes reaches Triago", lambda _: None, report)
    ctx.register_cli_command("triago-ask", "Ask a model for Triago", lambda _: None, asking.ask)
