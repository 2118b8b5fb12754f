"""The guided strategy: through the command with a scripted server, and as the embedded model is asked."""

import pytest

from decomposer.decompose import decompose
from decomposer.routing import Precedent
from profiles.profile import STARTERS, Profile
from specifier.card import Card
from specifier.requirements import share_in, terms
from tests.support.replies import PLAN
from tests.support.small_model import Small

ROSTER = [Profile("default"), *(Profile(*starter) for starter in STARTERS.items())]
JOBS = {"jobs": ["Build the export API", "Add the download button"]}


@pytest.fixture
def guided(triago, model):
    triago("config", "set", "auxiliary.kanban_decomposer.strategy", "guided")
    return model


def placed(assignee, *needs, **fields):
    return {"assignee": assignee, "needs": list(needs), "reason": f"suits {assignee}"} | fields


def test_any_endpoint_can_be_guided(triago, guided):
    guided.says(JOBS, placed("backend"), placed("frontend", 2), placed("frontend", 1))
    api, button = triago("plan", "Export: API, download button\nNo new dependencies.", "--json").json["child_ids"]
    assert [triago.task(one)["assignee"] for one in (api, button)] == ["backend", "frontend"]
    assert (triago.status(api), triago.status(button)) == ("ready", "todo")
    assert all("No new dependencies." in triago.task(one)["body"] for one in (api, button))
    assert triago.outcomes() == ["ok", "ok", "invalid", "ok"]


def test_a_risky_step_still_waits_and_feedback_is_asked_directly(triago, guided):
    guided.says(JOBS, placed("backend"), placed("backend", risk="deploys"), PLAN)
    outcome = triago("plan", "Export", "--json").json
    assert "cannot be taken back" in outcome["reason"]
    assert len(triago("revise", outcome["task_id"], "Split it", "--json").json["proposal"]["tasks"]) == 3


def test_a_gap_costs_one_request(triago, guided):
    more = {"jobs": ["Write the help page", "Celebrate"]}
    guided.says(JOBS, more, placed("backend"), placed("frontend"), placed("writer"))
    out = triago("plan", "Export: API, download button, help page").out
    assert "Write the help page  [writer" in out
    assert "Celebrate" not in out
    assert "button" not in guided.requests[1]["messages"][-1]["content"]


def test_the_default_strategy_follows_the_model(triago, model):
    assert "strategy direct" in " ".join(triago("doctor", "--offline").out.split())
    assert "'direct' or 'guided'" in triago("config", "set", "auxiliary.kanban_decomposer.strategy", "x", status=1).err


class Encoded(Small):
    """Lists the given jobs, and names no field. Shared words stand in for likeness of meaning."""

    def __init__(self, *jobs, acts=None, first=None):
        order = [{"first": first}] if first else []
        super().__init__({"jobs": list(jobs)}, *order, *[{"field": "misc"}] * len(jobs), acts=acts)

    def similarity(self):
        return lambda text, others: [share_in(text, terms(other)) / 2 for other in others]


def planned(card, model, precedents=()):
    options = {"max_tasks": 12, "may_ask": True, "owner": None, "fallback": "default"}
    return decompose(model, card, ROSTER, strategy="guided", precedents=precedents, **options)


def shape(plan):
    return [(task.assignee, *task.needs) for task in plan.tasks]


def test_the_field_decides_where_the_jobs_own_words_cannot():
    model = Encoded("Fix the README")
    model.replies[1] = {"field": "documentation"}
    (task,) = planned(Card("Fix the README"), model).tasks
    assert task.assignee == "writer"
    assert task.reason.startswith('closest to "documentation", ahead of ')


