"""The four ways in. Each takes a step in its own terms, and returns how long that took and what was answered."""

import json
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import Page

from benchmarks.site import Site, check
from tests.support.browser import chromium

Values = Mapping[str, str]
Take = Callable[[Any, Values], tuple[float, str]]
# The step that is the opening of the door itself.
START = "start"


def filled(template: Any, values: Values) -> Any:
    """`template`, with the values in place of each {name} in its texts."""
    if isinstance(template, dict):
        return {name: filled(one, values) for name, one in template.items()}
    if isinstance(template, list | tuple):
        return [filled(one, values) for one in template]
    return template.format_map(values) if isinstance(template, str) else template


def _opening(door: AbstractContextManager[object]) -> tuple[float, str]:
    started = time.perf_counter()
    with door:
        return time.perf_counter() - started, ""


@contextmanager
def command_line(site: Site) -> Iterator[Take]:
    """A step is the words after `triago`."""
    yield lambda step, values: site.timed(*filled(shlex.split(step), values))


@contextmanager
def rest(site: Site) -> Iterator[Take]:
    """A step is "METHOD /route", or that and a body: JSON, or the path of a file."""

    def take(step: Any, values: Values) -> tuple[float, str]:
        if step == START:
            return _opening(site.server())
        line, body = filled((step, None) if isinstance(step, str) else step, values)
        method, route = line.split(" ", 1)
        sent: dict[str, Any] = {"content": Path(body).read_bytes()} if isinstance(body, str) else {"json": body}
        answer = site.api.request(method, route, **sent)
        check(answer.is_success and '"ok":false' not in answer.text, answer.text[:600])
        return answer.elapsed.total_seconds(), answer.text

    yield take


@contextmanager
def _mcp_session(site: Site) -> Iterator[Callable[..., Any]]:
    with site.started("mcp", talk=True) as server:

        def send(**message: object) -> None:
            assert server.stdin
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        def call(method: str, **params: object) -> Any:
            send(id=time.monotonic_ns(), method=method, params=params)
            assert server.stdout
            answer: dict[str, Any] = next((one for one in map(json.loads, server.stdout) if "id" in one), {})
            check("result" in answer and not answer["result"].get("isError"), str(answer)[:600])
            return answer["result"]

        call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "timer", "version": "1"})
        send(method="notifications/initialized")
        check(call("tools/list")["tools"], "The server has no tools.")
        yield call


@contextmanager
def mcp(site: Site) -> Iterator[Take]:
    """A step is a tool's name, without kanban_, and its arguments."""
    with _mcp_session(site) as call:

        def take(step: Any, values: Values) -> tuple[float, str]:
            if step == START:
                return _opening(_mcp_session(site))
            name, arguments = filled(step, values)
            started = time.perf_counter()
            text = call("tools/call", name=f"kanban_{name}", arguments=arguments)["content"][0]["text"]
            seconds = time.perf_counter() - started
            check(json.loads(text).get("ok", True), text[:600])
            return seconds, text

        yield take


@dataclass(frozen=True)
class Visit:
    """Go to the address `at` and take the actions. The time is from the last of those until `shows` is drawn."""

    at: str
    # A CSS selector, and a text in that element.
    shows: tuple[str, str]
    # Each is a Playwright selector, a method of its locator, and the method's arguments.
    actions: tuple[tuple[str, ...], ...] = ()


# The page's own clock is used, since Playwright's waiting would add more than most steps take.
_CLOCK = """
window.began = 0;
for (const kind of ["click", "keydown", "input", "change", "popstate"])
  addEventListener(kind, () => (began = performance.now()), true);
window.has = ([selector, text]) =>
  [...document.querySelectorAll(selector)].some((one) => one.textContent.includes(text));
window.watch = (wanted) => {
  window.seconds = null;
  const observer = new MutationObserver(() => {
    if (!has(wanted)) return;
    observer.disconnect();
    const from = began;
    requestAnimationFrame(() => (seconds = (performance.now() - from) / 1000));
  });
  observer.observe(document, { childList: true, subtree: true, characterData: true, attributes: true });
};
window.go = (at) => {
  history.pushState(null, "", `/?board=default&${at}`);
  dispatchEvent(new PopStateEvent("popstate"));
};
"""
_ANY_CARD = ["li.card", ""]
# Long enough for the page to have finished with the step before.
_SETTLE_MS = 150


@contextmanager
def page(site: Site) -> Iterator[Take]:
    """A step is a `Visit` in a page that is open already. START loads the page with an empty cache."""
    with chromium() as browser:

        @contextmanager
        def opened() -> Iterator[Page]:
            with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
                tab = context.new_page()
                tab.set_default_timeout(min(site.program.patience, 30) * 1000)
                tab.add_init_script(f"{_CLOCK} watch({json.dumps(_ANY_CARD)})")
                address = site.api.base_url.copy_with(path="/", fragment=f"token={site.token}")
                # A new tab's process is still starting.
                tab.wait_for_timeout(2 * _SETTLE_MS)
                tab.goto(str(address), wait_until="commit")
                tab.wait_for_function("() => window.seconds", polling=100)
                yield tab

        def take(step: Any, values: Values) -> tuple[float, str]:
            if step == START:
                with opened() as new:
                    return new.evaluate("seconds"), ""
            shows = filled(step.shows, values)
            actions: list[list[str]] = [[], *filled(step.actions, values)]
            for action in actions:
                if action is actions[-1]:
                    tab.wait_for_timeout(_SETTLE_MS)
                    check(not tab.evaluate("wanted => has(wanted)", shows), f"{shows} was there before the step.")
                    tab.evaluate("wanted => watch(wanted)", shows)
                if action:
                    getattr(tab.locator(action[0]).first, action[1])(*action[2:])
                else:
                    tab.evaluate("at => go(at)", filled(step.at, values))
            seconds = tab.wait_for_function("() => window.seconds", polling=50).json_value()
            tab.evaluate("() => go('')")
            # What the page must show is in `shows`.
            return seconds, ""

        with opened() as tab:
            yield take


DOORS = {"cli": command_line, "rest": rest, "mcp": mcp, "page": page}
