"""A chosen model: where it is, with which key, and why it was chosen."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from orchestrator.config import ModelSettings, without_url_secrets
from orchestrator.providers import Api


@dataclass(frozen=True)
class Key:
    value: str = field(default="", repr=False)
    # The setting or variable that holds it.
    name: str = ""
    place: str = ""

    @property
    def origin(self) -> str:
        return f"{self.name} in {self.place}"


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    api: Api
    base_url: str = field(repr=False)
    key: Key
    # Whether this is the address that the provider's own variables are meant for.
    at_provider: bool
    self_hosted: bool
    timeout: float
    slot: str
    why: str
    settings: ModelSettings = field(repr=False)
    named_by_config: bool = False
    # How it is asked for a plan.
    strategy: Literal["direct", "guided"] = "direct"

    @property
    def label(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def address(self) -> str:
        return without_url_secrets(self.base_url)

    @property
    def identity(self) -> str:
        return f"{self.label} {self.address}".strip()

    @property
    def access(self) -> str:
        """Changes with the model, the server or the key, and gives none of them away."""
        return sha256(f"{self.label} {self.base_url} {self.key.value}".encode()).hexdigest()[:12]

    def redact(self, text: str) -> str:
        """Servers echo keys in their errors."""
        url = urlsplit(self.base_url)
        in_url = [url.password or url.username or "", *(value for _, value in parse_qsl(url.query) if len(value) > 15)]
        for secret in [self.key.value, *in_url]:
            # Servers that need no key are given a word such as "ollama", which is no secret.
            if len(secret) >= 8 or (len(secret) > 3 and not secret.isalpha()):
                text = text.replace(secret, "[key]")
        return text
