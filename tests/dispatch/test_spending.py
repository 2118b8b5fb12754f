"""What workers report of their use and their errors, and the limits and pauses that follow from it."""

import json
import time

import pytest

from tests.agents.recorded import FOLDER
from tests.support.doors import Mcp, Refused
from tests.support.replies import plan, task
from tests.support.workers import COMPLETES, SLEEPS, until


def uses(usd, billing="billed"):
    report = {"type": "triago.usage", "input_tokens": 1000, "output_tokens": 50, "usd": usd, "billing": billing}
    return f"echo '{json.dumps(report)}'"


def work_off(crew):
    while crew.run()["spawned"]:
        pass


def outcomes(triago, task_id):
    return [run["outcome"] for run in triago.show(task_id)["runs"]]


@pytest.fixture
def claude(triago, team, tmp_path, monkeypatch):
    """A program named claude, for the profile `backend`. It notes its arguments and its key, and runs a script."""
    (program := tmp_path / "bin/claude").parent.mkdir()
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    triago("profile", "set", "backend", "--agent", "claude")

    def does(script):
        program.write_text(f'#!/bin/sh\necho "$@" key=$ANTHROPIC_API_KEY >> {tmp_path}/calls\n{script}\n')
        program.chmod(0o755)

    does.calls = lambda: (tmp_path / "calls").read_text().splitlines()
    does("true")
    return does


def test_billed_subscription_and_unknown_use_are_kept_apart_in_every_view(triago, crew, model, api):
    crew.hire(f"{COMPLETES}; {uses(1.76)}"), crew.hire(f"{uses(3, 'subscription')}; {COMPLETES}", "writer")
    crew.hire(COMPLETES, "default")
    model.says(plan(task("a"), task("b", "writer")))
    outcome = triago("plan", "Build", "--json").json
    work_off(crew)
    root, sums = outcome["task_id"], {"billed_usd": 1.76, "subscription_usd": 3, "unknown_runs": 1, "runs": 3}
    cost = triago("cost", "--json").json
    for shown in (cost["agents"], *cost["agents"]["by_plan"], triago.show(root)["agent_spending"]):
        assert shown.items() >= sums.items()
    assert cost["total_usd"] == pytest.approx(1.76 + cost["cost_usd"])
    assert cost["today"]["agents_billed_usd"] == 1.76
    assert api.get(f"/tasks/{outcome['child_ids'][0]}")["usage"][0]["input_tokens"] == 1000
    words = "$1.76 billed; 1 run on a subscription, worth $3.00; 1 run of unknown cost"
    assert words in triago("show", root).out
    assert triago("status", "--full").out.count(words) == 2
    assert "$1.7600 + 1 unknown" in triago("cost").out


def test_use_is_counted_from_the_part_of_a_log_that_is_cut_out_and_when_a_run_is_killed(triago, crew, team):
    (team / "config.yaml").write_text("kanban: {worker_log_rotate_bytes: 1000}")
    crew.hire(f"seq 100000; {uses(2)}; seq 100000; echo sleeping; {SLEEPS}")
    task_id = crew.task()
    crew.dispatch(), until(lambda: "sleeping" in triago("log", task_id).out), triago("stop", task_id)
    assert "usage" not in triago("log", task_id, "--raw").out
    assert triago.show(task_id)["agent_spending"]["billed_usd"] == 2


@pytest.mark.one_quick_case
def test_the_daily_limit_covers_all_boards_and_spares_a_subscription(triago, crew, team):
    crew.hire(f"{uses(30)}; {COMPLETES}"), crew.hire(f"{uses(99, 'subscription')}; {COMPLETES}", "writer")
    triago("boards", "create", "other")
    crew.task("--board", "other"), crew.run("--board", "other"), crew.run("--board", "other")
    crew.task(), crew.task(assignee="writer"), work_off(crew)
    billed, covered = crew.task(), crew.task(assignee="writer")
    work_off(crew)
    assert (triago.status(billed), triago.status(covered)) == ("ready", "done")
    assert all(
        "kanban.daily_agent_usd is $50" in triago(*verb).out for verb in (["show", billed], ["status"], ["cost"])
    )
    triago("config", "set", "kanban.daily_agent_usd", "100")
    assert crew.started() == [billed]


