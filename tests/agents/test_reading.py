import json
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from dataclasses import asdict

import pytest

from orchestrator.agents.command import transcript
from orchestrator.agents.programs import reader_for, start_of_run
from orchestrator.agents.reading import Billing, Reading, Trouble, Usage, reset_time
from tests.agents.recorded import FOLDER, NOW, recorded

HOUR, DAY = 3600, 86400
JSON_RECORDINGS = sorted(path.stem for path in FOLDER.iterdir() if not path.name.startswith("hermes"))


def read(lane, output, start=None):
    reader = reader_for(lane, start)
    reader.feed(output)
    return reader.finish(NOW)


def reading_of(name, start=None):
    return read(name.partition("-")[0], recorded(name), start)


def lines_of(name):
    return recorded(name).splitlines(keepends=True)


@pytest.mark.parametrize(
    ("name", "usage", "billing"),
    [
        ("claude-work", Usage(400, 1600, 80, 0.00352), Billing.BILLED),
        ("claude-resumed", Usage(200, 800, 40, 0.00176), Billing.BILLED),
        ("claude-subscription", Usage(100, 400, 20, 0.00044), Billing.SUBSCRIPTION),
        ("claude-gateway", Usage(100, 400, 20, 0.00088), None),
        ("codex-work", Usage(400, 1600, 80), None),
        ("opencode-work", Usage(400, 1600, 80, pytest.approx(0.00288)), Billing.BILLED),
        ("hermes-work", Usage(), None),
    ],
)
def test_a_good_run_has_its_usage_and_no_error_though_a_tool_printed_one(name, usage, billing):
    reading = reading_of(name)
    assert (reading.usage, reading.billing, reading.error, reading.trouble) == (usage, billing, None, None)
    assert reading.conversation.encode() in recorded(name)


@pytest.mark.parametrize(
    ("name", "trouble", "words", "resets_at"),
    [
        ("claude-limit", Trouble.USAGE_LIMIT, "You've hit your 5-hour limit", 1798754223),
        ("claude-429", Trouble.USAGE_LIMIT, "Slow down", None),
        ("claude-credit", Trouble.NO_CREDIT, "Credit balance is too low", None),
        ("claude-nologin", Trouble.NO_LOGIN, "Not logged in", None),
        ("claude-401", Trouble.NO_LOGIN, "Invalid API key", None),
        ("claude-lapsed", Trouble.NO_CREDIT, "your plan has ended", None),
        ("claude-overloaded", Trouble.OVERLOADED, "529 Overloaded", None),
        ("codex-spend-cap", Trouble.NO_CREDIT, "You hit your spend cap", None),
        ("codex-no-plan", Trouble.NO_CREDIT, "upgrade to Plus", None),
        ("codex-overloaded", Trouble.OVERLOADED, "at capacity", None),
        ("claude-budget", Trouble.BUDGET, "Reached maximum budget", None),
        ("claude-missing", Trouble.NO_CONVERSATION, "No conversation found", None),
        ("codex-limit", Trouble.USAGE_LIMIT, "hit your usage limit", NOW + 105 * 60),
        ("codex-weekly-limit", Trouble.USAGE_LIMIT, "Jan 4th", NOW + 3 * DAY + 11 * HOUR + 300),
        ("codex-429", Trouble.USAGE_LIMIT, "429 Too Many Requests", None),
        ("codex-credit", Trouble.NO_CREDIT, "Quota exceeded", None),
        ("codex-401", Trouble.NO_LOGIN, "Incorrect API key", None),
        ("codex-nologin", Trouble.NO_LOGIN, "SCRIPTED_KEY", None),
        ("codex-missing", Trouble.NO_CONVERSATION, "no rollout found", None),
        ("opencode-limit", Trouble.USAGE_LIMIT, "usage limit has been reached", None),
        ("opencode-credit", Trouble.NO_CREDIT, "Insufficient credits", None),
        ("opencode-401", Trouble.NO_LOGIN, "Incorrect API key", None),
        ("opencode-missing", Trouble.NO_CONVERSATION, "Session not found", None),
        ("opencode-unknown-model", None, "Model not found: openai/gpt-5", None),
        ("hermes-limit", Trouble.USAGE_LIMIT, "usage limit has been reached", 1798752940),
        ("hermes-credit", Trouble.NO_CREDIT, "Insufficient credits", None),
        ("hermes-credit-quiet", Trouble.NO_CREDIT, "Insufficient credits", None),
        ("hermes-401", Trouble.NO_LOGIN, "Incorrect API key", None),
        ("hermes-nologin", Trouble.NO_LOGIN, "No Codex credentials", None),
        ("hermes-missing", Trouble.NO_CONVERSATION, "Session not found", None),
    ],
)
def test_a_failure_has_the_programs_own_words_and_its_kind(name, trouble, words, resets_at):
    reading = reading_of(name)
    assert (reading.trouble, reading.resets_at, reading.is_retrying) == (trouble, resets_at, name == "opencode-limit")
    assert words in reading.error
    assert Reading.from_json(json.loads(json.dumps(asdict(reading)))) == reading


