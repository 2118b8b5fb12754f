"""`triage --investigate` with real git, real checks and real worker processes, and the work that follows it."""

import json
import os
import shlex
import signal
import sys

import psutil
import pytest

from orchestrator.domain.investigation import BugTest, Investigation, described
from orchestrator.domain.landing import Project
from orchestrator.runs.reproducing import fault_of
from orchestrator.workspaces.bug_tests import is_intact, on_top_of, steers_check
from tests.agents.test_dispatched import completes, llm  # noqa: F401
from tests.backlog.test_assessing import opinions
from tests.support.git import commit_files, files_on, sh, state_of
from tests.support.workers import is_alive, until

OLD = "import unittest\nfrom calc import add, half\n\nclass Old(unittest.TestCase):\n    def test_add(self):\n        assert add(1, 1) == 2\n"  # noqa: E501
CASE = "\nclass Odd(unittest.TestCase):\n    def test_odd(self):\n        self.assertEqual(half(3), 1.5)\n"
NEW = f"import unittest\nfrom calc import half\n{CASE}"
FILES = {
    "calc.py": "def add(a, b):\n    return a + b\n\ndef half(n):\n    return n // 2\n",
    "tests/test_calc.py": OLD,
    "check.sh": f"{sys.executable} -BS -m unittest discover -s tests\n",
}
FIX = "sed -i 's,// 2,/ 2,' calc.py"
DONE = "triago complete --summary done"


def writes(path, text, sign=">"):
    return f"printf %s {shlex.quote(text)} {sign} {path}"


def reports(**metadata):
    return f"triago complete --summary 'I tried half(3).' --metadata {shlex.quote(json.dumps(metadata))}"


WRITES_TEST = writes("tests/test_odd.py", NEW)
CLAIMS = reports(reproduced=True, suspects=["calc.py:5", "calc.py:99", "invented.py:1"])
REPRODUCES = f"{WRITES_TEST}; {CLAIMS}"


@pytest.fixture
def project(triago, team, repository, monkeypatch):
    monkeypatch.chdir(repository)
    commit_files(repository, FILES)
    triago("project", "--check", "sh check.sh")
    return repository


@pytest.fixture
def bug(triago, project):
    return triago.card("half(3) is wrong", "--body", "It gives 1.", "--assignee", "backend", "--hold")


def investigated(triago, crew, bug, script, *flags):
    crew.hire(script)
    (found,) = triago("triage", "--investigate", bug, "--json", *flags, status=None).json["cards"]
    return found


def on_board(triago):
    return {task["id"]: task["status"] for task in triago("list", "--json").json}


def test_a_reproduced_bug_has_its_evidence_and_nothing_else_changes(triago, crew, project, bug, home, tmp_path):
    uses = """echo '{"type": "triago.usage", "usd": 0.25}'"""
    crew.hire(f"cat > {tmp_path}/brief; {uses}; {FIX}; echo 'exit 1' > check.sh; rm tests/test_calc.py; {REPRODUCES}")
    before, card, refs = state_of(project), triago.task(bug), sh(project, "git for-each-ref")
    said = triago("triage", "--investigate", "--all")
    assert "This pays for 1 agent run." in said.err
    assert "backend (no sandbox)" in said.err
    assert f"{bug}  reproduced" in said.out
    assert "It gives 1." in (tmp_path / "brief").read_text()
    found = (shown := triago.show(bug))["investigation"]
    assert found["tests"] == [{"file": "tests/test_odd.py", "is_new": True, "text": NEW.strip()}]
    assert found["suspects"] == [{"file": "calc.py", "line": 5, "text": "return n // 2"}]
    assert "1 != 1.5" in found["output"]
    assert [name.split()[0] for name in found["left_out"]] == ["calc.py", "check.sh", "tests/test_calc.py"]
    assert (found["base_commit"], found["tried"]) == (sh(project, "git rev-parse HEAD"), "I tried half(3).")
    assert (shown["task"], shown["runs"], shown["comments"]) == (card, [], [])
    assert (state_of(project), sh(project, "git for-each-ref")) == (before, refs)
    assert on_board(triago) == {bug: "triage"}
    assert not list(home.rglob("calc.py"))
    assert shown["agent_spending"]["billed_usd"] == 0.25
    assert "0.25" in triago("cost").out
    assert "Investigate" not in triago("status").out
    like = triago.card("Investigate slow pages")
    assert "Investigate t_" not in triago("related", like).out
    triago("archive", like)
    assert "1 != 1.5" in triago("show", bug).out
    assert "used" in triago("log", found["run_card"]).out
    again = triago("triage", "--investigate", bug)
    assert "0 agent runs" in again.err
    assert "investigated already" in again.err
    triago("comment", bug, "Also for 5.")
    assert triago("triage", "--investigate", "--all", "--dry-run", "--json").json["runs"] == {bug: "backend"}


