"""Plans of several levels: how they are asked for, kept, changed and run."""

import json
import re
import threading

import pytest

from orchestrator.board import bounds
from orchestrator.domain.run import RunUsage
from tests.support.doors import Mcp, Refused
from tests.support.git import files_on
from tests.support.replies import error, plan, task
from tests.support.workers import COMPLETES, SLEEPS

TOP = plan(task("base"), task("api", epic=True, needs=["base"]), task("web", "frontend", epic=True))
API = plan(task("read"), task("write", needs=["read"]))
WEB = plan(task("form", "frontend", needs=["read"]), task("style", "frontend"))
DEEP = plan(task("dark", "frontend"), task("light", "frontend"))
REPLIES = {"Shop": TOP, "Do api": API, "Do web": WEB}
SHAPE = {
    "base": ("", []),
    "api": ("", ["base"]),
    "web": ("", []),
    "read": ("api", []),
    "write": ("api", ["read"]),
    "form": ("web", ["read"]),
    "style": ("web", []),
}


def title_in(request):
    return re.search("<title>(.*)</title>", request["messages"][1]["content"])[1]


def answering(replies):
    return lambda request: (REPLIES | replies)[title_in(request)]


def asked(model):
    return [title_in(request) for request in model.requests]


def ids_in(triago, root):
    return {one["title"].removeprefix("Do "): one["id"] for one in triago.show(root)["tree"]} | {"": root}


def shape(triago, root):
    names = {task_id: name for name, task_id in ids_in(triago, root).items()}
    tree = triago.show(root)["tree"]
    return {names[one["id"]]: (names[one["part_of"]], [names[need] for need in one["needs"]]) for one in tree}


@pytest.fixture
def proposed(triago, model):
    model.says(answering({}))
    return triago("plan", "Shop", "--body", "My words", "--json").json["task_id"]


@pytest.fixture
def tree(triago, proposed):
    triago("approve", proposed)
    return ids_in(triago, proposed)


def test_a_tree_waits_as_one_proposal_and_commits_whole(triago, model, proposed):
    assert (asked(model), len(triago("list", "--json").json)) == (["Shop", "Do api", "Do web"], 1)
    assert all(text in model.last_turn for text in ("My words", "[base] Do base", "<- THE CARD"))
    assert "judges this epic of 2 tasks" in triago("show", proposed).out
    triago("approve", proposed, "--revision", "1")
    ids = ids_in(triago, proposed)
    assert shape(triago, proposed) == SHAPE
    assert [name for name, one in ids.items() if triago.status(one) == "ready"] == ["base", "style"]
    assert "My words" in triago("context", ids["write"]).out


def test_a_commit_that_fails_part_way_leaves_nothing(triago, proposed, monkeypatch):
    ids = iter(["t_00000001", "t_00000002", "t_00000003", "t_00000003"])
    with monkeypatch.context() as broken:
        broken.setattr("orchestrator.store.tasks.Tasks.unused_id", lambda _: next(ids))
        triago("approve", proposed, status=1)
    assert len(triago("list", "--json").json) == 1
    triago("approve", proposed)
    assert shape(triago, proposed) == SHAPE


def test_the_roots_branch_holds_every_leafs_work(triago, model, crew, repository):
    model.says(answering({"Do web": plan(*WEB["tasks"][:1], task("style", "frontend", epic=True)), "Do style": DEEP}))
    flags = ("--workspace", f"worktree:{repository}", "--assignee", "backend", "--depth", "3", "--json")
    root = triago("plan", "Shop", *flags).json["task_id"]
    triago("approve", root)
    triago("create", "Do extra", "--part-of", ids_in(triago, root)["api"])
    for name in ("backend", "frontend"):
        crew.hire(f'saw=$(ls); echo "$saw" > "$HERMES_KANBAN_TASK"; {COMPLETES}', name)
    ids = ids_in(triago, root)
    for _ in ids:
        if triago.status(root) != "done":
            crew.run()
    files = files_on(repository, root)
    assert (triago.status(root), set(ids.values()) - set(files)) == ("done", set())
    assert {ids["base"], ids["read"]} <= set(files[ids["form"]].split()), "a need across epics hands its work on"
    assert all(one in triago("diff", root, "--stat").out for one in ids.values())
    triago("merge", root)
    assert (repository / ids["dark"]).exists()


