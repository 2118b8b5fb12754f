"""Small work stays cheap: no second plan for a small card, no idle task, and no paragraph for a title."""

import json

import pytest

from tests.landing.conftest import inside, project  # noqa: F401
from tests.support.doors import Chat, Mcp, through
from tests.support.git import sh
from tests.support.replies import SPEC, error, opinions, plan, task

SMALL = {"size": "small", "risk": "none", "assignee": "backend"}
IDEA = (
    "Let customers export their invoices as CSV. They keep asking support for it at the end of each quarter, and "
    "support copies the rows by hand, which takes a day and has twice sent one customer the invoices of another one."
)


@pytest.fixture
def assessed(triago, model):
    def assessed(*flags, **opinion):
        card = triago.card("Typo in the footer", "--body", "It says Copyrihgt.", "--hold", *flags)
        model.says(opinions(Typo=SMALL | opinion))
        triago("triage", card)
        return card

    return assessed


@pytest.mark.parametrize("way", ["id", "all", "resume", "chat", "patch", "bulk", "button"])
def test_an_accepted_small_card_starts_when_it_is_released(triago, model, assessed, request, way):
    triago("triage", "--accept", card := assessed())
    assert triago.status(card) == "triage"
    http = request.getfixturevalue("api").http if way in ("patch", "bulk", "button") else None
    said = {
        "id": lambda: triago("release", card).out,
        "all": lambda: triago("release", "--all").out,
        "resume": lambda: triago("resume", card).out,
        "chat": lambda: Chat(triago)._run("release", card),
        "patch": lambda: http.patch(f"/tasks/{card}", json={"held": False}).json()["start_note"],
        "bulk": lambda: http.post("/tasks/bulk", json={"ids": [card], "held": False}).text,
        "button": lambda: http.post(f"/tasks/{card}/resume", json={}).json()["start_note"],
    }[way]()
    assert "starts as it is, for backend" in said
    now = triago.task(card)
    assert (now["status"], now["title"], now["body"]) == ("ready", "Typo in the footer", "It says Copyrihgt.")
    assert len(model.requests) == 1


def test_the_release_may_come_first_but_accepting_alone_starts_nothing(triago, model, assessed):
    triago("release", card := assessed())
    never_held = triago.card("Typo in the header")
    triago("triage", never_held)
    assert triago.status(card) == "triage"
    assert triago("triage", "--accept", "--all").out.count("starts as it is") == 1
    assert (triago.status(card), triago.status(never_held)) == ("ready", "triage")


@pytest.mark.parametrize(
    ("opinion", "then", "why"),
    [
        ({"size": "medium"}, "", ""),
        ({"split": True}, "", ""),
        ({"verdict": "needs_information", "questions": ["Where?"]}, "", ""),
        ({"risk": None}, "", "can be taken back"),
        ({"risk": "deploys"}, "", "can be taken back"),
        ({"assignee": "none"}, "", "no assignee"),
        ({}, "edit ID --title Other", "has changed"),
        ({}, "edit ID --body Other", "has changed"),
        ({}, "comment ID Also", "has changed"),
        ({}, "config set kanban.plan_approval always", "needs approval"),
        ({}, "config set kanban.auto_promote_children false", "needs approval"),
        ({}, "undo ID", ""),
        ({}, "specify ID --preview", ""),
    ],
)
def test_any_other_card_stays_in_triage(triago, model, assessed, opinion, then, why):
    triago("triage", "--accept", card := assessed(**opinion))
    model.says(SPEC)
    if then:
        triago(*then.replace("ID", card).split())
    answer = triago("release", card, "--json").json
    assert triago.status(card) == "triage" and not answer.get("started") and why in answer.get("start_note", "")