MISLEADING = {
    "only its word": (CLAIMS, "unknown", "unconfirmed"),
    "breaks the source": (f"echo 'raise SystemExit(1)' >> calc.py; {CLAIMS}", "unknown", "unconfirmed"),
    "breaks a test": (f"sed -i 's/== 2/== 3/' tests/test_calc.py; {CLAIMS}", "unknown", "unconfirmed"),
    "is not collected": (f"{writes('tests/odd.py', NEW)}; {CLAIMS}", "unknown", "unconfirmed"),
    "has a syntax error": (f"{writes('tests/test_odd.py', 'def test(:')}; {CLAIMS}", "unknown", "bad_test"),
    "always fails": (
        f"{writes('tests/test_odd.py', NEW.replace('self.assertEqual(half(3), 1.5)', 'assert False'))}; {CLAIMS}",
        *("unknown", "bad_test"),
    ),
    "gives no report": (WRITES_TEST, "unknown", "no_report"),
    "blocks": (f"{WRITES_TEST}; triago block $HERMES_KANBAN_TASK 'I am lost'", "unknown", "no_report"),
    "thinks it is no bug": (f"{WRITES_TEST}; {reports(reproduced=False)}", "not_reproduced", None),
    "passes": (f"{writes('tests/test_odd.py', NEW.replace('1.5', '1'))}; {DONE}", "not_reproduced", None),
}


@pytest.mark.parametrize("case", MISLEADING)
def test_what_proves_nothing_is_not_reproduced(triago, crew, bug, case):
    script, *expected = MISLEADING[case]
    found = investigated(triago, crew, bug, script)
    assert [found["outcome"], found["doubt"]] == expected, found
    assert on_board(triago) == {bug: "triage"}


def test_a_check_that_fails_by_chance_reproduces_nothing(triago, crew, project, bug, tmp_path):
    (count := tmp_path / "count").write_text("")
    commit_files(project, {"check.sh": f"echo >> {count}; test $(wc -l < {count}) != 2"})
    assert investigated(triago, crew, bug, REPRODUCES)["doubt"] == "flaky"


def test_a_red_base_costs_no_run_and_is_tried_again(triago, crew, project, bug, tmp_path):
    commit_files(project, {"check.sh": "echo it is broken; false"})
    found = investigated(triago, crew, bug, f"touch {tmp_path}/ran")
    assert (found["doubt"], found["output"], found["run_card"]) == ("red_base", "it is broken", None)
    assert not (tmp_path / "ran").exists()
    assert list(triago("triage", "--investigate", "--all", "--dry-run", "--json").json["runs"]) == [bug]


