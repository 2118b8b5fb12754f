"""`/kanban ...` for any bot."""

from fastapi import APIRouter

from orchestrator.chat.slash import ChatMessage, Reply, answer_in_child
from orchestrator.web.context import ChosenSlug, TheHome, in_own_thread

router = APIRouter(tags=["Chat"])


@router.post("/chat")
async def chat(home: TheHome, slug: ChosenSlug, message: ChatMessage) -> Reply:
    """Answers a chat's `/kanban ...` with the text to send back. A command that fails is 200, with `ok: false`.

    With `platform` and `chat_id`, that chat is subscribed to a card that the message creates.
    """
    return await in_own_thread(lambda: answer_in_child(home, slug, message))