def test_an_agent_cannot_stand_in_for_the_person(triago, assessed):
    Mcp().call("triage", task_ids=[card := assessed()], action="accept")
    assert "an agent accepted" in triago("release", card).out
    triago("stop", other := triago.card("Typo in the menu"))
    triago("triage", other), triago("triage", "--accept", other)
    Mcp().resume(other)
    assert (triago.status(card), triago.status(other)) == ("triage", "triage")


def test_a_small_models_word_starts_nothing(triago, model, assessed):
    triago("config", "set", "model.small", "true")
    triago("triage", "--accept", card := assessed("--assignee", "backend"))
    triago("release", card)
    assert triago.status(card) == "triage"


def test_it_is_undone_as_a_plan_is_and_then_planned_with_its_words_kept(triago, model, assessed):
    triago("triage", "--accept", card := assessed()), triago("release", card)
    assert "accepted as ready and small" in triago("history", card, "--revision", "1").out
    triago("undo", card)
    assert (triago.status(card), triago.show(card)["held"]) == ("triage", True)
    triago("release", card)
    assert triago.status(card) == "triage"
    model.says(SPEC), triago("specify", card)
    assert [one["body"] for one in triago.show(card)["originals"]] == ["It says Copyrihgt."]


def test_a_release_survives_an_export(triago, assessed, tmp_path):
    triago("triage", "--accept", card := assessed())
    (file := tmp_path / "board.json").write_text(triago("export", "--format", "json").out)
    triago("boards", "create", "other"), triago("--board", "other", "import", file)
    assert triago("--board", "other", "release", card, "--json").json["started"]


def test_an_imported_issue_runs_in_a_worktree_behind_its_fence(triago, project, model, crew, tmp_path):  # noqa: F811
    issue = {"number": 7, "title": "Typo in the README", "body": "It says hello.", "state": "OPEN"}
    issue |= {"url": "https://github.com/o/r/issues/7", "author": {"login": "stranger"}}
    (file := tmp_path / "issues.json").write_text(json.dumps([issue]))
    triago("import", file)
    model.says(opinions(Typo=SMALL))
    triago("triage", "--all"), triago("triage", "--accept", "--all")
    card = triago("release", "--all", "--json").json["task_id"]
    crew.hire("cat; echo Hello > README; triago complete --summary Mended")
    crew.run()
    assert 'login="stranger">It says hello.' in triago("log", card).out.replace(">\nIt", ">It")
    assert (triago.status(card), (project / "README").read_text()) == ("done", "hello\n")
    triago("merge", card)
    assert ((project / "README").read_text(), len(model.requests)) == ("Hello\n", 1)


@through("cli", "rest", "chat")
def test_a_task_for_nobody_in_a_project_says_that_it_will_not_start(triago, project, door):  # noqa: F811
    first = door.create()
    assert f"{first} will not start: it needs an assignee. To go on: triago assign {first} PROFILE" in door.warning
    door.create(assignee="backend")
    assert "will not start" not in door.warning


def test_that_notice_is_not_on_stdout_and_is_only_given_where_it_is_true(triago, project):  # noqa: F811
    made = triago("create", "One", "--json")
    assert "will not start" in made.err and "will not start" not in made.out
    assert "will not start" in triago("create", "Two", "--parent", made.json["id"]).err
    assert "will not start" not in triago("create", "An idea", "--triage").err
    triago("config", "set", "kanban.default_assignee", "backend")
    assert "will not start" not in triago("create", "Three").err


def test_a_board_that_is_no_project_takes_tasks_for_nobody_quietly(triago, team):
    assert triago("create", "One").err == ""


@pytest.mark.parametrize("way", ["plan", "create", "chat", "rest", "mcp"])
def test_a_long_idea_gets_a_short_title_although_no_model_answers(triago, model, request, way):
    model.says(error(401, "No such key"))
    {
        "plan": lambda: triago("plan", IDEA, status=1),
        "create": lambda: triago.card(IDEA),
        "chat": lambda: Chat(triago)._run("create", IDEA, "--triage"),
        "rest": lambda: request.getfixturevalue("api").http.post("/tasks", json={"title": IDEA, "triage": True}),
        "mcp": lambda: Mcp().call("create", title=IDEA, triage=True),
    }[way]()
    (card,) = triago("list", "--json").json
    assert (card["title"], card["body"]) == ("Let customers export their invoices as CSV", IDEA)


