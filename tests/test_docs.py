from tests.support import reference


def test_the_generated_blocks_are_current():
    stale = [page.name for page in reference.pages() if page.read_text() != reference.filled(page.read_text())]
    assert not stale, "run scripts/reference"