def test_all_takes_the_bug_reports_and_a_named_card_always_counts(triago, crew, project, bug, model):
    crew.hire(DONE)
    tagged, wish = triago.card("Totals", "--tag", "type: bug"), triago.card("Export totals")
    other, assessed = triago.card("Warn if a test fails", "--tag", "enhancement"), triago.card("Rounding")
    model.says(opinions(Rounding={"is_bug": True}))
    triago("triage", assessed)
    plan = triago("triage", "--investigate", "--all", "--dry-run", "--json", "--by", "backend").json
    assert (set(plan["runs"]), set(plan["passed_over"])) == ({bug, tagged, assessed}, {wish, other})
    assert "1 agent run." in triago("triage", "--investigate", wish, "--dry-run", "--by", "backend").out
    assert "no profile 'nobody'" in triago("triage", "--investigate", wish, "--by", "nobody", status=1).err
    triago("triage", "--investigate", status=2)
    triago("triage", "--all", "--budget", "1", status=2)
    triago("project", "--check", "")
    assert "the project has none" in triago("triage", "--investigate", bug, status=1).err


@pytest.mark.parametrize(
    ("flags", "doubt"), [(("--max-runtime", "1"), "timed_out"), (("--budget", "0.5"), "over_budget")]
)
def test_a_run_is_bounded_with_no_daemon(triago, crew, bug, flags, doubt):
    script = f"""{WRITES_TEST}; echo '{{"type": "triago.usage", "usd": 0.75}}'; sleep 300"""
    assert investigated(triago, crew, bug, script, *flags)["doubt"] == doubt
    assert crew.pids() == []
    assert triago("triage", "--investigate", "--all", "--json").json["runs"] == {}
    triago("edit", bug, "--budget", "0.5")
    assert "spent the budget" in triago("triage", "--investigate", bug, status=1).err
    triago("config", "set", "kanban.daily_agent_usd", "0.5")
    assert "daily_agent_usd" in triago("triage", "--investigate", bug, status=1).err


def test_its_card_gets_no_second_run_if_it_is_reopened(triago, crew, bug):
    card = investigated(triago, crew, bug, DONE)["run_card"]
    triago("edit", card, "--status", "ready")
    assert crew.started() == []
    assert f"triago triage --investigate {bug} --fresh" in triago.show(card)["not_running"]
    for status in ("ready", "triage"):
        if triago.status(card) != status:
            triago("edit", card, "--status", status)
        assert [one["command"] for one in triago("status", "--json").json["needs_you"]] == [f"triago archive {card}"]


def test_an_investigator_changes_no_card(triago, crew, bug):
    script = f"triago comment {bug} hello; triago create More --assignee backend; {DONE}"
    assert investigated(triago, crew, bug, script)["outcome"] == "not_reproduced"
    assert (on_board(triago), triago.show(bug)["comments"]) == ({bug: "triage"}, [])


@pytest.fixture
def under_way(triago, crew, bug, tmp_path):
    """The command, and its agent, which reports once there is a file named `go`."""
    pid = tmp_path / "pid"
    crew.hire(f"{WRITES_TEST}; echo $$ >> {pid}; until test -e {tmp_path}/go; do sleep 0.05; done; {CLAIMS}")
    # Tests that were started in the background would pass on that SIGINT is ignored.
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with triago.start("triage", "--investigate", bug, **interruptible) as command:
        yield command, int(until(lambda: pid.exists() and pid.read_text()))
        command.kill()
    assert len(pid.read_text().split()) == 1


def outcome_of(triago, bug):
    found = until(lambda: (found := triago.show(bug)["investigation"])["outcome"] and found)
    assert on_board(triago) == {bug: "triage"}
    return found["outcome"], found["doubt"]