@pytest.mark.parametrize(
    ("title", "second", "waits"),
    [
        ("Build the refund API and write refund documentation", "Write refund documentation", True),
        ("Build the refund API, then write an announcement", "Write an announcement", True),
        ("Build the refund API and write its documentation", "Write its documentation", True),
        ("Build the refund API and write an announcement", "Write an announcement", False),
        ("Build the refund API. Separately, write refund documentation", "Write refund documentation", False),
    ],
)
def test_order_is_read_from_the_card(title, second, waits):
    plan = planned(Card(title), Encoded("Build the refund API", second))
    assert shape(plan) == [("backend",), ("writer", "t1") if waits else ("writer",)]


def test_a_vague_card_is_not_padded_and_keeps_its_words():
    card = Card("the API is scary", "Someone should look.")
    (task,) = planned(card, Encoded("Rewrite the legacy API gateway", "Design new screens", "Train staff")).tasks
    assert (task.title, task.body) == ("the API is scary", "the API is scary\nSomeone should look.")


def test_an_invented_job_is_dropped_with_a_note():
    jobs = ["Build the refund API", "Add the refund form", "Announce the launch"]
    plan = planned(Card("Build a refund API and a refund form"), Encoded(*jobs))
    assert [task.title for task in plan.tasks] == jobs[:2]
    assert plan.notes == ("Left out, because the card does not ask for it: Announce the launch",)


def test_a_rule_is_no_job_and_reaches_every_task():
    card = Card("Refunds", "Build the API in api/v2. Add a form.\nKeep the old prices.\n```\nPOST /refund\n```")
    plan = planned(card, Encoded("Build the API", "Add a form", "Keep the old prices", acts={"Keep": "remark"}))
    api, form = plan.tasks
    assert plan.notes == ("No task of its own covers this, so the bodies only quote it: Keep the old prices.",)
    assert all("- Keep the old prices." in task.body and "POST /refund" in task.body for task in (api, form))
    assert ("api/v2" in api.body, "api/v2" in form.body) == (True, False)


def test_a_listed_part_that_gets_no_job_is_shown():
    model = Encoded("Build the API", "Add the form")
    model.replies.insert(1, {"jobs": ["Nothing more"]})
    notes = planned(Card("Refunds: API, form, audit log"), model).notes
    assert notes == ("No task of its own covers this, so the bodies only quote it: audit log",)


def test_a_reply_that_ran_on_inside_a_string_is_cut_where_it_meant_to_end():
    model = Encoded("Build the API", "Write documentation on 'Go!']}  (Note: it is done.) (Note")
    plan = planned(Card("Build the API and write documentation on 'Go!'"), model)
    assert plan.tasks[1].title == "Write documentation on 'Go!'"


def test_a_heading_is_no_job_beside_its_parts():
    plan = planned(Card("Refund orders: API, form"), Encoded("Refund orders", "Build the API", "Add the form"))
    assert shape(plan) == [("backend",), ("frontend", "t1")]


def test_jobs_in_a_row_for_one_agent_are_one_task():
    card = Card("Build the API and the database, then write documentation")
    plan = planned(card, Encoded("Build the API", "Build its database", "Write documentation"))
    assert shape(plan) == [("backend",), ("writer", "t1")]


def test_unrelated_jobs_for_one_agent_run_side_by_side():
    card = Card("Fix the refund API and upgrade the database")
    assert shape(planned(card, Encoded("Fix the refund API", "Upgrade the database"))) == [("backend",)] * 2


def test_a_mention_takes_the_job_that_it_stands_beside():
    card = Card("Build the refund API, and have @researcher write documentation")
    plan = planned(card, Encoded("Build the refund API", "Write documentation"))
    assert [task.assignee for task in plan.tasks] == ["backend", "researcher"]


def test_without_the_encoder_a_small_model_chooses_for_itself():
    model = Small(JOBS, {"assignee": "backend"}, placed("frontend", 7))
    assert shape(planned(Card("Export API, then download button"), model)) == [("backend",), ("frontend", "t1")]


def titles(plan):
    return "; ".join(task.title for task in plan.tasks)


