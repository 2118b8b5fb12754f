"""`status` and `diff`, on real repositories."""

import subprocess

import pytest

from tests.support.doors import Mcp
from tests.support.git import folder_of, planned, sh, state_of


def listed(triago, part, *flags):
    return [line["task_id"] for line in triago("status", "--json", *flags).json[part]]


def paths(triago, task_id):
    branches = triago("diff", task_id, "--stat", "--json").json["branches"]
    return {one["task_id"]: [change["path"] for change in one["files"]] for one in branches}


def test_a_bare_command_on_a_new_home_says_how_to_begin_and_writes_nothing(triago, home):
    assert "triago plan" in triago().out
    assert not home.exists()


def test_the_report_fits_one_screen_and_each_line_has_its_command(triago, team, bench):
    for _ in range(6):
        blocked, running = triago.create("Long " * 99), triago.create()
        triago("block", blocked, "Which\ndatabase?"), triago("claim", running)
        done = bench.work("echo new > new")
    triago("pause")
    lines = triago().out.splitlines()
    assert (len(lines) <= 22, max(map(len, lines)) <= 100) == (True, True)
    assert lines[0].startswith("Automation is paused")
    assert all("  triago " in line for line in lines if line.startswith("  ") and line[2] != " ")
    full = triago("status", "--full").out
    for expected in (
        f"unblock {blocked} --reason",
        "Which database?",
        f"log {running}",
        f"merge {done}",
        f"show {done}",
    ):
        assert expected in full


def test_finished_work_says_merged_only_while_it_is(triago, team, bench, repository):
    def says_merged():
        return triago("status", "--json").json["finished"][0]["detail"].startswith("merged")

    done = bench.work("echo new > new")
    assert not says_merged()
    triago("merge", done)
    assert says_merged()
    sh(repository, "git reset -q --hard HEAD^")
    assert not says_merged()


def test_what_holds_up_most_comes_first_and_then_priority_and_kind(triago, api):
    holds_two, holds_one, urgent, asks, blocked = (triago.create() for _ in range(5))
    triago.create("Last", "--parent", triago.create("Next", "--parent", holds_two))
    triago.create("Next", "--parent", holds_one)
    triago("archive", *(triago.create("Dropped", "--parent", blocked) for _ in range(3)))
    triago("edit", urgent, "--priority", "5"), triago("edit", holds_one, "--priority", "9")
    expected = [holds_two, holds_one, urgent, asks, blocked]
    for task_id in expected:
        triago("block", task_id, "Which one?" if task_id == asks else "Stuck")
    assert listed(triago, "needs_you") == [item["id"] for item in api.get("/inbox")] == expected


