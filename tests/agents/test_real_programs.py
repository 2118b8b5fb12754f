"""The real programs under their presets, on a scripted model, with their output going to a reader."""

import json
import os
import shlex
import signal
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from orchestrator.agents import named
from orchestrator.agents.command import transcript
from orchestrator.agents.programs import Job, reader_for, start_of_run
from orchestrator.agents.reading import Billing, Trouble, Usage
from orchestrator.home import PYTHON
from orchestrator.processes import Command
from orchestrator.runs.environment import identity
from orchestrator.runs.launch import Handover
from tests.support.agent_model import COMPLETE, LAST_WORDS, HttpError, Tokens, agent_model, point_agents_at
from tests.support.real_agents import isolate
from tests.support.workers import until

CLAUDE, CODEX, OPENCODE = THREE = [pytest.param(name, marks=pytest.mark.agents) for name in COMPLETE]
HERMES = pytest.param("hermes", marks=pytest.mark.hermes)
FOUR = [*THREE, HERMES]
SHELL = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "opencode": ("bash", "command"),
    "hermes": ("terminal", "command"),
}


class Program:
    """Runs one agent, each time on a new task in the same folder."""

    def __init__(self, name, triago, board, model, user, folder):
        self.name, self.model, self.user, self.folder = name, model, user, folder
        self._triago, self._board = triago, board
        self.variables = point_agents_at(model, user)

    def shell(self, command):
        tool, argument = SHELL[self.name]
        return tool, {argument: command}

    def complete(self):
        return COMPLETE.get(self.name, "kanban_complete"), {"summary": "Done."}

    def run(self, *calls, brief="The first brief.", flags=(), args="", kill_when=lambda _: False, **inputs):
        self.task = self._triago.create("A task", "--assignee", "backend", "--workspace", f"dir:{self.folder}", *flags)
        self._triago("claim", self.task)
        with self._board.read() as store:
            task = store.tasks.get(self.task)
        (brief_file := self.user / "brief.md").write_text(brief)
        self.model.calls[:], self.model.turns[:] = calls, []
        of_run = identity(self._board, task, self.folder)
        environ = os.environ | self.variables | of_run
        run = [self._executable()], task.id, task.current_run_id, task.assignee, self.folder, brief_file
        job = Job(*run, [*PYTHON, "orchestrator", "mcp"], of_run, environ, 60, extra_args=shlex.split(args), **inputs)
        call = named(self.name).invocation(job)
        command = Command("worker", call.argv, self.folder, call.environment)
        if named(self.name).protocol:
            command = Handover(self.name, job, command, most_asks=0).driver(self._board)
        start = json.loads(json.dumps(start_of_run(self.name, environ, self.folder, inputs.get("resume"))))
        reader, log = reader_for(self.name, start), self.user / f"{self.task}.log"
        with log.open("wb") as output, log.open("rb") as written:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(
                command.argv, cwd=command.folder, env=command.variables, start_new_session=True, **streams
            )

            def is_over():
                reader.feed(written.read())
                return process.poll() is not None or kill_when(reader.result(time.time()))

            try:
                until(is_over, 180)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            reader.feed(written.read())
        self.transcript = "".join(transcript(log.read_text().splitlines(keepends=True)))
        return reader.finish(time.time())

    @property
    def is_done(self):
        return self._triago.status(self.task) == "done"

    @property
    def made(self):
        return {path.stem for path in self.folder.glob("*.made")}

    def configure_opencode(self, **settings):
        path = self.user / ".config/opencode/opencode.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))

    def _executable(self):
        is_hermes = self.name == "hermes"
        return os.environ["HERMES_UNDER_TEST"] if is_hermes else f"{os.environ['AGENTS_UNDER_TEST']}/{self.name}"


@pytest.fixture
def program(name, triago, team, board, tmp_path, monkeypatch):
    user = isolate(monkeypatch, tmp_path / "user")
    (folder := tmp_path / "workspace").mkdir()
    for script in ("lint", "unit", "other"):
        (folder / script).write_text(f'touch "{script}$MODE$1.made"\n')
    with agent_model() as model:
        model.tokens = Tokens(input=100, cached=400, output=20)
        settings = {"provider": "custom", "default": "scripted", "base_url": f"{model.origin}/v1", "api_key": "key"}
        (team / "profiles/backend/config.yaml").write_text(json.dumps({"model": settings}))
        yield Program(name, triago, board, model, user, folder)