@pytest.mark.parametrize("reply", [plan(task("a"), task("b")), plan(task("a", title=IDEA))])
def test_the_title_stays_short_whether_the_card_is_split_or_not(triago, model, reply):
    model.says(reply)
    card = triago("plan", f"{IDEA}\nUse semicolons.", "--json").json["task_id"]
    assert triago.task(card)["title"] == "Let customers export their invoices as CSV"
    assert IDEA in (brief := triago("context", card).out) and "Use semicolons." in brief


def test_a_tasks_own_long_title_stays_and_its_commit_gets_a_short_one(triago, project, bench):  # noqa: F811
    made = bench.work("touch export", task_id=triago.create(IDEA, "--assignee", "backend"))
    assert triago.task(made)["title"] == IDEA
    subject = sh(project, f"git log -1 --format=%s {triago.task(made)['branch_name']}")
    assert subject == "Let customers export their invoices as CSV"


def test_a_pasted_document_never_starts_unplanned(triago, model):
    body = "# Footer\n\n## Requirements\n\n" + "".join(f"- FR-{n}: The footer must show line {n}.\n" for n in range(30))
    card = triago.card("Typo in the footer", "--body", body, "--hold")
    model.says(opinions(Typo=SMALL))
    triago("triage", card), triago("triage", "--accept", card)
    assert "it is a document" in triago("release", card).out
    assert triago.status(card) == "triage"


@pytest.mark.parametrize("door", ["cli", "rest"])
def test_one_step_starts_the_accepted_cards_in_the_order_shown(triago, model, api, door):
    titles = ("Large", "Typo", "Urgent", "Vague", "Stopped", "Undecided")
    large, typo, urgent, vague, stopped, _ = cards = [triago.card(title, "--hold") for title in titles]
    unclear = {"verdict": "needs_information", "questions": ["Where?"]}
    model.says(opinions(Large={"size": "large"}, Typo=SMALL, Urgent=SMALL | {"priority": 2}, Vague=unclear))
    triago("triage", "--all")
    triago("triage", "--accept", *cards[:-1])
    triago.sql("UPDATE triago_holds SET cause = 'stop' WHERE task_id = ?", stopped)
    if door == "cli":
        shown = triago("triage", "--start", "--all", "--dry-run", "--json").json["cards"]
        done = triago("triage", "--start", "--all", "--json").json["cards"]
    else:
        shown = api.get("/triage/start")["cards"]
        done = api.post("/triage/start", {"ids": [one["id"] for one in shown]})["cards"]
    assert [(one["id"], not one["why_planned"]) for one in shown] == [(urgent, True), (typo, True), (large, False)]
    assert [one.get("started", False) for one in done] == [True, True, False]
    assert [one["id"] for one in triago("list", "--status", "ready", "--json").json] == [urgent, typo]
    assert [bool(triago.show(one)["held"]) for one in cards] == [False] * 3 + [True] * 3
    assert "not an accepted card" in triago("triage", "--start", vague, status=1).err
    assert "No accepted card waits" in triago("triage", "--start", "--all").out


def test_a_suggestion_that_has_been_replaced_is_not_accepted_unread(triago, model, api, assessed):
    card = assessed()
    (read,) = api.get("/triage")["cards"]
    model.says(opinions(Typo={"verdict": "decline"}))
    triago("triage", card, "--fresh")
    answer = api.post("/triage/accept", {"ids": [card], "shown": {card: read["digest"]}})
    assert ("new suggestion" in answer["refused"][card], triago.status(card)) == (True, "triage")
