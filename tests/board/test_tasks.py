import pytest

from orchestrator.limits import MAX_TEXT_BYTES


def titles(triago, *flags):
    return [task["title"] for task in triago("list", "--json", *flags).json]


def test_create_has_hermess_shape_and_the_specs_flags(triago, repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--assignee Backend --tenant acme --priority 2 --workspace worktree:repository --branch wt/a"
    flags += " --skill a --skill b"
    task = triago("kanban", "create", "Title", "--body", "Body", "--max-retries", "3", "--json", *flags.split()).json
    assert task == {
        **dict.fromkeys(["project_id", "started_at", "completed_at", "result", "session_id"]),
        **dict.fromkeys(["workflow_template_id", "current_step_key"]),
        "id": task["id"],
        "title": "Title",
        "body": "Body",
        "assignee": "backend",
        "status": "ready",
        "priority": 2,
        "tenant": "acme",
        "workspace_kind": "worktree",
        "workspace_path": str(repository),
        "branch_name": "wt/a",
        "created_by": "user",
        "created_at": task["created_at"],
        "skills": ["a", "b"],
        "max_retries": 3,
    }
    assert triago.task(task["id"]) == task


def test_an_idempotency_key_returns_the_open_task(triago):
    first = triago.create("One", "--idempotency-key", "k")
    assert triago.create("Two", "--idempotency-key", "k") == first
    triago("archive", first)
    assert triago.create("Three", "--idempotency-key", "k") != first


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([" "], 1, "title is empty"),
        (["x" * 501], 1, "limit is 500"),
        (["x\udcff"], 1, "not UTF-8"),
        (["x", "--body", "é" * (MAX_TEXT_BYTES // 2 + 1)], 1, "1 MB"),
        (["x", "--body-file", "/dev/zero"], 1, "1 MB"),
        (["x", "--body-file", "no-such-file"], 1, "no-such-file"),
        (["x", "--parent", "t_00000000"], 1, "t_00000000"),
        (["x", "--workspace", "dir:"], 1, "not a workspace"),
        (["x", "--branch", "b"], 1, "worktree"),
        (["x", "--priority", "9" * 30], 1, "priority"),
        (["x", "--max-retries", "0"], 1, "tries"),
        (["x", "--max-runtime", "soon"], 2, "not a duration"),
        (["x", "--board", "../up"], 1, "no board"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(triago, words, status, cause):
    assert cause in triago("create", *words, status=status).err
    assert titles(triago) == []


@pytest.mark.parametrize("data", [b"caf\xc3\xa9\n  two\n", b"\xef\xbb\xbfcaf\xc3\xa9\r\n  two\r\n"])
def test_text_from_a_file_or_standard_input(triago, tmp_path, data):
    (tmp_path / "text").write_bytes(data)
    task_id = triago.create("x", "--body-file", tmp_path / "text")
    triago("comment", task_id, "-", stdin=data)
    triago("comment", task_id, "--file", tmp_path / "text", "--author", "lead")
    shown = triago.show(task_id)
    texts = [shown["task"]["body"], triago("create", "y", "--body", "-", "--json", stdin=data).json["body"]]
    assert texts + [comment["body"] for comment in shown["comments"]] == ["café\n  two\n"] * 4
    assert triago.events(task_id, "commented") == [{"author": "user", "len": 11}, {"author": "lead", "len": 11}]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused_not_garbled(triago, encoding):
    assert "not UTF-8" in triago("create", "x", "--body", "-", stdin="€ x".encode(encoding), status=1).err


def test_list_filters_and_order(triago, monkeypatch):
    triago.create("low", "--assignee", "writer", "--tag", "a")
    triago.create("high", "--priority", "3", "--tenant", "acme", "--tag", "a", "--tag", "b")
    triago.card("idea")
    triago("archive", triago.create("old"))
    monkeypatch.setenv("HERMES_PROFILE", "writer")
    assert titles(triago) == ["high", "low", "idea"]
    assert titles(triago, "--archived") == ["high", "low", "idea", "old"]
    assert titles(triago, "--status", "archived") == ["old"]
    assert titles(triago, "--mine") == titles(triago, "--assignee", "Writer") == ["low"]
    assert titles(triago, "--tenant", "acme") == titles(triago, "--tag", "a", "--tag", "b") == ["high"]
    assert triago("ls").out == triago("list").out


def test_text_cannot_drive_the_terminal(triago):
    task_id = triago.create("a\x1b[2Jb\nc", "--body", "\x1b]0;title\x07\rx\x9b")
    for verb in (["list"], ["show", task_id], ["context", task_id], ["show", task_id, "--json"]):
        assert not set(triago(*verb).out) & set("\x1b\x07\r\x9b")
    assert len(triago("list").out.splitlines()) == 1
    assert triago.task(task_id)["title"] == "a\x1b[2Jb\nc"


def test_link_gates_and_unlink_frees(triago):
    first, second = triago.create(), triago.create()
    assert triago("link", first, second, "--json").json["gated"]
    assert (triago.status(second), triago.events(second, "dependency_wait")) == ("todo", [{"parents": [first]}])
    assert "cycle" in triago("link", second, first, status=1).err
    assert "cycle" in triago("link", first, first, status=1).err
    triago("unlink", first, second)
    assert triago.status(second) == "ready"
    triago("unlink", first, second, status=1)


def test_complete_records_the_handoff_and_promotes(triago):
    first = triago.create("First", "--assignee", "backend")
    second = triago.create("Second", "--parent", first)
    out = triago("complete", first, "--summary", "Built it\nin full", "--metadata", '{"tests": 14}').out
    assert f"now ready: Second ({second})" in out
    (run,) = triago.show(first)["runs"]
    assert (run["outcome"], run["summary"], run["metadata"]) == ("completed", "Built it\nin full", {"tests": 14})
    assert triago.events(first, "completed") == [{"result_len": 0, "summary": "Built it"}]
    assert "its status is done" in triago("complete", first, status=1).err


def test_bulk_verbs_go_on_past_a_bad_id(triago):
    first, second = triago.create(), triago.create()
    triago("complete", first, second, "--summary", "same", status=2)
    assert "t_00000000" in triago("complete", first, "t_00000000", second, "--result", "ok", status=1).err
    assert titles(triago, "--status", "done") == ["A task"] * 2


def test_only_finished_work_releases_after_archiving(triago):
    finished, abandoned = triago.create(), triago.create()
    waiter = triago.create("Waiter", "--parent", finished, "--parent", abandoned)
    triago("complete", finished)
    assert "left waiting" not in triago("archive", finished).out
    assert f"left waiting: Waiter ({waiter})" in triago("archive", abandoned).out
    assert triago.status(waiter) == "todo"
    assert f"triago unlink {abandoned} {waiter}" in triago("doctor", "--offline", "--json", status=None).out
    triago("unlink", abandoned, waiter)
    assert triago.status(waiter) == "ready"


def test_archiving_a_root_cancels_only_its_unfinished_subtasks(triago, model):
    root = triago.card()
    api, button, help_page = triago("decompose", root, "--json").json["child_ids"]
    outsider = triago.create("Outsider", "--parent", button)
    triago("complete", api)
    done = triago("archive", root, "--json").json
    assert (done["cancelled"], done["left_waiting"]) == ([button, help_page], [outsider])
    assert [triago.status(task_id) for task_id in (api, button, outsider)] == ["done", "archived", "todo"]


def test_context_gives_the_request_the_plan_and_handoffs_by_title(triago, model):
    root = triago.card("Export invoices", "--body", "No new dependencies.")
    triago("comment", root, "Amounts in euros.")
    api, button, help_page = triago("decompose", root, "--json").json["child_ids"]
    triago("complete", api, "--summary", "GET /invoices.csv", "--metadata", '{"rows": 3}')
    context = triago("context", button).out
    for expected in (
        "Call the endpoint.",
        f"## Part of {root}: Export invoices",
        "No new dependencies.",
        "Amounts in euros.",
        f"- {button} <- YOUR TASK\n  after: {api}\n",
        f"- Write the help page ({help_page}, writer, ready)\n",
        f'### Build the export endpoint ({api}, done)\n\nGET /invoices.csv\n\nMetadata: {{"rows": 3}}',
    ):
        assert expected in context
    assert "GET /invoices.csv" in triago("context", root).out


def test_flags_may_come_between_arguments(triago):
    task_id = triago.create()
    triago("comment", task_id, "--author", "lead", "two", "words")
    assert [(c["author"], c["body"]) for c in triago.show(task_id)["comments"]] == [("lead", "two words")]
