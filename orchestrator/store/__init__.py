"""Every SQL statement, the transactions and the migrations.

`backend_of` chooses between SQLite and PostgreSQL, and other code calls the object that it returns.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.home import Home
    from orchestrator.store.store import Backend


def backend_of(home: "Home") -> "Backend":
    # Each is imported only when it is chosen, because psycopg is optional and slow to import. Every
    # run's log writer imports this package, so it imports nothing at its top.
    if not home.database_url:
        from orchestrator.store.sqlite import SqliteBackend

        return SqliteBackend(home)
    from importlib.util import find_spec

    from orchestrator.domain.problem import ConfigError

    if not (find_spec("psycopg") and find_spec("procrastinate")):
        raise ConfigError('TRIAGO_DATABASE_URL needs the postgres extra. In a clone: uv tool install ".[postgres]"')
    from orchestrator.store.postgres.backend import PostgresBackend

    return PostgresBackend(home)
