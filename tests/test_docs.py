from tests.support import cli_reference


def test_the_command_reference_is_current():
    assert cli_reference.PAGE.read_text() == cli_reference.reference(), "run scripts/cli-reference"