def tokens_of(reading):
    return reading.usage.input_tokens, reading.usage.cached_tokens, reading.usage.output_tokens


def tokens_for(turns):
    return 100 * turns, 400 * turns, 20 * turns


@pytest.mark.parametrize("name", [CLAUDE, OPENCODE])
def test_it_runs_the_checks_and_no_other_command_and_goes_on_after_a_refusal(program, tmp_path):
    checks = [
        "sh lint && MODE=-fast sh unit 2>&1",
        """python3 -c 'open("quoted, too.made", "w"); print(2 * 3, {1})'""",
        "echo touch piped.made | sh",
    ]
    refused = [
        "sh other",
        "sh lint -1; sh other",
        "sh lint $(sh other)",
        "MODE=-else sh unit",
        "python3 -m venv v.made",
    ]
    write = ("Write", "file_path") if program.name == "claude" else ("write", "filePath")
    edits = [(write[0], {write[1]: str(where / "edit.made"), "content": "x"}) for where in (tmp_path, program.folder)]
    commands = map(program.shell, [*refused, *checks, "MODE=-fast sh unit -one"])
    program.run(*edits, *commands, program.complete(), checks=checks)
    assert program.made == {"edit", "lint", "unit-fast", "unit-fast-one", "quoted, too", "piped"}
    assert not (tmp_path / "edit.made").exists()
    assert program.is_done


@pytest.mark.parametrize("name", [CLAUDE, OPENCODE])
def test_with_no_check_it_runs_no_command(program):
    program.run(program.shell("sh other"), program.complete())
    assert (program.made, program.is_done) == (set(), True)


