"""Turns a subscriber's address into the Apprise URL that reaches it.

An address is either a chat on a known service, or a URL. A chat is reached with the bot token in .env, under the
variable name that Hermes uses. A URL contains its own password, so it is saved in a private file, and the board stores
only a name for it, such as url-3fa9c2d41b07.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

from orchestrator.credentials import Credentials
from orchestrator.domain.problem import ConfigError, Conflict, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.home import Home
from orchestrator.locks import locked
from orchestrator.store.subscriptions import Address

_NAME = re.compile(r"url-[0-9a-f]{12}")
_MATTERMOST_HOOK = re.compile(r"(.*)/hooks(/[a-z0-9]{26})/?")

_BY_URL = "give a webhook's or Apprise's URL as --chat-id"


class NotSent(TriagoError):
    """A message did not reach its address. `status` and `retry_after` come from the server's response, if any."""

    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after


def is_url(chat_id: str) -> bool:
    return "://" in chat_id


def is_name(chat_id: str) -> bool:
    return bool(_NAME.fullmatch(chat_id))


def name_of(url: str) -> str:
    return f"url-{sha256(url.encode()).hexdigest()[:12]}"


def saved_urls(home: Home) -> dict[str, str]:
    try:
        return {name: str(url) for name, url in json.loads(_file(home).read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (ValueError, AttributeError):
        raise ConfigError(f"{_file(home)} is not a JSON object. Delete it, and subscribe its URLs again.") from None


def save(home: Home, url: str) -> None:
    from profiles.yaml_file import replace_text

    with locked(_file(home).with_suffix(".lock"), wait=30) as acquired:
        if not acquired:
            raise Conflict(f"Another process keeps {_file(home)} locked.")
        # A new file is readable by its owner alone.
        replace_text(_file(home), json.dumps(saved_urls(home) | {name_of(url): url}, indent=2))


def _file(home: Home) -> Path:
    return home.state_folder / "notify-urls.json"


def _quoted(text: str) -> str:
    return quote(text, safe="")


def _in_thread(address: Address) -> str:
    return ":".join(filter(None, [address.chat_id, address.thread_id]))


def _telegram(address: Address, env: Credentials) -> str:
    return f"tgram://{env.get('TELEGRAM_BOT_TOKEN')}/{_in_thread(address)}?detect=no"


def _slack(address: Address, env: Credentials) -> str:
    # Hermes allows a list of tokens, one for each workspace. The first is used.
    token = env.get("SLACK_BOT_TOKEN").partition(",")[0].strip()
    # Apprise reads a bare word as a channel's name, and a word after + as its id.
    target = _in_thread(address) if address.chat_id.startswith("#") else f"+{_in_thread(address)}"
    return f"slack://{_quoted(token)}/{_quoted(target)}?format=text&footer=no&image=no"


def _matrix(address: Address, env: Credentials) -> str:
    server = env.get("MATRIX_HOMESERVER")
    scheme, host = "matrix" if server.startswith("http://") else "matrixs", server.rpartition("://")[2].strip("/")
    return (
        f"{scheme}://{host}/{_quoted(address.chat_id)}?{urlencode({'token': env.get('MATRIX_ACCESS_TOKEN')})}&mode=off"
    )


def _email(address: Address, env: Credentials) -> str:
    sender, host, port = env.get("EMAIL_ADDRESS"), env.get("EMAIL_SMTP_HOST"), env.get("EMAIL_SMTP_PORT") or "587"
    query = {"from": sender, "to": address.chat_id, "smtp": host, "mode": "ssl" if port == "465" else "starttls"}
    login = f"{_quoted(sender)}:{_quoted(env.get('EMAIL_PASSWORD'))}"
    return f"mailtos://{login}@{host}:{port}?{urlencode(query | {'format': 'text'}, quote_via=quote)}"


@frozen
class _Service:
    variables: tuple[str, ...]
    # A pattern for CHAT or CHAT:THREAD. Other text could add recipients, or change the meaning of the URL.
    shape: str
    url: Callable[[Address, Credentials], str]


_SERVICES = {
    "telegram": _Service(("TELEGRAM_BOT_TOKEN",), r"(-?\d+|@\w+)(:\d+)?", _telegram),
    "slack": _Service(("SLACK_BOT_TOKEN",), r"#?[\w-]+(:[\d.]+)?", _slack),
    "matrix": _Service(("MATRIX_HOMESERVER", "MATRIX_ACCESS_TOKEN"), r"[!#][^\s,;/]+(:\S+)?", _matrix),
    "email": _Service(("EMAIL_ADDRESS", "EMAIL_PASSWORD", "EMAIL_SMTP_HOST"), r"[\w.+'-]+@[\w.-]+(:.*)?", _email),
}


def apprise_url(home: Home, address: Address, profile: str | None) -> str:
    """The Apprise URL for an address. If there is none, raises ConfigError with what to set."""
    if is_name(address.chat_id):
        if url := saved_urls(home).get(address.chat_id):
            return url
        raise ConfigError("its URL is not known in this home. Subscribe that URL again")
    service = _SERVICES.get(address.platform.lower())
    if service is None:
        raise ConfigError(f"only a Hermes gateway can reach this {address.platform} chat. Run one, or {_BY_URL}")
    if not re.fullmatch(service.shape, _in_thread(address)):
        raise ConfigError(f"'{_in_thread(address)}' is not the id of a chat on {address.platform}")
    own = replace(home, profile=profile or home.profile)
    credentials = Credentials.load(own)
    if missing := [name for name in service.variables if not credentials.get(name)]:
        raise ConfigError(f"set {' and '.join(missing)} in {own.setting_folders[0] / '.env'}, or {_BY_URL}")
    return service.url(address, credentials)


def as_webhook(url: str) -> str:
    """Apprise's spelling of an http(s) URL. Mattermost runs on any host, so its webhooks are known by their path."""
    parts = urlsplit(url)
    if hook := _MATTERMOST_HOOK.fullmatch(parts.path):
        return parts._replace(scheme=parts.scheme.replace("http", "mmost"), path=hook[1] + hook[2]).geturl()
    # Any other URL is posted JSON. Apprise forwards only the query parameters whose names begin with a dash.
    query = "&".join(f"-{pair}" for pair in parts.query.split("&") if pair)
    return parts._replace(scheme=parts.scheme.replace("http", "json"), query=query).geturl()