@pytest.mark.one_quick_case
def test_a_killed_run_keeps_what_it_paid_for_and_automation_leaves_it(triago, serve, crew):
    arrived, killed = threading.Event(), threading.Event()

    def script(request):
        if len(server.requests) == 3:
            arrived.set(), killed.wait(60)
        return json.dumps((REPLIES | {"Do web": DEEP})[title_in(request)])

    server, root = serve(script), triago.card("Shop")
    process = triago.start("decompose", root)
    assert arrived.wait(60)
    process.kill(), process.communicate(), killed.set()
    assert f"triago decompose {root}" in triago.show(root)["not_running"]
    assert "no proposal" in triago("approve", root, status=1).err
    crew.dispatch()
    assert len(server.requests) == 3
    assert len(triago("decompose", root, "--json").json["proposal"]["tasks"]) == 7
    assert asked(server)[3:] == asked(server)[2:3]
    assert [one["state"] for one in triago("history", root, "--json").json] == ["waiting"]


@pytest.mark.parametrize(("then", "requests"), [("less depth", 0), ("edit", 3), ("reject", 3)])
def test_after_a_failed_epic(triago, model, then, requests):
    model.says(TOP, error(400, "No"))
    root = triago.card("Shop")
    assert "3 tasks so far are kept" in triago("decompose", root, status=1).err
    model.says(answering({"Do web": DEEP})), model.requests.clear()
    if then != "less depth":
        triago(then, root, *(["--body", "Other words"] if then == "edit" else []))
    triago("decompose", root, "--depth", 1 if then == "less depth" else 2)
    assert len(model.requests) == requests


def test_an_automatic_plan_has_one_level(triago, model, crew):
    model.says(TOP)
    crew.hire(SLEEPS), crew.hire(SLEEPS, "frontend")
    root = triago.card("Shop")
    crew.dispatch()
    assert (asked(model), list(shape(triago, root))) == (["Shop"], ["base", "api", "web"])
    assert "epic" not in json.dumps(model.requests)
    assert "'Do api' is large, and was not split" in triago("show", root).out


@pytest.mark.parametrize("depth", [1, 2, None])
@pytest.mark.one_quick_case
def test_the_depth_is_the_same_in_every_door(triago, model, api, depth):
    model.says(answering({"Do web": DEEP}))
    given = {"depth": depth} if depth else {}
    triago("decompose", triago.card("Shop"), *(["--depth", depth] if depth else []))
    api("POST", f"/tasks/{triago.card('Shop')}/decompose", given)
    Mcp().call("plan", idea="Shop", **given), Mcp().call("decompose", task_id=triago.card("Shop"), **given)
    assert len(model.requests) == 4 * (1 if depth == 1 else 3)


def test_the_limit_is_stated_and_kept(triago, model):
    triago("config", "set", "kanban.max_tree_tasks", "5")
    model.says(TOP, plan(task("a"), task("b"), task("c")), DEEP)
    result = triago("plan", "Shop", "--json")
    assert ("2 levels and 5 tasks" in result.err, "the limit is 2" in model.last_turn) == (True, True)
    proposal = result.json["proposal"]
    assert len(proposal["tasks"]) == 5
    assert all(text in str(proposal["notes"]) for text in ("max_tree_tasks", "was not split"))


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (task("x", needs=["first"]), "which it is a part of"),
        (task("x", needs=["second"]), "dependency cycle"),
        (task("x", needs=["nothing"]), "unknown key"),
    ],
)
def test_a_need_that_could_never_be_met_goes_back_to_the_model(triago, model, bad, fault):
    model.says(plan(task("first", epic=True), task("second", needs=["first"])), plan(bad, task("y")), DEEP)
    triago("plan", "Shop")
    assert fault in model.last_turn


def test_epics_may_repeat_keys_and_one_task_means_no_split(triago, model):
    top = plan(*(task(f"t{number}", epic=True) for number in (1, 2, 3)))
    same = plan(task("t1", title="Build"), task("t2", title="Test", needs=["t1"]))
    model.says(top, same, same, plan(task("t1", title="Just this", risk="deploys")))
    tasks = triago("plan", "Shop", "--json").json["proposal"]["tasks"]
    assert [(one["key"], one["needs"]) for one in tasks if one["title"] == "Test"] == [
        ("t1.t2", ["t1.t1"]),
        ("t2.t2", ["t2.t1"]),
    ]
    assert [tasks[-1][name] for name in ("key", "title", "epic", "risk")] == ["t3", "Just this", False, "deploys"]


