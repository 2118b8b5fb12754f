"""Choosing the model of one card's worker."""

import pytest

from orchestrator.domain.task import Actor
from orchestrator.mcp.server import Tools
from tests.support.newer_hermes import add_columns


def model_of(triago, task_id):
    return triago.show(task_id)["model_override"]


def test_it_is_set_shown_and_removed(triago):
    task = triago.create("A task", "--model", " opus ")
    assert ["model", "opus"] in [line.split() for line in triago("show", task).out.splitlines()]
    triago("edit", task, "--model", "")
    assert model_of(triago, task) is None


def test_rest_and_mcp_set_it(triago, api, board):
    task = api.post("/tasks", {"title": "A task", "model_override": "one"})["task"]["id"]
    assert model_of(triago, task) == "one"
    api.patch(task, model_override="two")
    assert model_of(triago, task) == "two"
    tools = Tools(board, Actor("agent", is_orchestrator=True))
    tools.kanban_edit(task, model="three")
    made = tools.kanban_create("Another", triage=True, model="four")["task_id"]
    assert (model_of(triago, task), model_of(triago, made)) == ("three", "four")


def test_plan_keeps_the_workers_model_apart_from_the_planners(triago, model):
    planned = triago("plan", "Export invoices", "--worker-model", "opus", "--json").json
    assert model.requests[0]["model"] == "gpt-6-luna"
    assert {model_of(triago, task) for task in planned["child_ids"]} == {"opus"}


def test_another_model_loses_the_provider_and_keeps_the_effort(triago):
    task = triago.create("A task", "--model", "one")
    add_columns(triago)
    triago.sql("UPDATE tasks SET provider_override = 'nous', reasoning_effort = 'high'")
    triago("edit", task, "--model", "one")
    assert ["provider", "nous"] in [line.split() for line in triago("show", task).out.splitlines()]
    triago("edit", task, "--model", "two")
    assert [triago.show(task)[key] for key in ("provider_override", "reasoning_effort")] == [None, "high"]


def test_a_worker_cannot_choose_one(triago, monkeypatch):
    task = triago.create()
    monkeypatch.setenv("HERMES_KANBAN_TASK", task)
    for words in (("create", "More"), ("edit", task), ("plan", "More")):
        flag = "--worker-model" if words[0] == "plan" else "--model"
        assert "Only a person" in triago(*words, flag, "opus", status=1).err
    assert triago.sql("SELECT model_override FROM tasks") == [(None,)]


@pytest.mark.parametrize("text", ["create More --model opus", "plan More --worker-model opus", "edit {} --model ''"])
@pytest.mark.one_quick_case
def test_a_chat_cannot_choose_one(triago, api, text):
    task = triago.create("A task", "--model", "small")
    assert "needs a terminal" in str(api.post("/chat", {"text": text.format(task)}))
    assert triago.sql("SELECT model_override FROM tasks") == [("small",)]


@pytest.mark.parametrize("name", ["--yolo", "two\nlines"])
def test_a_name_that_is_no_models_is_refused(triago, name):
    assert "model" in triago("create", "A task", f"--model={name}", status=1).err


@pytest.mark.one_quick_case
def test_a_profile_that_cannot_take_it_is_named(triago, crew):
    crew.hire("true")
    assert "not passed" in triago("create", "A task", "--assignee", "backend", "--model", "opus").err
    assert triago("create", "A task", "--assignee", "writer", "--model", "opus").err == ""
