"""What a worker inherits, and what is masked in its output and its reports."""

import json
import shlex
import sys

import pytest

from orchestrator.board.completion import Report
from orchestrator.domain.task import Actor
from orchestrator.operations.completing import complete_before_hermes
from tests.support.workers import COMPLETES

SECRET = "tr0ub4dor-and-3"
AWS = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}
GATEWAY = {"ANTHROPIC_BASE_URL": "https://gateway.example", "ANTHROPIC_AUTH_TOKEN": "token"}
GIT = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": "X-Team: shop"}
GIT_WITH_TOKEN = GIT | {"GIT_CONFIG_VALUE_0": f"Authorization: Bearer {SECRET}"}


@pytest.fixture
def export(monkeypatch):
    for name in ("AWS_PROFILE", *AWS, *GIT):
        monkeypatch.delenv(name, raising=False)
    return lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.fixture
def received(crew, export, tmp_path):
    """Which of some exported variables reach a worker. Its check must get the same ones."""

    def run(variables):
        export(variables)
        crew.hire(f"env > {tmp_path}/worker; {COMPLETES}")
        crew.task("--check", f"env > {tmp_path}/check")
        crew.run()
        worker, check = (
            {line.partition("=")[0] for line in (tmp_path / name).read_text().splitlines()} & variables.keys()
            for name in ("worker", "check")
        )
        assert worker == check
        return worker

    return run


def test_secrets_are_withheld_by_name_and_by_value(received):
    secret = {"DB_PASS": SECRET, "COPY": f"-p{SECRET}", "MYSQL_PWD": "x", "CACHE": "redis://:abc@cache"}
    needed = {"SSH_AUTH_SOCK": "/tmp/agent", "HTTPS_PROXY": "http://me:proxy-pw-1@proxy", "MAX_THINKING_TOKENS": "9"}
    assert received(secret | needed | GIT | {"PASS": "1"}) == {*needed, *GIT}


def test_a_group_is_withheld_whole(received):
    certificate = {"CLAUDE_CODE_CLIENT_CERT": "/c.pem", "CLAUDE_CODE_CLIENT_KEY": "/k.pem"}
    assert received(AWS | GATEWAY | GIT_WITH_TOKEN | certificate) == set()


def test_naming_one_variable_passes_its_group(triago, received):
    triago("profile", "set", "backend", "--env-passthrough", "AWS_ACCESS_KEY_ID,GIT_CONFIG_COUNT")
    assert received(AWS | GATEWAY | GIT_WITH_TOKEN) == {*AWS, *GIT}


def test_a_worker_with_its_own_login_keeps_the_settings_for_it(received, home):
    (home / "profiles/backend/.env").write_text("ANTHROPIC_API_KEY=own\n")
    got = received(AWS | GATEWAY | {"AWS_PROFILE": "work"})
    assert got == {"ANTHROPIC_BASE_URL", "CLAUDE_CODE_USE_BEDROCK", "AWS_PROFILE"}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("group", [AWS, GATEWAY])