def test_a_named_profile_that_only_judges_an_epic_is_noted(triago, model):
    model.says(plan(task("docs", "writer", epic=True), task("other")), DEEP)
    notes = triago("plan", "Shop, with docs by @writer", "--json").json["proposal"]["notes"]
    assert notes == ["@writer is named on the card, but has no task."]


def test_a_tree_does_not_wait_where_nothing_does(triago, model):
    triago("config", "set", "kanban.plan_approval", "never")
    triago("config", "set", "kanban.orchestrator_profile", "reviewer")
    model.says(answering({}))
    outcome = triago("plan", "Shop", "--json").json
    assert shape(triago, outcome["task_id"]) == SHAPE
    assert [triago.task(one)["assignee"] for one in outcome["child_ids"]] == ["backend", "reviewer", "reviewer"]


def test_a_depth_that_cannot_be_honoured_is_refused_unpaid(triago, model):
    assert "between 1 and 5" in triago("plan", "Shop", "--depth", "6", status=2).err
    triago("config", "set", "auxiliary.kanban_decomposer.strategy", "guided")
    assert "takes no depth" in triago("plan", "Shop", "--depth", "2", status=1).err
    assert model.requests == []


def test_an_edit_keeps_the_levels(triago, proposed):
    text = triago("history", proposed, "--yaml").out
    broken = triago(
        "revise", proposed, "--file", "-", stdin=text.replace("part_of: web", "part_of: x").encode(), status=1
    )
    assert "part of unknown key 'x'" in broken.err
    moved = "part_of: api".join(text.rsplit("part_of: web", 1))
    changes = triago("revise", proposed, "--file", "-", "--json", stdin=moved.encode()).json["changes"]
    assert changes == ["~ Do style", "    part of: Do web -> Do api"]
    triago("approve", proposed)
    assert shape(triago, proposed) == SHAPE | {"style": ("api", [])}


def test_an_epic_that_a_person_emptied_is_not_filled_again(triago, model, proposed):
    left = [one for one in triago.show(proposed)["proposal"]["tasks"] if one["part_of"] != "web"]
    triago("revise", proposed, "--file", "-", stdin=json.dumps(plan(*left)).encode())
    # The model changes nothing in the proposal that it is shown.
    model.says(lambda _: json.loads(re.search(r'{"rationale".*}', model.last_turn)[0])), model.requests.clear()
    tasks = triago("revise", proposed, "Be brief", "--json").json["proposal"]["tasks"]
    assert ([one["key"] for one in tasks], asked(model)) == ([one["key"] for one in left], ["Shop"])


def test_a_revision_pays_only_for_what_changes(triago, model, proposed):
    revised = plan(*TOP["tasks"], WEB["tasks"][0] | {"part_of": "web"}, task("docs", epic=True))
    model.says(revised, DEEP), model.requests.clear()
    triago("revise", proposed, "No styling, but docs")
    assert (asked(model), "No styling" in model.last_turn) == (["Shop", "Do docs"], True)
    triago("approve", proposed)
    added = {"docs": ("", []), "dark": ("docs", []), "light": ("docs", [])}
    assert shape(triago, proposed) == {name: one for name, one in SHAPE.items() if name != "style"} | added


def test_views_cover_the_whole_tree(triago, api, tree):
    root = tree[""]
    triago("complete", tree["base"], tree["read"])
    shown = triago("show", root).out
    assert all(text in shown for text in ("Subtasks (2 of 7 done)", "1 of 2 done", *tree.values()))
    assert api.get(f"/tasks/{root}")["tile"]["progress"] == {"done": 2, "total": 7}
    graph = triago("graph", tree["form"], "--json").json
    assert graph["critical_path"] == [tree["write"], tree["api"], root]
    assert {node["id"]: node["needs"] for node in graph["nodes"]}[tree["read"]] == [tree["base"]]
    assert all(triago("graph", root, "--format", one).out.count("subgraph") == 2 for one in ("mermaid", "dot"))


def test_a_replan_reaches_into_an_epic_that_is_under_way(triago, model, crew, tree):
    root = tree[""]
    triago("complete", tree["base"]), triago("complete", tree["read"], "--summary", "It reads")
    model.says(plan(task("x", part_of="read")), plan(task("check", part_of="api"), task("write", needs=["check"])))
    crew.hire(SLEEPS), crew.hire(SLEEPS, "frontend")
    out = triago("replan", root).out
    assert ("'read' is done" in model.last_turn, "It reads" in str(model.requests[-1])) == (True, True)
    assert all(f"cancels 'Do {name}'" in out for name in ("web", "form", "style"))
    assert crew.started() == [], "what the proposal would change must not start meanwhile"
    triago("approve", root)
    kept = {name: SHAPE[name] for name in ("base", "api", "read")}
    assert shape(triago, root) == kept | {"write": ("api", ["check"]), "check": ("api", [])}
    ids = ids_in(triago, root)
    assert (ids["write"], triago.show(ids["check"])["parents"]) == (tree["write"], [tree["base"]])
    triago("complete", ids["check"], ids["write"], ids["api"], root)


