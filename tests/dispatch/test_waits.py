"""A task starts exactly when it has no wait, and every front door names the same waits.

The oracle is this file's own record of the obstacles that it set up through the command line. It imports none of the
rules, and it ends each wait by running the remedy that the product printed.
"""

import json
import random
import shlex
from collections import Counter
from dataclasses import dataclass

import pytest

from orchestrator.board.create import NewTask, create
from tests.support.release import FORMAT_7, Released, unpack_release
from tests.support.replies import PLAN, error
from tests.support.workers import SLEEPS, until

pytestmark = pytest.mark.sqlite_only

PROFILES = ("backend", "frontend")
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
LIMITS = {"max_spawn": "no_room", "max_in_progress": "board_full", "max_in_progress_per_profile": "profile_full"}
# What docs/reference/states.md says of each kind that these tests make.
IN_NEEDS_YOU = {"stopped", "blocked", "no_assignee", "no_profile", "no_lane", "stranded"}
HIDDEN_FROM_HERMES = {"held", "stopped"}


@dataclass
class Made:
    id: str
    assignee: str | None
    priority: int
    # The kinds of wait that were set up, in the order of docs/reference/states.md.
    waits: list[str]
    is_held_by_root: bool = False


def make_task(triago, chance, priority):
    """A task with up to one obstacle of each family."""
    assignee, lacking = chance.choice(
        [
            *((name, None) for name in PROFILES * 4),
            (None, "no_assignee"),
            ("ghost", "no_profile"),
            ("writer", "no_lane"),
        ]
    )
    hold = chance.choice([None] * 6 + ["held", "stopped", "root"])
    if hold == "root" and not assignee:
        assignee, lacking = "backend", None
    other = chance.choice([None] * 7 + ["blocked", "prerequisites", "stranded", "guarded", "other_status"])
    flags = ["--priority", priority, *(["--assignee", assignee] if assignee else [])]
    if hold == "root":
        flags += ["--part-of", triago.create("Root", "--assignee", "backend", "--hold", "--priority", 0)]
    if other in ("prerequisites", "stranded"):
        flags += ["--parent", parent := triago.card("Prerequisite", "--hold")]
    task_id = triago.create("Work", *flags)
    if hold in ("held", "stopped"):
        triago("hold" if hold == "held" else "stop", task_id)
    if other == "stranded":
        triago("archive", parent)
    elif other == "blocked":
        triago("block", task_id, "No key")
    elif other == "guarded":
        triago.sql("UPDATE tasks SET last_failure_error = '429 rate limited' WHERE id = ?", task_id)
    elif other == "other_status" and not hold:
        triago.sql("UPDATE tasks SET status = 'scheduled' WHERE id = ?", task_id)
    elif other == "other_status":
        other = None
    held = "held" if hold == "root" else hold
    # The rest is looked for only in a ready task, and only a tick finds that there is no lane.
    is_ready = other in (None, "guarded")
    lacking = lacking if is_ready and not (held and lacking == "no_lane") else None
    waits = [other, held] if other == "blocked" else [held, lacking, other]
    return Made(task_id, assignee, priority, list(filter(None, waits)), hold == "root")


def expected_start(tasks, limits):
    """The ids that one tick starts, and the limits that keep each other free task waiting."""
    started, reached = [], {}
    for task in sorted((task for task in tasks if not task.waits), key=lambda task: -task.priority):
        if not limits_reached(task, started, limits):
            started.append(task)
    for task in tasks:
        reached[task.id] = limits_reached(task, started, limits)
    return [task.id for task in started], reached


def limits_reached(task, started, limits):
    used = dict.fromkeys(LIMITS, len(started))
    used["max_in_progress_per_profile"] = Counter(one.assignee for one in started)[task.assignee]
    return [LIMITS[name] for name, most in limits.items() if used[name] >= most]


def waits_of(triago, task_id):
    return [wait for wait in triago.show(task_id)["waits"] if wait["kind"] != "no_dispatcher"]


