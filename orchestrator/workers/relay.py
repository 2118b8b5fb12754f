"""Sends notifications through the Hermes gateway that started it, with the news for subscribers to whole boards."""

import sys

from orchestrator.domain.problem import TriagoError
from orchestrator.hermes.gateway import relay
from orchestrator.home import Home
from orchestrator.views.news import news_of
from prompts.overrides import HomeFileError

if __name__ == "__main__":
    try:
        relay(Home.locate(), news_of)
    except (TriagoError, HomeFileError) as error:
        sys.exit(f"triago: {error}")