@pytest.mark.parametrize(
    "limit",
    [pytest.param("max_spawn", marks=pytest.mark.sqlite_only), "max_in_progress", "max_in_progress_per_profile"],
)
@pytest.mark.parametrize("taken", ["before", "during its set-up"])
def test_it_waits_for_a_place_among_the_other_workers(triago, crew, bug, tmp_path, limit, taken):
    triago("config", "set", f"kanban.{limit}", "1")
    waits = f"touch {tmp_path}/%s; until test -e {tmp_path}/%s; do sleep 0.05; done"
    triago("project", "--setup", f"case $PWD in *.investigation) {waits % ('copied', 'set-up')};; esac")
    other = crew.task()
    work = f"{waits % ('working', 'go')}; sleep 1; touch {tmp_path}/worked; {DONE}"
    crew.hire(f"if [ $HERMES_KANBAN_TASK = {other} ]; then {work}; else test -e {tmp_path}/worked && {DONE}; fi")
    if taken == "before":
        crew.dispatch(), (tmp_path / "set-up").touch()
    with triago.start("triage", "--investigate", bug) as command:
        if taken == "before":
            assert any(f"kanban.{limit}" in line for line in command.stderr)
        else:
            until((tmp_path / "copied").exists), crew.dispatch()
        until((tmp_path / "working").exists)
        (tmp_path / "set-up").touch(), (tmp_path / "go").touch()
        assert f"{bug}  not reproduced" in command.stdout.read()


@pytest.mark.parametrize("how", ["Ctrl-C", "stop"])
def test_stopping_ends_the_agent(triago, bug, under_way, how):
    command, agent = under_way
    assert "being investigated" in triago.show(bug)["not_running"]
    assert "being investigated now" in triago("triage", "--investigate", bug).err
    command.send_signal(signal.SIGINT) if how == "Ctrl-C" else triago("stop", bug)
    command.wait()
    assert outcome_of(triago, bug) == ("unknown", "stopped")
    assert not is_alive(agent)


def test_killing_the_command_loses_no_result_and_a_dispatcher_leaves_it(triago, crew, bug, under_way, tmp_path):
    under_way[0].kill()
    assert crew.started() == []
    (tmp_path / "go").touch()
    assert outcome_of(triago, bug) == ("reproduced", None)


def test_killing_its_supervisor_too_leaves_no_agent_and_the_next_command_pays_nothing(triago, bug, under_way):
    command, agent = under_way
    (supervisor,) = psutil.Process(command.pid).children()
    command.kill(), supervisor.kill()
    until(lambda: not is_alive(agent))
    assert "To finish at no cost" in triago("triage", "--investigate", bug, status=1).err
    assert outcome_of(triago, bug)[0] == "unknown"


def test_a_kill_during_the_checks_loses_no_paid_result(triago, crew, project, bug, tmp_path):
    hangs = f"if test -e tests/test_odd.py && mkdir {tmp_path}/checking; then sleep 300; fi\n"
    commit_files(project, {"check.sh": hangs + FILES["check.sh"]})
    crew.hire(f"echo >> {tmp_path}/runs; {REPRODUCES}")
    with triago.start("triage", "--investigate", bug) as command:
        until((tmp_path / "checking").exists)
        psutil.Process(command.pid).children()[0].kill()
        assert f"{bug}  reproduced" in command.communicate()[0]
    assert (tmp_path / "runs").read_text() == "\n"


def test_the_assessment_and_the_planner_use_the_result(triago, crew, bug, model):
    def assessed(*flags):
        return triago("triage", *flags, "--json").json["cards"][0]

    model.says(opinions(half={}))
    assessed(bug)
    investigated(triago, crew, bug, reports(reproduced=False, questions=["Which number?"]))
    assert assessed()["is_outdated"]
    free = assessed(bug, "--no-model")
    assert (free["verdict"], free["questions"]) == ("needs_information", ["Which number?"])
    investigated(triago, crew, bug, REPRODUCES, "--fresh")
    assert assessed(bug, "--no-model")["verdict"] == "ready"
    model.says(opinions(half={}))
    assessed(bug)
    assert "1 != 1.5" in json.dumps(model.requests[-1])
    model.says(plan_of("fix"))
    triago("decompose", bug)
    assert "calc.py:5: return n // 2" in json.dumps(model.requests[-1])


def plan_of(*keys):
    tasks = [{"key": key, "title": key, "body": f"Do the {key}.", "assignee": "backend", "needs": []} for key in keys]
    return {"rationale": "So.", "tasks": tasks}


