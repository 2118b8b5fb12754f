"""The Markdown files of Spec Kit, Kiro and Backlog.md."""

import pytest

from tests.backlog.test_import import FIXTURES, bring, cards, fields, links


def waits(triago):
    """(waiter, prerequisite), by the ids that start their titles."""
    return {tuple(title.split()[0].rstrip(".") for title in pair) for pair in links(triago)}


def test_spec_kit(triago):
    assert triago("import", FIXTURES / "speckit-tasks.md", "--json").json["format"] == "speckit"
    found = cards(triago)
    assert [title[:4] for title in found] == ["T002", "T003", "T004", "T005", "T006"]
    card = found["T005 Write the rows"]
    assert (card["task"]["body"], card["tags"]) == ("- in the order of their dates", ["US1"])
    assert waits(triago) == {
        *((test, "T002") for test in ("T003", "T004")),
        *((task, test) for task in ("T005", "T006") for test in ("T003", "T004")),
        ("T006", "T005"),
    }
    kept = str([card["comments"] for card in found.values()])
    assert all(text in kept for text in ("Commit after each task", "One file a month", "Each task names its file"))


@pytest.mark.parametrize("stated", ["T001 depends on T002", "T002 blocks T001"])
def test_a_stated_dependency_overrules_the_files_order(triago, stated):
    told = bring(triago, f"- [ ] T001 Page\n- [ ] T002 Model\n\n## Dependencies\n\n- {stated}\n").err
    assert "T002 does not wait for T001" in told
    assert waits(triago) == {("T001", "T002")}


def test_large_parallel_groups_keep_their_order_with_few_links(triago):
    text = "".join(f"## Phase {p}\n" + "".join(f"- [ ] T{p}{n:02} [P] Do\n" for n in range(40)) for p in (1, 2))
    assert "39 parallel tasks wait for T200" in bring(triago, text).err
    assert waits(triago) == {("T200", f"T1{n:02}") for n in range(40)} | {(f"T2{n:02}", "T200") for n in range(1, 40)}


def test_a_task_too_long_for_a_title_keeps_its_words(triago):
    assert "too long for a title" in bring(triago, f"- [ ] T001 {'word ' * 120}end\n").err
    (card,) = cards(triago).values()
    assert card["task"]["body"] == f"T001 {'word ' * 120}end"


def test_two_features_may_have_the_same_task(triago):
    for feature in ("Cart", "Search"):
        assert bring(triago, f"# Tasks: {feature}\n- [ ] T001 Run the tests\n", "--json").json["imported"] == 1


@pytest.mark.parametrize("old, new", [("\n", "\n"), ("\n", "\r"), ("] ", "]\u00a0")])
def test_kiro(triago, old, new):
    bring(triago, (FIXTURES / "kiro-tasks.md").read_text().replace(old, new))
    found = cards(triago)
    assert [title.split()[0] for title in found] == ["1.2", "2.", "2.1", "2.2", "2.3", "3."]
    assert (found["1.2 Test the table"]["task"]["body"], found["1.2 Test the table"]["tags"]) == (
        "- Round to cents",
        ["optional"],
    )
    assert waits(triago) == {("2.2", "2.1"), ("2.3", "2.1"), ("2", "2.1"), ("2", "2.3"), ("3", "2")}


def test_kiros_waves_replace_the_files_order(triago):
    graph = '```json\n{"waves": [{"tasks": ["1", "3"]}, {"tasks": ["2"]}]}\n```\n'
    bring(triago, f"# Implementation Plan\n- [ ] 1. A\n- [ ] 2. B\n- [ ] 3. C\n\n## Task Dependency Graph\n{graph}")
    assert waits(triago) == {("2", "1"), ("2", "3")}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_backlog_md_task(triago, newline):
    bring(triago, (FIXTURES / "backlog-task.md").read_text().replace("\n", newline))
    (card,) = cards(triago).values()
    assert (card["task"]["title"], card["task"]["priority"], card["tags"]) == ("Invoices: export them", 1, ["billing"])
    assert card["task"]["body"] == "One file a month.\n\n## Acceptance Criteria\n- [ ] #1 Totals add up"
    assert "id: SHOP-2.10" in fields(card) and "assignee: @web-team" in fields(card)


