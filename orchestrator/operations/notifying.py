"""Subscribing a chat or a webhook to a task or a whole board, and ending that."""

from orchestrator.board.board import Board
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor
from orchestrator.notify import addresses, subscriptions
from orchestrator.notify.subscriptions import DeliveryState, delivery_state
from orchestrator.operations.permissions import opened, require_own_or_added, require_person
from orchestrator.store.subscriptions import WHOLE_BOARD, Address, Subscription


@frozen
class Recipient:
    """Whom to tell, as it was typed. `chat_id` may be a URL."""

    platform: str
    chat_id: str
    thread_id: str | None = None
    user_id: str | None = None
    # The profile whose bot sends the messages.
    profile: str | None = None

    def check(self) -> Address:
        """Refuses a bad part. Returns the address as the board stores it, with a URL replaced by its name."""
        return subscriptions.address_of(self.platform, self.chat_id, self.thread_id)


def subscribe(
    board: Board, actor: Actor, task_id: str, recipient: Recipient, *, has_seen_its_plan: bool = False
) -> DeliveryState:
    """Returns whether messages can reach the recipient at the moment."""
    address = recipient.check()
    with opened(board, actor, task_id) as (store, task):
        require_own_or_added(store, actor, task, "subscribe anyone to")
        _keep_url(board, actor, recipient)
        wanted = Subscription(task.id, address, recipient.user_id, recipient.profile)
        made = subscriptions.subscribe(board.home, store, wanted, has_seen_its_plan=has_seen_its_plan)
    return delivery_state(board.home, made)


def subscribe_to_board(board: Board, actor: Actor, recipient: Recipient) -> DeliveryState:
    """From now on, the recipient is told what needs a person and what has landed."""
    from orchestrator.views.news import news_of

    require_person(actor, "subscribe anyone to the whole board")
    wanted = Subscription(WHOLE_BOARD, recipient.check(), recipient.user_id, recipient.profile)
    with board.write() as store:
        _keep_url(board, actor, recipient)
        made = subscriptions.subscribe_to_board(board.home, store, wanted, news_of(board, store))
    return delivery_state(board.home, made)


def _keep_url(board: Board, actor: Actor, recipient: Recipient) -> None:
    if addresses.is_url(recipient.chat_id):
        from orchestrator.notify.sending import service_for

        require_person(actor, "give a URL to notify")
        service_for(recipient.chat_id)
        addresses.save(board.home, recipient.chat_id)


def unsubscribe_from_board(board: Board, actor: Actor, recipient: Recipient) -> None:
    require_person(actor, "end a subscription")
    with board.write() as store:
        subscriptions.unsubscribe_from_board(store, recipient.check())


def unsubscribe(board: Board, actor: Actor, task_id: str, recipient: Recipient) -> None:
    require_person(actor, "end a subscription")
    # The task need not exist: another program may have deleted it and left its subscriptions.
    with (board if board.exists() else board.with_task(task_id)).write() as store:
        subscriptions.unsubscribe(store, task_id, recipient.check())