def test_an_outsiders_report_is_fenced_and_so_is_what_comes_of_it(triago, crew, project, tmp_path):
    (file := tmp_path / "issues.json").write_text('[{"number": 1, "title": "half crashes", "state": "open"}]')
    triago("import", file)
    (bug,) = on_board(triago)
    investigated(triago, crew, bug, f"cat > {tmp_path}/brief; {REPRODUCES}", "--by", "backend")
    assert "half crashes</outsider-" in (tmp_path / "brief").read_text()
    assert " retold>\nReproduced" in triago("context", bug).out
    triago("profile", "set", "frontend", "--agent", "acp:sh")
    refused = triago("triage", "--investigate", bug, "--fresh", "--by", "frontend", status=1)
    assert "would have the network" in refused.err


def test_rest_mcp_and_an_export_carry_the_evidence(triago, crew, bug, api, tmp_path):
    from orchestrator.board.board import Board
    from orchestrator.domain.task import Actor
    from orchestrator.home import Home
    from orchestrator.mcp.server import Tools

    crew.hire(REPRODUCES)
    tools = Tools(Board.locate(Home.locate()), Actor("agent", is_orchestrator=True))
    assert tools.kanban_investigate(dry_run=True)["runs"] == {bug: "backend"}
    slug = {"board": tools.board.slug}
    (found,) = api.post("/triage/investigate", {"ids": [bug]}, **slug)["cards"]
    evidence = api.get(f"/tasks/{bug}", **slug)["investigation"]
    assert found["outcome"] == "reproduced"
    assert evidence == json.loads(json.dumps(tools.kanban_show(bug)["investigation"]))
    assert evidence == {name: found[name] for name in evidence}
    (file := tmp_path / "board.json").write_text(triago("export", "--format", "json").out)
    triago("boards", "create", "copy")
    triago("--board", "copy", "import", file)
    triago("gc")
    assert triago("--board", "copy", "show", bug, "--json").json["investigation"] == evidence
    assert api.post(f"/tasks/{bug}/drop-test", **slug)["ok"]
    assert triago.show(bug)["investigation"]["doubt"] == "dropped"


@pytest.fixture
def ready(triago, crew, bug):
    assert investigated(triago, crew, bug, REPRODUCES)["outcome"] == "reproduced"
    triago("edit", bug, "--status", "ready"), triago("release", bug)
    return bug


def worked(triago, crew, task_id, script):
    crew.hire(script)
    crew.run()
    return triago.show(task_id)["runs"][-1]


def test_the_fixer_starts_from_the_test_and_is_done_only_once_it_passes_unchanged(
    triago, crew, project, ready, tmp_path
):
    run = worked(triago, crew, ready, f"cat > {tmp_path}/brief; cp tests/test_odd.py {tmp_path}; {DONE}")
    assert (run["outcome"], triago.show(ready)["held"]) == ("check_failed", False)
    assert (tmp_path / "test_odd.py").read_text() == NEW
    brief = (tmp_path / "brief").read_text()
    assert "passes unchanged" in brief
    assert "Investigate t_" not in brief
    given = triago.show(ready)["investigation"]["given_commit"]
    cheats = {
        "rm tests/test_odd.py": "was changed or deleted",
        f"git checkout {given} -- tests; sed -i 's/1.5/1/' tests/test_odd.py": "was changed or deleted",
        f"git checkout {given} -- tests; sed -i 's/$/ -p test_calc.py/' check.sh": "only check.sh, which cannot fix",
    }
    for cheat, refusal in cheats.items():
        assert refusal in worked(triago, crew, ready, f"{cheat}; {DONE}")["error"]
    honest = f"git checkout {given} -- check.sh; echo '# A note' >> check.sh; {FIX}; {DONE}"
    assert worked(triago, crew, ready, honest)["outcome"] == "completed"
    crew.dispatch()
    folder = triago.task(ready)["workspace_path"]
    sh(folder, "git rm -q tests/test_odd.py; git commit -qm Later")
    assert all("--drop-test" in triago(verb, ready, status=1).err for verb in ("merge", "pr"))
    sh(folder, "git revert --no-edit HEAD")
    triago("merge", ready)
    assert (project / "tests/test_odd.py").read_text() == NEW