@pytest.mark.parametrize(
    ("job", "act"), [("Add a budget page", "code"), ("Keep a log of logins", "code"), ("Reindex the search", "remark")]
)
def test_neither_a_word_nor_the_model_alone_drops_a_job(job, act):
    jobs = ["Add an invoices page", job, "Write a help article"]
    plan = planned(Card(". ".join(jobs)), Encoded(*jobs, acts={job: act}))
    assert (titles(plan), plan.notes) == ("; ".join(jobs), ())


def test_the_same_words_in_another_order_are_another_job():
    jobs = ["Convert CSV to JSON", "Convert JSON to CSV", "Write documentation"]
    plan = planned(Card("Convert CSV to JSON. Then convert JSON to CSV. Write documentation."), Encoded(*jobs))
    assert (titles(plan), plan.notes) == ("; ".join(jobs), ())


def test_a_job_that_says_an_earlier_one_again_is_left_out():
    jobs = ["Build the refund API", "Write documentation", "Build the API"]
    plan = planned(Card("Build the refund API. Write documentation."), Encoded(*jobs))
    assert titles(plan) == "; ".join(jobs[:2])


@pytest.mark.parametrize(
    "title",
    [
        "Write the documentation once the refund API is built. Build the refund API.",
        "Write the documentation. Before that, build the refund API.",
        "Write the documentation, but first build the refund API.",
        "Before you write the documentation, build the refund API.",
    ],
)
def test_a_prerequisite_may_come_later_on_the_card(title):
    model = Encoded("Write the documentation", "Build the refund API", first="Build the refund API")
    assert shape(planned(Card(title), model)) == [("backend",), ("writer", "t1")]


def test_two_things_of_a_kind_do_not_wait_for_each_other():
    jobs = ["Fix the refund API", "Fix the search API"]
    assert [task.needs for task in planned(Card("Two bugs", ". ".join(jobs)), Encoded(*jobs)).tasks] == [(), ()]


def test_words_alone_do_not_reverse_the_models_order():
    jobs = ["Fix the API error after refunds", "Write documentation on refunds"]
    plan = planned(Card(". ".join(jobs)), Encoded(*jobs, first="Fix the API error"))
    assert shape(plan) == [("backend",), ("writer",)]


def test_a_sentence_that_got_no_job_is_quoted_and_noted():
    card = Card(
        "Billing", "Add an invoices page. Add a budget page. Write documentation.\n\nOut of scope:\n- PDF files"
    )
    plan = planned(card, Encoded("Add an invoices page", "Write documentation"))
    assert plan.notes[0].endswith("only quote it: Add a budget page. | Out of scope: PDF files")
    assert "- Add a budget page.\n- Out of scope: PDF files" in plan.tasks[0].body


def test_a_risk_marks_its_job_or_all_if_no_job_holds_it():
    jobs = ["Build the API", "Mail the documentation"]
    plan = planned(Card(". ".join(jobs)), Encoded(*jobs, acts={"Mail": "send"}))
    assert ([task.risk for task in plan.tasks], plan.is_risk_assessed) == (["", "sends_outside"], True)
    plan = planned(Card(". ".join(jobs), "Wipe the old rows."), Encoded(*jobs, acts={"Wipe": "delete"}))
    assert [task.risk for task in plan.tasks] == ["deletes_data"] * 2


def test_a_job_goes_where_a_person_sent_one_like_it():
    class Sharp(Encoded):
        def similarity(self):
            return lambda text, others: [share_in(text, terms(other)) for other in others]

    job = "Fix the tax rounding API"
    earlier = [Precedent("Fix tax rounding", "researcher"), Precedent(job, "gone"), Precedent("Draw a logo", "writer")]
    assert shape(planned(Card(job), Sharp(job), earlier[1:])) == [("backend",)]
    (task,) = planned(Card(job), Sharp(job), earlier).tasks
    assert (task.assignee, task.reason) == ("researcher", 'a person chose it for "Fix tax rounding"')
