"""The import operation, for every front door."""

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.store.store import rehearsing
from orchestrator.transfer.backlog import Backlog
from orchestrator.transfer.document import Export
from orchestrator.transfer.item import Options, Report
from orchestrator.transfer.reading import read
from orchestrator.transfer.restore import Restoration


def import_file(board: Board, data: bytes, options: Options, name: str = "", format: str | None = None) -> Report:
    """All or nothing. The file's name serves only to tell its format."""
    limits.check_name("tenant", options.tenant)
    limits.check_name("author", options.author)
    report = Report()
    found = read(data, name, format, report)
    arrival = Restoration(found, options) if isinstance(found, Export) else Backlog(found, options)
    with rehearsing(board.place) if options.dry_run else board.write() as store, store.transaction():
        arrival.write(store, report)
    return report