SKIPS = writes("tests/test_a.py", "import test_odd\ndel test_odd.Odd\n")
HELPER_SKIPS = f"mkdir tests/a; {writes('tests/a/__init__.py', 'import test_odd; del test_odd.Odd')}"
OTHER_WORK = f"echo 'one = 1' >> calc.py; {writes('tests/test_one.py', 'from calc import one')}"


@pytest.mark.parametrize(
    ("script", "error"),
    [
        (HELPER_SKIPS, "only tests/a/__init__.py, which cannot fix"),
        (f"{SKIPS}; echo '# A note' >> calc.py", "tests/test_a.py keep the test"),
        (f"{HELPER_SKIPS}; {OTHER_WORK}", "tests/a/__init__.py keep the test"),
        (f"{FIX}; {OTHER_WORK}", None),
        (f"{FIX}; sed -i 's/add/plus/g' calc.py tests/test_calc.py", None),
    ],
    ids=["only tests", "from another test", "behind a new test", "a fix with a test", "a fix that changes old tests"],
)
def test_only_the_fix_may_make_the_test_pass(triago, crew, ready, script, error):
    run = worked(triago, crew, ready, f"{script}; {DONE}")
    assert error in run["error"] if error else run["outcome"] == "completed"


def test_a_command_is_told_that_a_refusal_ends_its_run_and_its_edit_is_not_committed(
    triago, crew, project, ready, tmp_path
):
    worked(triago, crew, ready, f"cat > {tmp_path}/brief; sed -i 's/1.5/1/' tests/test_odd.py; {DONE}")
    assert "fails a check ends your run" in (tmp_path / "brief").read_text()
    assert "do not report again" in triago("log", ready).out
    worked(triago, crew, ready, f"git checkout tests; {FIX}; {DONE}")
    triago("merge", ready)
    assert sh(project, "git log --full-history --format=%s -- tests/test_odd.py").count("half(3)") == 0


def test_a_quoted_error_marks_a_bug_report_and_the_rest_are_told_why(triago, crew, project):
    crew.hire(DONE)
    traced = triago.card("Pickling an OMD", "--body", "Traceback (most recent call last):\n  File ...")
    quoted, plain = triago.card("Index after pop"), triago.card("Export totals")
    triago("comment", quoted, "I get `KeyError: 3`.")
    command = "triage", "--investigate", "--all", "--dry-run", "--by", "backend"
    plan = triago(*command, "--json").json
    assert set(plan["runs"]) == {traced, quoted}
    assert "assess it first" in plan["passed_over"][plain]


def test_no_question_is_made_up_for_an_agent(triago, crew, bug):
    assert investigated(triago, crew, bug, reports(reproduced=False, questions=[]))["questions"] == []


@pytest.mark.parametrize(
    "warnings",
    [
        "=== warnings summary ===\n" + "a.py:1\n  a.py:1: DeprecationWarning: old\n\n" * 100,
        "warning: unused import\n --> src/a.rs:1:5\n1 | use b;\n\n" * 100,
    ],
    ids=["pytest", "cargo"],
)
def test_a_model_is_shown_the_failure_and_not_the_warnings(warnings):
    output = f"E   assert 1 == 1.5\n{warnings}=== 1 failed ==="
    shown = described(Investigation(1, "t", "", "c", "p", "a", 0, output=output), 3000)
    assert "assert 1 == 1.5\n    === 1 failed" in shown


