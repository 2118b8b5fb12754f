import pytest

from orchestrator.agents.programs import commands_in


@pytest.mark.parametrize(
    ("check", "commands"),
    [
        ("pytest -q && ruff check || make lint; make\nmake", ["pytest -q", "ruff check", "make lint", "make"]),
        ("""A=1 python -c 'a; b' "c && \\"d" e\\;""", ["""A=1 python -c 'a; b' "c && \\"d" e\\;"""]),
        ("pytest >out 2>&1", ["pytest >out 2>&1", "pytest"]),
        ("(cd web && npm test)", ["cd web", "npm test"]),
        ('test -z "$(gofmt -l .)"', ["gofmt -l .", 'test -z "$(gofmt -l .)"']),
        ("for f in a b; do lint ${f}; done", ["lint ${f}"]),
        ("if ! make; then exit 1; fi # a; comment", ["make", "exit 1"]),
        ("echo 'unclosed $(", ["echo 'unclosed $("]),
        (" ", []),
    ],
)
def test_a_check_is_split_into_its_commands(check, commands):
    assert [command.text for command in commands_in([check])] == commands


def test_a_command_after_a_pipe_takes_no_more_arguments():
    assert commands_in(["generate |\n sh && lint"]) == [("generate", True), ("sh", False), ("lint", True)]
