import pytest

from tests.support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser, api):
    """Opens the printed link. A script error, a blocked resource or a request to another host fails the test."""
    contexts, faults = [], []

    def open_page(query="", **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "console",
            lambda line: line.type == "error" and "Failed to load" not in line.text and faults.append(line.text),
        )
        page.on(
            "request",
            lambda request: request.url.startswith((api.address, "data:", "blob:")) or faults.append(request.url),
        )
        page.goto(f"{api.address}/{query}#token={api.token}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
