"""Where a board is kept: a SQLite file, or a schema on a PostgreSQL server. psycopg is imported only for the second."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from orchestrator.errors import ConfigError
from orchestrator.home import Home

# A worker's report is worth waiting out an outage for. A person is told at once.
_WORKERS_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    # How long to keep trying to connect.
    patience: float = field(default=0, compare=False)

    @classmethod
    def of(cls, home: Home) -> "Server | None":
        if not (url := home.database_url):
            return None
        if not (find_spec("psycopg") and find_spec("procrastinate")):
            raise ConfigError('TRIAGO_DATABASE_URL needs the postgres extra. In a clone: pip install ".[postgres]"')
        return cls(url, _WORKERS_PATIENCE_SECONDS if home.environ.get("HERMES_KANBAN_TASK") else 0)

    @property
    def password(self) -> str:
        from orchestrator.store.postgres.connections import credentials

        return credentials(self)[1]

    def __str__(self) -> str:
        from orchestrator.store.postgres.connections import address

        return address(self)


def masked(output: bytes, password: str) -> bytes:
    """Without the password, whether plain, or escaped as in a URL or a connection string."""
    pattern = b"".join(rb"(?:(?i:%%%02x)|\\?%b)" % (byte, re.escape(bytes([byte]))) for byte in password.encode())
    return re.sub(pattern, b"[database password]", output) if password else output


@dataclass(frozen=True)
class Schema:
    server: Server
    slug: str

    def exists(self) -> bool:
        from orchestrator.store.postgres.boards import slugs

        return self.slug in slugs(self.server)

    def __str__(self) -> str:
        return f"{self.server}, board {self.slug}"


Place = Path | Schema
