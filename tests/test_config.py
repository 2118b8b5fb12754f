import re

import pytest

from tests.conftest import KEY
from tests.support.replies import error

HAND_WRITTEN = f"""\
# My settings
model:
    default: 'big'   # the good one
    api_key: {KEY}
toolsets:
    - web
    - files

kanban:
    # keep this small
    max_plan_tasks: 5
    theirs: off
"""


@pytest.fixture
def path(team):
    (team / "config.yaml").write_text(HAND_WRITTEN)
    return team / "config.yaml"


def test_set_changes_one_line_only(triago, path):
    path.chmod(0o640)
    triago("config", "set", "kanban.max_plan_tasks", "7")
    assert path.read_text() == HAND_WRITTEN.replace("tasks: 5", "tasks: 7")
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "text", ["# only a comment\n", "# a\n# ab\n", "# above\n---\n# below\na: 1\n", "a: 1\n# at the end\n"]
)
def test_no_comment_is_lost(triago, path, text):
    path.write_text(text)
    triago("config", "set", "kanban.max_plan_tasks", "7")
    assert [line for line in path.read_text().splitlines() if line in text] == text.splitlines()


def test_set_writes_through_a_link(triago, path, tmp_path):
    path.symlink_to(path.rename(tmp_path / "dotfiles.yaml"))
    triago("config", "set", "kanban.max_plan_tasks", "7")
    assert "tasks: 7" in (tmp_path / "dotfiles.yaml").read_text()


@pytest.mark.parametrize(
    ("key", "text", "stored"),
    [
        ("kanban.default_assignee", "007", "007"),
        ("kanban.default_assignee", "a: b # c", "a: b # c"),
        ("auxiliary.triage_specifier.timeout", "2.5", 2.5),
        ("auxiliary.triage_specifier.max_tokens", "900", 900),
        ("kanban.auto_decompose", "no", False),
        ("other.flag", "False", False),
    ],
)
def test_values_keep_their_type(triago, key, text, stored):
    triago("config", "set", key, text)
    assert triago("config", "get", key, "--json").json == stored


def test_a_shorthand_grows_into_a_section_with_its_provider(triago):
    triago("config", "set", "model", "ollama:qwen3:8b")
    triago("config", "set", "model.timeout", "9")
    assert triago("config", "get", "model", "--json").json == {
        "provider": "ollama",
        "default": "qwen3:8b",
        "timeout": 9,
    }


def test_set_changes_the_setting_that_is_in_force(triago, path, team):
    path.write_text("model: {provider: ollama, model: old}\n")
    (team / "active_profile").write_text("writer\n")
    (team / "profiles/writer/config.yaml").write_text("model: ''\n")
    triago("config", "set", "model.default", "new")
    triago("config", "set", "model.timeout", "7")
    assert re.search("ollama:new .* timeout 7 s", triago("doctor", "--offline").out)


def test_set_will_not_change_other_keys_through_an_anchor(triago, path):
    path.write_text("model: &m {default: big}\nauxiliary: {triage_specifier: *m}\n")
    assert "anchor" in triago("config", "set", "auxiliary.triage_specifier.model", "small", status=1).err


def test_get_hides_other_programs_keys_too(triago, path):
    path.write_text(f"model: {{key_env: {KEY}}}\nmcp: {{env: {{GH: hunter2}}, args: [--api-key, hunter2, --fast]}}\n")
    out = triago("config", "get", "mcp").out + triago("config", "get").out
    assert ("--fast" in out, "hunter2" in out, KEY in out) == (True, False, False)


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("kanban.max_plan_tasks", "many", "kanban.max_plan_tasks"),
        ("auxiliary.kanban_decomposer.timeout", "-1", "timeout"),
        ("model.timeout", "true", "must be a number"),
        ("model.max_tokens", "true", "must be a number"),
        ("kanban.max_spawn", "false", "must be a number"),
        ("kanban.daily_spend_usd", "true", "must be a number"),
        ("model", "other", "would drop its keys"),
        ("model", "{default: other}", "would drop its keys"),
        ("toolsets.web", "1", "holds a value"),
        ("a..b", "1", "not a key"),
    ],
)
def test_a_bad_set_changes_nothing(triago, path, key, text, cause):
    assert cause in triago("config", "set", key, text, status=1).err
    assert path.read_text() == HAND_WRITTEN


def test_get_gives_defaults_and_hides_keys(triago, path):
    assert triago("config", "get", "kanban.default_assignee").out == "\n"
    assert triago("config", "get", "model.default").out == "big\n"
    triago("config", "get", "no.such.key", status=1)
    triago("config", "set", "model.base_url", f"https://me:{KEY}@own.test/v1")
    assert all(KEY not in triago("config", "get", *key).out for key in ([], ["model"], ["model.api_key"]))


@pytest.mark.parametrize(
    "text",
    [
        f"model:\n  api_key: {KEY}\n   default: [x\n",
        f"model:\n  api_key: {KEY}\n  api_key: {KEY}2\n",
        f"model:\n\tapi_key: {KEY}\n",
        f"- {KEY}\n",
        "x: !!bool maybe\n",
    ],
)
def test_a_broken_config_gets_one_message_without_the_key(triago, path, text):
    card = triago.card()
    path.write_text(text)
    for words in (["config", "set", "a", "1"], ["config", "get"], ["decompose", card], ["specify", "--all"]):
        (line,) = triago(*words, status=1).err.splitlines()
        assert str(path) in line
        assert KEY not in line
    assert path.read_text() == text
    assert card in triago("list").out


def test_doctor_says_which_model_why_and_whether_it_answers(triago, model, scripted, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "deepseek-key")
    triago("config", "set", "auxiliary.triage_specifier.provider", "deepseek")
    scripted("https://api.deepseek.com/v1/chat/completions").says(error(401, "Bad key deepseek-key"))
    model.says({"description": "ready"})
    out = triago("doctor", status=1).out
    for expected in (
        "openai:gpt-6-luna (the main model)",
        "answers in",
        "deepseek:deepseek-flash (set by auxiliary.triage_specifier)",
        "Bad key [key]. Check DEEPSEEK_API_KEY in the environment",
        "routable: default, backend, frontend, reviewer, writer",
    ):
        assert expected in out
    assert KEY not in out
    assert triago.outcomes() == ["ok", "auth"]


def test_doctor_offline_sends_and_writes_nothing(triago, model, home):
    assert triago("doctor", "--offline", "--json").json["ok"]
    assert model.requests == []
    assert not (home / "kanban.db").exists()
