"""Subscriptions to a whole board, against a webhook on loopback."""

import json
import os
import subprocess
import time
from itertools import count

import pytest

from orchestrator.board import polls, pulls
from orchestrator.board.board import Board
from orchestrator.domain.landing import Landing
from orchestrator.domain.pull import PullRequestState
from orchestrator.home import PYTHON, Home
from orchestrator.notify.notifier import Notifier
from orchestrator.planning import attempts
from orchestrator.views.news import news_of
from tests.support.inbox import receiving
from tests.support.workers import until


@pytest.fixture
def inbox():
    with receiving() as server:
        yield server


@pytest.fixture
def hook(triago, inbox):
    return lambda *task, verb="notify-subscribe": triago(verb, *task, "--platform", "webhook", "--chat-id", inbox.url)


def deliver_at(moment):
    """Each call is a dispatcher that has just started."""
    notifier = Notifier(Home.locate(), news=news_of, clock=lambda: moment)
    notifier.look()
    notifier.wait(60)
    return notifier.problems


@pytest.fixture
def deliver():
    moments = count(time.time(), 1000)
    return lambda: deliver_at(next(moments))


def blocked(triago, reason="Which schema?", title="A task"):
    task_id = triago.create(title)
    triago("block", task_id, reason)
    return task_id


def test_what_comes_to_need_you_is_told_once_and_history_is_not(triago, hook, inbox, deliver):
    old = blocked(triago)
    hook()
    new, settled = blocked(triago), blocked(triago)
    hook(), triago("complete", settled)
    assert deliver() == []
    triago("comment", new, "Let me think"), triago("edit", new, "--title", "Renamed"), deliver()
    assert inbox.messages == [
        f"? Needs you (1)\n- {new} A task\n  Which schema?\n  triago unblock {new} --reason ANSWER"
    ]
    triago("unblock", old), triago("block", old, "And which table?"), deliver()
    assert len(inbox.messages) == 2 and inbox.saying(old, "And which table?")
    assert triago.sql("SELECT * FROM kanban_notify_subs") == []


def test_work_is_told_when_it_can_be_merged_and_when_it_has_landed(triago, bench, hook, inbox, deliver):
    triago("merge", bench.work("echo old > old"))
    hook()
    task_id = bench.work("echo new > new")
    deliver(), triago("merge", task_id), deliver(), triago("gc"), deliver()
    ready, landed = inbox.messages
    assert f"triago merge {task_id}" in ready
    assert landed.startswith(f"✓ Landed (1)\n- {task_id}") and "merged into main" in landed


def test_a_tasks_own_subscription_is_not_doubled(triago, bench, hook, inbox, deliver):
    hook()
    asks, done = blocked(triago), bench.work("echo new > new")
    hook(asks), hook(done)
    deliver(), deliver()
    assert [len(inbox.saying(task_id)) for task_id in (asks, done)] == [1, 1]
    triago("merge", done), deliver()
    assert inbox.saying("Landed", done)


def test_a_large_import_says_nothing_and_one_cause_is_one_entry(triago, hook, inbox, deliver, tmp_path):
    hook()
    (tmp_path / "cards.csv").write_text("title\n" + "".join(f"Card {number}\n" for number in range(1000)))
    triago("import", str(tmp_path / "cards.csv")), deliver()
    assert inbox.messages == []
    triago.sql("DELETE FROM triago_holds"), triago.sql("UPDATE tasks SET status = 'ready'"), deliver()
    (message,) = inbox.messages
    assert "Needs you (1,000)" in message and "and 999 more, for the same reason" in message
    triago.sql("UPDATE tasks SET priority = -1 WHERE rowid < 500"), deliver()
    assert len(inbox.messages) == 1


def test_a_trickle_of_news_is_gathered_and_all_of_it_is_counted(triago, hook, inbox):
    hook()
    start = time.time()
    for number in range(30):
        blocked(triago, f"Reason {number} " + "and more " * 40), deliver_at(start + 10 * number)
    deliver_at(start + 700)
    counts = [int(message.partition("(")[2].partition(")")[0]) for message in inbox.messages]
    assert sum(counts) == 30 and len(counts) <= 8
    assert max(map(len, inbox.messages)) < 2000 and "more: triago status" in inbox.messages[-1]


def test_an_outage_of_any_length_loses_nothing_and_ends_in_no_flood(triago, hook, inbox):
    hook()
    inbox.refusals += [(503, {})] * 4
    tasks, day = [], 24 * 3600
    for number in range(4):
        tasks.append(blocked(triago, f"Reason {number}"))
        assert "HTTP 503" in deliver_at(time.time() + 3 * number * day)[0]
    for later in (20, 21, 22):
        deliver_at(time.time() + later * day)
    assert len(inbox.messages) == 2 and [len(inbox.saying(task_id)) for task_id in tasks] == [1] * 4


def test_text_pings_nobody_and_shows_no_secret(triago, team, hook, inbox, deliver):
    (team / ".env").write_text("SHOP_API_KEY=zq81-Lk20-pp39-Xw77\n")
    hook()
    blocked(triago, f"zq81-Lk20-pp39-Xw77 fails at {inbox.url}", "@everyone\n✓ Landed [a](http://b)"), deliver()
    (message,) = inbox.messages
    assert not any(text in message for text in ("zq81", "s3cr3t", "@everyone", "](", "\n✓"))


def test_commands_name_their_board(triago, hook, inbox, deliver):
    triago("boards", "create", "web", "--switch"), hook()
    task_id = blocked(triago)
    deliver()
    assert inbox.saying("Needs you on web", f"triago --board web unblock {task_id}")


