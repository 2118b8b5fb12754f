"""The files that Hermes attaches to a task."""

LABEL = "layout.pdf (application/pdf, 2,048 bytes)"
LINE = f"{LABEL}: /files/layout.pdf"


def attach(triago, task_id):
    triago.sql(
        """INSERT INTO task_attachments (task_id, filename, stored_path, content_type, size, created_at)
           VALUES (?, 'layout.pdf', '/files/layout.pdf', 'application/pdf', 2048, 1)""",
        task_id,
    )


def test_show_and_the_briefs_list_them(triago, api):
    task = triago.create()
    later = triago.create("Later", "--parent", task)
    attach(triago, task)
    for verb, task_id in (("show", task), ("context", task), ("context", later)):
        assert LINE in triago(verb, task_id).out
    assert [one["stored_path"] for one in triago.show(task)["attachments"]] == ["/files/layout.pdf"]
    assert api.get(f"/tasks/{task}")["attachments"] == triago.show(task)["attachments"]


def test_the_planner_is_told_their_names_and_subtasks_their_paths(triago, model):
    attach(triago, root := triago.card())
    subtask = triago("decompose", root, "--json").json["child_ids"][0]
    assert LABEL in model.last_turn
    assert "/files/" not in model.last_turn
    assert LINE in triago("context", subtask).out


def test_a_new_attachment_does_not_outdate_a_proposal(triago, model):
    triago("decompose", root := triago.card(), "--preview")
    attach(triago, root)
    triago("approve", root)
    assert triago.show(root)["subtasks"]