@pytest.mark.one_quick_case
def test_a_budget_covers_the_plan_and_the_cards_that_its_workers_add(triago, crew, model):
    crew.hire(f"{uses(3)}; triago create More --assignee writer; {COMPLETES}")
    crew.hire(f"{uses(3)}; {COMPLETES}", "writer"), crew.hire(f"{uses(0.5)}; {COMPLETES}", "default")
    model.says(plan(task("a"), task("b", "writer", needs=["a"]), task("c", "writer", needs=["b"])))
    outcome = triago("plan", "Build", "--budget", "$8.50", "--json").json
    root, last = outcome["task_id"], outcome["child_ids"][2]
    work_off(crew)
    (need,) = triago("status", "--json").json["needs_you"]
    assert need["task_id"] == last
    assert f"spent the budget of {root}, $8.50" in need["detail"]
    assert f"triago edit {root} --budget USD" in triago("diagnostics").out
    assert f"triago edit {root} --budget USD" in triago("release", last).out
    assert f"triago edit {root} --budget USD" in triago("retry", last).out
    assert crew.started() == []
    triago("edit", root, "--budget", "20"), work_off(crew)
    assert triago.status(root) == "done"


def test_a_run_is_stopped_when_it_passes_its_budget(triago, crew, daemon):
    crew.hire(f"{uses(2)}; {SLEEPS}")
    task_id = crew.task("--budget", "1")
    daemon()
    until(lambda: triago.show(task_id)["held"])
    assert outcomes(triago, task_id) == ["over_budget"]


def test_only_a_person_changes_a_budget_and_it_must_be_an_amount(triago, team, api, monkeypatch):
    task_id = Mcp().create(budget_usd=2)
    with pytest.raises(Refused, match="between 0"):
        Mcp().create(budget_usd=-1)
    assert "not an amount" in triago("create", "A task", "--budget", "1,50", status=2).err
    api.patch(task_id, budget_usd=0)
    assert triago.show(task_id)["budget_usd"] == 0
    triago("edit", task_id, "--budget", "")
    assert triago.show(task_id)["budget_usd"] is None
    monkeypatch.setenv("HERMES_KANBAN_TASK", task_id)
    assert "Only a person" in triago("edit", task_id, "--budget", "99", status=1).err


@pytest.mark.one_quick_case
def test_a_proposal_says_what_plans_like_it_have_cost(triago, crew, model):
    model.says(plan(task("a"), task("b")))
    assert "On this board" not in triago("plan", "First", "--preview").out
    for usd in (1, 2):
        crew.hire(f"{uses(usd)}; {COMPLETES}"), crew.hire(f"{uses(0.25)}; {COMPLETES}", "default")
        triago("plan", "Build"), work_off(crew)
    assert "2 finished plans of 2 tasks cost $2.25 to $4.25" in triago("plan", "Next", "--preview").out


@pytest.mark.one_quick_case
def test_restored_use_is_history(triago, crew):
    crew.hire(f"{uses(7)}; {COMPLETES}")
    task_id = crew.task("--budget", "9")
    work_off(crew), triago("boards", "create", "copy")
    triago("import", "-", "--board", "copy", stdin=triago("export").out.encode())
    shown = triago("show", task_id, "--board", "copy", "--json").json
    assert (shown["agent_spending"]["billed_usd"], shown["budget_usd"]) == (7, 9)
    cost = triago("cost", "--all-boards", "--json").json
    assert (cost["agents"]["billed_usd"], cost["today"]["agents_billed_usd"]) == (7, 7)