@pytest.mark.parametrize("name", [CLAUDE, OPENCODE])
def test_the_users_config_and_arguments_allow_more(program):
    (program.user / ".claude").mkdir()
    (program.user / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash(sh unit *)"]}}')
    program.configure_opencode(permission={"bash": {"sh unit *": "allow"}})
    calls = [program.shell(f"sh {script}") for script in ("lint", "unit", "other")]
    program.run(*calls, checks=["sh lint"])
    assert program.made == {"lint", "unit"}
    args = "--allowedTools 'Bash(sh other *)'" if program.name == "claude" else "--auto"
    program.run(program.shell("sh lint -again"), calls[-1], checks=["sh lint"], args=args)
    assert program.made == {"lint", "unit", "lint-again", "other"}


@pytest.mark.parametrize("name", [CODEX])
def test_codex_writes_outside_its_folder_only_to_uvs_cache_and_where_the_user_says(program):
    (chosen := program.user / "chosen").mkdir()
    with (program.user / ".codex/config.toml").open("a") as config:
        # The sandbox leaves /tmp open, and pytest's folders are there.
        config.write(f'[sandbox_workspace_write]\nexclude_slash_tmp = true\nwritable_roots = ["{chosen}"]\n')
    touch = program.shell("sh lint; cd; touch .cache/uv/x.made chosen/x.made x.made")
    escalate = ("exec_command", touch[1] | {"sandbox_permissions": "require_escalated", "justification": "Please."})

    def written():
        return {path.parent.name for path in program.user.rglob("x.made")}

    first = program.run(touch, escalate, program.complete(), checks=["sh lint"])
    assert (program.made, written(), program.is_done) == ({"lint"}, {"chosen"}, True)
    program.run(touch, checks=["uv run pytest"], resume=first.conversation)
    assert written() == {"chosen", "uv"}
    program.run(program.shell("sh unit"), program.complete(), args="-s read-only")
    assert (program.made, program.is_done) == ({"lint"}, True)


@pytest.mark.parametrize("name", THREE)
def test_a_check_may_outlast_the_programs_usual_limit_on_a_call(program):
    """Each program's usual limit is lowered to a second, so that the check need not take minutes."""
    program.variables["MCP_TOOL_TIMEOUT"] = "1000"
    program.configure_opencode(experimental={"mcp_timeout": 1000})
    with (program.user / ".codex/config.toml").open("a") as config:
        config.write('[mcp_servers.kanban]\ncommand = "true"\ntool_timeout_sec = 1\n')
    program.run(program.complete(), flags=["--check", "sleep 3"])
    assert program.is_done
    assert "  ! " not in program.transcript


@pytest.mark.parametrize("name", FOUR)
def test_a_resumed_run_has_the_old_words_and_its_own_brief_task_checks_and_usage(program):
    fails = program.shell("echo 'HTTP 429: usage limit reached, 401 Zanzibar'")
    first = program.run(fails, program.shell("sh lint"), program.complete(), checks=["echo", "sh lint"])
    assert (tokens_of(first), first.error, first.trouble) == (tokens_for(4), None, None)
    assert LAST_WORDS in program.transcript

    calls = program.shell("sh unit"), program.shell("sh lint -again"), program.complete()
    program.model.tokens = Tokens(input=50, cached=200, output=10)
    second = program.run(*calls, brief="The second brief.", checks=["sh unit"], resume=first.conversation)
    asked = json.dumps(program.model.turns[0])
    assert "Zanzibar" in asked
    assert "The second brief." in asked
    assert (second.conversation, tokens_of(second), program.is_done) == (first.conversation, tokens_for(2), True)
    if has_prices := program.name in ("claude", "opencode"):
        assert program.made == {"lint", "unit"}
        assert second.usage.usd == pytest.approx(first.usage.usd / 2)
    assert (bool(second.usage.usd), second.billing) == (has_prices, Billing.BILLED if has_prices else None)
    assert bool(second.model) == (program.name != "opencode")


@pytest.mark.parametrize("name", FOUR)
def test_a_killed_run_has_its_usage_so_far_and_can_be_resumed(program):
    is_asked, is_killed = threading.Event(), threading.Event()

    def hold():
        is_asked.set()
        is_killed.wait()
        return program.complete()

    def is_saved():
        # Claude Code writes its conversation a moment after it has gone on. Killed before that, it has none to resume.
        saved = program.user.glob(".claude/projects/*/*.jsonl")
        return program.name != "claude" or any(b'"tool_result"' in path.read_bytes() for path in saved)

    def has_worked(reading):
        return is_asked.is_set() and (reading.usage or program.name == "hermes") and is_saved()

    try:
        killed = program.run(program.shell("sh lint"), hold, checks=["sh lint"], kill_when=has_worked)
    finally:
        is_killed.set()
    assert tokens_of(killed)[:2] == (100, 400)
    resumed = program.run(program.complete(), resume=killed.conversation)
    assert (resumed.conversation, tokens_of(resumed), program.is_done) == (killed.conversation, tokens_for(2), True)


@pytest.mark.parametrize("name", FOUR)
def test_a_missing_conversation_is_recognised(program):
    gone = "ses_" + "1" * 26 if program.name == "opencode" else "11111111-1111-4111-8111-111111111111"
    reading = program.run(resume=gone)
    assert (reading.trouble, reading.conversation, program.model.turns) == (Trouble.NO_CONVERSATION, None, [])


@pytest.mark.parametrize("name", FOUR)
def test_a_usage_limit_is_recognised_with_its_reset(program):
    reset = (int(time.time()) // 60 + 120) * 60
    error = {"type": "usage_limit_reached", "message": "The usage limit has been reached", "resets_at": reset}
    limits = {"status": "rejected", "reset": str(reset), "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in limits.items()}
    program.model.error = HttpError(429, error, headers)
    program.variables |= {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "scripted-login"}
    reading = program.run(program.shell("sh lint"), kill_when=lambda so_far: so_far.trouble and so_far.is_retrying)
    waits = program.name == "opencode"
    assert (reading.trouble, reading.is_retrying) == (Trouble.USAGE_LIMIT, waits)
    assert (reading.resets_at, tokens_of(reading)) == (None if waits else reset, tokens_for(1))
    assert (reading.billing == Billing.SUBSCRIPTION) == (program.name == "claude")


@pytest.mark.parametrize("name", [CLAUDE])
def test_claude_stops_at_the_budget_of_this_run(program):
    calls = [program.shell("ls")] * 5
    first = program.run(*calls)
    stopped = program.run(*calls, resume=first.conversation, budget_usd=first.usage.usd / 4)
    assert (stopped.trouble, len(program.model.turns)) == (Trouble.BUDGET, 2)
    assert stopped.usage == Usage(*tokens_for(2), pytest.approx(first.usage.usd / 3))


@pytest.mark.parametrize("name", [CLAUDE])
def test_claude_after_a_change_from_a_key_to_a_login(program):
    first = program.run()
    program.variables |= {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "scripted-login"}
    second = program.run(resume=first.conversation)
    assert (first.billing, second.billing, second.error) == (Billing.BILLED, Billing.SUBSCRIPTION, None)
