"""Sends one message through Apprise."""

import logging
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import apprise
import requests

from orchestrator.domain.problem import InvalidInput
from orchestrator.llm.transport import retry_after
from orchestrator.notify.addresses import NotSent, as_webhook
from orchestrator.notify.messages import as_code

_READ_SECONDS = 30
_READS_MARKDOWN = {"Discord", "Mattermost", "Rocket.Chat"}

# Apprise's log messages quote URLs, which are secret.
logging.getLogger("apprise").propagate = False

_responses: ContextVar[list[requests.Response]] = ContextVar("responses")
_send = requests.Session.send


def _send_and_note(session: requests.Session, request: requests.PreparedRequest, **options: Any) -> requests.Response:
    response = _send(session, request, **options)
    _responses.get([]).append(response)
    return response


# Apprise reports only success or failure. Watching its requests is the only way to see the status and Retry-After.
requests.Session.send = _send_and_note  # type: ignore[method-assign, assignment]


def service_for(url: str) -> apprise.NotifyBase:
    asset = apprise.AppriseAsset(
        app_id="Triago", app_desc="Triago", app_url="", image_url_mask="", image_url_logo="", interpret_emojis=False
    )
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None and url.lower().startswith(("http://", "https://")):
        with suppress(ValueError):
            service = apprise.Apprise.instantiate(as_webhook(url), asset=asset)
    if service is None:
        raise InvalidInput("Apprise does not take this address or its token. Give an http(s) URL, or one of Apprise's.")
    # If we timed out on a slow server that did get the message, the retry would deliver it twice.
    service.socket_read_timeout = max(service.socket_read_timeout, _READ_SECONDS)
    return service


def send(url: str, text: str) -> None:
    """Raises NotSent, whose text never holds the URL."""
    try:
        service = service_for(url)
    except InvalidInput as error:
        raise NotSent(error.problem.sentence) from None
    body = as_code(text) if str(service.service_name) in _READS_MARKDOWN else text
    # An email needs a subject. In a chat, a subject would only repeat the first line.
    subject = text.partition("\n")[0] if str(service.service_name) == "E-Mail" else ""
    responses: list[requests.Response] = []
    _responses.set(responses)
    if apprise.Apprise(service).notify(body, subject, body_format=apprise.NotifyFormat.TEXT):
        return
    if not responses:
        raise NotSent("the server could not be reached, or refused the message")
    last = responses[-1]
    raise NotSent(f"the server answered HTTP {last.status_code}", last.status_code, retry_after(last.headers))
