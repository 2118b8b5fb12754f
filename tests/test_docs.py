from tests.support import cli_reference, states_reference


def test_the_command_reference_is_current():
    assert cli_reference.PAGE.read_text() == cli_reference.reference(), "run scripts/cli-reference"


def test_the_page_of_states_is_current():
    assert states_reference.PAGE.read_text() == states_reference.reference(), "run scripts/states-reference"
