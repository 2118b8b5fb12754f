"""Several cards at once, on servers that cannot serve them all together."""

import json
import threading
import time
from contextlib import ExitStack

from orchestrator.llm.retry import Throttle
from tests.support.replies import PLAN, plan


def test_a_server_with_one_slot_plans_every_card_with_one_request_each(triago, serve):
    slot, all_arrived = threading.Lock(), threading.Barrier(8, timeout=20)

    def one_at_a_time(_):
        all_arrived.wait()
        with slot:
            time.sleep(0.5)
            return json.dumps(PLAN)

    serve(one_at_a_time)
    triago("config", "set", "model.timeout", "3")
    for number in range(8):
        triago.card(f"Card {number}")
    triago("decompose", "--all")
    assert triago.outcomes() == ["ok"] * 8


def test_a_repair_with_little_time_left_outlasts_the_request_ahead_of_it(triago, serve):
    slot, both_arrived, other_is_served = threading.Lock(), threading.Barrier(2, timeout=20), threading.Event()

    def one_at_a_time(request):
        text = request["messages"][-1]["content"]
        if "could not be used" in text:
            other_is_served.wait(20)
            with slot:
                return json.dumps(PLAN)
        both_arrived.wait()
        if "Repaired" in text:
            time.sleep(2)
            slot.acquire()
            other_is_served.set()
            return json.dumps(plan())
        other_is_served.wait(20)
        time.sleep(2.5)
        slot.release()
        return json.dumps(PLAN)

    serve(one_at_a_time)
    triago("config", "set", "model.timeout", "4")
    triago.card("Repaired"), triago.card("Long")
    triago("decompose", "--all")
    assert sorted(triago.outcomes()) == ["invalid", "ok", "ok"]


def test_requests_that_time_out_together_are_tried_again_alone(triago, serve):
    over = threading.Event()

    def too_slow_for_two(_):
        if len(server.requests) <= 2:
            over.wait(60)
        return json.dumps(PLAN)

    server = serve(too_slow_for_two)
    triago("config", "set", "model.timeout", "2")
    triago.card("One"), triago.card("Two")
    triago("decompose", "--all")
    over.set()
    assert sorted(triago.outcomes()) == ["ok", "ok", "timeout", "timeout"]


def test_a_hung_server_gets_one_more_request_and_not_one_for_each_card(triago, serve):
    over = threading.Event()
    serve(lambda _: over.wait(60) and "")
    triago("config", "set", "model.timeout", "1.5")
    for number in range(3):
        triago.card(f"Card {number}")
    assert triago("decompose", "--all", status=1).err.count("timeout of 1.5 s") == 3
    over.set()
    assert triago.outcomes() == ["timeout"] * 4


class Clocked:
    def __init__(self):
        self.now = 0
        self.throttle = Throttle(8, timeout=100, clock=lambda: self.now)

    def answer_together(self, *moments):
        """Opens a request for each moment, and answers it that long afterwards."""
        start, stacks = self.now, [ExitStack() for _ in moments]
        turns = [stack.enter_context(self.throttle.turn(lambda: None)) for stack in stacks]
        for turn, stack, moment in zip(turns, stacks, moments, strict=True):
            self.now = start + moment
            self.throttle.answered(turn)
            stack.close()
        return self.throttle.width


def test_it_narrows_when_requests_queue_and_widens_when_they_are_quick():
    server = Clocked()
    assert server.answer_together(5, 8, 9, 12, 15, 20, 30, 45) == 8
    assert server.answer_together(90) == 8
    assert server.answer_together(*range(30, 270, 30)) == 1
    assert server.answer_together(30) == 1
    assert server.answer_together(5) == 2


def test_a_request_that_the_server_lost_is_not_kept_waiting_by_the_others():
    server = Clocked()
    with server.throttle.turn(lambda: None) as lost:
        for _ in range(50):
            server.answer_together(1)
    assert lost.served_from == 7