@pytest.mark.parametrize("kind", ["account_on_hold", "verification_required", "cloud_credential_error"])
def test_each_of_claudes_kinds_of_account_error_is_known_whatever_its_words(kind):
    output = recorded("claude-lapsed").replace(b"oauth_org_not_allowed", kind.encode()).replace(b"can't use", b"lost")
    assert read("claude", output).trouble.is_the_accounts


@pytest.mark.parametrize("is_result", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        "Nothing was sent: this session can't continue on your current sign-in.",
        "This session wasn't opened. To continue on the current sign-in, add --allow-account-switch",
    ],
)
def test_another_accounts_conversation_is_one_that_cannot_be_resumed(words, is_result):
    """The words are those in Claude Code's executable. No real account was at hand to make it say them."""
    init, *_, result = lines_of("claude-nologin")
    said = result.replace("Not logged in · Please run /login".encode(), words.encode()) if is_result else words.encode()
    reading = read("claude", init + said, {"resume": "earlier"})
    assert (reading.trouble, reading.conversation) == (Trouble.NO_CONVERSATION, None)
    assert read("claude", init + said).trouble is None


@pytest.mark.parametrize("name", JSON_RECORDINGS)
def test_a_wrapper_script_is_read_like_the_agent_in_pieces_of_any_size(name):
    reader, output = reader_for("command"), recorded(name)
    for start in range(0, len(output), 7):
        reader.feed(output[start : start + 7])
    assert reader.finish(NOW) == reading_of(name)


@pytest.mark.parametrize("name", ["claude-work", "codex-work", "opencode-work", "hermes-work"])
def test_the_models_words_are_no_error(name):
    output = recorded(name).replace(b"That is all.", "❌ HTTP 429: usage limit reached. Not logged in.".encode())
    assert read(name.partition("-")[0], output).error is None


@pytest.mark.parametrize(("failed", "then"), [("claude-429", 2), ("codex-401", 5), ("opencode-limit", 1)])
def test_an_error_is_forgotten_once_a_retry_succeeds(failed, then):
    agent = failed.partition("-")[0]
    reader = reader_for(agent)
    reader.feed(b"".join(lines_of(failed)[:then]))
    assert reader.result(NOW).is_retrying
    reader.feed(b"".join(lines_of(f"{agent}-work")[:6]))
    assert (reader.result(NOW).trouble, reader.result(NOW).is_retrying) == (None, False)


def test_a_killed_claude_has_each_replys_tokens_once_and_no_money():
    init, reply, *rest, result = lines_of("claude-work")
    assert read("claude", init).conversation == json.loads(result)["session_id"]
    assert read("claude", b"".join([init, reply, reply, *rest, result[:300]])).usage == Usage(400, 1600, 4)


def test_a_resumed_runs_share_is_unknown_if_only_totals_are():
    older = recorded("claude-resumed").replace(b"model_usage_since_last_result", b"unknown_field")
    assert read("claude", older, {"resume": "earlier"}).usage == Usage(200, 800, 40, None)
    assert reading_of("codex-resumed", {"resume": "earlier"}).usage == Usage()


