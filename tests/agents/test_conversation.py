"""The real programs under the dispatcher, on a scripted model: a comment in mid-run, and the request for a report."""

import json
import os

import pytest

from tests.support.agent_model import ACP_COMPLETE, COMPLETE, Tokens, agent_model, point_agents_at
from tests.support.real_agents import isolate
from tests.support.workers import is_listening, until

pytestmark = pytest.mark.agents
WORDS = "Do not touch index.js"
OPENCODE_ACP = "acp:opencode acp"
SHELL = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd"), "gemini": ("run_shell_command", "command")}


@pytest.fixture
def user(tmp_path, monkeypatch):
    return isolate(monkeypatch, tmp_path / "user")


@pytest.fixture
def llm(name, triago, team, user, crew, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["AGENTS_UNDER_TEST"], prepend=os.pathsep)
    with agent_model() as model:
        model.tokens = Tokens(input=1000, cached=4000, output=200)
        variables = point_agents_at(model, user) | {"GOOGLE_GEMINI_BASE_URL": model.origin, "GEMINI_API_KEY": "key"}
        variables |= {"GEMINI_MODEL": "gemini-2.5-pro"}
        (team / "profiles/backend/.env").write_text("".join(f"{key}={value}\n" for key, value in variables.items()))
        triago("profile", "set", "backend", "--agent", name)
        yield model


def completes(name, summary="Done."):
    return (COMPLETE | ACP_COMPLETE)[name], {"summary": summary}


def shell(name, command):
    tool, argument = SHELL.get(name, ("bash", "command"))
    return tool, {argument: command}


def outcomes(triago, task):
    return [run["outcome"] for run in triago.show(task)["runs"]]


def asked_with(llm, words):
    return [words in json.dumps(turn) for turn in llm.turns]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_comment_reaches_the_model_in_mid_turn_and_no_report_gets_ahead_of_it(triago, crew, llm, name, user, board):
    task, settings = crew.task(), (user / ".codex/config.toml").read_text()
    answers = []

    def after_comment(words, call):
        """The comment comes while the model writes this call."""

        def answer():
            answers.append(triago("comment", task, words, "--json").json)
            return call

        return answer

    def once_on_record():
        until(lambda: triago.show(task)["comments"][-1]["deliveries"][0]["shown_at"])
        return shell(name, "ls")

    def once_listening():
        until(lambda: is_listening(board, task))
        return shell(name, "ls")

    llm.calls += [once_listening, after_comment(WORDS, shell(name, "ls")), once_on_record]
    llm.calls += [after_comment("Use tabs", completes(name, "Too soon.")), completes(name, "With tabs.")]
    crew.run(), crew.dispatch()
    log, shown = triago("log", task).out, triago.show(task)
    assert [(one["delivered"], one["arrives"]) for one in answers] == [(True, {task: "now"})] * 2
    assert asked_with(llm, WORDS) == [False] * 2 + [True] * 4, log
    assert asked_with(llm, "Use tabs") == [False] * 4 + [True] * 2
    assert [(run["outcome"], run["summary"]) for run in shown["runs"]] == [("completed", "With tabs.")]
    # Codex drops the reply that its model was writing, and asks again.
    refusals, replies = (1, 6) if name == "claude" else (0, 4)
    assert [event["kind"] for event in shown["events"]].count("report_returned") == refusals
    assert (f"< user: {WORDS}" in log, '{"type"' in log) == (True, False)
    assert (shown["usage"][0]["output_tokens"], (user / ".codex/config.toml").read_text()) == (200 * replies, settings)


@pytest.mark.parametrize(
    ("name", "args"), [("claude", ""), ("codex", ""), ("codex", "--color never"), ("opencode", ""), ("gemini", "")]
)
def test_a_silent_agent_is_asked_twice_in_one_conversation_and_every_turn_is_counted(triago, crew, llm, name, args):
    triago("profile", "set", "backend", f"--agent-args={args}")
    task = crew.task(title="Paint it vermilion")
    crew.run(), crew.dispatch()
    shown = triago.show(task)
    assert [json.dumps(turn).count("no accepted report") for turn in llm.turns] == [0, 1, 2], triago("log", task).out
    assert asked_with(llm, "Paint it vermilion") == [True] * 3
    assert (shown["task"]["status"], outcomes(triago, task)) == ("blocked", ["crashed"])
    assert "exited 0 without completing" in shown["runs"][0]["error"]
    (usage,) = shown["usage"]
    assert [usage[f"{kind}_tokens"] for kind in ("input", "cached", "output")] == [3000, 12000, 600]


