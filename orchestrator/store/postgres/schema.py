"""Creates and migrates the schemas on a server, from the SQL files in `migrations/`.

Each board is one schema. The common schema, `triago`, lists the boards and holds what they share.
"""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.domain.problem import StoreError
from orchestrator.store.database import NewerFormat
from orchestrator.store.postgres.connections import Server
from orchestrator.store.postgres.database import PostgresDatabase, lock_key


@dataclass(frozen=True)
class Migration:
    version: int
    file: str
    # The existing tables that it alters, indexes or writes to. `emulate_current_format` needs to know them.
    changes: tuple[str, ...] = ()

    @property
    def sql(self) -> str:
        return (Path(__file__).parent / "migrations" / self.file).read_text(encoding="utf-8")


# A released migration never changes. A board's formats have the same numbers as on SQLite.
BOARD_MIGRATIONS = (
    Migration(6, "board_6.sql"),
    Migration(7, "board_7.sql", changes=("triago_calls", "triago_holds", "triago_workspaces")),
    Migration(8, "board_8.sql", changes=("triago_workspaces",)),
)
COMMON_MIGRATIONS = (Migration(1, "common_1.sql"),)

# The servers whose common schema this process has found up to date, which saves asking at every call.
_up_to_date: set[Server] = set()


def is_set_up(server: Server) -> bool:
    """Whether Triago has ever written to the server."""
    return server in _up_to_date or _common_version(PostgresDatabase(server)) > 0


def board_slugs(server: Server) -> list[str]:
    if not is_set_up(server):
        return []
    return [slug for (slug,) in PostgresDatabase(server).rows('SELECT slug FROM boards ORDER BY slug COLLATE "C"')]


def migrate_common(server: Server) -> PostgresDatabase:
    """Create or update the common schema, and return it."""
    db = PostgresDatabase(server)
    if server not in _up_to_date and _pending(COMMON_MIGRATIONS, _common_version(db)):
        with db.transaction():
            # Read again under the lock, because another process may have been first.
            version = _common_version(db)
            for migration in _pending(COMMON_MIGRATIONS, version):
                db.write(migration.sql)
                db.insert("migrations", version=migration.version)
            if version == 0:
                _finish_new_server(db)
    return db


def is_outdated(db: PostgresDatabase) -> bool:
    return bool(_pending(BOARD_MIGRATIONS, _board_version(db)))


def migrate_board(db: PostgresDatabase) -> None:
    """Create or update a board, inside the caller's transaction."""
    version = _board_version(db)
    if version == 0:
        db.write(f'CREATE SCHEMA "{db.schema}"')
    for migration in _pending(BOARD_MIGRATIONS, version):
        db.write(migration.sql)
    if version == 0:
        _keep_events_in_order(db)
    db.upsert("triago.boards", "slug", slug=db.slug, version=BOARD_MIGRATIONS[-1].version)


def emulate_current_format(db: PostgresDatabase) -> None:
    """Make an older board look current to one transaction, which the caller must roll back.

    The pending migrations run on temporary copies of the tables that they change. Altering the real tables, even
    without committing, would lock out every other reader. Another process may migrate the board just before the copies
    are made, which is why migrations add columns with IF NOT EXISTS.
    """
    pending = _pending(BOARD_MIGRATIONS, _board_version(db))
    if not pending:
        return
    db.rows(f'SET LOCAL search_path = pg_temp, "{db.schema}", triago')
    for table in sorted({table for migration in pending for table in migration.changes}):
        if db.columns(table):
            original = f'"{db.schema}".{table}'
            db.rows(f"CREATE TEMP TABLE {table} (LIKE {original} INCLUDING ALL)")
            db.rows(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT * FROM {original}")
    for migration in pending:
        db.rows(migration.sql)


def _pending(migrations: tuple[Migration, ...], version: int) -> list[Migration]:
    return [migration for migration in migrations if migration.version > version]


def _board_version(db: PostgresDatabase) -> int:
    version: int = db.value("SELECT version FROM triago.boards WHERE slug = ?", [db.slug]) or 0
    _refuse_if_newer(db, version, BOARD_MIGRATIONS)
    return version


def _common_version(db: PostgresDatabase) -> int:
    # Asks the catalogue, because the connection's cache of names may not have another process's new tables yet.
    if not db.value("SELECT 1 FROM pg_tables WHERE schemaname = 'triago' AND tablename = 'migrations'"):
        return 0
    version: int = db.value("SELECT MAX(version) FROM triago.migrations")
    _refuse_if_newer(db, version, COMMON_MIGRATIONS)
    if version == COMMON_MIGRATIONS[-1].version:
        _up_to_date.add(db.server)
    return version


def _refuse_if_newer(db: PostgresDatabase, version: int, migrations: tuple[Migration, ...]) -> None:
    if version > migrations[-1].version:
        raise NewerFormat(f"{db.server} was written by a newer Triago (format {version}). Upgrade Triago to open it.")


def _finish_new_server(db: PostgresDatabase) -> None:
    """Add the parts of the common schema that depend on the server or on a library, and so are in no SQL file."""
    from procrastinate.schema import SchemaManager

    if (encoding := db.value("SHOW server_encoding")) != "UTF8":
        raise StoreError(f"{db.server} has the encoding {encoding}. Create the database with ENCODING 'UTF8'.")
    collation = db.value("SELECT collname FROM pg_collation WHERE collname = 'und-x-icu'") or "default"
    # The words to search for were folded by Python's casefold(), which differs from lower() in these two letters.
    folded = f"""replace(replace(lower(text COLLATE "{collation}"), 'ß', 'ss'), 'ς', 'σ') COLLATE "C" """  # noqa: RUF001
    db.write(
        f"""CREATE FUNCTION has_words(text TEXT, words TEXT) RETURNS BOOLEAN LANGUAGE SQL IMMUTABLE AS $$
        SELECT bool_and(strpos({folded}, word) > 0) FROM regexp_split_to_table(words, '\\s+') word $$"""
    )
    db.write(SchemaManager.get_schema())


def _keep_events_in_order(db: PostgresDatabase) -> None:
    """Make other programs take the board's write lock too when they add an event. The lock's key differs by board.

    Events then commit in the order of their ids, so a reader that follows the ids cannot skip one.
    """
    db.write(
        f"""CREATE FUNCTION take_turn() RETURNS TRIGGER LANGUAGE plpgsql AS $$
            BEGIN PERFORM pg_advisory_xact_lock({lock_key(db.schema)}); RETURN NULL; END $$"""
    )
    db.write("CREATE TRIGGER in_order BEFORE INSERT ON task_events FOR EACH STATEMENT EXECUTE FUNCTION take_turn()")