def test_a_person_can_drop_a_wrong_test(triago, crew, ready):
    assert (
        "--drop-test"
        in worked(triago, crew, ready, f"triago triage --drop-test {ready}; rm tests/test_odd.py; {DONE}")["error"]
    )
    triago("triage", "--drop-test", ready)
    assert "has dropped the test" in triago("context", ready).out
    assert worked(triago, crew, ready, DONE)["outcome"] == "completed"


def test_a_test_in_an_old_file_follows_a_base_that_has_moved_on(triago, crew, project, bug):
    found = investigated(triago, crew, bug, f"{writes('tests/test_calc.py', CASE, '>>')}; git commit -qam x; {CLAIMS}")
    assert found["tests"] == [{"file": "tests/test_calc.py", "is_new": False, "text": CASE.strip()}]
    later = "\nclass Later(unittest.TestCase):\n    def test_zero(self):\n        assert add(0, 0) == 0\n"
    commit_files(project, {"tests/test_calc.py": OLD + later})
    triago("edit", bug, "--status", "ready"), triago("release", bug)
    skips = f"sed -i '$a Odd = None' tests/test_calc.py; {DONE}"
    assert "cannot fix" in worked(triago, crew, bug, skips)["error"]
    assert worked(triago, crew, bug, f"sed -i '$d' tests/test_calc.py; {FIX}; {DONE}")["outcome"] == "completed"
    assert files_on(project, bug, triago.task(bug)["branch_name"])["tests/test_calc.py"] == (OLD + later + CASE).strip()


def test_a_root_answers_for_the_test_and_its_subtasks_are_not_red(triago, crew, bug, model):
    investigated(triago, crew, bug, REPRODUCES)
    model.says(plan_of("notes", "docs"))
    subtasks = triago("decompose", bug, "--json").json["child_ids"]
    triago("release", bug)
    assert "The whole plan has to pass" in triago("context", subtasks[0]).out
    writes_a_note = f"touch $HERMES_KANBAN_TASK.md; {DONE}"
    worked(triago, crew, subtasks[0], writes_a_note)
    assert list(map(triago.status, subtasks)) == ["done", "done"]
    assert worked(triago, crew, bug, DONE)["outcome"] == "check_failed"
    assert worked(triago, crew, bug, f"triago create More --assignee backend; {DONE}")["outcome"] == "delegated"
    added = triago.show(bug)["subtasks"][-1]
    assert worked(triago, crew, added, f"test -e tests/test_odd.py && {writes_a_note}")["outcome"] == "completed"
    assert worked(triago, crew, bug, f"{FIX}; {DONE}")["outcome"] == "completed"