@pytest.mark.parametrize(
    ("script", "seconds"),
    [
        ("echo 'usage limit reached, try again in 3 hours'; exit 1", 3 * 3600),
        ("echo 'Not logged in. Run /login'; exit 1", 300),
        ("echo 'the provider answered HTTP 429'", 300),
        (f"cat {FOLDER}/claude-credit.log; exit 1", 300),
    ],
)
def test_a_limit_pauses_the_profile_and_costs_no_attempt(triago, crew, script, seconds):
    crew.hire(script), crew.hire(COMPLETES, "writer")
    first = crew.task("--max-retries", "1")
    crew.run()
    waiting, other = crew.task(), crew.task(assignee="writer")
    assert [one["task_id"] for one in crew.run()["spawned"]] == [other]
    assert (triago.status(first), outcomes(triago, first)) == ("ready", ["rate_limited"])
    assert triago.events(first, "rate_limited")[0]["until"] == pytest.approx(time.time() + seconds, abs=100)
    assert all("profile backend is paused until" in triago(*verb).out for verb in (["show", waiting], ["status"]))
    triago("retry", waiting)
    assert set(crew.started()) == {first, waiting}


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_a_missing_login_is_tried_less_and_less_often_and_never_holds_the_task(triago, crew, claude, team):
    (team / "config.yaml").write_text("kanban: {max_runs: 2, failure_limit: 1, max_judge_rounds: 1}")
    claude(f"cat {FOLDER}/claude-nologin.log; exit 1")
    task_id = crew.task()
    crew.run()
    for number, seconds in enumerate((300, 600, 1200), 1):
        until(lambda: crew.later(0).live_workers == 0), crew.later(seconds - 100)
        assert len(triago.events(task_id, "spawned")) == number
        crew.later(101)
    assert len(triago.events(task_id, "spawned")) == 4


def test_a_failures_reason_is_its_last_lines_and_a_test_that_prints_401_is_no_limit(triago, crew, team):
    (team / "profiles/backend/.env").write_text("API_TOKEN=tok-0123456789abcdef\n")
    crew.hire('echo "using $API_TOKEN"; echo "FAILED test_page - assert 401 == 200"; exit 1')
    task_id = crew.task()
    crew.run()
    assert [one["task_id"] for one in crew.run()["spawned"]] == [task_id]
    error = triago.show(task_id)["runs"][0]["error"]
    assert "assert 401 == 200" in error
    assert "tok-0123" not in error


def test_exit_78_still_blocks(triago, crew):
    crew.hire("echo 'Not logged in'; exit 78")
    task_id = crew.task()
    work_off(crew)
    assert triago.status(task_id) == "blocked"


def test_a_conversation_is_resumed_until_it_is_lost_and_the_log_is_a_transcript(triago, crew, claude):
    claude(f"cat {FOLDER}/claude-work.log; triago block 'Which one?'")
    task_id = crew.task("--budget", "5")
    work_off(crew)
    (used,) = triago.show(task_id)["usage"]
    assert '{"type"' not in triago("log", task_id).out
    assert f"conversation {used['conversation']}" in triago("log", task_id).out
    assert triago("log", task_id, "--raw").out.startswith((FOLDER / "claude-work.log").read_text())
    claude(f'case "$*" in *--resume*) cat {FOLDER}/claude-missing.log; exit 1;; esac; {COMPLETES}')
    triago("unblock", task_id, "--reason", "The first"), work_off(crew)
    assert outcomes(triago, task_id) == ["blocked", "conversation_lost", "completed"]
    first, second, third = claude.calls()
    assert "--max-budget-usd 5.0000" in first
    assert f"--max-budget-usd {5 - used['usd']:.4f} --resume {used['conversation']}" in second
    assert "--resume" not in third


def test_no_limit_on_money_is_passed_to_a_subscription(triago, crew, claude):
    claude(f"cat {FOLDER}/claude-subscription.log; {COMPLETES}")
    for _ in range(2):
        crew.task("--budget", "1"), work_off(crew)
    assert "--max-budget-usd" not in claude.calls()[1]


@pytest.mark.sqlite_only
@pytest.mark.one_quick_case
def test_the_default_profiles_agent_gets_the_planners_key_only_if_asked(triago, crew, claude, team):
    (team / ".env").write_text("ANTHROPIC_API_KEY=sk-ant-0123456789abcdef\n")
    triago("profile", "set", "default", "--agent", "claude")
    claude(f'test -n "$ANTHROPIC_API_KEY" || {{ cat {FOLDER}/claude-nologin.log; exit 1; }}; {COMPLETES}')
    task_id = crew.task(assignee="default")
    work_off(crew)
    assert "--env-passthrough ANTHROPIC_API_KEY" in triago.show(task_id)["not_running"]
    (team / ".env").write_text("ANTHROPIC_API_KEY=sk-ant-0123456789abcdef\nANTHROPIC_BASE_URL=http://127.0.0.1:9\n")
    triago("retry", task_id)
    assert "its own login to that address" in crew.dispatch()["notices"][0]
    triago("profile", "set", "default", "--env-passthrough", "ANTHROPIC_API_KEY"), work_off(crew)
    assert triago.status(task_id) == "done"


