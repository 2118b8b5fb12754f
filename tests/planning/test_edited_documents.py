"""A document that is planned again: only its change is proposed, against the earlier card."""

import json
import random
import sys

import pytest

from specifier.changes import compare
from tests.support.doors import Mcp, Refused, Rest
from tests.support.release import FORMAT_7, Released, unpack_release
from tests.support.replies import error, plan, task
from tests.support.workers import COMPLETES

EXPORT, SEARCH, PRINT = "Cooks export recipes as PDF", "Cooks search by ingredient", "Guests print a shopping list"
PRD = f"# Recipe box PRD\n\nDate: 2026-03-14\n\n## Requirements\n\n- FR-1: {EXPORT}\n- FR-2: {SEARCH}\n"
ADDED = f"{PRD}- FR-3: {PRINT}\n"
RENUMBERED = f"# Recipe box PRD\n\nDate: 2026-04-01\n\n## Needs\n\n- FR-1: {SEARCH}\n- FR-2: {EXPORT}\n"
FIRST = plan(task("export", covers=["L7"]), task("search", covers=["L8"]))
WITH_PRINT = plan(*FIRST["tasks"], task("print", covers=["L9"]))


@pytest.fixture
def give(triago, model, tmp_path):
    """Plans a text as a file. With no replies, it also checks that nothing is paid."""

    def give(text, *replies, name="PRD.md", flags=(), status=0):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        model.says(*replies or [FIRST])
        model.requests.clear()
        result = triago("plan", name, "--yes", *flags, *([] if status else ["--json"]), status=status)
        assert bool(model.requests) == bool(replies)
        return result.err if status else result.json

    return give


def finish(triago, outcome):
    for task_id in [*(outcome["child_ids"] or []), outcome["task_id"]]:
        triago("complete", task_id)
    return outcome["task_id"]


def states(shown):
    return [one["status"] for one in shown["requirements"]]


@pytest.mark.parametrize("state", ["proposed", "open", "done", "archived"])
@pytest.mark.parametrize("text", [PRD, RENUMBERED], ids=["unchanged", "renumbered"])
def test_a_document_that_asks_for_nothing_new_costs_nothing(triago, give, state, text):
    first = give(PRD, FIRST, flags=["--preview"] * (state == "proposed"))
    root = finish(triago, first) if state in ("done", "archived") else first["task_id"]
    if state == "archived":
        triago("archive", root)
    again = give(text)
    assert again["task_id"] == root
    assert ("has not changed" if text == PRD else f"Moved or renumbered: Needs: FR-2: {EXPORT}") in again["document"]
    if state == "proposed":
        triago("approve", root)
    assert states(triago.show(root)) == ["quoted", "quoted"]


def test_a_proposal_is_revised_and_the_earlier_words_are_kept(triago, model, give):
    root = give(PRD, FIRST, flags=["--preview", "--body", "Keep it small"])["task_id"]
    again = give(ADDED, WITH_PRINT)
    assert (again["task_id"], again["changes"]) == (root, ["+ Do print [backend]"])
    assert f"Added: Requirements: FR-3: {PRINT}" in model.last_turn.partition("<feedback>")[2]
    assert triago.task(root)["body"] == f"{ADDED}\n\nKeep it small"
    assert triago("show", root, "--original", "--json").json[0]["body"] == PRD


def test_an_open_plan_is_replanned_and_shows_what_becomes_of_its_work(triago, model, give):
    first = give(PRD, FIRST)
    root, (export, search) = first["task_id"], first["child_ids"]
    triago("claim", export)
    again = give(f"# Recipe box PRD\n\n## Requirements\n\n- FR-3: {PRINT}\n", plan(task("print", covers=["L5"])))
    assert f"Affects: Do export ({export}, running)" in again["document"]
    notes = "\n".join(again["proposal"]["notes"])
    assert "Approving cancels 'Do search'" in notes
    assert f"{EXPORT}\nIt was given to 'Do export', which is done or under way" in notes
    assert triago.status(search) == "ready"
    triago("approve", root)
    assert (triago.status(export), triago.status(search)) == ("running", "archived")


