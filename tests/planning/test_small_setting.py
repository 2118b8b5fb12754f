"""`small: true` gives a model on a server the help that the embedded one gets."""

import pytest

from tests.support.replies import PLAN, SPEC


@pytest.fixture
def small(triago, team, scripted):
    triago("config", "set", "model", '{provider: ollama, default: tiny, base_url: "http://ollama.test/v1"}')
    triago("config", "set", "model.small", "true")
    return scripted("http://ollama.test/v1/chat/completions")


def test_it_is_guided_and_a_risky_job_waits(triago, small):
    small.says({"jobs": ["Drop the orders table"]}, {"act": "delete"}, {"assignee": "backend"})
    outcome = triago("plan", "Drop the orders table", "--json").json
    assert "deletes data" in outcome["reason"]
    assert triago.status(outcome["task_id"]) == "triage"
    assert {request["temperature"] for request in small.requests} == {0}


def test_its_spec_is_asked_about_risk_a_sentence_at_a_time(triago, small):
    small.says(SPEC, {"act": "code"}, {"act": "code"}, {"act": "send"})
    card = triago.card("Fix the invoice", "--body", "Print it and mail it to the customer.")
    assert "sends outside" in triago("specify", card, "--json").json["reason"]
    assert small.requests[-1]["messages"][-1]["content"] == "Job: mail it to the customer."


def test_it_needs_no_language_detector(triago, small, monkeypatch):
    monkeypatch.setattr("specifier.spec.find_spec", lambda _: None)
    small.says(SPEC, {"act": "code"})
    assert triago("specify", triago.card("Die Suche ist langsam"), "--json").json["reason"] == "specified"


def test_its_automatic_plan_waits(triago, small):
    small.says({"jobs": ["Build the API"]}, {"act": "code"}, {"assignee": "backend"})
    card = triago.card("Build the API")
    triago("dispatch")
    assert "automatic plan by a small model" in " ".join(triago("show", card).out.split())


def test_a_slot_can_say_otherwise(triago, small):
    triago("config", "set", "auxiliary.kanban_decomposer.small", "false")
    small.says(PLAN)
    assert len(triago("plan", "Export", "--json").json["child_ids"]) == 3
    assert "temperature" not in small.requests[0]
