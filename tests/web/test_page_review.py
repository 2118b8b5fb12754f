"""Reviewing and merging on the page, with real repositories."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.git import DIAMOND, commit_files, folder_of, sh
from tests.support.page import button, card, check_looks, losing_replies
from tests.support.workers import until

pytestmark = pytest.mark.browser


def file_of(page, path):
    return page.locator(".file").filter(has=page.locator(".path", has_text=path))


def confirm(page, action):
    button(page.locator("main"), action).click()
    button(page.locator("dialog"), action).press("Enter")


def test_a_plan_goes_from_needs_you_to_the_merge(triago, api, serve, bench, repository, visit):
    serve(lambda _: json.dumps(DIAMOND))
    root = bench.task("--triage", title="Number the lines")
    first, second, last = api.post(f"/tasks/{root}/decompose")["child_ids"]
    triago("edit", root, "--check", "echo 3 tests passed")
    bench.work("sed -i 's/line 12/line twelve/' src/app; chmod +x prompts.py", task_id=first)
    bench.work("echo '<img src=x onerror=alert(1)>' > '<b>é.html'; printf '\\0' > logo.png", task_id=second)
    bench.work("git mv README 'READ ME'", task_id=last)
    bench.work("true", task_id=root)
    page = visit("?view=inbox")
    page.get_by_role("region", name="Ready to merge").get_by_role("link").click()
    expect(file_of(page, "src/app").locator(".added mark")).to_have_text("twelve")
    expect(file_of(page, "<b>é.html")).to_contain_text("<img src=x onerror=alert(1)>")
    expect(file_of(page, "logo.png")).to_contain_text("A binary file")
    expect(file_of(page, "README → READ ME")).to_contain_text("No line has changed")
    expect(file_of(page, "prompts.py")).to_contain_text("Now executable")
    expect(page.get_by_role("region", name="Checks")).to_contain_text("echo 3 tests passed passed")
    expect(page.get_by_role("region", name="Cost")).to_contain_text("1 call")
    expect(button(page, "Open a pull request")).to_be_disabled()
    check_looks(page, "review", ".diff")

    button(page, "Merge").click()
    button(page.locator("dialog"), "Merge").click()
    expect(page.get_by_role("region", name="Decision")).to_contain_text("The result passed the checks")
    assert "line twelve" in (repository / "src/app").read_text()
    page.get_by_role("link", name="Needs you").click()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()


def test_changes_are_requested_by_line_and_outlast_a_reload(triago, bench, visit):
    task_id = bench.work("echo more >> README")
    page = visit()
    card(page, "A task").click()
    check_looks(page, "changes", ".changes-summary")
    page.get_by_role("link", name="Review changes").click()
    page.locator(".added .line-number").last.click()
    expect(page.get_by_label("What should change")).to_have_value("README, line 2: ")
    page.keyboard.type("say what")
    page.reload()
    with losing_replies(page, "**/request-changes?*") as doubt:
        button(page, "Request changes").click()
        expect(doubt).to_be_visible()
    expect(page.get_by_text("Sent back")).to_be_visible()
    expect(page.get_by_label("What should change")).to_have_count(0)
    expect(button(page, "Merge")).to_have_count(0)
    assert triago.show(task_id)["comments"][-1]["body"].endswith("README, line 2: say what")


def test_a_conflict_is_told_plainly_and_can_be_handed_to_an_agent(triago, team, bench, repository, visit):
    task_id = bench.work("echo theirs > README", "--assignee", "backend")
    sh(repository, "echo mine > README; git commit -qam Mine")
    page = visit("?view=inbox")
    page.get_by_role("region", name="Cannot be merged as it is").get_by_role("link").click()
    expect(page.get_by_role("region", name="Decision")).to_contain_text("It conflicts with main in README")
    check_looks(page, "review-conflict", ".diff")
    button(page, "Merge").click()
    button(page.locator("dialog"), "Merge").click()
    expect(page.get_by_role("alert")).to_contain_text("It conflicts with main in README")
    expect(page.get_by_role("alert")).not_to_contain_text(task_id)
    button(page, "Have an agent mend it").click()
    expect(page.get_by_text("Nothing is merged yet")).to_be_visible()
    assert triago.task(task_id)["status"] == "ready"


def test_a_huge_change_is_loaded_as_it_is_read(bench, visit):
    task_id = bench.work(
        "seq 50000 > big; seq 400000 > huge; mkdir many; for n in $(seq 1000); do seq 9 > many/$n; done"
    )
    page = visit(f"?view=review&of={task_id}")
    expect(page.get_by_role("heading", name="1,002 files changed")).to_be_visible()
    expect(page.locator(".file")).to_have_count(100)
    file_of(page, "huge").locator("summary").click()
    expect(file_of(page, "huge")).to_contain_text("too large to show")
    file_of(page, "big").locator("summary").click()
    expect(file_of(page, "big").locator("tr")).to_have_count(1000)
    assert page.locator(".diff").count() < 30
    page.get_by_label("Filter the files").fill("many/999")
    expect(page.locator(".diff tr")).to_have_count(9)


@pytest.mark.parametrize("name", ["notes", "test.pem"])
def test_a_pull_request_is_opened_after_a_question(triago, bench, repository, visit, github, monkeypatch, name):
    github.repo.connect(repository)
    monkeypatch.chdir(repository)
    triago("project", "--check", "true")
    # The page links only to an https address.
    github.repo.url = "https://github.localhost/acme/app"
    task_id = bench.work(f"echo more | tee -a README {name}; git add {name}; git commit -qm Mine")
    page = visit(f"?view=review&of={task_id}")
    page.get_by_label("Draft").check()
    button(page, "Open a pull request").click()
    button(page.locator("dialog"), "Push").click()
    if name == "test.pem":
        expect(page.get_by_role("alert")).to_contain_text("test.pem")
        check_looks(page, "review-secret", ".diff")
        button(page, "These are no secrets").click()
        button(page.locator("dialog"), "Push").click()
    expect(page.get_by_role("link", name="See the pull request")).to_have_attribute("href", f"{github.repo.url}/pull/1")
    assert github.repo[1].draft
    assert github.repo.git("show", f"{github.repo[1].branch}:README") == "hello\nmore"
    pull = page.get_by_role("region", name="Pull request")
    expect(pull).to_contain_text("Draft")
    if name == "notes":
        github.repo[1].draft = False
        github.repo[1].set_check("failure")
        triago("sync")
        expect(pull).to_contain_text(re.compile(r"Stalled.*Checks\s*Failed.*0, with 3 left"))
        check_looks(page, "review-pull", ".diff")


def test_only_the_commits_that_were_shown_are_merged(triago, bench, repository, visit, monkeypatch):
    def gain_a_commit(task_id, name):
        sh(folder_of(triago, task_id), f"echo new > {name}; git add {name}; git commit -qm Later")

    monkeypatch.chdir(repository)
    triago("project", "--land", "merge")
    first, second, third = (bench.work(f"echo > {name}", task_id=bench.task(title=name)) for name in ("a", "b", "c"))
    triago("hold", third)
    page = visit(f"?view=review&of={first}")
    decision = page.get_by_role("region", name="Decision")
    expect(decision).to_contain_text("It is queued to be merged")
    button(page, "Merge").click()
    gain_a_commit(first, "unread")
    button(page.locator("dialog"), "Merge").click()
    expect(decision).to_contain_text(re.compile("The branch has changed.*Nothing was merged"))
    expect(button(page, "Merge")).to_be_disabled()
    expect(page.locator(".file")).to_have_count(1)
    check_looks(page, "review-moved", ".diff")
    button(page, "Show the latest changes").press("Enter")
    expect(file_of(page, "unread")).to_be_visible()

    page.get_by_role("link", name="Needs you").click()
    queue = page.get_by_role("region", name="Merge queue")
    expect(queue.get_by_role("link")).to_contain_text(["queued", "queued", "on hold"])
    check_looks(page, "merge-queue", ".inbox-row")
    button(queue, "Merge all").click()
    expect(page.locator("dialog")).to_contain_text(re.compile("Merge 3 results into main.*it is on hold", re.DOTALL))
    check_looks(page, "merge-all", "dialog")
    gain_a_commit(second, "unseen")
    # From here on the queue's rest between two requests lasts for ever, so only the job's end can renew it.
    page.evaluate("() => { const set = setTimeout; window.setTimeout = (call, ms) => ms >= 2000 || set(call, ms) }")
    button(page.locator("dialog"), "Merge all").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("2 of 3.*changed since you reviewed it"))
    expect(page.locator(".inbox-row strong")).to_have_text(["b"])
    check_looks(page, "merge-all-left", ".inbox-row")
    assert [name for name in ("a", "unread", "b", "unseen", "c") if (repository / name).exists()] == [
        "a",
        "unread",
        "c",
    ]


def test_a_merge_is_shown_as_it_went_whoever_was_watching(triago, api, bench, repository, visit, tmp_path):
    task_id, go_on = bench.work("echo theirs > README"), tmp_path / "go-on"
    triago("edit", task_id, "--check", f"until test -e {go_on}; do sleep 0.05; done")
    page = visit(f"?view=review&of={task_id}")
    confirm(page, "Merge")
    decision = page.get_by_role("region", name="Decision")
    expect(decision).to_contain_text("Running until")
    check_looks(page, "review-merging", ".diff")
    page.get_by_role("link", name="Board").click()
    expect(page.get_by_role("link", name="Merging: A task")).to_be_visible()
    sh(repository, "echo unsaved > README")
    go_on.touch()
    expect(page.locator(".toast")).to_contain_text("A task: It is not merged")
    page.get_by_role("link", name="Needs you").click()
    page.reload()
    failed = page.get_by_role("region", name="Merges and pushes that failed")
    expect(failed).to_contain_text("README")
    check_looks(page, "merge-failed", ".inbox-row")

    sh(repository, "git checkout README")
    failed.get_by_role("link").click()
    page.route("**/merge?*", lambda route: (route.fetch(), route.abort()))
    confirm(page, "Merge")
    expect(decision).to_contain_text("The result passed the checks")
    until(lambda: page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))"))
    expect(page.locator(".toast")).to_have_count(0)
    assert len(triago.events(task_id, "merged")) == 1


def test_a_replaced_check_no_longer_fails_and_the_proof_is_shown(triago, api, bench, repository, visit, monkeypatch):
    monkeypatch.chdir(repository)
    commit_files(repository, {"tests/test_a.sh": "true\n", "tests/test_b.sh": "true\n"})
    triago("project", "--check", "sh tests/test_a.sh")
    task_id = bench.task("--check", "echo wrong; false")
    bench.work("rm tests/test_b.sh; echo more >> README", task_id=task_id, status=1)
    triago("edit", task_id, "--check", "true")
    bench.report(task_id)
    page = visit(f"?view=review&of={task_id}")
    expect(page.get_by_role("region", name="Proof")).to_contain_text(re.compile("removed 1 of.*tests/test_b.sh"))
    expect(page.locator("main .chip").first).to_have_text("Loses a test")
    check_looks(page, "review-proof", ".diff")
    triago("edit", task_id, "--check", "test -e missing")
    confirm(page, "Merge")
    expect(page.get_by_text("A check failed")).to_be_visible()
    triago("edit", task_id, "--check", "true")
    expect(page.locator("main")).not_to_contain_text(re.compile("A check failed|missing|not merged"))

    moved = bench.work("touch new", "--check", "test ! -e late")
    commit_files(folder_of(triago, moved), {"late": ""})
    page = visit(f"?view=review&of={moved}")
    checks = page.get_by_role("region", name="Checks")
    expect(page.locator("main .chip").first).to_have_text("Not checked")
    expect(checks).to_contain_text("late has not run on this version")
    expect(checks.locator(".success-text")).to_have_count(0)
    api.post("/merge", {"ids": [moved]})
    page.get_by_role("link", name="Needs you").click()
    expect(page.locator(".inbox-row code")).to_have_text("test ! -e late")
    triago("edit", moved, "--check", "true")
    expect(page.get_by_text("It failed an earlier check, and the present one has not run")).to_be_visible()
    page.locator(".inbox-row", has_text="earlier check").click()
    expect(page.locator("main .chip").first).to_have_text("Failed an earlier check")