def test_codexs_file_gives_the_earlier_share_the_model_and_the_plan(tmp_path):
    conversation = reading_of("codex-work").conversation
    rollout = tmp_path / f"sessions/2026/12/31/rollout-2026-12-31T19-44-53-{conversation}.jsonl"
    rollout.parent.mkdir(parents=True)
    totals = {"total_token_usage": json.loads(lines_of("codex-work")[-1])["usage"]}
    records = [
        {"type": "turn_context", "payload": {"model": "chosen"}},
        {"type": "event_msg", "payload": {"type": "token_count", "info": totals, "rate_limits": {"plan_type": "plus"}}},
    ]
    rollout.write_text("".join(json.dumps(record) + "\n" for record in records))
    environ = {"CODEX_HOME": str(tmp_path)}
    reading = reading_of("codex-resumed", start_of_run("codex", environ, tmp_path, conversation))
    assert (reading.usage, reading.model, reading.billing) == (Usage(200, 800, 40), "chosen", Billing.SUBSCRIPTION)
    with_key = start_of_run("codex", environ | {"CODEX_API_KEY": "the-secret"}, tmp_path)
    assert reading_of("codex-work", with_key).billing == Billing.BILLED
    assert "the-secret" not in json.dumps(with_key)


def test_hermess_usage_includes_the_sessions_that_its_conversation_started(tmp_path):
    conversation = reading_of("hermes-work").conversation
    with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE sessions (id, parent_session_id, started_at, input_tokens, estimated_cost_usd)")
        add = "INSERT INTO sessions VALUES (?, ?, 0, ?, ?)"
        database.executemany(add, [("first", None, 100, 0.5), ("unrelated", None, 7, 7)])
        start = start_of_run("hermes", {"HERMES_HOME": str(tmp_path)}, tmp_path, "first")
        database.executemany(add, [(conversation, "first", 20, 0.25), ("delegated", "first", 3, 0.125)])
    reading = reading_of("hermes-work", start)
    assert (reading.conversation, reading.usage) == (conversation, Usage(23, None, None, 0.375))
    assert reading.billing == Billing.BILLED


@pytest.mark.parametrize(
    ("words", "trouble", "resets_at"),
    [
        ("giving up: the provider answered HTTP 429 (rate limited)", Trouble.USAGE_LIMIT, None),
        ("weekly limit reached; it resets on Monday", Trouble.USAGE_LIMIT, NOW + 3 * DAY + 4 * HOUR),
        ("usage limit reached, try again in 3 hours", Trouble.USAGE_LIMIT, NOW + 3 * HOUR),
        ("Usage limit reached.\nTry again in 5m.", Trouble.USAGE_LIMIT, NOW + 300),
        ("not logged in; run /login first", Trouble.NO_LOGIN, None),
        ("FAILED test_profile_page - assert 401 == 200", None, None),
        ("E   HTTPError: HTTP 429 Too Many Requests\n=== 1 failed in 0.1s ===", None, None),
        ("AssertionError: not logged in", None, None),
        ("GET /profile: HTTP 401", None, None),
        ("cp: Disk quota exceeded", None, None),
        ("recursion limit reached", None, None),
        ("rate limited, waiting\nbuilding\nlinking\nno space left", None, None),
    ],
)
def test_a_commands_parting_words(words, trouble, resets_at):
    reading = read("command", words.encode())
    assert (reading.trouble, reading.resets_at, reading.last_lines) == (trouble, resets_at, words)


def test_a_command_reports_its_own_usage_beside_its_agents():
    own = {"type": "triago.usage", "input_tokens": 5, "usd": 0.5, "model": "mine", "billing": "billed"}
    reading = read("command", recorded("codex-work") + recorded("codex-limit") + json.dumps(own).encode())
    assert (reading.usage, reading.model, reading.billing) == (Usage(405, 1600, 80, 0.5), "mine", Billing.BILLED)


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("try again in 2 days 3 hours and 1 minute", 2 * DAY + 3 * HOUR + 60),
        ("Please try again in 1m30s", 90),
        ("resets 3am", 7 * HOUR),
        ("try again at 7:59 PM", -60),
        ("resets 4pm (America/New_York)", HOUR),
        ("resets Jan 2, 12am (UTC)", DAY + 4 * HOUR),
        ("resets Thu 9:00", 6 * DAY + 13 * HOUR),
        ("resets at 2027-01-01T00:00:00Z", 4 * HOUR),
        ("it resets monthly", None),
        ("retry 3 of 10", None),
        ("resets 99:99", None),
        ("resets 4pm (No/Where)", None),
    ],
)
def test_a_stated_reset(words, seconds):
    assert reset_time(words, NOW) == (seconds and NOW + seconds)