def configure(home, limits):
    (home / "config.yaml").write_text(json.dumps({"kanban": {"auto_decompose": False} | limits}))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_task_starts_exactly_when_it_has_no_wait(triago, crew, api, home, seed):
    chance = random.Random(seed)
    (home / "sessions").mkdir()
    for name in PROFILES:
        crew.hire(SLEEPS, name)
    limits = {name: chance.randint(1, 3) for name in LIMITS if name == "max_spawn" or chance.random() < 0.6}
    configure(home, limits)
    tasks = [make_task(triago, chance, priority) for priority in chance.sample(range(1, 100), 14)]

    started, reached = expected_start(tasks, limits)
    assert crew.started() == started
    assert crew.started() == []

    left = [task for task in tasks if task.id not in started]
    hermes_sees = dict(triago.sql("SELECT id, status FROM tasks"))
    for task in left:
        kinds = [wait["kind"] for wait in waits_of(triago, task.id)]
        assert [kind for kind in kinds if kind not in LIMITS.values()] == task.waits
        if not task.waits:
            assert kinds == reached[task.id] != []
        assert [wait["kind"] for wait in api.get(f"/tasks/{task.id}")["waits"]][: len(kinds)] == kinds
        if not {"blocked", "other_status"} & set(task.waits):
            assert (hermes_sees[task.id] == "scheduled") == bool(HIDDEN_FROM_HERMES & set(task.waits))
    needy = {task.id for task in left if task.waits and task.waits[0] in IN_NEEDS_YOU}
    assert {item["id"] for item in api.get("/inbox")} == needy
    assert needy <= {line["task_id"] for line in triago("status", "--json").json["needs_you"]}

    configure(home, {"max_spawn": 100})
    for task in left:
        for _ in range(5):
            for wait in waits_of(triago, task.id)[:1]:
                end(triago, crew, task, wait)
    crew.hire(SLEEPS, "writer")
    assert {task.id for task in left} == set(crew.started("--dry-run"))
    assert [waits_of(triago, task.id) for task in left] == [[]] * len(left)


def end(triago, crew, task, wait):
    if wait["kind"] == "prerequisites":
        triago("complete", *triago.show(task.id)["parents"])
    elif wait["kind"] == "no_lane":
        crew.hire(SLEEPS, "writer")
    else:
        assert wait["card_id"] is None or task.is_held_by_root
        triago(*shlex.split(wait["remedies"][0].replace("PROFILE", "backend"))[1:])


def test_a_card_is_planned_exactly_when_it_has_no_wait(triago, crew, model, api, home):
    (home / "config.yaml").write_text((home / "config.yaml").read_text() + "kanban: {auto_decompose_per_tick: 20}\n")
    cards = {"backing_off": triago.card()}
    model.says(error(400, "no"))
    crew.later(0)
    cards |= {kind: triago.card(kind) for kind in ("proposal", "questions", "held", "stopped")}
    model.says(PLAN, {"rationale": "Unclear.", "tasks": [], "questions": ["Which format?"]}, PLAN)
    triago("decompose", cards["proposal"], "--preview")
    triago("decompose", cards["questions"], status=1)
    triago("hold", cards["held"]), triago("stop", cards["stopped"])
    cards["editing"], free = api.create(triage=True), triago.card("Free")
    api.post(f"/tasks/{cards['editing']}/grace")

    assert {kind: waits_of(triago, card)[0]["kind"] for kind, card in cards.items()} == {kind: kind for kind in cards}
    assert waits_of(triago, free) == []
    assert crew.later(0).auto.started == (free,)
    timed = [cards[kind] for kind in cards if waits_of(triago, cards[kind])[0]["ended_by"] == "time"]
    assert set(crew.later(600).auto.started) == set(timed) == {cards["backing_off"], cards["editing"]}


def test_a_worker_that_died_with_no_daemon_is_not_shown_as_working(triago, crew):
    crew.hire("exit 3")
    task = triago.create("Work", "--assignee", "backend")
    triago("dispatch")
    (wait,) = until(lambda: triago.show(task)["waits"])
    assert (wait["kind"], wait["remedies"][0]) == ("worker_ended", "triago dispatch")
    assert "its worker has exited" in triago("status", "--json").json["running"][0]["detail"]
    assert triago("dispatch", "--json").json["crashed"] == [task]


def test_status_says_what_keeps_every_card_waiting(triago, crew, daemon):
    triago("config", "set", "kanban.max_spawn", "0")
    crew.hire(SLEEPS), crew.task(), triago.card()
    daemon()
    until(lambda: len(triago("status", "--json").json["notices"]) == 2)
    model, workers = triago("status", "--json").json["notices"]
    assert ("config set model" in model, "config set kanban.max_spawn N" in workers) == (True, True)