@pytest.mark.parametrize("name", ["gemini", OPENCODE_ACP])
def test_an_acp_agent_hears_a_comment_and_a_failed_check_and_is_resumed(triago, crew, llm, name, user):
    if name != OPENCODE_ACP:
        triago("profile", "set", "backend", "--no-sandbox")
    (folder := user / "work").mkdir()
    (folder / "check").write_text('test -n "$1" && touch "$1"; test -e ok || { echo no file named ok; false; }')
    task = crew.task("--workspace", f"dir:{folder}", "--check", "sh check", title="Paint it vermilion")
    answers = []

    def comment():
        answers.append(triago("comment", task, WORDS, "--json").json["arrives"])
        return completes(name)

    llm.calls += [comment, completes(name), shell(name, "sh other; touch other"), shell(name, "sh check ok")]
    llm.calls += [completes(name, "Painted.")]
    crew.run(), crew.dispatch()
    log = triago("log", task).out
    assert (outcomes(triago, task), answers) == (["completed"], [{task: "next_report"}]), log
    assert (asked_with(llm, WORDS)[:2], asked_with(llm, "no file named ok")[1:3]) == ([False, True], [False, True])
    assert (folder / "other").exists() == (name == OPENCODE_ACP)
    assert ("> shell sh check ok" in log, "That is all." in log, '{"type"' in log) == (True, True, False), log

    triago("request-changes", task, "Make it ultramarine")
    if name == OPENCODE_ACP:
        triago("edit", task, "--model", "loopback/chosen")
    llm.turns.clear(), llm.calls.append(completes(name))
    crew.run(), crew.dispatch()
    first, second = triago.show(task)["usage"]
    assert (outcomes(triago, task), first["conversation"]) == (["completed"] * 2, second["conversation"])
    assert asked_with(llm, "sh check ok")[0] == asked_with(llm, "ultramarine")[0] is True
    assert triago("log", task).out.count("> shell sh check ok") == 1
    if name == OPENCODE_ACP:
        assert (llm.turns[0]["model"], second["model"]) == ("chosen", "loopback/chosen")
    else:
        assert (first["output_tokens"], second["output_tokens"], second["usd"] > 0) == (1200, 400, True)


@pytest.mark.parametrize("name", ["gemini"])
def test_gemini_is_confined_and_a_lost_conversation_or_login_costs_no_attempt(triago, crew, llm, name, user, team):
    (user / ".gemini").mkdir(), (user / "work").mkdir()
    task = crew.task("--max-retries", "1", "--workspace", f"dir:{user}/work")
    llm.calls += [shell(name, f"touch a.made {user}/b.made {user}/.gemini/c.made"), completes(name)]
    crew.run(), crew.dispatch(), triago("request-changes", task, "Again")
    assert [path.name for path in user.rglob("*.made")] == ["a.made"], triago("log", task).out
    (user / ".cache/.gemini").rename(user / "gone")
    crew.run(), (team / "profiles/backend/.env").write_text(""), crew.run(), crew.dispatch()
    assert outcomes(triago, task) == ["completed", "conversation_lost", "rate_limited"], triago("log", task).out


@pytest.mark.parametrize("name", ["codex"])
def test_codex_saves_neither_the_profiles_key_nor_trust_in_a_folder(triago, crew, llm, name, user, team, tmp_path):
    config = user / ".codex/config.toml"
    config.write_text(config.read_text().replace('env_key = "SCRIPTED_KEY"', "requires_openai_auth = true"))
    (team / "profiles/backend/.env").write_text("CODEX_API_KEY=the-profiles-own-key\n")
    first, second, settings = tmp_path / "first", tmp_path / "second", config.read_text()
    first.mkdir(), second.mkdir()
    # The first run is one of `codex exec`, as an earlier release's was.
    triago("profile", "set", "backend", "--agent-args=--color never")
    task = crew.task("--workspace", f"dir:{first}")
    llm.calls.append(completes(name))
    crew.run(), crew.dispatch()
    triago("profile", "set", "backend", "--agent-args=")
    triago("request-changes", task, "Elsewhere"), triago("edit", task, "--workspace", f"dir:{second}")
    llm.calls += [shell(name, "touch made"), completes(name)]
    crew.run(), crew.dispatch()
    assert (outcomes(triago, task), llm.authorization) == (["completed"] * 2, "Bearer the-profiles-own-key")
    assert ((second / "made").exists(), config.read_text()) == (True, settings)
    files = (path for path in user.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in files if b"the-profiles-own-key" in path.read_bytes()] == []
