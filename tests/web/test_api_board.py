"""The routes that read and change tasks."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.board.create import NewTask, create
from orchestrator.store.schema import CORE_TABLES
from tests.support.web import received
from tests.support.workers import SLEEPS, is_alive, until


def ids_in(page):
    return {column["name"]: [task["id"] for task in column["tasks"]] for column in page["columns"] if column["tasks"]}


def test_reads_and_refusals_make_no_home(api, home):
    for path in ("/board", "/columns", "/counts", "/inbox", "/status", "/config", "/orchestration", "/cost", "/export"):
        api.get(path)
    api.patch("t_00000000", 404, title="x")
    api.get("/board", board="missing", status=404)
    assert not home.exists()


def test_hermess_shapes(api, triago):
    first = api.create("First", tenant="acme", assignee="Backend", skills=["sql"], goal_mode=True)
    made = api.post("/tasks", {"title": "Second", "parents": [first], "priority": 2})["task"]
    assert set(made) == {*CORE_TABLES["tasks"], "latest_summary", "age"}
    assert (made["status"], made["goal_mode"], made["age"]["started_age_seconds"]) == ("todo", False, None)
    assert api.post(f"/tasks/{first}/comments", {"body": "Hello"}) == {"ok": True, "delivered": False, "arrives": {}}

    board = api.get("/board")
    names = ["triage", "todo", "scheduled", "ready", "running", "blocked", "review", "done"]
    assert [column["name"] for column in board["columns"]] == names
    assert (board["tenants"], board["assignees"]) == (["acme"], ["backend"])
    (card,) = board["columns"][3]["tasks"]
    assert card["link_counts"] == {"parents": 0, "children": 1}
    assert (card["comment_count"], card["progress"], card["skills"]) == (1, {"done": 0, "total": 1}, ["sql"])
    assert card["goal_mode"] is True
    assert ids_in(api.get("/board", tenant="acme")) == {"ready": [first]}

    api.patch(first, status="done", summary="Did it", metadata={"tests": 3})
    shown = api.get(f"/tasks/{first}")
    assert shown["links"] == {"parents": [], "children": [made["id"]]}
    assert (shown["task"]["latest_summary"], shown["runs"][0]["metadata"]) == ("Did it", {"tests": 3})
    assert [(one["id"], one["status"]) for one in shown["child_results"]] == [(made["id"], "ready")]
    assert (shown["comments"][0]["body"], shown["attachments"]) == ("Hello", [])
    api.patch(first, status="archived")
    assert ids_in(api.get("/board", include_archived=True))["archived"] == [first]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.sqlite_only
def test_another_programs_rows_are_shown(api, triago):
    odd = triago.create("Odd")
    triago.sql("UPDATE tasks SET status = 'limbo', priority = NULL, created_at = '2026-01-01', skills = '{'")
    triago.sql("UPDATE task_events SET payload = '{\"n\": NaN}'")
    assert ids_in(api.get("/board")) == ids_in(api.get("/columns")) == {"todo": [odd]}
    assert api.get("/counts")["todo"] == 1
    assert "NaN" not in api.http.get(f"/tasks/{odd}").text


def test_columns_come_in_pages_that_join_up(api, board):
    with board.write() as store, store.transaction():
        made = [
            create(store, NewTask(f"Größe {n}", priority=n % 3, tags=[f"tag{n}"], body="x" * 5000)) for n in range(45)
        ]
    in_order = [task.id for task in sorted(made, key=lambda task: -task.priority)]
    response = api.http.get("/columns")
    assert response.headers["content-encoding"] == "gzip"
    assert "xxx" not in response.text
    rest = api.get("/columns/ready", offset=20, limit=25)
    assert ids_in(response.json())["ready"] + [task["id"] for task in rest["tasks"]] == in_order
    assert (response.json()["columns"][3]["has_more"], rest["has_more"]) == (True, False)
    assert api.get("/counts")["ready"] == 45
    assert ids_in(api.get("/columns", q="GRÖSSE tag44")) == {"ready": [made[44].id]}
    assert api.get("/counts", q="%")["ready"] == 0


ROUTES_TO = {"triage": ["triage"], "done": ["done"], "archived": ["archived"], "blocked": ["blocked"]}
ROUTES_TO |= {"ready": [], "running": ["running"], "todo": ["todo"]}
REFUSED = {
    ("triage", "blocked"),
    ("done", "blocked"),
    ("archived", "blocked"),
    ("archived", "done"),
}


@pytest.mark.slow
def test_every_drag(api):
    for source in ROUTES_TO:
        for target in ROUTES_TO:
            task = api.create()
            assert api.patch(task, status=source)["status"] == source
            if (source, target) in REFUSED:
                assert source in api.patch(task, 409, status=target, title="Changed")
                assert (api.tile(task)["status"], api.tile(task)["title"]) == (source, "A task")
                continue
            row = api.patch(task, status=target)
            open_runs = [run for run in api.get(f"/tasks/{task}")["runs"] if run["ended_at"] is None]
            assert (row["status"], len(open_runs)) == (target, target == "running"), (source, target)
    for status in ("review", "scheduled", "nowhere"):
        assert status in api.patch(task, 400, status=status)


@pytest.mark.parametrize("target", ["ready", "running", "done"])
def test_a_drag_cannot_jump_a_prerequisite(api, target):
    waiter = api.create(parents=[api.create("Lay the pipe")])
    assert "Lay the pipe" in api.patch(waiter, 409, status=target, priority=3)
    assert (api.tile(waiter)["priority"], api.tile(waiter)["waits_for"][0]["title"]) == (0, "Lay the pipe")


def test_dragging_running_work_away_stops_its_worker_but_a_refusal_does_not(api, crew):
    crew.hire(SLEEPS)
    task = crew.task()
    crew.get_ready()
    assert [one[:2] for one in api.post("/dispatch")["spawned"]] == [[task, "backend"]]
    (pid,) = until(crew.pids)
    api.patch(task, 409, assignee="writer")
    api.patch(task, 409, status="ready", body="Mine", based_on={"body": "Older"})
    api.patch(task, 400, status="review")
    assert is_alive(pid)
    assert api.patch(task, status="triage", assignee="writer")["status"] == "triage"
    until(lambda: not is_alive(pid))
    assert api.get(f"/tasks/{task}")["runs"][0]["outcome"] == "reclaimed"


def test_an_edit_never_erases_another(api, triago):
    task = api.create(body="One")
    triago("edit", task, "--body", "Theirs")
    assert "changed while" in api.patch(task, 409, body="Mine", based_on={"body": "One"})
    assert api.patch(task, body="Mine", based_on={"body": "Theirs"})["body"] == "Mine"


def test_done_means_checked(api):
    task = api.create(check="echo broken; false")
    assert "broken" in api.patch(task, 409, status="done")
    assert api.patch(task, status="done", skip_check=True)["status"] == "done"


def test_bulk_reports_each_task(api):
    one, idea = api.create(), api.create(parents=[api.create("Other", hold=True)])
    results = api.post("/tasks/bulk", {"ids": [idea, "t_missing", one], "status": "done", "priority": 2})["results"]
    assert [(result["ok"], "error" in result) for result in results] == [(False, True), (False, True), (True, False)]
    assert (api.tile(one)["priority"], api.tile(idea)["priority"]) == (2, 0)
    api.post("/tasks/bulk", {"ids": [one, idea], "archive": True})
    assert list(ids_in(api.get("/board"))) == ["ready"]


def test_links(api):
    first, second = api.create(), api.create()
    api.post("/links", {"parent_id": first, "child_id": second})
    assert "cycle" in api.post("/links", {"parent_id": second, "child_id": first}, status=400)["detail"]
    assert api.tile(second)["status"] == "todo"
    api("DELETE", "/links", parent_id=first, child_id=second)
    assert api.tile(second)["status"] == "ready"


def test_boards_are_apart(api):
    api.post("/boards", {"slug": "Web", "name": "The web shop"})
    there = api.post("/tasks", {"title": "There"}, board="web")["task"]["id"]
    assert [board["name"] for board in api.get("/boards")["boards"]] == ["default", "The web shop"]
    assert (ids_in(api.get("/board")), ids_in(api.get("/board", board="web"))) == ({}, {"ready": [there]})


def test_a_diagnostic_has_remedies_that_a_page_can_offer(api):
    gone = api.create("Gone")
    waiter = api.create(parents=[gone])
    api.patch(gone, status="archived")
    (found,) = api.get(f"/tasks/{waiter}")["diagnostics"]
    assert (found["remedies"][0]["button"]["action"], found["remedies"][0]["subjects"]) == ("unlink", [gone, waiter])
    assert api.get("/board")["columns"][1]["tasks"][0]["warnings"]["kinds"] == {"stranded_dependant": 1}


def test_events_resume_with_nothing_missed(api, board):
    def write(count):
        for _ in range(count):
            with board.write() as store:
                create(store, NewTask("Live"))

    with api.events() as socket:
        write(1)
        (first,) = received(socket, 1)
    with board.write() as store, store.transaction():
        for _ in range(2100):
            store.events.add(first["task_id"], "heartbeat")
    with ThreadPoolExecutor() as pool, api.events(f"since={first['id']}") as socket:
        writers = [pool.submit(write, 10) for _ in range(3)]
        assert [event["id"] for event in received(socket, 2130)] == list(range(2, 2132))
        assert [writer.result() for writer in writers] == [None] * 3


def test_a_page_hears_of_writes_that_leave_no_event(api):
    card = api.create(triage=True)
    with api.events("since=1&every_write=true") as socket:
        socket.recv(timeout=60)
        api.post(f"/tasks/{card}/grace")
        assert json.loads(socket.recv(timeout=60)) == {"events": [], "cursor": 1}


def test_import_and_export(api):
    assert api.http.post("/import", content=b"- One\n- =Two\n", params={"name": "ideas.md"}).json()["held"] == 2
    assert "'=Two" in api.http.get("/export", params={"format": "csv"}).text
    api.post("/boards", {"slug": "copy"})
    api.http.post("/import", content=api.http.get("/export").content, params={"board": "copy"})
    assert ids_in(api.get("/board", board="copy")) == ids_in(api.get("/board"))


def test_import_with_mapped_columns(api):
    table = b"Riepilogo,Stato\nEsporta,Open\nVecchio,Done\n"
    refused = api.http.post("/import", content=table)
    assert refused.status_code == 400 and "'Riepilogo', 'Stato'" in refused.text
    report = api.http.post("/import", content=table, params={"map": ["title=Riepilogo", "status=Stato"]}).json()
    assert [task["title"] for task in report["tasks"]] == ["Esporta"]


def test_metadata_too_deep_to_be_read_back_is_refused(api):
    made = api.create()
    deep, deepest = (json.loads('{"a":' * levels + "1" + "}" * levels) for levels in (101, 100))
    assert "limit of 100 levels" in api.patch(made, 400, status="done", metadata=deep)
    api.patch(made, status="done", metadata=deepest)
    assert api.get(f"/tasks/{made}")["runs"][0]["metadata"] == deepest


def test_a_form_with_empty_fields_makes_a_task(api):
    made = api.post("/tasks", {"title": "Bare", "tenant": "", "assignee": "", "workspace_path": ""})["task"]
    assert (made["tenant"], made["assignee"], made["workspace_path"]) == (None, None, None)


def test_the_banner_names_a_wait_only_while_it_holds_up_a_card(api, triago):
    task = api.create(assignee="backend")
    assert api.get("/status")["hindrance"]["kind"] == "no_dispatcher"
    triago("hold", task)
    assert api.get("/status")["hindrance"] is None
    triago("release", task)
    triago("pause")
    assert api.get("/status")["hindrance"] is None
