"""Subscriptions to a board or a task: listing, starting and ending them."""

from dataclasses import asdict

from fastapi import APIRouter

from orchestrator.domain.task import PERSON
from orchestrator.notify.subscriptions import listing
from orchestrator.operations import notifying
from orchestrator.web.context import OK, Body, Json, TheBoard

router = APIRouter(tags=["Notifications"])


class Subscriber(Body):
    platform: str
    chat_id: str
    """The chat's id, or a webhook's or Apprise's URL."""
    thread_id: str | None = None
    task_id: str | None = None
    """Without it, the whole board."""


class NewSubscriber(Subscriber):
    user_id: str | None = None
    notifier_profile: str | None = None
    """Whose bot sends the messages."""


@router.get("/subscriptions")
def subscriptions(board: TheBoard, task_id: str | None = None) -> Json:
    """The subscriptions to the board, or to one task."""
    with board.read() as store:
        return {"subscriptions": listing(board.home, store, task_id)}


@router.post("/subscriptions")
def subscribe(board: TheBoard, new: NewSubscriber) -> Json:
    """Has a chat or a webhook told about the board, or about one task."""
    recipient = notifying.Recipient(new.platform, new.chat_id.strip(), new.thread_id, new.user_id, new.notifier_profile)
    if new.task_id is None:
        state = notifying.subscribe_to_board(board, PERSON, recipient)
    else:
        state = notifying.subscribe(board, PERSON, new.task_id, recipient)
    return {**OK, "task_id": new.task_id, **asdict(recipient.check()), "delivery": state.text}


@router.post("/subscriptions/remove")
def unsubscribe(board: TheBoard, old: Subscriber) -> Json:
    """End a subscription. The address is in the body, since a webhook's URL is a secret."""
    recipient = notifying.Recipient(old.platform, old.chat_id, old.thread_id)
    if old.task_id is None:
        notifying.unsubscribe_from_board(board, PERSON, recipient)
    else:
        notifying.unsubscribe(board, PERSON, old.task_id, recipient)
    return OK
