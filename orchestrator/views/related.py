"""The cards and files that bear on a card."""

from typing import Any

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.domain.problem import InvalidInput
from orchestrator.llm import embeddings
from orchestrator.llm.transport import Silent
from orchestrator.search.cards import related_cards
from orchestrator.search.code import relevant_files

MOST = 100
# Loading the encoder takes several times as long as the search. A larger board is ranked by words alone.
_MOST_WITH_ENCODER = 20_000


def related_json(board: Board, task_id: str, limit: int = 10) -> dict[str, Any]:
    """Both lists have the best first. No model is asked, and nothing is downloaded."""
    limits.check_number("limit", limit, 1)
    if limit > MOST:
        raise InvalidInput(f"The limit is at most {MOST}.")
    with board.read() as store:
        task = store.tasks.get(task_id)
        is_encoded = store.search.count() <= _MOST_WITH_ENCODER
        similarity = embeddings.similarity(Silent(), may_download=False) if is_encoded else None
        cards = related_cards(store, task, similarity=similarity, limit=limit)
        files = relevant_files(board, store, task, limit)
    return {
        "cards": [
            {
                "id": one.task.id,
                "title": one.task.title,
                "likely_duplicate": one.likely_duplicate,
                "status": one.task.status,
            }
            for one in cards
        ],
        "files": [{"path": path} for path in files],
    }