@pytest.mark.parametrize("columns", [1, 40, 80, 200])
def test_a_reason_is_never_cut(triago, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    reason = f"The key in /srv/{'deep/' * 30}app-key is refused. " + "It was tried again. " * 40 + "Renew it."
    triago("block", triago.create("Long " * 99), reason)
    assert reason in " ".join(triago("status").out.split())


def test_since_limits_what_finished_but_not_what_needs_you(triago):
    done, blocked = triago.create(), triago.create()
    triago("complete", done), triago("block", blocked, "Stuck")
    triago.sql("UPDATE tasks SET completed_at = completed_at - 3 * 86400")
    assert (listed(triago, "finished"), listed(triago, "needs_you", "--since", "0")) == ([], [blocked])
    assert listed(triago, "finished", "--since", "4d") == listed(triago, "finished", "--since", "2020-01-01") == [done]
    assert "neither a duration" in triago("status", "--since", "lately", status=2).err


def test_trouble_outside_the_inbox_and_on_other_boards_is_reported(triago):
    triago("boards", "create", "web")
    gone = triago.create("A", "--board", "web")
    stranded = triago.create("B", "--board", "web", "--parent", gone)
    triago("archive", gone, "--board", "web")
    (line,) = triago("status", "--all-boards", "--json").json["needs_you"]
    assert (line["task_id"], listed(triago, "needs_you")) == (stranded, [])
    assert "triago unlink" in triago(*line["command"].split()[1:]).out


@pytest.mark.parametrize(
    ("script", "is_listed"),
    [
        ("git merge -q BRANCH", False),
        ("echo x > x; git add x; git commit -qm X; git merge -q --squash BRANCH; git commit -qm All", False),
        ("echo x > x; git add x; git commit -qm X", True),
        ("git switch -qc try BRANCH", True),
    ],
)
def test_a_branch_is_ready_to_merge_until_it_is_merged_by_hand(triago, bench, repository, script, is_listed):
    first, _ = bench.work("echo a > a"), bench.work("true")
    second = bench.work("echo b > b", "--parent", first)
    assert listed(triago, "ready_to_merge") == [second]
    sh(repository, script.replace("BRANCH", f"triago/{second}"))
    triago("gc")
    before = state_of(repository)
    assert ("It is merged into main" in triago("diff", second).err) != is_listed
    assert listed(triago, "ready_to_merge") == ([second] if is_listed else [])
    assert paths(triago, second) == {second: ["a", "b"]}
    assert state_of(repository) == before


def test_a_plans_diff_is_whole_at_every_stage(triago, model, bench, repository):
    root, a, b, c = planned(triago, model, "--workspace", f"worktree:{repository}")
    assert "no change" in triago("diff", root).err
    bench.work("echo a > a", task_id=a), bench.work("echo b > b", task_id=b)
    assert paths(triago, root) == {a: ["a"], b: ["b"]}
    sh(bench.start(c).path, "echo c > c")
    assert f"({c}) has not committed them in {folder_of(triago, c)}: c" in triago("diff", root).err
    bench.report(c)
    assert (paths(triago, root), listed(triago, "ready_to_merge")) == ({c: ["a", "b", "c"]}, [])
    bench.work("true", task_id=root)
    assert (paths(triago, root), listed(triago, "finished")) == ({root: ["a", "b", "c"]}, [root])
    assert f"triago merge {root} --commit " in triago("diff", root).err.splitlines()[-1]
    sh(folder_of(triago, a), "echo late > late; git add late; git commit -qm Late")
    assert (listed(triago, "ready_to_merge"), listed(triago, "needs_you")) == ([], [root])
    assert f"lacks later work of {a}" in triago("diff", root).err


def test_the_piped_patch_applies_byte_for_byte_whatever_the_settings(triago, bench, repository):
    task = bench.work(r"printf 'caf\351\r\n\033[2J' > 'größe x'; mv src/app src/main; rm README; chmod +x prompts.py")
    sh(repository, "git config diff.noprefix true; git config color.ui always; git config diff.external false")
    patch = triago.start("diff", task)
    subprocess.run(["git", "apply", "--index"], cwd=repository, stdin=patch.stdout, check=True)
    patch.communicate()
    assert sh(repository, "git write-tree") == sh(repository, f"git rev-parse triago/{task}^{{tree}}")
    assert "src/app -> src/main" in triago("diff", task, "--stat").out


def test_the_bases_later_commits_are_not_shown_as_the_tasks(triago, bench, repository):
    task = bench.task()
    folder = bench.start(task).path
    sh(repository, "echo x > theirs; git add theirs; git commit -qm Theirs")
    sh(folder, r"git merge -q main; printf '\0' > picture")
    bench.report(task)
    (branch,) = triago("diff", task, "--json").json["branches"]
    assert branch["files"] == [{"path": "picture", "old_path": None, "added": None, "removed": None}]


@pytest.mark.one_quick_case
def test_no_diff_is_not_confused_with_no_change(triago, bench, repository):
    assert "no git worktree" in triago("diff", triago.create(), status=1).err
    task = bench.work("echo a > a")
    repository.rename(repository.with_name("moved"))
    assert str(repository) in triago("diff", task, status=1).err
    assert str(repository) in triago("status").out


@pytest.mark.one_quick_case
def test_every_door_gives_the_same(triago, bench, api):
    task = bench.work(r"printf 'caf\351\n' > a")
    diff, ready = triago("diff", task, "--json").json, triago("status", "--json").json["ready_to_merge"]
    assert api.get(f"/tasks/{task}/diff") == diff and "+caf\ufffd" in diff["branches"][0]["patch"]
    assert Mcp().call("diff", task_id=task) == {"ok": True} | diff
    assert api.get("/report")["ready_to_merge"] == Mcp().call("status")["ready_to_merge"] == ready != []
    assert "+caf\ufffd" in triago("slash", f"/kanban diff {task}").out
    assert f"merge {task}" in triago("slash", "/kanban status --since 1h").out


@pytest.mark.one_quick_case
def test_ready_to_merge_follows_reviews_and_archiving(triago, bench):
    first = bench.work("echo a > a")
    triago("archive", bench.work("echo b > b", "--parent", first))
    assert listed(triago, "ready_to_merge") == [first]
    review = triago.create("Review", "--parent", first)
    triago("complete", review, "--summary", "No", "--verdict", "fail")
    assert (listed(triago, "ready_to_merge"), listed(triago, "needs_you")) == ([], [review])
    assert triago("diff", first).err == f"{first} has not passed its review. To read why: triago show {review}\n"


@pytest.mark.one_quick_case
def test_the_advice_says_what_else_a_merge_brings(triago, bench, repository):
    sh(repository, "git switch -qc feat; echo x > mine; git add mine; git commit -qm Mine; git switch -q main")
    task = bench.work("echo a > a; echo key > test.pem", "--branch", "feat")
    advice = triago("diff", task).err
    assert all(words in advice for words in ("1 of which main lacks", "test.pem", "merge it with git"))


@pytest.mark.one_quick_case
def test_tasks_that_nothing_will_start_need_you(triago, crew):
    stuck = [triago.create(), crew.task(assignee="bakend"), crew.task(assignee="writer"), crew.task()]
    triago("stop", stuck[-1]), triago.create("Later", "--hold"), crew.dispatch()
    assert sorted(listed(triago, "needs_you")) == sorted(stuck)
    assert "5 tasks waiting (2 on hold)" in triago().out