def test_work_that_awaits_review_has_a_diff(triago, crew, repository):
    crew.hire("echo vermilion > colour; triago block 'review-required: see colour'")
    task = crew.task("--workspace", f"worktree:{repository}")
    crew.run()
    assert waits_of(triago, task)[0]["remedies"][0] == f"triago diff {task}"
    assert "+vermilion" in triago("diff", task).out


def test_the_remedy_for_a_review_accepts_the_work(triago):
    task = triago.create("Work", "--assignee", "backend")
    triago("claim", task), triago("block", task, "review-required: see api.py")
    _, accept, send_back = waits_of(triago, task)[0]["remedies"]
    assert send_back == f"triago request-changes {task} WORDS"
    triago(*shlex.split(accept)[1:])
    assert triago.status(task) == "done"


def test_no_remedy_would_replace_a_waiting_proposal(triago, team, model):
    model.says(PLAN)
    triago("decompose", card := triago.card(), "--preview")
    remedies = [remedy.split()[1] for wait in triago.show(card)["waits"] for remedy in wait["remedies"]]
    assert remedies == ["show", "approve", "reject", "daemon"]


def test_a_changed_setting_ends_the_planners_notice(triago, crew, model):
    triago("config", "set", "kanban.auto_decompose", "false")
    card = triago.card()
    triago("dispatch")
    assert [wait["kind"] for wait in waits_of(triago, card)] == ["no_planner"]
    triago("config", "set", "kanban.auto_decompose", "true")
    assert waits_of(triago, card) == []


def test_a_plan_shows_a_stopped_subtask_as_stopped(triago, model):
    outcome = triago("plan", "Build", "--json").json
    root, first = outcome["task_id"], outcome["child_ids"][0]
    triago("stop", first)
    for verb in ("show", "graph"):
        (line,) = [line for line in triago(verb, root).out.splitlines() if f"{first}  " in line]
        assert line.endswith("stopped]")
    triago("hold", root)
    assert [line for line in triago("graph", root).out.splitlines() if f"{root}  " in line][-1].endswith("held]")


def test_tasks_beyond_the_look_ahead_have_their_queues_wait(triago, crew, board):
    with board.write() as store:
        ids = [create(store, NewTask(f"Task {number}", assignee="writer")).id for number in range(52)]
    assert len(crew.dispatch()["skipped_nonspawnable"]) == 50
    assert [wait["kind"] for wait in waits_of(triago, ids[-1])] == ["no_lane"]


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"x', b"\xff"])
def test_a_damaged_record_of_findings_is_written_again(triago, crew, home, damage):
    task = crew.task(assignee="writer")
    crew.dispatch()
    (file,) = home.rglob("findings-*.json")
    file.write_bytes(damage)
    waits_of(triago, task), crew.dispatch()
    assert [wait["kind"] for wait in waits_of(triago, task)] == ["no_lane"]


@pytest.mark.slow
def test_the_holds_of_the_last_release_keep_their_reasons(triago, team, tmp_path):
    (tmp_path / "release").mkdir()
    old = Released(unpack_release(tmp_path / "release", FORMAT_7), tmp_path)
    old("profile", "set", "backend", "--command", "true")
    stopped, spent = old.create(), "t_9f2a"
    # Another program's id may have any length.
    triago.sql(
        "INSERT INTO tasks (id, title, status, created_at, assignee) VALUES (?, 'A', 'ready', 1, 'backend')", spent
    )
    old("edit", spent, "--budget", "1")
    old("stop", stopped, "--reason", "Wrong repository")
    columns = "run_id, task_id, profile, lane, created_at, usd, billing"
    triago.sql(f"INSERT INTO triago_usage ({columns}) VALUES (99, ?, 'backend', 'command', 0, 2, 'billed')", spent)
    old("dispatch")

    for _ in ("read as it is", "migrated"):
        (stop,), (budget,) = waits_of(triago, stopped), waits_of(triago, spent)
        assert (stop["kind"], "Wrong repository" in stop["detail"]) == ("stopped", True)
        assert (budget["kind"], budget["remedies"]) == ("budget", [f"triago edit {spent} --budget USD"])
        assert "triago" not in budget["detail"]
        triago.create()
    triago("edit", spent, "--budget", "5")
    assert waits_of(triago, spent) == []
