"""Needs you, in a browser."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_the_page_has_the_order_of_status(triago, bench, visit):
    bench.work("touch a")
    for title, reason, priority in (("Plain", "Stuck", "0"), ("Asks", "Which?", "0"), ("Urgent", "Stuck", "3")):
        triago("block", triago.create(title, "--priority", priority), reason)
    report = triago("status", "--json").json
    titles = [line["title"] for line in report["needs_you"] + report["ready_to_merge"]]
    assert titles[:3] == ["Urgent", "Asks", "Plain"] and len(titles) == 4
    expect(visit("?view=inbox").locator(".inbox-row strong")).to_have_text(titles)
