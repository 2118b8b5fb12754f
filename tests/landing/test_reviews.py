"""The way back: failed reviews, and `request-changes`."""

import pytest

from tests.support.doors import Mcp, Refused, through
from tests.support.git import planned, sh
from tests.support.replies import plan, task

REVIEWED = plan(task("a"), task("b"), task("review", "reviewer", needs=["a", "b"]))


@pytest.fixture
def work(triago, project, model, bench):
    """A root, two finished parts, and their review."""
    ids = planned(triago, model, tasks=REVIEWED)
    bench.work("echo first > a", task_id=ids[1]), bench.work("touch b", task_id=ids[2])
    return ids


def statuses(triago, ids):
    return [triago.status(one) for one in ids]


def test_findings_go_to_the_author_that_they_name_and_the_review_sees_the_new_work(triago, bench, work):
    _, first, _, review = work
    assert "sent back: Do a" in bench.review(review, "fail", f"{first} forgets the empty case").out
    assert statuses(triago, work) == ["todo", "ready", "done", "todo"]
    assert "forgets the empty case" in triago("context", first).out.partition("## Changes that are asked for")[2]
    bench.work("grep -q first a; echo second >> a", task_id=first)
    assert "+second" in triago("context", review).out
    assert (bench.start(review).path / "a").read_text() == "first\nsecond\n"
    bench.report(review, flags=["--verdict", "pass"])
    assert statuses(triago, work) == ["ready", "done", "done", "done"]
    assert "asked for" not in triago("context", first).out


def test_after_two_rounds_it_needs_a_person_and_unblock_does_not_just_review_again(triago, bench, work):
    _, first, second, review = work
    for _ in range(2):
        bench.review(review, "fail", "Still wrong")
        for author in (first, second):
            bench.work("date +%N >> $(basename $PWD)", task_id=author)
    bench.review(review, "fail", "Wrong a third time")
    assert statuses(triago, work) == ["todo", "done", "done", "blocked"]
    assert triago("status", "--json").json["needs_you"][0]["command"] == f"triago request-changes {review} ANSWER"
    triago("unblock", review)
    assert statuses(triago, work) == ["todo", "ready", "ready", "todo"]
    assert "Wrong a third time" in triago("context", first).out


def test_work_that_must_not_run_twice_waits_for_a_person(triago, project, model, bench):
    model.says(plan(task("send", risk="sends_messages"), task("review", "reviewer", needs=["send"])))
    triago("approve", root := triago("plan", "Announce", "--json").json["task_id"])
    sending, review = triago.show(root)["subtasks"]
    bench.work("true", task_id=sending), bench.review(review, "fail", "A typo")
    assert statuses(triago, [sending, review]) == ["done", "blocked"]
    triago("unblock", review, "--reason", "The typo is fine")
    assert statuses(triago, [sending, review]) == ["done", "ready"]
    bench.review(review, "fail", "A typo")
    for task_id in (review, sending):
        with pytest.raises(Refused, match="only a person"):
            Mcp().request_changes(task_id, "Send it again")
    triago("request-changes", review, "Send a correction")
    assert statuses(triago, [sending, review]) == ["ready", "todo"]


def test_a_fix_early_in_a_chain_reaches_the_review_and_the_root(triago, project, model, bench):
    chain = plan(task("a"), task("b", needs=["a"]), task("review", "reviewer", needs=["b"]))
    root, first, second, review = planned(triago, model, tasks=chain)
    bench.work("touch a", task_id=first), bench.work("touch b", task_id=second)
    bench.review(review, "fail", "No id is named")
    assert statuses(triago, [first, second]) == ["done", "ready"]
    bench.work("touch b2", task_id=second), bench.review(review, "fail", f"The fault is in {first}")
    bench.work("touch fix", task_id=first), bench.review(review, "pass"), bench.work("true", task_id=root)
    assert "+++ b/fix" not in triago("diff", second).out
    assert triago("diagnostics", "--json").json == []
    triago("merge", root)
    assert sh(project, "ls a b b2 fix | wc -l") == "4"


def test_a_real_worker_is_run_again_at_once(triago, crew, team):
    crew.hire("triago complete --summary Written", "writer")
    crew.hire("test -e seen && v=pass || v=fail; touch seen; triago complete --verdict $v --summary Read", "reviewer")
    review = crew.task("--parent", author := crew.task(assignee="writer"), assignee="reviewer")
    assert [crew.run()["spawned"][0]["task_id"] for _ in range(4)] == [author, review] * 2
    assert [run["outcome"] for run in triago.show(review)["runs"]] == ["review_failed", "completed"]


@through()
def test_changes_to_a_finished_part_reopen_its_review_and_its_root(triago, bench, work, door):
    root, first, _, review = work
    bench.review(review, "pass"), bench.work("true", task_id=root)
    branch = triago.task(first)["branch_name"]
    door.request_changes(first, "Name it better")
    assert statuses(triago, work) == ["todo", "ready", "done", "todo"]
    assert triago.show(first)["comments"][-1]["body"] == "Name it better"
    with pytest.raises(Refused, match=r"(triago |kanban_)comment"):
        door.request_changes(first, "And faster")
    bench.work("mv a better", task_id=first), bench.review(review, "pass"), bench.work("test -e better", task_id=root)
    assert triago.task(first)["branch_name"] == branch
    triago("merge", root)
    with pytest.raises(Refused, match="merged into main already"):
        door.request_changes(root, "Too late")


def test_it_serves_a_task_that_waits_for_a_persons_review(triago, team):
    in_review, asking = triago.create("One", "--assignee", "backend"), triago.create("Two", "--assignee", "backend")
    triago.sql("UPDATE tasks SET status = 'review' WHERE id = ?", in_review)
    triago("block", asking, "review-required: please look")
    for task_id in (in_review, asking):
        triago("request-changes", task_id, "-", stdin=b"Shorter, please")
        assert triago.status(task_id) == "ready"
        assert "Shorter, please" in triago("context", task_id).out
    assert "empty" in triago("request-changes", asking, " ", status=1).err


def test_two_reviews_that_take_turns_to_fail_come_to_an_end(triago, team, bench):
    author = bench.work("touch new", "--assignee", "backend")
    reviews = [bench.task("--parent", author) for _ in range(2)]
    for _ in range(4):
        bench.review(reviews[0], "pass"), bench.review(reviews[1], "fail")
        bench.work("true", task_id=author), reviews.reverse()
    bench.review(reviews[1], "fail")
    assert statuses(triago, [author, reviews[1]]) == ["done", "blocked"]


@pytest.mark.one_quick_case
def test_two_reviews_that_fail_together_both_reach_the_author(triago, team, bench):
    author = bench.work("touch new", "--assignee", "backend")
    reviews = {bench.task("--parent", author): words for words in ("Too slow", "Not safe")}
    for review in reviews:
        bench.start(review)
    for review, words in reviews.items():
        bench.report(review, flags=["--verdict", "fail", "--summary", words])
    assert statuses(triago, reviews) == ["todo", "todo"]
    assert all(words in triago("context", author).out.partition("asked for")[2] for words in reviews.values())