def test_an_open_task_gets_the_new_words_of_its_requirement(triago, give):
    first = give(PRD, FIRST)
    copied = [
        task(key, body=triago.task(one)["body"])
        for key, one in zip(("export", "search"), first["child_ids"], strict=True)
    ]
    give(PRD.replace("PDF", "CSV"), plan(*copied))
    triago("approve", first["task_id"])
    assert triago.task(first["child_ids"][0])["body"] == copied[0]["body"].replace("PDF", "CSV")


def test_a_change_whose_planning_failed_is_still_planned(triago, model, give):
    root = give(PRD, FIRST)["task_id"]
    assert f"triago replan {root}" in give(ADDED, error(400, "No"), status=1)
    assert give(ADDED, WITH_PRINT)["changes"] == ["+ Do print [backend]"]
    assert PRINT in model.last_turn.partition("<feedback>")[2]
    give(ADDED)


def test_finished_work_gets_a_card_for_the_change_alone(triago, model, give):
    first = give(PRD, FIRST, flags=["--priority", "3"])
    root = finish(triago, first)
    edited = ADDED.replace("PDF", "CSV").replace(f"- FR-2: {SEARCH}\n", "")
    again = give(edited, plan(task("a"), task("b")))
    assert [one["text"] for one in again["proposal"]["requirements"]] == [
        f"Added: Requirements: FR-3: {PRINT}",
        f"Reworded: Requirements: FR-1: Cooks export recipes as CSV (it was: Requirements: FR-1: {EXPORT})",
        f"Withdrawn, so take it out if it was built: Requirements: FR-2: {SEARCH}",
    ]
    assert all(one in again["document"] for one in first["child_ids"])
    assert SEARCH in model.last_turn.partition("<earlier-body>")[2].partition("</earlier-body>")[0]
    change = again["task_id"]
    assert (triago.task(root)["body"], triago.status(root), triago.task(change)["priority"]) == (PRD, "done", 3)

    third = give(ADDED, plan(task("a"), task("b")))
    assert (third["task_id"], len(third["proposal"]["requirements"])) == (change, 1)
    assert f"triago archive {change}" in give(PRD, status=1)
    finish(triago, triago("approve", change, "--json").json)
    fourth = give(f"{ADDED}- FR-4: Dark mode\n", plan(task("dark")))
    assert [one["text"] for one in fourth["proposal"]["requirements"]] == ["Added: Requirements: FR-4: Dark mode"]
    assert sorted(triago.show(fourth["task_id"])["parents"]) == sorted([root, change])


def test_a_change_to_merged_work_is_built_in_the_same_repository(triago, give, crew, repository):
    root = give(PRD, FIRST, flags=["--workspace", f"worktree:{repository}", "--assignee", "backend"])["task_id"]
    crew.hire(f'echo work > "$HERMES_KANBAN_TASK"; {COMPLETES}')
    for _ in range(3):
        if triago.status(root) != "done":
            crew.run()
    triago("merge", root)
    change = give(ADDED, plan(task("print")))["task_id"]
    triago("approve", change), crew.run(), triago("merge", change)
    assert (repository / change).exists()


def test_a_card_that_a_plan_of_one_task_rewrote_is_still_found(triago, give):
    root = give(PRD, plan(task("all", covers=["L7", "L8"])))["task_id"]
    again = give(ADDED, plan(task("print")))
    assert (len(again["proposal"]["requirements"]), triago.show(again["task_id"])["parents"]) == (1, [root])


def test_a_cancelled_card_is_named_and_all_is_planned_again(triago, give):
    first = give(PRD, FIRST)
    triago("complete", first["child_ids"][0]), triago("archive", first["task_id"])
    again = give(ADDED, WITH_PRINT)
    assert (len(again["child_ids"]), f"Do export ({first['child_ids'][0]})" in again["document"]) == (3, True)


def test_words_that_were_typed_on_the_card_are_kept(triago, give):
    root = give(PRD, FIRST)["task_id"]
    triago("edit", root, "--body", typed := PRD.replace("- FR-2", "- Rate a dish\n- FR-2"))
    assert "Removed: Requirements: Rate a dish" in give(ADDED, WITH_PRINT)["document"]
    assert typed in [one["body"] for one in triago("show", root, "--original", "--json").json]