def test_a_replan_keeps_an_epic_that_it_does_not_open_and_can_move_a_task(triago, model, tree):
    model.says(plan(*TOP["tasks"][:2], task("style", part_of=""), task("form", part_of="style", needs=["read"])))
    triago("replan", tree[""]), triago("approve", tree[""])
    expected = SHAPE | {"style": ("", []), "form": ("style", ["read"])}
    assert shape(triago, tree[""]) == {name: one for name, one in expected.items() if name != "web"}
    assert [triago.status(tree[name]) for name in ("web", "style", "form")] == ["archived", "todo", "todo"]
    triago("complete", *(tree[name] for name in ("base", "read", "write", "api", "form", "style", "")))


def test_undo_takes_back_every_level_and_keeps_finished_work(triago, model, tree):
    root, outsider = tree[""], triago.create("Outsider", "--parent", tree["write"])
    triago("complete", tree["base"]), triago("complete", tree["read"], "--summary", "It reads")
    assert tree["read"] in triago("undo", root, status=1).err
    done = triago("undo", root, "--force", "--json").json
    assert (done["kept"], len(done["cancelled"])) == ([tree["base"], tree["read"]], 5)
    assert (triago.show(root)["parents"], triago.show(outsider)["parents"]) == (done["kept"], [root])
    triago("decompose", root, "--depth", "1")
    assert "It reads" in model.last_turn


def test_a_subtask_is_split_with_its_root_and_siblings_in_view(triago, model, crew, tree):
    crew.hire(SLEEPS, "frontend")
    started = []
    model.says(lambda _: started.extend(crew.started()) or DEEP)
    parts = triago("decompose", tree["style"], "--json").json["child_ids"]
    assert all(text in model.last_turn for text in ("My words", "All of web.", "Do form (todo)", "All of form."))
    assert (started, triago.status(tree["style"]), triago.show(parts[0])["root"]) == ([], "todo", tree["style"])
    triago("claim", parts[0])
    for refused in (parts[0], tree["style"], triago.create("No subtask")):
        assert "not in triage" in triago("decompose", refused, status=1).err


def test_a_subtasks_rejected_or_single_plan_lets_it_run(triago, model, tree):
    model.says(DEEP, plan(task("only", title="Clearer")))
    triago("decompose", tree["style"], "--preview"), triago("reject", tree["style"])
    triago("decompose", tree["style"])
    shown = triago.show(tree["style"])
    assert (shown["task"]["title"], shown["task"]["status"], shown["held"]) == ("Clearer", "ready", False)


def test_subtasks_by_hand_take_a_card_out_of_triage_and_keep_their_own_settings(triago, team):
    root = triago.card("Shop", "--assignee", "backend")
    flags = ("--part-of", root[2:7], "--check", "true", "--model", "big", "--idempotency-key", "k")
    part = triago.create("Part", *flags)
    shown = triago.show(part)
    assert (shown["check"], shown["model_override"], shown["task"]["assignee"]) == ("true", "big", "backend")
    assert (triago.create("Part", *flags), triago.status(root)) == (part, "todo")
    assert "cycle" in triago("create", "x", "--part-of", root, "--parent", root, status=1).err
    assert "no workspace" in triago("create", "x", "--part-of", root, "--workspace", "dir:.", status=1).err
    assert triago.show(root)["subtasks"] == [part]


@pytest.mark.parametrize("finished", [("base", "read"), ("base", "read", "write", "api")])
def test_undo_keeps_what_a_tree_has_spent(triago, board, tree, finished):
    with board.write() as store, store.transaction():
        bounds.record(store, RunUsage(1, tree["read"], "backend", "claude", store.now(), usd=8))
    triago("complete", *(tree[name] for name in finished))
    triago("undo", tree[""], "--force")
    with board.read() as store:
        assert [run.usd for run in bounds.usage_of_plan(store, tree[""])] == [8]