def test_a_login_as_the_planner_keeps_a_key_from_the_default_profile_too(triago, crew, claude, team):
    (team / ".env").write_text("ANTHROPIC_API_KEY=sk-ant-0123456789abcdef\n")
    (
        triago("config", "set", "kanban.default_planner", "claude"),
        triago("profile", "set", "default", "--agent", "claude"),
    )
    claude(COMPLETES), crew.task(assignee="default"), work_off(crew)
    assert claude.calls()[0].endswith("key=")


def test_parallel_runs_share_a_budget_and_a_persons_own_limit_stands(triago, crew, claude, model):
    claude(COMPLETES), model.says(plan(task("a"), task("b"), task("c")))
    triago("plan", "Build", "--budget", "3"), crew.run()
    assert ["--max-budget-usd 1.0000" in call for call in claude.calls()] == [True] * 3
    (
        triago("profile", "set", "backend", "--agent-args=--max-budget-usd 1"),
        claude(f"cat {FOLDER}/claude-budget.log; false"),
    )
    task_id = crew.task("--max-retries", "1")
    work_off(crew)
    assert (triago.status(task_id), claude.calls()[-1].count("--max-budget-usd")) == ("blocked", 1)


@pytest.mark.one_quick_case
def test_a_replan_does_not_give_a_budget_back(triago, crew, model):
    crew.hire(f"{uses(4.5)}; triago block Stuck")
    model.says(plan(task("a"), task("b", needs=["a"])), plan(task("x"), task("y")))
    root = triago("plan", "Build", "--budget", "5", "--json").json["task_id"]
    work_off(crew), triago("replan", root), triago("approve", root)
    assert triago.show(root)["agent_spending"]["billed_usd"] == 4.5
    assert triago("cost", "--json").json["agents"]["by_plan"][0]["billed_usd"] == 4.5


def test_billed_money_is_not_hidden_by_a_subscription_or_by_a_sum_too_large_to_store(triago, crew):
    flood = json.dumps({"type": "triago.usage", "input_tokens": 10**15 - 1})
    crew.hire(f"{uses(60)}; {uses(1, 'subscription')}; yes '{flood}' | head -9300; {COMPLETES}")
    task_id = crew.task()
    work_off(crew)
    assert triago.show(task_id)["agent_spending"]["billed_usd"] == 60


def test_a_limit_of_zero_lets_a_subscription_show_itself(triago, crew, claude):
    triago("config", "set", "kanban.daily_agent_usd", "0"), claude(f"cat {FOLDER}/claude-subscription.log; {COMPLETES}")
    tasks = [(crew.task(), work_off(crew))[0] for _ in range(2)]
    assert list(map(triago.status, tasks)) == ["done"] * 2
    assert "--max-budget-usd 0.0001" in claude.calls()[0]


@pytest.mark.sqlite_only
def test_a_reset_that_did_not_help_is_not_believed_again_and_another_program_ends_the_pause(triago, crew):
    crew.hire("echo 'rate limit exceeded, retry in 1 second'; exit 1")
    task_id = crew.task()
    until(lambda: crew.run() and len(outcomes(triago, task_id)) == 2 and all(outcomes(triago, task_id)))
    assert triago.events(task_id, "rate_limited")[1]["until"] > time.time() + 300
    crew.hire(COMPLETES)
    assert crew.started() == [task_id]


def test_a_killed_claude_is_counted_from_its_own_record(triago, crew, claude, team, tmp_path):
    def reply(output):
        message = {"id": "msg_1", "content": [], "usage": {"input_tokens": 10, "output_tokens": output}}
        return json.dumps({"type": "assistant", "session_id": "talk", "message": message}, separators=(",", ":"))

    (team / "profiles/backend/.env").write_text(f"CLAUDE_CONFIG_DIR={tmp_path}/claude\n")
    (saved := tmp_path / "claude/projects/any/talk.jsonl").parent.mkdir(parents=True)
    claude(f"echo '{reply(1)}'; echo '{reply(500)}' > {saved}; kill -KILL $$")
    task_id = crew.task("--max-retries", "1")
    work_off(crew)
    assert triago.show(task_id)["usage"][0]["output_tokens"] == 500