def test_which_file_is_the_same_document(give, tmp_path):
    root = give(PRD, FIRST)["task_id"]
    other = "# Garden PRD\n\nDate: 2026-03-14\n\n## Requirements\n\n- Water the beds\n- Log each harvest\n"
    assert give(other, FIRST, name="garden/PRD.md")["task_id"] != root
    assert f"--against {root}" in give(ADDED, name="copy/PRD.md", status=1)
    (tmp_path / "PRD.md").unlink()
    assert give(ADDED, WITH_PRINT, name="recipes.md")["task_id"] == root
    overwritten = (
        other.replace("Garden", "Pond").replace("Water the beds", "Feed fish").replace("harvest", "visitor count")
    )
    assert "document" not in give(overwritten.replace("Log each", "Show"), FIRST, name="recipes.md")


def test_a_person_chooses_the_card_or_none(triago, give):
    root = give(PRD, FIRST)["task_id"]
    chosen = give(ADDED, WITH_PRINT, name="copy/PRD.md", flags=["--against", root[:6]])
    assert chosen["task_id"] == root
    assert give(ADDED, WITH_PRINT, flags=["--fresh"])["task_id"] != root
    assert "not made from a document" in give(PRD, flags=["--against", triago.card()], status=1)


def test_standard_input_and_mcp_find_the_card(triago, model, give):
    root = give(PRD, FIRST)["task_id"]
    model.says(WITH_PRINT)
    assert triago("plan", "-", "--json", stdin=ADDED.encode()).json["changes"] == ["+ Do print [backend]"]
    model.requests.clear()
    assert (Mcp().call("plan", idea=ADDED)["task_id"], model.requests) == (root, [])
    assert Mcp().call("plan", idea=ADDED, fresh=True)["task_id"] != root


def test_an_upload_finds_the_card(triago, give, api):
    root = give(PRD, FIRST)["task_id"]

    def upload(text, **more):
        card = {"title": "Recipe box PRD", "body": text, "document": "PRD.md", "triage": True}
        answer = Rest(api)._send("POST", "/tasks", **card, **more)
        return answer["task"]["id"] == root, answer["next"]

    assert [upload(PRD), upload(ADDED), upload(ADDED, fresh=True)] == [
        (True, None),
        (True, "replan"),
        (False, "decompose"),
    ]


