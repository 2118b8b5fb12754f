"""Finding things on the dashboard, and examining how it looks."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

AXE = Path(__file__).parents[2] / "third-party/node_modules/axe-core/axe.min.js"
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=30_000)


def button(within, name):
    return within.get_by_role("button", name=name, exact=isinstance(name, str))


def choose(within, menu, option):
    button(within, f"{menu}…").click()
    button(within.get_by_role("dialog", name=menu), option).click()


def card(page, title, column=None):
    within = page.locator(f"[data-column={column}]") if column else page
    return within.locator("li.card").filter(has=page.locator(".card-title").get_by_text(title, exact=True))


def middle(locator):
    box = locator.bounding_box()
    return {"x": box["x"] + min(60, box["width"] / 2), "y": box["y"] + min(40, box["height"] / 2)}


def drag(page, title, column):
    # The checklist and the notices come after the cards, and move the columns.
    expect(page.locator(".spend")).to_be_attached()
    page.wait_for_load_state("networkidle")
    card(page, title).hover()
    page.mouse.down()
    page.mouse.move(**middle(page.locator(f"[data-column={column}]")), steps=8)
    expect(page.locator(".column.over")).to_have_attribute("data-column", column)
    page.mouse.up()


def faults_of(page, name, selector):
    """What axe finds serious once `selector` is shown. With SCREENSHOTS naming a folder, this also saves a picture."""
    expect(page.locator(selector).first).to_be_visible()
    expect(page.locator(".spend")).to_be_attached()
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")
    page.evaluate(AXE.read_text())
    found = page.evaluate("axe.run()")["violations"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
    return [(name, one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")]


def check_looks(page, name, selector):
    """Examines the page as it is, in both themes and at three widths."""
    for width, scheme in ((390, "light"), (900, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 844})
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        faults = faults_of(page, f"{name}-{width}", selector)
        assert not faults, faults


def drop(target, name, text):
    """Drops a file on an element."""
    files = target.page.evaluate_handle(
        "([name, text]) => { const all = new DataTransfer(); all.items.add(new File([text], name)); return all; }",
        [name, text],
    )
    target.dispatch_event("drop", {"dataTransfer": files})


@contextmanager
def losing_replies(page, pattern):
    """Writes to `pattern` arrive, and the page can learn nothing of them until the block ends."""
    page.route(pattern, lambda route: (route.fetch(), route.abort()))
    page.route("**/replies/*", lambda route: route.abort())
    yield page.locator(".toast", has_text="not known whether this was done")
    page.unroute_all(behavior="ignoreErrors")
