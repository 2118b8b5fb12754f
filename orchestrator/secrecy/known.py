"""The secrets that are known: those in environment variables, and in every profile's .env and config.yaml.

Withholding a variable in error costs little, so `is_secret` is broad. Masking a word in error damages a text, so
`secrets_in` is narrow.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from urllib.parse import unquote

from orchestrator.credentials import dotenv_in
from orchestrator.domain.problem import ConfigError
from orchestrator.domain.records import frozen
from orchestrator.home import Home
from orchestrator.secrecy.shapes import SHAPES, is_ordinary
from profiles.profile import ProfileError

_SECRET_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASS|CRED(ENTIAL|S)|WEBHOOK|COOKIE|BEARER|MNEMONIC|AUTHORIZATION"
    # These are also parts of harmless words, as in GIT_AUTHOR_NAME, so they count only in certain places.
    r"|(PWD|AUTH(_CONFIG|_HEADER|_STRING)?|CUSTOM_HEADERS)(?=_?\d*$)|(?<![A-Z])(CRED|PW|PAT|PSK|JWT|SALT|PIN)(?=_?\d*$)"
    r"|(?<=_)PWD_|(?<![A-Z])AUTH_(?!(SOCK|URL|URI|HOST|DOMAIN|MODE|TYPE|METHOD|PROVIDER|ENABLED|USER_MODEL)$)"
    r"|^(BW_SESSION|OP_SESSION_\w+|TRIAGO_DATABASE_URL)$",
    re.IGNORECASE,
)
_HARMLESS_NAME = re.compile(
    r"PWD|OLDPWD|GIT_CONFIG_KEY_\d+|(GIT|SSH|SUDO)_ASKPASS(_REQUIRE)?|(\w+_)?MAX_(\w+_)?TOKENS|TOKENIZERS_PARALLELISM"
    r"|COREPACK_ENABLE_AUTO_PIN"
)
# Names with these words are withheld like the others, but their values are not masked.
_LOOK_ALIKE = re.compile(
    r"KEY(BOARD|MAP|RING|CHAIN|CLOAK|STORE|WORD|SPACE|TIMEOUT)|(MON|HOT)KEY|TOKENIZER"
    r"|PASS(ENGER|PORT|THROUGH|IVE)|(BY|COM)PASS",
    re.IGNORECASE,
)
_NAMING_KEY = re.compile(
    r"(?<!API_)(?<!API)(?<!ACCESS_)(?<!PRIVATE_)(?<!MASTER_)(?<!SIGNING_)(?<!ENCRYPTION_)KEY", re.IGNORECASE
)
_WORDS = re.compile(r"([A-Z]?[a-z]{1,15}|[A-Z]{1,15})\d{0,5}([-_.:/ ]([A-Z]?[a-z]{1,15}|[A-Z]{1,15}|\d)\d{0,5})*")
_DESCRIBES_SECRET = re.compile(
    r"_(FILE|PATH|DIR|HOME|HOST|USER|USERNAME|NAME|TYPE|MODE|REGION|DOMAIN|PREFIX|BACKEND|ALGORITHM|ENV)$",
    re.IGNORECASE,
)
# A proxy's password is masked, but without the variable a worker would have no network.
_PROXY = re.compile(r"\w+_proxy", re.IGNORECASE)

# In code these would be ordinary, but a variable's value is not code. The group `secret` is the part to mask.
_SETTINGS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        # The address that Go's MySQL driver takes.
        r"^(?P<user>[^/\s:@]+):(?P<secret>\S+)@(tcp|unix)\(",
        # A setting in a connection string, a query, a list of options, or JSON.
        r"(?i:password|passwd|passphrase|(?<![a-z])(pwd|pass)|secret|token|(api|access|account)[_-]?key|(?<=[?&])(sig|key))"
        r"""( ?= ?|":\s*(?="))(?P<secret>'(\\.|[^'\\])+'|"(\\.|[^"\\])+"|[^\s;&,'"]+)""",
        r"--(?i:password|token|api-key) (?P<secret>[^\s-]\S*)",
        r"(?<!\S)(-u ?|--user[ =])(?P<user>[^\s:]+):(?!\d+(\s|$))(?P<secret>\S+)",
    )
]

_SHORTEST_MASKED = 8


def is_secret(name: str, value: str) -> bool:
    """Whether to keep a variable from a program that has not been named for it."""
    if _PROXY.fullmatch(name):
        return False
    is_secret_name = _SECRET_NAME.search(name) and not _HARMLESS_NAME.fullmatch(name)
    return bool(is_secret_name) or any(passwords_in(value))


