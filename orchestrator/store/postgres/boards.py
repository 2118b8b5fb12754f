"""Finds, creates and migrates the boards on a server."""

from collections.abc import Callable

from orchestrator.errors import StoreError
from orchestrator.store.place import Schema, Server
from orchestrator.store.postgres.database import PostgresDatabase
from orchestrator.store.postgres.schema import COMMON_MIGRATIONS, board_tables, has_words, translated
from orchestrator.store.schema import MIGRATIONS

# The servers whose common schema this process has found up to date.
_prepared: set[Server] = set()


def _common_version(db: PostgresDatabase) -> int:
    # From the catalogue itself: the server's cache of names may not yet know of another process's tables.
    if not db.value("SELECT 1 FROM pg_tables WHERE schemaname = 'triago' AND tablename = 'migrations'"):
        return 0
    return _known(db, db.value("SELECT MAX(version) FROM triago.migrations"), len(COMMON_MIGRATIONS))


def _known(db: PostgresDatabase, version: int, latest: int) -> int:
    if version > latest:
        raise StoreError(f"{db.server} was written by a newer Triago (format {version}). Upgrade Triago to open it.")
    return version


def is_set_up(server: Server) -> bool:
    """Reads never create anything."""
    if server not in _prepared and _common_version(PostgresDatabase(server)):
        open_common(server)
    return server in _prepared


def open_common(server: Server) -> PostgresDatabase:
    db = PostgresDatabase(server)
    if server not in _prepared and _common_version(db) < len(COMMON_MIGRATIONS):
        with db.transaction():
            if (version := _common_version(db)) == 0:
                _create_common(db)
            for number, statements in enumerate(COMMON_MIGRATIONS[version:], version + 1):
                for statement in statements:
                    db.write(statement)
                db.insert("migrations", version=number)
    _prepared.add(server)
    return db


def _create_common(db: PostgresDatabase) -> None:
    from procrastinate.schema import SchemaManager

    if (encoding := db.value("SHOW server_encoding")) != "UTF8":
        raise StoreError(f"{db.server} has the encoding {encoding}. Create the database with ENCODING 'UTF8'.")
    db.write("CREATE SCHEMA IF NOT EXISTS triago")
    db.write("CREATE TABLE migrations (version INTEGER PRIMARY KEY)")
    db.write(has_words(db.value("SELECT collname FROM pg_collation WHERE collname = 'und-x-icu'") or "default"))
    db.write(SchemaManager.get_schema())


def slugs(server: Server) -> list[str]:
    if not is_set_up(server):
        return []
    return [slug for (slug,) in PostgresDatabase(server).rows('SELECT slug FROM boards ORDER BY slug COLLATE "C"')]


def open_board(place: Schema, clock: Callable[[], float]) -> PostgresDatabase:
    open_common(place.server)
    db = PostgresDatabase(place.server, place.slug, clock)
    if version_of(db) < len(MIGRATIONS):
        with db.transaction():
            bring_up_to_date(db)
    return db


def version_of(db: PostgresDatabase) -> int:
    return _known(db, db.value("SELECT version FROM triago.boards WHERE slug = ?", [db.slug]) or 0, len(MIGRATIONS))


def bring_up_to_date(db: PostgresDatabase) -> None:
    """Inside the caller's transaction."""
    version = version_of(db)
    for statement in board_tables(db.schema) if version == 0 else ():
        db.write(statement)
    for statements in MIGRATIONS[version:]:
        for statement in statements:
            db.write(translated(statement))
    db.upsert("triago.boards", "slug", slug=db.slug, version=len(MIGRATIONS))
