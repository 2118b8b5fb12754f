"""A home's boards: creating, listing and switching."""

import json
import time
from pathlib import Path
from typing import Any

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.board.shelving import update_all_hidden
from orchestrator.errors import InvalidInput
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.store.backend import backend_of
from profiles.profile import NAME


def create_board(home: Home, written: str, *, name: str = "", description: str = "", workdir: str = "") -> Board:
    """A board that exists keeps its tasks, and takes only the details that are given."""
    slug = written.strip().lower()
    if not NAME.fullmatch(slug):
        raise InvalidInput(f"'{written}' cannot name a board. Use up to 64 letters, digits, - and _.")
    limits.check_name("board's name", name or None)
    limits.check_text("description", description)
    home.ensure()
    board = Board(home, slug, home.board_file(slug))
    board.home.board_folder(slug).mkdir(parents=True, exist_ok=True)
    given = {
        "name": name,
        "description": description,
        "default_workdir": workdir and str(Path(workdir).expanduser().resolve()),
    }
    with board.write():
        path = details_file(board)
        if any(given.values()) or (slug != DEFAULT_BOARD and backend_of(home).read(path) is None):
            merged = details(board) | {key: value for key, value in given.items() if value}
            backend_of(home).write(
                path, json.dumps(merged | {"created_at": merged["created_at"] or int(time.time())}, indent=2)
            )
    return board


def switch_board(home: Home, written: str) -> Board:
    from profiles.yaml_file import replace_text

    board = Board.named(home, written)
    home.ensure()
    pointer = home.board_folder(DEFAULT_BOARD) / "current"
    pointer.parent.mkdir(parents=True, exist_ok=True)
    replace_text(pointer, f"{board.slug}\n")
    return board


def all_boards(home: Home) -> list[Board]:
    return [Board(home, slug, home.board_file(slug)) for slug in backend_of(home).board_slugs()]


def update_hidden_in_home(home: Home) -> None:
    for board in all_boards(home):
        if board.exists():
            with board.read() as store:
                keeps_any = bool(store.hidden.candidates())
            if keeps_any:
                with board.write() as store:
                    update_all_hidden(home, store)


def details(board: Board) -> dict[str, Any]:
    """board.json, in Hermes's shape."""
    blank = {"name": board.slug, "description": "", "icon": "", "color": "", "default_workdir": None}
    content = board.backend.read(path := details_file(board))
    try:
        stored = {} if content is None else dict(json.loads(content))
    except (ValueError, TypeError):
        raise InvalidInput(f"{path} is not a JSON object. Fix it by hand, or delete it.") from None
    return {"slug": board.slug} | blank | {"created_at": None, "archived": False} | stored | {"slug": board.slug}


def own_rules(board: Board) -> str:
    return board.backend.read_text(board.house_rule_files[-1])


def set_own_rules(board: Board, text: str) -> None:
    limits.check_text("text of the rules", text)
    board.home.ensure()
    board.backend.write(board.house_rule_files[-1], text)


def details_file(board: Board) -> Path:
    return board.home.board_folder(DEFAULT_BOARD) / "boards" / board.slug / "board.json"
