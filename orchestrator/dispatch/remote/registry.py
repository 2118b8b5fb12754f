"""The way to the server's list of stations, for code that is also loaded where psycopg is not installed."""

from typing import TYPE_CHECKING

from orchestrator.errors import ConfigError
from orchestrator.home import DATABASE_URL, Home
from orchestrator.store.place import Server

if TYPE_CHECKING:
    from orchestrator.store.postgres.stations import Stations

# Before a folder in a question to the stations: does it lie in a git repository?
REPOSITORY = "repository around "


def nobody_offers(profile: str) -> str:
    return f"no running worker has the profile '{profile}'. Start `triago worker` where it is"


def server_of(home: Home) -> Server:
    if (server := Server.of(home)) is None:
        raise ConfigError(f"This needs a PostgreSQL server. Name it in {DATABASE_URL}.")
    return server


def registry(home: Home) -> "Stations":
    from orchestrator.store.postgres.stations import Stations

    return Stations(server_of(home))
