"""notify-subscribe, notify-list and notify-unsubscribe."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, actor, board_of, text_from
from orchestrator.cli.bulk import Told, change_each
from orchestrator.cli.output import counted, say, say_json, table, warn

if TYPE_CHECKING:
    from orchestrator.store.store import Store


def register(verbs: Verbs) -> None:
    start = verbs.add("notify-subscribe", _subscribe, "have a chat or webhook told about a task and its whole graph")
    listing = verbs.add("notify-list", _list, "list subscriptions, and how their delivery is going")
    listing.add_argument("id", metavar="ID", nargs="?")
    end = verbs.add("notify-unsubscribe", _unsubscribe, "end a subscription to a task and its subtasks")
    for parser in (start, end):
        parser.add_argument("id", metavar="ID")
        parser.add_argument(
            "--platform", metavar="NAME", required=True, help="telegram, slack, discord, matrix, email, webhook, ..."
        )
        parser.add_argument(
            "--chat-id", required=True, help="the chat's id, or a webhook's or Apprise's URL; - reads standard input"
        )
        parser.add_argument("--thread-id")
    start.add_argument("--user-id")
    start.add_argument("--notifier-profile", metavar="PROFILE", help="whose bot sends it (default: the active profile)")


def _chat_id(args: argparse.Namespace) -> str:
    return (text_from("chat id", args.chat_id, None) or "").strip()


def _subscribe(args: argparse.Namespace) -> int:
    from orchestrator.dispatch.explain import no_dispatcher
    from orchestrator.notify import addresses
    from orchestrator.notify.routes import delivery_state
    from orchestrator.notify.subscriptions import address_of, subscribe
    from orchestrator.store.subscriptions import Subscription

    board, written = board_of(args), _chat_id(args)
    address = address_of(args.platform, written, args.thread_id)

    def change(store: "Store", task_id: str) -> Told:
        store.tasks.get(task_id)
        if addresses.is_url(written):
            from orchestrator.notify.sending import service_for

            actor().check_is_person("give a URL to notify")
            service_for(written)
            addresses.save(board.home, written)
        one = subscribe(board.home, store, Subscription(task_id, address, args.user_id, args.notifier_profile))
        state = delivery_state(board.home, address, one.notifier_profile)
        if not state.is_healthy:
            warn(f"triago: {state.text}.")
        elif (absence := no_dispatcher(board)) and "Hermes" not in absence:
            warn(f"Messages wait while {absence}.")
        return [f"Subscribed {address} to {task_id}"], asdict(address) | {"delivery": state.text}

    return change_each(args, [args.id], change)


def _unsubscribe(args: argparse.Namespace) -> int:
    from orchestrator.notify.subscriptions import address_of, unsubscribe

    address = address_of(args.platform, _chat_id(args), args.thread_id)

    def change(store: "Store", task_id: str) -> Told:
        unsubscribe(store, task_id, address)
        return [f"Unsubscribed {address} from {task_id}"], asdict(address)

    return change_each(args, [args.id], change)


def _list(args: argparse.Namespace) -> None:
    from collections import Counter

    from orchestrator.notify.routes import delivery_states

    board = board_of(args)
    with board.read() as store:
        found = store.subscriptions.of(store.tasks.get(args.id).id) if args.id else store.subscriptions.all()
        states = delivery_states(board.home, store)
        unsent = Counter(message.address for message in store.outbox.all() if args.id in (None, message.task_id))
    if args.json:
        columns = ("user_id", "notifier_profile", "created_at", "last_event_id")
        rows = [
            {"task_id": one.task_id, **asdict(one.address), **{name: getattr(one, name) for name in columns}}
            | {"delivery": states[one.address].text}
            for one in found
        ]
        say_json(rows)
        return
    say(table([[one.task_id, str(one.address), states[one.address].text] for one in found]) or "No subscriptions.")
    for address, count in unsent.items():
        trouble = f": {states[address].text}" if address in states and not states[address].is_healthy else ""
        say(f"{counted(count, 'message')} for {address} not sent yet{trouble}")
