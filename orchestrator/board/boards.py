"""A home's boards: listing them, and reading each one's details and house rules."""

import json
from pathlib import Path
from typing import Any

from orchestrator.board.board import Board
from orchestrator.errors import InvalidInput
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.store.backend import backend_of


def all_boards(home: Home) -> list[Board]:
    return [Board(home, slug, home.board_file(slug)) for slug in backend_of(home).board_slugs()]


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


def details_file(board: Board) -> Path:
    return board.home.board_folder(DEFAULT_BOARD) / "boards" / board.slug / "board.json"
