"""The secrets that a home knows of: those in its environment, and in every profile's .env and config.yaml."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.credentials import dotenv_in
from orchestrator.domain.problem import ConfigError
from orchestrator.home import Home
from orchestrator.secrecy.recognising import is_distinctive, passwords_in, secrets_in
from profiles.profile import ProfileError
from profiles.yaml_file import read_text

DATABASE_PASSWORD = "database password"

# These read a config.yaml as text, so that they also cover Hermes's sections and a file that does not parse.
_KEY_VARIABLE = re.compile(r"""key_env["']?\s*:\s*["']?(\w+)""")
_EXPANDED_VARIABLE = re.compile(r"\$\{(\w+)\}")
_WRITTEN_KEY = re.compile(r"""api_key["']?[ \t]*:[ \t]*["']?([^\s"',}$][^\s"',}]*)""")


@dataclass(frozen=True)
class Known:
    # The variables that some profile's .env sets, or its config.yaml reads.
    profile_variables: set[str]
    # Each secret that is distinctive enough to mask, with the name to show instead.
    secrets: dict[str, str] = field(repr=False)
    # The same for a process's output, where the board's own password is masked however short it is.
    secrets_in_output: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, home: Home) -> "Known":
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