@pytest.mark.one_quick_case
def test_claude_is_not_sent_to_another_provider(triago, crew, export, group, tmp_path, monkeypatch):
    (tmp_path / "claude").write_text("#!/bin/sh\n"), (tmp_path / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    export(group), triago("profile", "set", "backend", "--agent", "claude")
    task, switch = crew.task(), next(iter(group))
    assert crew.started() == []
    assert f"--env-passthrough {switch}" in triago.show(task)["not_running"]
    triago("profile", "set", "backend", "--env-passthrough", switch)
    assert crew.started() == [task]


def test_only_a_person_sets_what_is_passed_and_only_by_name(triago, team, monkeypatch):
    flag = ("profile", "set", "backend", "--json", "--env-passthrough")
    assert triago(*flag, "A, B", "--env-passthrough", "C").json["env_passthrough"] == ["A", "B", "C"]
    assert SECRET not in triago(*flag, f"DB_PASS={SECRET}", status=1).err
    assert "never passed" in triago(*flag, "TRIAGO_DATABASE_URL", status=1).err
    assert triago(*flag, "").json["env_passthrough"] == []
    (team / "profiles/backend/profile.yaml").write_text("env_passthrough: {DB_PASS: x}\n")
    assert "takes whole names" in triago("profile", "show", "backend").out
    monkeypatch.setenv("HERMES_KANBAN_TASK", "t_1")
    assert "Only a person" in triago(*flag, "DB_PASS", status=1).err


def test_doctor_names_what_is_withheld_and_shows_no_value(triago, team, export):
    export(GATEWAY | {"DB_PASS": SECRET})
    triago("profile", "set", "backend", "--env-passthrough", "DB_PASS,NOT_SET")
    said = " ".join(triago("doctor", "--offline", status=None).out.split())
    for words in (
        "backend is passed DB_PASS",
        "asks for NOT_SET",
        "with them: ANTHROPIC_BASE_URL",
        "--env-passthrough",
    ):
        assert words in said
    assert SECRET not in said


def test_nothing_that_a_worker_prints_or_reports_keeps_a_secret(triago, crew, home, export):
    export({"DB_PASS": SECRET, "PASS": "1"})
    triago("profile", "set", "backend", "--env-passthrough", "DB_PASS,PASS")
    crew.hire(
        """set -e; say="1 $DB_PASS"; printf "1 tr0ub4"; triago heartbeat --note "$say" > /dev/null; echo dor-and-3
        triago comment $HERMES_KANBAN_TASK "$say"; triago edit $HERMES_KANBAN_TASK --title "$say"
        triago create "$say" --body "$say" --tag "$DB_PASS" --hold
        triago complete --summary "$say" --result "$say" --metadata "{\\"in\\": [{\\"$DB_PASS\\": \\"$say\\"}]}"
        """
    )
    crew.hire(f'triago block "1 {SECRET}"', "frontend")
    (home / ".env").write_text(f"DB_PASS={SECRET}\n")
    task, blocked = crew.task(), crew.task(assignee="frontend")
    crew.run()
    log, shown = triago("log", task).out, triago.show(task)
    assert (shown["task"]["status"], shown["latest_summary"]) == ("done", "1 [DB_PASS]"), log
    assert (log.startswith("1 [DB_PASS]\n"), triago.events(blocked, "blocked")[0]["reason"]) == (True, "1 [DB_PASS]")
    assert "tr0ub4" not in log + triago("export", "-").out


def test_a_tool_that_lacks_the_workers_environment_still_masks_and_passes(triago, crew, export):
    export({"DB_PASS": SECRET})
    triago("profile", "set", "backend", "--env-passthrough", "DB_PASS")
    crew.hire('env -u DB_PASS triago complete --summary "$DB_PASS"')
    task = crew.task("--check", 'test -n "$DB_PASS"')
    crew.run()
    assert (triago.status(task), triago.show(task)["latest_summary"]) == ("done", "[DB_PASS]")


def test_a_persons_words_are_kept(triago, export):
    export({"DB_PASS": SECRET})
    task = triago.create(SECRET)
    triago("complete", task, "--summary", SECRET)
    assert (triago.task(task)["title"], triago.show(task)["latest_summary"]) == (SECRET, SECRET)


def test_a_hermes_workers_report_is_taken_over_if_it_holds_a_secret(triago, board, export):
    export({"DB_PASS": SECRET})
    task = triago.create("x", "--assignee", "backend")
    triago("claim", task)
    worker = Actor("backend", task, "1")
    assert not complete_before_hermes(board, worker, task, Report(summary="plain"))
    assert complete_before_hermes(board, worker, task, Report(summary=SECRET))
    assert triago.show(task)["latest_summary"] == "[DB_PASS]"


def test_a_checks_output_is_masked_before_it_is_cut(triago, home, export, tmp_path):
    export({"DB_PASS": SECRET})
    (tmp_path / "print.py").write_text(f"print('first', {json.dumps(SECRET)} * 100_000, 'last'); exit(1)")
    check = shlex.join([sys.executable, "print.py"])
    said = triago("complete", triago.create("x", "--check", check, "--workspace", f"dir:{tmp_path}"), status=1).err
    assert all(words in said for words in ("first [DB_PASS]", " 893,012 bytes of output are left", "[DB_PASS] last"))
    assert not any(piece in said for piece in ("tr0", "nd-3"))