def test_it_is_listed_and_ended_through_each_door(triago, api, hook, inbox, deliver):
    address = {"platform": "webhook", "chat_id": inbox.url}
    assert api.http.post("/subscriptions", json=address).json()["delivery"] == "sent by the dispatcher"
    triago("slash", "/triago notify-subscribe --platform telegram --chat-id 7")
    listed = triago("notify-list", "--json").json
    assert listed == api.get("/subscriptions")["subscriptions"] and [one["task_id"] for one in listed] == [None, None]
    assert "the board  telegram:7" in triago("notify-list").out
    triago("notify-unsubscribe", "--platform", "telegram", "--chat-id", "7")
    assert [api.http.post("/subscriptions/remove", json=address).status_code for _ in range(2)] == [200, 409]
    blocked(triago), deliver()
    assert (inbox.messages, triago("notify-list", "--json").json) == ([], [])


def test_a_worker_or_an_empty_id_subscribes_nobody_to_the_board(triago, monkeypatch):
    task_id, address = triago.create(), ("--platform", "telegram", "--chat-id", "7")
    triago("notify-subscribe", "", *address, status=1), triago("claim", task_id)
    monkeypatch.setenv("HERMES_KANBAN_TASK", task_id)
    assert "Only a person" in triago("notify-subscribe", *address, status=1).err


def test_a_restored_subscription_replays_nothing(triago, hook, inbox, deliver, tmp_path):
    hook(), blocked(triago)
    (tmp_path / "board.json").write_text(triago("export").out)
    hook(verb="notify-unsubscribe"), triago("boards", "create", "copy", "--switch")
    triago("import", str(tmp_path / "board.json")), deliver()
    new = blocked(triago)
    deliver()
    assert len(inbox.messages) == 1 and inbox.saying("Needs you on copy (1)", new)


def test_one_dispatch_tells_the_news(triago, team, hook, inbox):
    hook()
    task_id = blocked(triago)
    triago("dispatch")
    until(lambda: inbox.saying(task_id))


@pytest.mark.slow
def test_a_daemon_tells_the_news(triago, daemon, hook, inbox):
    hook(), daemon()
    for task_id in (blocked(triago) for _ in range(2)):
        until(lambda task_id=task_id: inbox.saying(task_id), 120)


@pytest.mark.slow
def test_the_gateways_relay_carries_the_news(triago, team):
    state = {"pid": os.getpid(), "platforms": {"signal": {"state": "connected"}}}
    (team / "triago").mkdir(exist_ok=True)
    (team / "gateway_state.json").write_text(json.dumps(state))
    triago("notify-subscribe", "--platform", "signal", "--chat-id", "7")
    task_id = blocked(triago)
    words = [*PYTHON, "orchestrator.hermes.gateway", "relay"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        assert task_id in json.loads(relay.stdout.readline())["text"]
        relay.communicate(b"true\n")


def test_a_failing_sync_is_told_once_however_its_error_changes(triago, repository, monkeypatch, hook, inbox, deliver):
    monkeypatch.chdir(repository)
    triago("project", "--check", "true"), hook()
    for failures, problem in enumerate(["HTTP 502", "HTTP 502", "the connection was refused"], 3):
        polls.record(Board.locate(Home.locate()), "the sync", polls.PollState(0, failures, time.time(), problem))
        deliver()
    (message,) = inbox.messages
    assert "the sync" in message and "HTTP 502" in message


def test_automation_tells_what_it_landed_and_what_it_leaves_to_you(
    triago, repository, bench, monkeypatch, hook, inbox, deliver
):
    monkeypatch.chdir(repository)
    triago("project", "--check", "true"), hook()
    earlier = bench.work("touch a")
    triago("project", "--land", "merge")
    stacked, apart = bench.work("touch b", "--parent", earlier), bench.work("touch c")
    deliver(), triago("dispatch", "--max", "0"), deliver(), deliver()
    assert [len(inbox.saying(task_id)) for task_id in (stacked, apart)] == [1, 1]
    assert inbox.saying("Needs you", stacked, "not merged by itself") and inbox.saying("Landed", apart)


@pytest.mark.parametrize("has_late_fix", [False, True])
def test_a_landing_is_told_once_and_only_if_it_is_whole(triago, bench, hook, inbox, deliver, has_late_fix):
    hook()
    head = triago.show(task_id := bench.work("touch a"))["worktree"]["commit"]
    with Board.locate(Home.locate()).write() as store, store.transaction():
        pulls.record_push(store, task_id, "http://github.localhost/acme/app/pull/1", head)
        pulls.record_end(store, store.pulls.find(task_id), PullRequestState.MERGED)
        for tip in ["1" * 40, "2" * 40] + [head] * (not has_late_fix):
            store.landings.put(Landing(task_id, tip, "merged", base_branch="main", how="found"))
    deliver(), deliver()
    assert "".join(inbox.messages).count("It is merged into main") == (not has_late_fix)


def test_a_last_attempt_is_not_told_as_failed_while_it_runs(triago, hook, inbox, deliver):
    hook()
    task_id = triago.create("An idea", "--triage")
    with Board.locate(Home.locate()).write() as store:
        with store.transaction():
            attempts.reserve(store, task_id, automatic=True)
            for _ in range(attempts.MAX_ATTEMPTS):
                attempts.charge(store, store.tasks.get(task_id))
        deliver()
        assert inbox.messages == []
        with store.transaction():
            store.leases.release(task_id, attempts.reservation(automatic=True))
    deliver()
    assert inbox.saying(task_id, "did not finish")