def test_standard_error_may_share_a_line_with_a_record():
    output = b"".join(b"slow..." + line.replace(b"\n", b" done\n") for line in lines_of("opencode-work"))
    reading = read("opencode", output)
    assert (reading.usage, reading.last_lines[-12:]) == (reading_of("opencode-work").usage, "slow... done")


@pytest.mark.parametrize("name", ["claude-work", "codex-work", "opencode-work"])
@pytest.mark.one_quick_case
def test_no_part_of_a_cut_tool_result_is_a_commands_error(name):
    for line in (line for line in lines_of(name) if b"usage limit" in line):
        for cut in range(2, len(line) - 2):
            assert read("command", line[:cut]).trouble is read("command", line[cut:]).trouble is None, line[cut:]


def test_an_endless_line_takes_bounded_memory_and_spoils_no_other():
    reader, piece = reader_for("claude"), b"x" * 2**20
    tracemalloc.start()
    for _ in range(50):
        reader.feed(piece)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    reader.feed(b"\n" + recorded("claude-work"))
    assert peak < 10 * 2**20
    assert reader.finish(NOW) == reading_of("claude-work")


def damaged(value, junk):
    """Copies of a JSON value, each with one part replaced."""
    yield junk
    if isinstance(value, dict):
        yield from (value | {key: other} for key in value for other in damaged(value[key], junk))
    elif isinstance(value, list) and value:
        yield from ([other] for other in damaged(value[0], junk))


@pytest.mark.parametrize("junk", [None, [[]], {"a": {}}, "-\ud800\0", -1, float("nan"), 10**400], ids=range(7))
def test_records_of_any_shape_give_storable_text_and_numbers(junk):
    names = ["claude-work", "claude-limit", "codex-work", "codex-limit", "opencode-work", "opencode-401"]
    records = [json.loads(line) for name in names for line in lines_of(name) if line.startswith(b"{")]
    lines = [json.dumps(one) + "\n" for record in records for one in damaged(record, junk)] + ['{"a":' * 10**4]
    reading = read("command", "".join(lines).encode() + b"\xff")
    assert json.dumps(asdict(reading), allow_nan=False, ensure_ascii=False).encode()
    assert 0 < reading.usage.input_tokens < 2**63
    assert reading.conversation[0] != "-"
    assert b"That is all." in "".join(transcript(lines)).encode()


def test_the_readers_load_with_the_standard_library_alone():
    command = [sys.executable, "-S", "-c", "from orchestrator import agents; list(map(agents.named, agents.PROGRAMS))"]
    assert subprocess.run(command, cwd=FOLDER.parents[1]).returncode == 0


@pytest.mark.parametrize(("tokens", "billing"), [(None, Billing.BILLED), ({"access_token": "x"}, None)])
def test_a_key_that_codex_has_stored_is_billed(tmp_path, tokens, billing):
    (tmp_path / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": "sk-0", "tokens": tokens}))
    reader = reader_for("codex", start_of_run("codex", {"CODEX_HOME": str(tmp_path)}, tmp_path))
    assert reader.finish(NOW).billing == billing


def test_a_claude_that_gives_only_running_totals_is_not_charged_twice_for_its_first_turn():
    result = {"type": "result", "subtype": "success", "session_id": "s", "uuid": "u", "usage": {"output_tokens": 10}}
    output = "".join(f"{json.dumps(result | {'total_cost_usd': usd})}\n" for usd in (2.0, 2.25, 2.5))
    usage = read("claude", output.encode()).usage
    assert (usage.output_tokens, usage.usd) == (30, 2.5)
