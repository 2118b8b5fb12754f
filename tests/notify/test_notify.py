"""Subscriptions and their delivery, against a webhook on loopback."""

import json
import os
import time

import pytest

from orchestrator.home import Home
from orchestrator.locks import locked
from orchestrator.notify.addresses import apprise_url
from orchestrator.notify.notifier import Notifier
from orchestrator.notify.sending import service_for
from orchestrator.store.subscriptions import Address
from tests.support.inbox import receiving
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, until

BOT_TOKEN = "123456789:AAbbccddeeff_gg"


@pytest.fixture
def inbox():
    with receiving() as server:
        yield server


def deliver(seconds_later=0):
    notifier = Notifier(Home.locate(), clock=lambda: time.time() + seconds_later)
    notifier.look()
    notifier.wait(60)
    return notifier.problems


def hook(triago, task_id, inbox, verb="notify-subscribe", **options):
    return triago(verb, task_id, "--platform", "webhook", "--chat-id", inbox.url, **options)


def finished(triago, inbox, title="A task"):
    task_id = triago.create(title)
    hook(triago, task_id, inbox)
    triago("complete", task_id)
    return task_id


@pytest.fixture
def telegram(team, inbox, monkeypatch):
    (team / ".env").write_text(f"TELEGRAM_BOT_TOKEN={BOT_TOKEN}\n")
    monkeypatch.setattr(type(service_for(f"tgram://{BOT_TOKEN}/1")), "notify_url", f"{inbox.origin}/bot")
    return ["--platform", "telegram", "--chat-id", "-100123", "--thread-id", "7"]


@pytest.mark.parametrize("subscribed_first", [True, False])
def test_a_subscription_follows_the_whole_graph_and_then_ends(triago, model, inbox, subscribed_first):
    root = triago.card()
    if subscribed_first:
        hook(triago, root, inbox)
    children = triago("decompose", root, "--json").json["child_ids"]
    hook(triago, root, inbox)
    for task_id in [*children, root]:
        triago("complete", task_id, "--summary", f"Did {task_id}.\nAnd much more.")
    deliver(), deliver()
    assert [message.split()[1] for message in inbox.messages] == [*children, root]
    assert inbox.messages[0].splitlines()[1:] == [f"Did {children[0]}.", f"Part of {root}: Export invoices"]
    assert set(inbox.paths) == {"/hooks/s3cr3t-path?token=s3cr3t-query"}
    assert triago("notify-list", "--json").json == []


def test_each_way_that_a_run_ends_is_told(triago, crew, inbox):
    crew.hire("exit 3")
    crashing, blocked = crew.task("--max-retries", "1"), triago.create("Waits")
    for task_id in (crashing, blocked):
        hook(triago, task_id, inbox)
    triago("block", blocked, "Which schema?")
    crew.run(), crew.run()
    assert len(inbox.messages) == 3
    assert inbox.saying(blocked, "Which schema?", f"/triago unblock {blocked}")
    assert inbox.saying(crashing, "crashed", "status 3") and inbox.saying(crashing, "gave up")


def test_a_late_subscriber_hears_the_present_state_and_no_history(triago, inbox):
    task_id = triago.create()
    triago("block", task_id, "old"), triago("unblock", task_id), triago("block", task_id, "new")
    hook(triago, task_id, inbox)
    deliver()
    assert [message.splitlines()[1] for message in inbox.messages] == ["new"]


def test_questions_and_proposals_are_told_while_they_wait(triago, model, inbox):
    card = triago.card()
    hook(triago, card, inbox)
    model.says(plan(questions=["Which format?"]), plan(task("a"), task("b", risk="deploys")))
    triago("decompose", card, status=1)
    deliver()
    assert inbox.saying("- Which format?", f"/triago comment {card}")
    triago("comment", card, "CSV")
    triago("decompose", card), triago("revise", card, "Again")
    deliver(), deliver()
    (proposal,) = inbox.messages[1:]
    assert "'Do b' deploys" in proposal and f"/triago approve {card} --revision 3" in proposal
    triago("revise", card, "And again"), triago("approve", card)
    deliver()
    assert len(inbox.messages) == 2


def test_a_failing_endpoint_is_tried_again_in_order(triago, inbox):
    inbox.refusals += [(500, {}), (429, {"Retry-After": "600"})]
    first, second = finished(triago, inbox), finished(triago, inbox)
    assert "HTTP 500" in deliver()[0]
    deliver(10), deliver(500)
    assert (len(inbox.paths), inbox.messages) == (2, [])
    assert "2 messages" in triago("notify-list").out and "HTTP 429" in triago("doctor", "--offline", status=None).out
    assert deliver(700) == []
    assert [message.split()[1] for message in inbox.messages] == [first, second]


