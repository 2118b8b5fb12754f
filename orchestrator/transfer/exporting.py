"""The export operation, for every front door."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from orchestrator.board.board import Board
from orchestrator.errors import InvalidInput
from orchestrator.store.store import Store
from orchestrator.transfer import document, sheet


def export_text(store: Store, format: str) -> Iterator[str]:
    return sheet.lines(store) if format == "csv" else document.lines(store)


def export_file(board: Board, path: Path, format: str) -> int:
    """Returns the number of tasks. An earlier file is replaced only by a complete one."""
    if path.resolve() in {Path(f"{board.path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")}:
        raise InvalidInput(f"{path} is the board itself. Choose another file.")
    if not path.parent.is_dir():
        raise InvalidInput(f"There is no folder {path.parent}.")
    with board.read() as store:
        if path.exists() and not path.is_file():
            # A pipe or a device cannot be replaced.
            _write(store, path, format)
        else:
            _replace(store, path.resolve(), format)
        return sum(store.tasks.count_by_status().values())


def _replace(store: Store, path: Path, format: str) -> None:
    with TemporaryDirectory(dir=path.parent, prefix=".triago-") as folder:
        draft = Path(folder, path.name)
        _write(store, draft, format)
        with draft.open("rb") as file:
            os.fsync(file)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def _write(store: Store, path: Path, format: str) -> None:
    # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
    with path.open("w", encoding="utf-8-sig" if format == "csv" else "utf-8", newline="") as file:
        file.writelines(export_text(store, format))
