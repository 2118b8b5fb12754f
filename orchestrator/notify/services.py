"""The Apprise URL that reaches an address. Bots' tokens go by the names that Hermes gives them in .env."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import quote, urlencode, urlsplit

from orchestrator.credentials import Credentials
from orchestrator.errors import ConfigError
from orchestrator.home import Home
from orchestrator.notify.saved_urls import is_name, saved_urls
from orchestrator.store.subscriptions import Address

_BY_URL = "give a webhook's or Apprise's URL as --chat-id"


def _word(text: str) -> str:
    return quote(text, safe="")


def _in_thread(address: Address) -> str:
    return ":".join(filter(None, [address.chat_id, address.thread_id]))


def _telegram(address: Address, env: Credentials) -> str:
    return f"tgram://{env.get('TELEGRAM_BOT_TOKEN')}/{_in_thread(address)}?detect=no"


def _slack(address: Address, env: Credentials) -> str:
    # Hermes takes a token for each workspace.
    token = env.get("SLACK_BOT_TOKEN").partition(",")[0].strip()
    # Apprise takes a bare word for a channel's name, and one after a plus for an id.
    target = _in_thread(address) if address.chat_id.startswith("#") else f"+{_in_thread(address)}"
    return f"slack://{_word(token)}/{_word(target)}?format=text&footer=no&image=no"


def _matrix(address: Address, env: Credentials) -> str:
    server = env.get("MATRIX_HOMESERVER")
    scheme, host = "matrix" if server.startswith("http://") else "matrixs", server.rpartition("://")[2].strip("/")
    return f"{scheme}://{host}/{_word(address.chat_id)}?{urlencode({'token': env.get('MATRIX_ACCESS_TOKEN')})}&mode=off"


def _email(address: Address, env: Credentials) -> str:
    sender, host, port = env.get("EMAIL_ADDRESS"), env.get("EMAIL_SMTP_HOST"), env.get("EMAIL_SMTP_PORT") or "587"
    query = {"from": sender, "to": address.chat_id, "smtp": host, "mode": "ssl" if port == "465" else "starttls"}
    login = f"{_word(sender)}:{_word(env.get('EMAIL_PASSWORD'))}"
    return f"mailtos://{login}@{host}:{port}?{urlencode(query | {'format': 'text'}, quote_via=quote)}"


@dataclass(frozen=True)
class _Service:
    variables: tuple[str, ...]
    # Of CHAT or CHAT:THREAD. Anything else could name further recipients, or change the URL's meaning.
    shape: str
    url: Callable[[Address, Credentials], str]


_SERVICES = {
    "telegram": _Service(("TELEGRAM_BOT_TOKEN",), r"(-?\d+|@\w+)(:\d+)?", _telegram),
    "slack": _Service(("SLACK_BOT_TOKEN",), r"#?[\w-]+(:[\d.]+)?", _slack),
    "matrix": _Service(("MATRIX_HOMESERVER", "MATRIX_ACCESS_TOKEN"), r"[!#][^\s,;/]+(:\S+)?", _matrix),
    "email": _Service(("EMAIL_ADDRESS", "EMAIL_PASSWORD", "EMAIL_SMTP_HOST"), r"[\w.+'-]+@[\w.-]+(:.*)?", _email),
}


def apprise_url(home: Home, address: Address, profile: str | None) -> str:
    """Raises ConfigError, saying what to set, if there is none."""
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


def as_json_webhook(url: str) -> str:
    """Apprise's spelling of "POST JSON to this http(s) URL"."""
    parts = urlsplit(url)
    # It passes on only the parameters whose names begin with a dash.
    query = "&".join(f"-{pair}" for pair in parts.query.split("&") if pair)
    return parts._replace(scheme=parts.scheme.replace("http", "json"), query=query).geturl()
