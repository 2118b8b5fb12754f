"""The project, spending and stopping in the page's header, and agents' work as it happens."""

import pytest
from playwright.sync_api import expect

from tests.support.page import button, check_looks
from tests.support.workers import SLEEPS, is_alive

pytestmark = pytest.mark.browser


def test_the_header_has_room_for_a_long_name_and_changes_the_project(
    triago, serve, api, repository, visit, monkeypatch
):
    serve(lambda _: "")
    monkeypatch.chdir(repository.rename(repository.with_name("customer-billing-portal-backend")))
    slug = api("PUT", "/project", {})["board"]
    page = visit(f"?board={slug}")
    expect(page.get_by_label("Idea")).to_have_attribute("placeholder", f"Drop an idea or a document for {slug}…")
    expect(page.locator(".spend")).to_contain_text("Agents $0.00 of $50")
    check_looks(page, "header", ".project")
    assert page.locator(".switcher").evaluate(
        "box => { const shown = box.offsetWidth; box.style.maxWidth = 'none'; return shown === box.offsetWidth; }"
    )
    page.get_by_role("link", name="Project main").click()
    page.get_by_label("Check, before").fill("test -e README")
    button(page, "Save").click()
    expect(page.get_by_role("region", name="Project").get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("region", name="Project").get_by_role("status")).to_have_count(0)
    assert api.get("/project", board=slug)["project"]["check"] == "test -e README"


def test_a_running_card_shows_its_transcript_until_all_is_stopped(triago, crew, visit, tmp_path):
    crew.hire(f"echo '<i>reading'; until test -e {tmp_path}/go; do sleep 0.1; done; echo writing; sleep 600")
    task_id = crew.task()
    crew.dispatch()
    page = visit(f"?task={task_id}")
    expect(page.locator(".transcript")).to_contain_text("<i>reading")
    (tmp_path / "go").touch()
    expect(page.locator(".transcript")).to_contain_text("writing")
    check_looks(page, "transcript", ".transcript")
    page.keyboard.press("Escape")
    button(page, "Stop all runs").click()
    button(page.locator("dialog"), "Stop all").click()
    expect(page.get_by_text("Ended 1 run.")).to_be_visible()
    button(page, "Resume").click()
    expect(page.get_by_text("Automation is paused")).to_have_count(0)
    assert triago.task(task_id)["status"] == "ready"


def stop_all(page, reason):
    button(page, "Stop all runs").click()
    page.get_by_label("Reason (optional)").fill(reason)
    button(page.locator("dialog"), "Stop all").click()
    expect(page.get_by_text("Ended 1 run.")).to_be_visible()


@pytest.fixture
def worker(crew):
    crew.hire(SLEEPS)
    crew.task(), crew.started()
    return crew.pids()[0]


def test_stop_all_takes_a_reason_of_two_lines(worker, visit):
    stop_all(page := visit(), "Wrong repository.\nAsk Ann.")
    expect(page.locator(".notice", has_text="Automation is paused")).to_contain_text("Wrong repository. Ask Ann.")
    assert not is_alive(worker)


def test_a_reason_too_large_for_a_request_stays_in_the_dialog_and_work_stops(worker, visit):
    stop_all(page := visit(), reason := "\x01" * 400_000)
    assert not is_alive(worker)
    button(page, "Stop all runs").click()
    assert page.get_by_label("Reason (optional)").input_value() == reason


@pytest.mark.parametrize("name", ["config.yaml", "kanban/boards/default/board.json"])
def test_stop_all_is_there_when_the_settings_cannot_be_read(worker, visit, home, name):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_text("{[")
    stop_all(visit(), "")
    assert not is_alive(worker)


def test_hermess_emergency_stop_says_how_to_lift_it(triago, visit, home):
    triago.create()
    (home / "ESTOP").write_text('{"reason": "deploy window"}')
    page = visit()
    notice = page.locator(".notice", has_text="Hermes's emergency stop")
    expect(notice).to_contain_text(f"run hermes resume or delete {home / 'ESTOP'}. deploy window")
    expect(notice.get_by_role("button")).to_have_count(0)
    check_looks(page, "emergency-stop", ".notice")
