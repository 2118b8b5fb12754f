"""Claude Code, Codex and Hermes as models, with a fake program that prints what the real ones do."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.agents.recorded import records_of
from tests.conftest import KEY
from tests.support.replies import PLAN, SPEC, plan, task
from tests.support.workers import is_alive, until

FAKE = Path(__file__).parents[1] / "support/fake_agent.py"
AGENTS = ["claude", "codex", "hermes"]


def claude(reply, *, key="none", limits=({"isUsingOverage": False},), **result):
    usage = {"input_tokens": 100, "output_tokens": 20}
    return [
        {"type": "system", "subtype": "init", "apiKeySource": key},
        *({"type": "rate_limit_event", "rate_limit_info": limit} for limit in limits),
        {"type": "result", "structured_output": reply, "usage": usage, "total_cost_usd": 25} | result,
    ]


def codex(reply):
    return [
        {"type": "item.completed", "item": {"type": "agent_message", "text": json.dumps(reply)}},
        {"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 20}},
    ]


def hermes(reply, provider="openai-codex", model="m"):
    told = {"provider": provider, "model": model, "text": json.dumps(reply), "finish_reason": "stop"}
    return [{"triago_answer": told | {"usage": {"prompt_tokens": 100, "completion_tokens": 20}}}]


SAYS = {"claude": claude, "codex": codex, "hermes": hermes}


class Programs:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name in AGENTS:
            (folder / name).write_text(
                f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", str(FAKE), str(folder)])} "$@"'
            )
            (folder / name).chmod(0o755)
        self.say("not expected")

    def say(self, *replies, login="Logged in using ChatGPT"):
        (self.folder / "script.json").write_text(json.dumps({"replies": replies, "login": login}))

    @property
    def runs(self):
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("run-*"))]


@pytest.fixture
def programs(team, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CODEX_HOME", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path / 'programs'}:{os.defpath}")
    return Programs(tmp_path / "programs")


@pytest.fixture
def attached(triago, programs, request):
    if request.config.getoption("--postgres"):
        pytest.skip("Hermes shares only SQLite boards")
    triago("attach")
    for path in programs.folder.glob("run-*"):
        path.unlink()
    return programs


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.one_quick_case
def test_a_plan_is_checked_repaired_and_recorded_and_a_subscription_is_not_billed(triago, attached, agent):
    attached.say(SAYS[agent](plan(task("api", needs=["nowhere"]))), SAYS[agent](PLAN))
    card = triago.card("Zanzibar")
    assert len(triago("decompose", card, "--model", f"{agent}:chosen", "--json").json["child_ids"]) == 3
    first, repair = attached.runs
    assert "chosen" in json.dumps([first["args"], first["stdin"]])
    assert all(words in repair["stdin"] for words in ("Zanzibar", "nowhere", "could not be used"))
    assert (first["files"], Path(first["cwd"]).parent.exists()) == ([], False)
    recorded = [(call["model"], call["outcome"], call["input_tokens"]) for call in triago.show(card)["calls"]]
    assert recorded == [(f"{agent}:chosen", "invalid", 100), (f"{agent}:chosen", "ok", 100)]
    cost = triago("cost", "--json").json
    assert (cost["cost_usd"], cost["today"]["spent_usd"], cost["today"]["problem"]) == (0, 0, None)


@pytest.mark.parametrize(
    ("model", "reply", "login", "is_billed"),
    [
        ("claude", claude(PLAN, key="apiKeyHelper", limits=()), "", True),
        ("claude", claude(PLAN, limits=[{"isUsingOverage": True}]), "", True),
        ("claude", claude(PLAN, limits=(), modelUsage={"m": {"provider": "bedrock"}}), "", True),
        ("claude:claude-sonnet-4-5", claude(PLAN, limits=()), "", False),
        ("codex:gpt-6-luna", codex(PLAN), "API key configured - ***", True),
        ("codex:gpt-6-luna", codex(PLAN), "Logged in using workload identity", False),
        ("hermes", hermes(PLAN, "bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"), "", True),
        ("hermes", hermes(PLAN, "vertex", "google/gemini-2.5-pro"), "", True),
        ("hermes", hermes(PLAN, "nous", "gpt-6-luna"), "", False),
    ],
)
@pytest.mark.one_quick_case
def test_a_billed_call_counts_and_an_unknown_one_stays_unknown(triago, attached, model, reply, login, is_billed):
    attached.say(reply, login=login)
    triago("decompose", triago.card(), "--model", model)
    spent = triago("cost", "--json").json["today"]["spent_usd"]
    assert spent > 0 if is_billed else spent is None


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.one_quick_case
def test_no_key_reaches_the_program_unasked(triago, attached, team, monkeypatch, agent):
    (team / ".env").write_text(f"OPENROUTER_API_KEY={KEY}\n")
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.test")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "login")
    attached.say(SAYS[agent](PLAN))
    with monkeypatch.context() as shell:
        if agent == "claude":
            assert "elsewhere" in triago("decompose", triago.card(), "--model", agent, status=1).err
            shell.delenv("ANTHROPIC_BASE_URL")
        triago("decompose", triago.card(), "--model", agent)
    (run,) = attached.runs
    assert KEY not in json.dumps(run)
    assert "ANTHROPIC_BASE_URL" not in run["env"]
    assert ("CLAUDE_CODE_OAUTH_TOKEN" in run["env"]) == (agent != "codex")

    triago("config", "set", "auxiliary.kanban_decomposer", f"{{model: {agent}, key_env: ANTHROPIC_API_KEY}}")
    triago("decompose", triago.card())
    asked = attached.runs[1]["env"]
    assert [name for name in asked if asked[name] == KEY] == ["ANTHROPIC_API_KEY"]
    assert asked["ANTHROPIC_BASE_URL"] == "https://gateway.test"


@pytest.mark.parametrize(
    ("agent", "reply", "outcome", "words"),
    [
        (
            "claude",
            claude(None, is_error=True, result="Not logged in · Please run /login"),
            "auth",
            "claude auth login",
        ),
        (
            "claude",
            claude(None, is_error=True, api_error_status=429, result="You've hit your weekly limit · resets 3am"),
            "billing",
            "resets 3am",
        ),
        ("claude", "error: unknown option '--safe-mode'", "error", "unknown option"),
        (
            "codex",
            [{"type": "turn.failed", "error": {"message": "You've hit your usage limit."}}],
            "billing",
            "usage limit",
        ),
        (
            "codex",
            [{"type": "turn.failed", "error": {"message": "unexpected status 401 Unauthorized"}}],
            "auth",
            "codex login",
        ),
        ("codex", records_of("codex-spend-cap"), "billing", "spend cap"),
        ("codex", records_of("codex-no-plan"), "billing", "upgrade to Plus"),
        ("claude", records_of("claude-lapsed"), "billing", "plan has ended"),
        ("codex", [{"type": "item.completed"}, {"type": "turn.completed"}], "error", "not understood"),
        (
            "hermes",
            [{"triago_answer": {"error": '{"message": "No such model"}', "status": 404}}],
            "no_model",
            "No such",
        ),
    ],
)
@pytest.mark.one_quick_case
def test_a_failure_has_the_programs_own_words_and_is_not_retried(triago, attached, agent, reply, outcome, words):
    attached.say(reply)
    assert words in triago("decompose", triago.card(), "--model", agent, status=1).err
    assert triago.outcomes() == [outcome]


def assert_left_nothing(programs):
    until(lambda: not any(is_alive(pid) for run in programs.runs for pid in run["pids"]))
    assert not any(Path(run["cwd"]).exists() for run in programs.runs)


def test_the_deadline_kills_the_program_and_its_children(triago, programs):
    programs.say("hang")
    triago("config", "set", "model", "claude:opus")
    triago("config", "set", "model.timeout", "2")
    assert "(claude:opus): no answer came within the timeout of 2 s" in triago("decompose", triago.card(), status=1).err
    assert len(programs.runs) == 1
    assert_left_nothing(programs)


@pytest.mark.parametrize("cards", [1, 6])
@pytest.mark.one_quick_case
def test_ctrl_c_kills_every_program_and_starts_no_more(triago, programs, cards):
    programs.say("hang")
    for number in range(cards):
        triago.card(f"Card {number}")
    default_sigint = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with triago.start("decompose", "--all", "--model", "claude", **default_sigint) as command:
        until(lambda: len(programs.runs) == min(cards, 4))
        command.send_signal(signal.SIGINT)
        assert command.wait(30) == 130
    assert_left_nothing(programs)
    assert len(programs.runs) == min(cards, 4)


@pytest.mark.parametrize(
    "written", ["codex:chosen", "{provider: codex, model: chosen}", "{provider: claude, model: chosen}"]
)
def test_a_slot_can_name_an_agent(triago, programs, written):
    programs.say((codex if "codex" in written else claude)(SPEC))
    triago("config", "set", "auxiliary.triage_specifier", written)
    triago("specify", triago.card())
    assert "--model=chosen" in programs.runs[0]["args"]


def test_init_makes_the_agent_the_planner_under_a_key_that_hermes_ignores(triago, programs, team):
    assert "Planner: claude, through its own sign-in" in triago("init", "--agent", "claude").out
    assert (team / "config.yaml").read_text().split() == ["kanban:", "default_planner:", "claude"]
    assert programs.runs == []
    programs.say(claude(PLAN))
    card = triago.card()
    triago.sql("DELETE FROM triago_graces")
    triago("config", "set", "kanban.max_spawn", "0")
    triago("dispatch")
    assert [call["model"] for call in triago.show(card)["calls"]] == ["claude"]
    triago("config", "set", "model", "ollama:m")
    assert "ollama:m (the main model)" in triago("doctor", "--offline", status=None).out


def test_init_leaves_a_model_that_is_set(triago, programs, team, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert "Planner: openai:" in triago("init", "--agent", "claude").out
    assert not (team / "config.yaml").exists()
    (team / "config.yaml").write_text(hermess := "model: {provider: nous, default: m}\n")
    assert "triago attach" in triago("init", "--agent", "codex").out
    assert (team / "config.yaml").read_text() == hermess


def test_logins_are_offered_and_not_used(triago, programs, monkeypatch):
    monkeypatch.setattr("orchestrator.llm.embedded.find_spec", lambda _: None)
    (programs.folder / "claude").unlink()
    offer = "(codex or hermes): triago config set kanban.default_planner codex"
    assert offer in triago("decompose", triago.card(), status=1).err
    findings = triago("doctor", "--json", status=1).json["findings"]
    assert any(offer in finding["text"] for finding in findings if finding["area"] == "models")
    assert programs.runs == []


@pytest.mark.parametrize(
    ("provider", "given"),
    [(name, name) for name in ("nous", "openai-codex", "copilot", "bedrock", "vertex", "anthropic", "stepfun")]
    + [("codex", "openai-codex")],
)
@pytest.mark.one_quick_case
def test_after_attach_hermess_own_providers_need_no_setup(triago, attached, team, provider, given):
    with (team / "config.yaml").open("a") as config:
        config.write(f"model: {{provider: {provider}, default: big}}\n")
    (team / ".env").write_text("ANTHROPIC_TOKEN=sk-ant-oat01-login\n")
    attached.say(hermes(PLAN))
    triago("decompose", triago.card())
    question = json.loads(attached.runs[0]["stdin"])
    assert (question["provider"], question["model"]) == (given, "big")
    assert '"additionalProperties": false' in question["messages"][0]["content"]


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        ("model: codex", "`codex`, which is not on PATH"),
        ("auxiliary: {kanban_decomposer: hermes}", "triago attach"),
        ("model: hermes", "Hermes reads `model` too"),
        ("model: {default: claude, extra_body: {a: 1}}", "claude cannot be given extra_body"),
        ("kanban: {default_planner: opencode}", "must be one of claude, codex, hermes"),
    ],
)
def test_a_choice_that_cannot_work_says_why(triago, programs, team, yaml, words):
    (programs.folder / "codex").unlink()
    card = triago.card()
    (team / "config.yaml").write_text(yaml)
    assert words in triago("decompose", card, status=1).err