def test_a_message_that_is_always_refused_is_dropped_on_record(triago, inbox):
    inbox.refusals += [(400, {})] * 10
    first, second = finished(triago, inbox), finished(triago, inbox)
    for attempt in range(11):
        deliver(1000 * attempt)
    assert [message.split()[1] for message in inbox.messages] == [second]
    assert triago.events(first, "notification_dropped")[0]["why"] == "the server answered HTTP 400"


def test_a_hung_endpoint_holds_up_nothing_and_a_killed_daemon_loses_nothing(triago, crew, inbox, daemon):
    crew.hire(COMPLETES)
    inbox.answering.clear()
    first = finished(triago, inbox)
    killed = daemon()
    until(lambda: inbox.paths)
    with receiving() as other:
        work = crew.task("--hold")
        hook(triago, work, other), triago("release", work)
        until(lambda: other.saying(work, "completed"))
    killed.kill(), killed.wait()
    inbox.refusals.append((503, {}))
    inbox.answering.set()
    until(lambda: not inbox.refusals)
    daemon(), daemon()
    until(lambda: inbox.saying(first) and not triago.sql("SELECT 1 FROM triago_outbox WHERE task_id = ?", first))
    assert len(inbox.messages) == 1


def test_a_url_stays_out_of_the_board_and_of_all_output(triago, inbox, home):
    inbox.refusals.append((500, {}))
    task_id = triago.create()
    printed = [hook(triago, task_id, inbox), triago("block", task_id, "x"), triago("dispatch")]
    printed += [triago(*words, status=None) for words in (["notify-list"], ["export"], ["doctor", "--offline"])]
    assert "HTTP 500" in printed[2].err
    assert "s3cr3t" not in "".join(one.out + one.err for one in printed)
    holders = [path for path in home.rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]
    assert [(path.name, path.stat().st_mode & 0o777) for path in holders] == [("notify-urls.json", 0o600)]


def test_text_pings_nobody_and_leaks_no_key(triago, inbox, team):
    (team / ".env").write_text("SOME_API_KEY=abcd-0123456789\n")
    finished(triago, inbox, "@everyone <!channel> <@U1> [pay](http://x) MEDIA:/a.png me@example.com abcd-0123456789")
    deliver()
    (message,) = inbox.messages
    assert not any(active in message for active in ("@everyone", "<!channel", "<@U1", "](", "MEDIA:", "0123456789"))
    assert "@everyone <!channel> <@U1> [pay](http://x) MEDIA:/a.png me@example.com" in message.replace("\u200b", "")
    assert "me@example.com" in message


def test_unsubscribing_covers_the_graph_and_what_is_unsent(triago, model, inbox):
    outcome = triago("plan", "Export invoices", "--json").json
    hook(triago, outcome["task_id"], inbox)
    inbox.refusals.append((500, {}))
    triago("complete", outcome["child_ids"][0])
    deliver()
    hook(triago, outcome["task_id"], inbox, "notify-unsubscribe")
    deliver(1000)
    assert (inbox.messages, triago("notify-list").out) == ([], "No subscriptions.\n")
    assert "is not subscribed" in hook(triago, outcome["task_id"], inbox, "notify-unsubscribe", status=1).err


def test_telegram_gets_plain_text_in_its_thread(triago, inbox, telegram):
    task_id = triago.create("1 < 2 & <b>bold</b>")
    triago("notify-subscribe", task_id, *telegram), triago("complete", task_id)
    deliver()
    (sent,) = map(json.loads, inbox.bodies)
    assert (inbox.paths, sent["chat_id"], sent["message_thread_id"]) == ([f"/bot{BOT_TOKEN}/sendMessage"], -100123, 7)
    assert "&lt;" in sent["text"] and "<b>" not in sent["text"]


