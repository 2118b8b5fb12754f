"""The dashboard on a large board: its first load beside Hermes's, and how soon a change is on screen."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import httpx
from playwright.sync_api import Browser

from benchmarks.measuring import filled
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.web.access import PREFIX
from tests.support.browser import chromium

_TOKEN = "benchmark"
_ROUNDS = 15
_WHEN_SEEN = """text => { window.seen = new Promise(done => new MutationObserver(() => {
    if (document.body.textContent.includes(text)) requestAnimationFrame(() => done(Date.now() / 1000));
}).observe(document.body, { childList: true, subtree: true })) }"""
_FIRST_CARD = """window.first = new Promise(done => new MutationObserver(() => {
    if (document.querySelector('li.card')) requestAnimationFrame(() => done(performance.now() / 1000));
}).observe(document, { childList: true, subtree: true }))"""


@contextmanager
def _dashboard(executable: str, board: Board) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [executable, "dashboard", "--port", str(port), "--no-open"]
    environment = {**board.home.environ, "HERMES_DASHBOARD_SESSION_TOKEN": _TOKEN}
    headers = {"Authorization": f"Bearer {_TOKEN}"}
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False) as client,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    client.get(f"{PREFIX}/config")
                    break
                time.sleep(0.1)
            yield client
        finally:
            server.terminate()


def _fetch(client: httpx.Client, route: str, rounds: int = _ROUNDS) -> tuple[float, int]:
    """Median seconds, and bytes on the wire."""
    answers = [client.get(PREFIX + route).raise_for_status() for _ in range(rounds)]
    return median(answer.elapsed.total_seconds() for answer in answers), answers[0].num_bytes_downloaded


def _in_browser(browser: Browser, address: str, board: Board) -> tuple[float, float, float]:
    """With an empty cache: seconds to the first cards and all bytes loaded. Then seconds from a write to the screen."""
    loads, changes = [], []
    for number in range(7):
        with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
            page = context.new_page()
            page.add_init_script(_FIRST_CARD)
            page.goto(f"{address}/#token={_TOKEN}", wait_until="commit")
            loads.append(page.evaluate("window.first"))
            page.wait_for_timeout(1000)
            size = page.evaluate("performance.getEntries().reduce((sum, one) => sum + (one.transferSize ?? 0), 0)")
            for title in (f"News {number}{letter}" for letter in "abc"):
                page.evaluate(_WHEN_SEEN, title)
                with board.write() as store:
                    began = time.time()
                    create(store, NewTask(title, triage=True))
                changes.append(page.evaluate("window.seen") - began)
                page.wait_for_timeout(400)
    return median(loads), size, median(changes)


def report() -> None:
    triago = str(Path(sys.executable).with_name("triago"))
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        small, large = filled(scratch, 10_000), filled(scratch, 100_000)
        with _dashboard(os.environ["HERMES_UNDER_TEST"], small) as hermes:
            their_seconds, their_bytes = _fetch(hermes, "/board", 5)
        print("| The board's request | Tasks | Time | Size | Times faster | Times smaller |\n|---|---|---|---|---|---|")
        print(f"| Hermes, `/board` | 10,000 | {their_seconds * 1000:,.0f} ms | {their_bytes / 1000:,.0f} kB | | |")
        pages = []
        for board, tasks in ((small, 10_000), (large, 100_000)):
            with _dashboard(triago, board) as ours:
                for route in ["/columns", "/counts", *["/board"] * (board is small)]:
                    seconds, size = _fetch(ours, route, 5 if route == "/board" else _ROUNDS)
                    ratios = f"{their_seconds / seconds:,.1f} | {their_bytes / size:,.0f}"
                    ratios = ratios if board is small and route != "/counts" else "|"
                    print(f"| `{route}` | {tasks:,} | {seconds * 1000:,.1f} ms | {size / 1000:,.1f} kB | {ratios} |")
                pages.append((tasks, *_in_browser(browser, str(ours.base_url).rstrip("/"), board)))
        print("\n| Tasks | First cards on screen | All that it loads | A change on screen |\n|---|---|---|---|")
        for tasks, load, loaded, change in pages:
            print(f"| {tasks:,} | {load:.2f} s | {loaded / 1000:,.0f} kB | {change:.3f} s |")