def test_a_replan_keeps_the_finished_work_of_a_cancelled_epic(triago, model, tree):
    triago("complete", tree["base"]), triago("complete", tree["read"], "--summary", "It reads")
    triago("archive", tree["api"])
    model.says(plan(task("rest", needs=["read"])))
    triago("replan", tree[""]), triago("approve", tree[""])
    assert "It reads" in model.last_turn
    assert shape(triago, tree[""]) == {"base": ("", []), "read": ("", ["base"]), "rest": ("", ["read"])}
    assert tree["read"] in triago.show(tree[""])["parents"]


def test_undoing_an_epic_and_then_its_root_keeps_finished_work(triago, tree):
    triago("complete", tree["style"])
    triago("undo", tree["web"], "--force")
    assert (
        triago("undo", tree[""], "--force", "--json").json["kept"]
        == triago.show(tree[""])["parents"]
        == [tree["style"]]
    )


def test_a_review_sends_back_the_task_that_it_names_in_another_epic(triago, tree):
    triago("complete", *(tree[name] for name in ("base", "read", "write", "api")))
    triago("complete", tree["form"], "--verdict", "fail", "--summary", f"{tree['read']} is wrong")
    triago("request-changes", tree["form"], f"Mend {tree['read']}")
    assert [triago.status(tree[name]) for name in ("read", "api", "form")] == ["ready", "todo", "todo"]


def test_an_agents_tree_stops_at_the_daily_limit_on_spending(triago, model):
    triago("config", "set", "kanban.daily_spend_usd", "0.000001")
    model.says(answering({}))
    with pytest.raises(Refused, match="daily_spend_usd"):
        Mcp().call("decompose", task_id=triago.card("Shop"))
    assert asked(model) == ["Shop"]


def test_a_task_of_a_plan_is_not_triaged_and_an_undone_card_is_not_released_with_the_rest(triago, tree):
    assert "belongs to a plan" in triago("triage", tree["base"], "--decline", "No", status=1).err
    triago("undo", tree[""])
    assert tree[""] in triago("release", "--all").err
    assert "is held" in triago.show(tree[""])["not_running"]


def test_a_subtask_comes_back_held_if_its_earlier_status_is_unknown(triago, tree):
    triago("archive", tree[""])
    # What the upgrade stores for a subtask that format 6 archived.
    triago.sql("UPDATE triago_cards SET archived_from = '' WHERE archived_from IS NOT NULL")
    triago("edit", tree[""], "--status", "ready")
    assert "may have been blocked" in triago.show(tree["base"])["not_running"]


def test_a_tree_that_a_comment_outdated_is_kept_at_no_cost(triago, model):
    root = triago.card("Shop")

    def script(request):
        if len(model.requests) == 3:
            triago.sql(f"INSERT INTO task_comments (task_id, author, body, created_at) VALUES ('{root}', 'a', 'Hm', 1)")
        return answering({})(request)

    model.says(script)
    keep = f"triago revise {root} --revision 1"
    for words in (["decompose", root], ["decompose", root, "--depth", "1"], ["approve", root]):
        said = triago(*words, status=1).err
        assert ("the card has changed" in said, keep in said) == (True, True)
    assert triago("status", "--json").json["needs_you"][0]["command"] == keep
    triago(*keep.split()[1:]), triago("approve", root)
    assert (shape(triago, root), len(model.requests)) == (SHAPE, 3)


@pytest.mark.parametrize("place", [{}, {"part_of": ""}])
def test_new_work_does_not_take_the_key_of_an_epics_task(triago, model, proposed, place):
    model.says(plan(*TOP["tasks"], task("style", title="Do docs", **place)), plan(*TOP["tasks"], task("docs")))
    triago("revise", proposed, "Add docs"), triago("approve", proposed)
    assert "'style' belongs to 'Do style'" in model.last_turn
    assert shape(triago, proposed) == SHAPE | {"docs": ("", [])}


def test_a_replan_names_tasks_by_title_and_sends_a_repeated_failure_once(triago, model):
    model.says(plan(task("api", epic=True), task("base")), API)
    root = triago("plan", "Shop", "--json").json["task_id"]
    triago("approve", root)
    ids = ids_in(triago, root)
    triago("complete", ids["read"], ids["base"])
    for _ in range(2):
        triago("claim", ids["write"]), triago("block", ids["write"], "Traceback: boom"), triago("unblock", ids["write"])
    model.says(plan(task("write", part_of="api", needs=["read"])))
    out = triago("replan", root).out
    assert all(text in out for text in ("part of: Do api", "waits for: Do read", "a replan always does"))
    assert "Attempt 2, blocked: the same as attempt 1" in model.last_turn