def test_slack_and_discord_get_no_markup(triago, inbox, team, monkeypatch):
    (team / ".env").write_text("SLACK_BOT_TOKEN=xoxb-1234-abcd\n")
    discord = f"https://discord.com/api/webhooks/1234567890/{'a' * 64}"
    monkeypatch.setattr(type(service_for("slack://xoxb-1234-abcd/C1")), "api_url", f"{inbox.origin}/slack/{{}}")
    monkeypatch.setattr(type(service_for(discord)), "notify_url", f"{inbox.origin}/discord")
    task_id = triago.create("*loud* ``` @here")
    triago("notify-subscribe", task_id, "--platform", "slack", "--chat-id", "C0123", "--thread-id", "17.25")
    triago("notify-subscribe", task_id, "--platform", "discord", "--chat-id", "-", stdin=discord.encode())
    triago("complete", task_id)
    assert deliver() == []
    to_discord, to_slack = sorted(map(json.loads, inbox.bodies), key=lambda body: "channel" in body)
    assert (to_slack["channel"], to_slack["thread_ts"], to_slack["mrkdwn"]) == ("C0123", "17.25", False)
    assert to_discord["content"].count("```") == 2 and "@here" not in to_discord["content"]


def test_matrix_and_email_are_addressed_from_hermess_variables(team):
    (team / ".env").write_text(
        "MATRIX_HOMESERVER=https://matrix.example.org\nMATRIX_ACCESS_TOKEN=syt_abc\n"
        "EMAIL_ADDRESS=bot@example.org\nEMAIL_PASSWORD='p@ss/w rd'\nEMAIL_SMTP_HOST=smtp.example.org\n"
    )
    room = service_for(apprise_url(Home.locate(), Address("matrix", "!room:example.org"), None))
    assert (room.host, room.secure, room.password, room.rooms) == (
        "matrix.example.org",
        True,
        "syt_abc",
        ["!room:example.org"],
    )
    mail = service_for(apprise_url(Home.locate(), Address("email", "me+x@example.com"), None))
    assert (mail.smtp_host, mail.port, mail.secure_mode) == ("smtp.example.org", 587, "starttls")
    assert (mail.user, mail.password) == ("bot@example.org", "p@ss/w rd")
    assert [address for _, address in mail.targets] == ["me+x@example.com"]


def test_a_chat_that_cannot_be_reached_says_what_to_set_and_loses_nothing(triago, inbox, telegram, team):
    (team / ".env").rename(team / "later")
    task_id = triago.create()
    assert "set TELEGRAM_BOT_TOKEN" in triago("notify-subscribe", task_id, *telegram).err
    triago("complete", task_id)
    deliver()
    (team / "later").rename(team / ".env")
    deliver()
    assert len(inbox.bodies) == 1


@pytest.mark.sqlite_only
def test_what_a_connected_gateway_tells_is_left_to_it(triago, model, inbox, telegram, team):
    card, task_id = triago.card(), triago.create()
    for one in (card, task_id):
        triago("notify-subscribe", one, *telegram)
    triago("decompose", card, "--preview"), triago("complete", task_id)
    state = {"pid": os.getpid(), "platforms": {"telegram": {"state": "connected"}}}
    (team / "gateway_state.json").write_text(json.dumps(state))
    with locked(Home.locate().gateway_lock, wait=0):
        deliver()
    assert ["approve" in body for body in inbox.bodies] == [True]
    # The gateway sent it, and died before it removed the subscription.
    triago.sql("UPDATE kanban_notify_subs SET last_event_id = (SELECT MAX(id) FROM task_events)")
    deliver()
    assert len(inbox.bodies) == 1
    assert [one["task_id"] for one in triago("notify-list", "--json").json] == [card]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--platform", "webhook", "--chat-id", "nosuch://s3cr3t"], "Apprise does not take"),
        (["--platform", "webhook", "--chat-id", "http://[s3cr3t/"], "Apprise does not take"),
        (["--platform", "slack", "--chat-id", " "], "chat id is empty"),
    ],
)
def test_a_bad_address_is_refused(triago, flags, cause):
    error = triago("notify-subscribe", triago.create(), *flags, status=1).err
    assert cause in error and "s3cr3t" not in error
    assert triago("notify-list", "--json").json == []


def test_one_profiles_failing_bot_holds_up_no_other(triago, inbox, telegram, team):
    (team / "profiles/writer/.env").write_text("TELEGRAM_BOT_TOKEN=987654321:revoked\n")
    inbox.refusals.append((401, {"Retry-After": "600"}))
    for profile in ("writer", "default"):
        task_id = triago.create(f"Told by {profile}")
        triago("notify-subscribe", task_id, *telegram, "--notifier-profile", profile), triago("complete", task_id)
        deliver()
    assert ["Told by default" in body for body in inbox.bodies] == [True]