def secrets_in(variables: Mapping[str, str]) -> dict[str, str]:
    """The texts in these variables that are worth masking, each with the name of its variable."""
    return {
        secret: name
        for name, value in variables.items()
        for secret in _secret_parts(name, value.strip())
        if is_distinctive(secret)
    }


def is_distinctive(secret: str) -> bool:
    """Whether a text is unlikely to occur except as the secret."""
    return len(secret) >= _SHORTEST_MASKED and not is_ordinary(secret)


def passwords_in(value: str) -> Iterator[str]:
    """The secrets inside a longer value such as a URL, both as they are written and with their escapes undone."""
    for pattern in [*(shape.pattern for shape in SHAPES), *_SETTINGS]:
        for match in pattern.finditer(value):
            written = match["secret"]
            if written[0] in "'\"":
                written = written[1:-1]
            # `password=$DB_PASS` and `token=/run/token` only say where the secret is.
            if re.fullmatch(r"\$\{?[A-Z_]+\}?", written) or _is_path(written):
                continue
            yield from (written, unquote(written), re.sub(r"\\(.)", r"\1", written))


def _secret_parts(name: str, value: str) -> Iterator[str]:
    inside = list(passwords_in(value))
    # A password that is also the user's name, as in shop_dev:shop_dev@localhost, is a word of the project.
    telling = [part for part in inside if is_distinctive(part) and f"//{part}:{part}@" not in value]
    yield from telling
    # A program may print a key of several lines one line at a time, or indented.
    yield from (line.strip() for part in telling for line in part.replace("\\n", "\n").splitlines() if len(line) >= 40)
    if (inside and not telling) or _is_whole_secret(name, value):
        yield value


def _is_whole_secret(name: str, value: str) -> bool:
    is_secret_name = _SECRET_NAME.search(_LOOK_ALIKE.sub("-", name)) and not _HARMLESS_NAME.fullmatch(name)
    if not is_secret_name or _DESCRIBES_SECRET.search(name):
        return False
    # In SONAR_PROJECT_KEY=billing-service, a key is a name.
    if not _SECRET_NAME.search(_NAMING_KEY.sub("-", name)) and _WORDS.fullmatch(value):
        return False
    if re.match(r"\w+://", value):
        return "WEBHOOK" in name.upper()
    return not _is_path(value)


def _is_path(value: str) -> bool:
    # A key in base64 can start with a slash too, so the first folder has to exist.
    top = re.match(r"/[\w.-]{1,100}(?=/)", value)
    return value.startswith(("~/", "./")) or bool(top and Path(top[0]).is_dir())


DATABASE_PASSWORD = "database password"

# These read a config.yaml as text, so that they also cover Hermes's sections and a file that does not parse.
_KEY_VARIABLE = re.compile(r"""key_env["']?\s*:\s*["']?(\w+)""")
_EXPANDED_VARIABLE = re.compile(r"\$\{(\w+)\}")
_WRITTEN_KEY = re.compile(r"""api_key["']?[ \t]*:[ \t]*["']?([^\s"',}$][^\s"',}]*)""")


@frozen
class Known:
    # The variables that some profile's .env sets, or its config.yaml reads.
    profile_variables: set[str]
    # Each secret that is distinctive enough to mask, with the name to show instead.
    secrets: dict[str, str] = field(repr=False)
    # The same for a process's output, where the board's own password is masked however short it is.
    secrets_in_output: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, home: Home) -> "Known":
        from profiles.yaml_file import read_text

        names: set[str] = set()
        # Hermes gets its brief in a variable. That is a person's text, however much of it looks like a setting.
        secrets = secrets_in({**home.environ, "HERMES_EPHEMERAL_SYSTEM_PROMPT": ""})
        for folder in map(home.roster.folder, home.roster.names()):
            own, config = {}, ""
            with suppress(ProfileError):
                own = dotenv_in(folder)
            with suppress(ProfileError):
                config = read_text(folder / "config.yaml")
            key_names = _KEY_VARIABLE.findall(config)
            names.update(own, key_names, _EXPANDED_VARIABLE.findall(config))
            keys = dict.fromkeys(_WRITTEN_KEY.findall(config), "api_key")
            keys |= {source.get(name, ""): name for source in (home.environ, own) for name in key_names}
            secrets |= {key: name for key, name in keys.items() if is_distinctive(key)} | secrets_in(own)
        database: dict[str, str] = {}
        # The message that says the URL cannot be read is masked too.
        with suppress(ConfigError):
            database = dict.fromkeys(passwords_in(home.database_url), DATABASE_PASSWORD)
        secrets |= {password: name for password, name in database.items() if is_distinctive(password)}
        return cls(names, secrets, secrets | database)
