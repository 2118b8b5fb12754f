"""Variables from the home's .env files and the environment."""

import io
import logging
import re
from collections.abc import Mapping
from dataclasses import field
from functools import lru_cache
from pathlib import Path

from dotenv import dotenv_values

from orchestrator.domain.problem import ConfigError
from orchestrator.domain.records import frozen
from orchestrator.home import Home
from profiles.yaml_file import read_text

# python-dotenv warns on stderr about lines that it cannot parse. The file is Hermes's too, so those are ignored.
logging.getLogger("dotenv").addHandler(logging.NullHandler())

# The name of a file that is likely to hold a secret.
SECRET_FILE = re.compile(
    r"\.env(rc|[._-].*)?|.*\.env|id_(rsa|dsa|ecdsa|ed25519).*|\.(netrc|npmrc|pypirc|pgpass|git-credentials)"
    r"|.*\.(pem|key|p12|pfx|jks|keystore|tfstate)|\.?(secrets?|credentials?)(\.(ya?ml|json|toml|ini|txt))?",
    re.IGNORECASE,
)
# The text of a key or a certificate. A document may mention the line that begins a key, so that counts only with the
# key after it. The dashboard's page is given this pattern, so it must mean the same in JavaScript.
KEY_FILE_TEXT = re.compile(r"^\s*-----BEGIN |PRIVATE KEY-----\s+[A-Za-z0-9+/]{20}")
# git sets these variables when it runs a hook. If a hook starts Triago, they would point every git command at the
# hook's checkout.
GIT_LOCATION_NAME = re.compile(
    r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|PREFIX|NAMESPACE|REFLOG_ACTION|\w+_PATHSPECS)"
)


@frozen
class Source:
    name: str
    values: Mapping[str, str] = field(repr=False)


@frozen
class Credentials:
    # As in Hermes, a .env file wins over what the shell exports.
    sources: tuple[Source, ...]
    home: Home = field(repr=False)

    @classmethod
    def load(cls, home: Home) -> "Credentials":
        sources = [Source(str(folder / ".env"), dotenv_in(folder)) for folder in home.setting_folders]
        return cls((*sources, Source("the environment", _filled(home.environ))), home)

    def get(self, name: str) -> str:
        return next((source.values[name] for source in self.sources if name in source.values), "")

    def require(self, name: str, wanted_by: str) -> str:
        if value := self.get(name):
            return value
        # People paste an API key where its variable's name belongs, so print only what looks like a name.
        label = name if re.fullmatch(r"[A-Z][A-Z0-9_]{0,63}", name) else "a variable"
        raise ConfigError(f"{wanted_by} names {label}, which is in neither the environment nor .env.")

    def expand(self, text: str, wanted_by: str) -> str:
        """Fill in `${NAME}`, as Hermes does in its config."""
        return re.sub(r"\$\{(\w+)\}", lambda match: self.require(match[1], wanted_by), text)


def dotenv_in(folder: Path) -> dict[str, str]:
    return parsed_dotenv(read_text(folder / ".env"))


@lru_cache(maxsize=256)
def parsed_dotenv(text: str) -> dict[str, str]:
    return _filled(dotenv_values(stream=io.StringIO(text)))


def _filled(values: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value.strip() for name, value in values.items() if value and value.strip()}
