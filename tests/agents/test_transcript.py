import pytest

from orchestrator.agents.command import transcript
from tests.agents.recorded import recorded


def lines_of(name):
    return recorded(name).decode().splitlines(keepends=True)


def shown(lines):
    return "".join(transcript(lines)).splitlines()


def test_claudes_run_reads_as_calls_results_words_and_usage():
    heading, write, _, *rest = shown(lines_of("claude-work"))
    assert heading.startswith("[Claude Code, claude-opus-5-6, conversation ")
    assert [write, *rest] == [
        "> Write /project/t.sh",
        "> Bash sh t.sh",
        "  ! Exit code 1",
        "  ! HTTP 429: usage limit reached",
        "> Bash git init r",
        "  ! Permission for this tool use was denied.",
        "That is all.",
        "[used 400 input, 1,600 cached, 80 output tokens, $0.0035]",
    ]


@pytest.mark.parametrize(
    ("name", "call", "closing"),
    [
        ("codex-work", "> shell /bin/bash -lc 'echo ", "[the conversation has used 400 input, 1,600 cached, 80 output"),
        ("opencode-work", "> bash sh t.sh", "[used 400 input, 1,600 cached, 80 output tokens, $0.0029]"),
    ],
)
def test_so_do_the_others(name, call, closing):
    lines = shown(lines_of(name))
    assert lines[lines.index("  ! HTTP 429: usage limit reached") - 1].startswith(call)
    assert lines[-2] == "That is all."
    assert lines[-1].startswith(closing)


@pytest.mark.parametrize("name", ["claude-credit", "codex-credit", "opencode-credit"])
def test_an_error_is_shown_once(name):
    assert sum(line.startswith("error: ") for line in shown(lines_of(name))) == 1


def test_other_lines_pass_unchanged():
    lines = [*lines_of("hermes-limit"), '{"type": "mine"}\n', "{\n", "\x1b[1mbold\r\n", "no line end"]
    assert list(transcript(lines)) == lines


def test_a_line_is_shown_before_the_next_is_read():
    lines = iter(lines_of("claude-work"))
    assert next(transcript(lines)).startswith("[Claude Code")
    assert next(lines) == lines_of("claude-work")[1]


def test_long_results_and_cut_records_are_short_and_control_no_terminal():
    result = next(line for line in lines_of("claude-work") if "Exit code 1" in line)
    long = result.replace("Exit code 1", "line\\n" * 500 + "\\u001b[2J" + "x" * 5000)
    *whole, start, end = shown([long, long[:2000] + "\n", long[2000:]])
    assert (whole[0], len(whole)) == ("  ! (499 more lines)", 4)
    assert start[:6] == end[:6] == "[cut] "
    assert all(len(line) < 220 and line.isprintable() for line in (*whole, start, end))