@pytest.mark.parametrize("given", [".", "backlog"])
def test_a_backlog_md_folder(triago, tmp_path, given):
    files = {"tasks/task-10.md": (FIXTURES / "backlog-task.md").read_text(), "tasks/notes.md": "Not a task\n"}
    places = {"tasks": "Model", "drafts": "Billing", "completed": "Old", "archive/tasks": "Dropped", "docs": "Guide"}
    for number, (place, title) in enumerate(places.items(), 1):
        files[f"{place}/task-{number}.md"] = f"---\nid: SHOP-0{number}\ntitle: {title}\nstatus: To Do\n---\n"
    for name, text in files.items():
        (path := tmp_path / "shop" / "backlog" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert "tasks/notes.md" in triago("import", tmp_path / "shop" / given, "--include-closed").err
    assert {title: card["task"]["status"] for title, card in cards(triago).items()} == {
        **dict.fromkeys(["Model", "Invoices: export them", "Billing"], "triage"),
        "Old": "done",
        "Dropped": "archived",
    }
    assert links(triago) == {("Invoices: export them", "Model"), ("Billing", "Invoices: export them")}
    assert triago("import", FIXTURES / "backlog-task.md", "--json").json["already_there"] == 1


def test_a_folder_that_cannot_be_read_says_why(triago, tmp_path):
    (folder := tmp_path / "tasks").mkdir()
    assert "no Backlog.md task" in triago("import", folder, status=1).err
    (folder / "task-1.md").write_text("---\nid: &a task-1\ntitle: *a\n---\n")
    assert "YAML alias" in triago("import", folder, status=1).err
    (folder / "task-1.md").write_text("---\nid: task-1\ntitle: [Open\n---\n")
    assert "The file task-1.md: The front matter is not valid YAML" in triago("import", folder, status=1).err


def kiro_plan(feature, heading="Implementation Plan"):
    return f"# {heading}\n- [ ] 1. Set up\n  - Create src/{feature}\n- [ ] 2. Checkpoint\n"


def test_two_kiro_plans_with_stock_titles_stay_apart(triago):
    imported = [bring(triago, kiro_plan(feature), "--json").json["imported"] for feature in ("cart", "login", "cart")]
    assert imported == [2, 2, 0]


def test_a_features_folder_names_it_whatever_its_heading(triago, tmp_path, monkeypatch):
    def imported(feature, text):
        (folder := tmp_path / ".kiro/specs" / feature).mkdir(parents=True, exist_ok=True)
        (folder / "tasks.md").write_text(text)
        monkeypatch.chdir(folder)
        return triago("import", "tasks.md", "--json").json["imported"]

    bring(triago, kiro_plan("cart"))
    assert imported("cart", kiro_plan("cart")) == 0
    assert imported("cart", kiro_plan("basket", "The basket")) == 0
    assert imported("login", kiro_plan("cart")) == 2


def test_a_reworded_task_is_reported(triago):
    bring(triago, "# Tasks: Cart\n- [ ] T001 Model\n")
    earlier = cards(triago)["T001 Model"]["task"]["id"]
    assert f"same id: T001 ({earlier})" in bring(triago, "# Tasks: Cart\n- [ ] T001 Model class\n").err


def test_a_feature_in_two_files_is_linked(triago):
    bring(triago, "# Tasks: Cart\n- [ ] T001 Model\n")
    bring(triago, "# Tasks: Cart\n- [ ] T002 Page (depends on T001)\n")
    assert waits(triago) == {("T002", "T001")}


def test_struck_tasks_and_denied_dependencies_hold_nothing_up(triago):
    tasks = ["T001 [P] A", "T002 [P] B (no longer depends on T001)", "~~T003 C~~", "T004 [P] ~~D~~", "T005 E"]
    bring(triago, "".join(f"- [ ] {task}\n" for task in tasks))
    assert (len(cards(triago)), waits(triago)) == (3, {("T005", "T001"), ("T005", "T002")})


def test_nothing_waits_for_an_optional_part(triago):
    bring(triago, "- [ ] 1. A\n  - [ ] 1.1 B\n  - [ ]* 1.2 C\n- [ ] 2. D\n  - [ ]* 2.1 E\n")
    assert waits(triago) == {("1", "1.1"), ("1.2", "1.1"), ("2", "1"), ("2.1", "1")}