def test_editions_survive_an_export(triago, give, tmp_path):
    give(PRD, FIRST), give(RENUMBERED)
    (tmp_path / "board.json").write_text(triago("export").out)
    triago("init", "other"), triago("import", "board.json", "--board", "other")
    root = give(RENUMBERED, flags=["--board", "other"])["task_id"]
    assert states(triago("show", root, "--board", "other", "--json").json) == ["quoted", "quoted"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("reply", [plan(task("a"), task("b")), plan(task("all"))], ids=["tasks", "one task"])
def test_a_card_that_the_last_release_planned(triago, serve, repository, tmp_path, reply):
    serve(lambda _: json.dumps(reply))
    (folder := tmp_path / "release").mkdir()
    (path := tmp_path / "PRD.md").write_text(PRD)
    root = json.loads(Released(unpack_release(folder, FORMAT_7), repository)("plan", path, "--json"))["task_id"]
    assert f"has not changed since {root}" in triago("plan", path).out
    path.write_text(ADDED)
    assert f"given for {root} " in triago("plan", path).out


def test_a_tick_is_no_removal_and_changed_code_is_work():
    assert not compare(PRD, PRD.replace("- FR-1", "- [x] FR-1")).asks_for_work
    assert compare(f"{PRD}```\nid: int\n```", f"{PRD}```\nid: uuid\n```").code == ["```\nid: uuid\n```"]


@pytest.mark.parametrize("seed", range(5))
def test_random_edits_are_reported_as_they_were_made(seed):
    chance = random.Random(seed)
    lines = [" ".join("".join(chance.choices("bcdfgh", k=7)) for _ in range(5)) for _ in range(40)]
    old, added, removed, reworded = lines[:34], lines[34:], lines[:4], lines[4:9]
    new = [*added, *(f"{one} soon" for one in reworded), *old[9:]]
    chance.shuffle(new)
    change = compare(*("".join(f"- R-{n}: {one}\n" for n, one in enumerate(text)) for text in (old, new)))
    found = [change.added, change.removed, [was for was, _ in change.reworded]]
    assert [{one.partition(": ")[2] for one in kind} for kind in found] == [set(added), set(removed), set(reworded)]


@pytest.mark.parametrize("reply", [FIRST, plan(task("export", body=EXPORT), task("search", body=SEARCH))])
def test_old_work_does_not_count_for_new_words_when_the_replan_fails(triago, give, reply):
    first = give(PRD, reply)
    root, (export, search) = first["task_id"], first["child_ids"]
    give(PRD.replace("PDF", "a PDF booklet"), error(400, "No"), status=1)
    assert states(triago.show(root))[0] == "gap"
    with pytest.raises(Refused, match="has no plan yet"):
        Mcp().call("claim", task_id=search)
    assert [one["task_id"] for one in triago("status", "--json").json["needs_you"]] == [root]
    triago("complete", export), triago("complete", search)
    assert [one["command"] for one in triago("status", "--json").json["needs_you"]] == [f"triago replan {root}"]
    assert f"triago replan {root}" in triago.show(root)["not_running"]
    assert states(triago.show(root))[0] == "gap"
    give(PRD.replace("PDF", "a PDF booklet"), plan(task("booklet", covers=["L7"])))
    triago("approve", root)
    assert states(triago.show(root))[0] == "quoted"
    Mcp().call("claim", task_id=triago.show(root)["subtasks"][-1])


GLOSSARY = f"{PRD}\n## Glossary\n\nA cook is a member. An empty search must raise an error.\n"


@pytest.mark.parametrize("edit", [("PDF", "CSV"), ("raise an error", "find nothing")], ids=["requirement", "glossary"])
def test_a_running_worker_is_given_the_edit_before_its_report_is_taken(triago, give, edit):
    export, _ = give(GLOSSARY, FIRST)["child_ids"]
    agent = Mcp()
    agent.call("claim", task_id=export)
    give(GLOSSARY.replace(*edit), error(400, "No"), status=1)
    with pytest.raises(Refused, match=edit[1]):
        agent.call("complete", task_id=export, summary="Done")
    assert triago.status(export) == "running"


def test_an_edit_to_a_part_that_is_passed_over_is_never_called_nothing(triago, model, give):
    root = finish(triago, give(GLOSSARY, FIRST))
    said = give(GLOSSARY.replace("A cook is a member. ", ""))["document"]
    assert "no model has read the edit" in said and "No longer says: Glossary: A cook is a member." in said
    again = give(GLOSSARY.replace("raise an error", "find nothing"), plan(task("empty")))
    assert again["task_id"] != root and len(again["proposal"]["requirements"]) == 2
    assert "must find nothing" in model.last_turn


def test_a_harmless_edit_names_the_new_revision_and_keeps_the_reason_to_wait(triago, give):
    root = give(PRD, FIRST, flags=["--preview"])["task_id"]
    assert "now revision 2" in give(RENUMBERED)["document"]
    assert "brought it back" not in triago.show(root)["not_running"]


@pytest.mark.parametrize("between", [" | ", " · ", ", "])
def test_a_line_of_several_fields_is_metadata(between):
    line = between.join(["**Author:** Dana", "**Status:** Draft", "**Last updated:** 2026-12-20"])
    assert not compare(PRD, PRD.replace("Date: 2026-03-14", line)).asks_for_work
    assert compare(
        PRD, PRD.replace("Date: 2026-03-14", f"{line}{between}**Goal:** export each recipe as one page")
    ).added


def test_the_workers_and_the_judge_of_a_change_read_the_whole_document(triago, give):
    first = give(GLOSSARY, FIRST)
    assert "<document>" not in triago("context", first["child_ids"][0]).out
    finish(triago, first)
    edited = GLOSSARY.replace("PDF", "CSV")
    change = give(edited, plan(task("a"), task("b")))["task_id"]
    for one in [*triago("approve", change, "--json").json["child_ids"], change]:
        context = triago("context", one).out.partition("## The whole document, as it is now")[2]
        assert "do not redo it" in context
        assert edited in context


@pytest.fixture
def amended(triago, give, crew, repository):
    """A finished, unmerged plan with a gap, whose requested change was left half made."""

    def run(root):
        for _ in range(3):
            if triago.status(root) != "done":
                crew.run()

    with_gap = plan(task("export", covers=["L7"]), task("more"))
    root = give(PRD, with_gap, flags=["--workspace", f"worktree:{repository}", "--assignee", "backend"])["task_id"]
    crew.hire(f'echo work > "$HERMES_KANBAN_TASK"; {COMPLETES}')
    run(root)
    triago("request-changes", root, "Handle links too")
    crew.hire('echo work > "$HERMES_KANBAN_TASK"; triago complete "$HERMES_KANBAN_TASK" --summary "Left a TODO"')
    run(root)
    return root


@pytest.mark.parametrize("flags", [[], ["--squash"]], ids=["merge", "squash"])
def test_a_merge_gives_the_warnings_of_the_work_that_it_brings(triago, give, crew, amended, flags):
    crew.hire(f'echo work > "$HERMES_KANBAN_TASK"; {COMPLETES}')
    change = give(ADDED, plan(task("print")))["task_id"]
    triago("approve", change), crew.run()

    def merged():
        return {one["task_id"] for one in triago("status", "--json").json["finished"] if "merged" in one["detail"]}

    assert merged() == set()
    said = triago("merge", change, *flags).out
    assert all(words in said for words in (amended, "1 requirement has no task", SEARCH, "Left a TODO"))
    assert merged() == {amended, change}


def test_ready_to_merge_says_what_became_of_a_requested_change(triago, amended):
    assert "Left a TODO" in " ".join(triago("status").out.partition("Finished")[0].split())


def test_a_document_whose_questions_are_answered_is_planned_on_its_card(triago, model, give):
    give(PRD, plan() | {"questions": ["Which cooks?"]}, status=1)
    (card,) = triago("list", "--json").json
    assert "Nothing was planned" in give(PRD, status=1)
    triago("comment", card["id"], "Use your judgement")
    again = give(PRD, FIRST)
    assert (again["task_id"], len(again["proposal"]["tasks"])) == (card["id"], 2)
    assert "Use your judgement" in model.last_turn

    model.says(error(400, "No"))
    triago("revise", card["id"], "Make it smaller", status=1)
    assert triago.show(card["id"])["comments"][-1]["body"].startswith("Could not revise the plan: ")


def test_a_long_document_is_shown_once(triago, give, monkeypatch):
    needs = [f"Cooks must see dish {number} {'with all of its steps ' * 4}today" for number in range(160)]
    tasks = [task(f"t{at}", covers=[f"L{line + 5}" for line in range(at, at + 53)]) for at in (0, 53, 106)]
    text = "# Dishes PRD\n\n## Requirements\n\n" + "".join(f"- {one}\n" for one in needs)
    root, agent = give(text, plan(*tasks), flags=["--preview"])["task_id"], Mcp()
    short, whole = agent.call("show", task_id=root), agent.call("show", task_id=root, full=True)
    assert (short["worker_context"], set(short)) == (whole["worker_context"], {*whole, "left_out"})
    assert [json.dumps(one).count(needs[30]) for one in (short, whole)] == [1, 4]
    assert [one["status"] for one in short["proposal"]["requirements"]] == ["gap"]
    triago.card()
    assert [one["id"] for one in agent.call("list", search="dishes")["tasks"]] == [root]

    assert "dish 30 " in triago("show", root).out
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    outline = triago("show", root).out
    assert "dish 30 " not in outline and outline.index("dish 159 ") < outline.index("Do t0")
    assert "dish 30 " in triago("show", root, "--full").out