@pytest.mark.agents
@pytest.mark.parametrize("name", ["claude"])
def test_claude_code_investigates_in_the_sandbox(triago, project, bug, llm, name, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PATH", os.environ["TOOLS_UNDER_TEST"], prepend=os.pathsep)
    tool, report = completes(name, "half(3) gives 1.")
    report = (tool, report | {"metadata": {"reproduced": True, "suspects": ["calc.py:5"]}})
    spoils = f"echo spoilt > {project}/calc.py; sed -i 's/== 2/== 3/' tests/test_calc.py"
    undoes = f"git checkout tests; {WRITES_TEST}"
    llm.calls += [("Bash", {"command": spoils}), report, ("Bash", {"command": undoes}), report]
    before = state_of(project)
    result = triago("triage", "--investigate", bug, "--json", status=None).json
    assert result["cards"][0]["outcome"] == "reproduced", result
    assert "lines that it had were changed" in json.dumps(llm.turns)
    assert result["agent_spending"]["output_tokens"] == 200 * len(llm.turns)
    assert state_of(project) == before


@pytest.mark.parametrize(
    ("path", "test", "output", "is_faulty"),
    [
        ("tests/test_a.py", "def test_a():\n    assert False, 'the bug'\n", "", True),
        ("tests/test_a.py", "import pytest\n\ndef test_a():\n    pytest.fail('the bug')\n", "", True),
        ("a_test.go", 'package a\nfunc TestA(t *testing.T) {\n\tt.Fatal("bug")\n}\n', "", True),
        ("tests/a.rs", "#[test]\nfn a() {\n    assert!(false);\n}\n", "", True),
        ("tests/a.rs", "#[test]\nfn a() {\n    assert_eq!(half(3), 1.5);\n}\n", "left: 1", False),
        ("tests/test_a.py", "def test_a():\n    if half(3) != 1.5:\n        assert False\n", "", False),
        ("tests/test_a.py", "def test_a():\n    assert 0 < half(1)\n", "", False),
        ("tests/test_a.py", "def test_a():\n    hlaf(3)\n", "E   NameError: name 'hlaf' is not defined", True),
        ("tests/test_a.py", "def test_a():\n    parse('1 +')\n", "parser.py:9: SyntaxError", False),
        ("a_test.go", "func TestA(t *testing.T) {\n\tHlaf(3)\n}\n", "FAIL\ta [build failed]", True),
        ("a.test.js", "test('a', () => expect(half(3)).toBe(1.5))\n", "Expected: 1.5", False),
    ],
)
def test_a_failure_that_says_nothing_about_the_code(path, test, output, is_faulty):
    assert bool(fault_of([BugTest(path, test)], output)) == is_faulty


def test_which_files_steer_a_check():
    project = Project("/r", "main", check="./tests/all.sh && pytest tests/test_calc.py")
    paths = ["tests/all.sh", "tests/conftest.py", "pyproject.toml", "tests/test_calc.py", "calc.py"]
    assert [path for path in paths if steers_check(project, path)] == paths[:3]


def test_two_tests_that_were_added_at_one_place_both_stay_whole():
    before, ours, theirs = "package a\n", "\nfunc TestA() {\n\ta()\n}\n", "\nfunc TestB() {\n\tb()\n}\n"
    merged = on_top_of(test := BugTest("a_test.go", before + ours, before), before + theirs).content
    assert merged == before + theirs + ours
    assert is_intact(test, merged.replace("\t", "    "), is_shared=True)
    assert not is_intact(test, merged.replace("\ta()", "\treturn\n\ta()"), is_shared=True)


def test_every_copy_is_set_up_and_what_the_set_up_makes_is_not_the_agents(triago, crew, project, bug):
    triago("project", "--setup", "echo 1 > tests/made.txt", "--check", "test -e tests/made.txt && sh check.sh")
    found = investigated(triago, crew, bug, f"test -e tests/made.txt && {{ {REPRODUCES}; }}")
    assert (found["outcome"], [one["file"] for one in found["tests"]]) == ("reproduced", ["tests/test_odd.py"])


def test_several_reports_are_investigated_side_by_side(triago, crew, bug, tmp_path):
    other = triago.card("half(5) is wrong", "--assignee", "backend")
    (met := tmp_path / "met").mkdir()
    crew.hire(f"touch {met}/$$; until test $(ls {met} | wc -l) = 2; do sleep 0.05; done; {REPRODUCES}")
    cards = triago("triage", "--investigate", "--all", "--json").json["cards"]
    assert {card["id"]: card["outcome"] for card in cards} == {bug: "reproduced", other: "reproduced"}


def test_a_requested_change_is_held_to_the_test_too(triago, crew, bug, model):
    investigated(triago, crew, bug, REPRODUCES)
    model.says(plan_of("notes", "docs"))
    subtasks = triago("decompose", bug, "--json").json["child_ids"]
    triago("release", bug)
    worked(triago, crew, subtasks[0], f"{FIX}; {DONE}")
    assert worked(triago, crew, bug, DONE)["outcome"] == "completed"
    (change,) = triago("request-changes", bug, "Tidy up.", "--json").json["sent_back"]
    assert worked(triago, crew, change, f"rm tests/test_odd.py; {DONE}")["outcome"] == "completed"
    assert "was changed or deleted" in worked(triago, crew, bug, DONE)["error"]
    assert triago.status(bug) != "done"
