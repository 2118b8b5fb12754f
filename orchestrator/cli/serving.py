"""dashboard and serve."""

import argparse
import threading
from urllib.parse import quote

from orchestrator.cli.arguments import Verbs, actor, board_of
from orchestrator.cli.dispatching import keep_dispatching, stop_on_signal
from orchestrator.cli.output import say, warn

_PORT = 9120
_NO = ("0", "false", "no", "off")


def register(verbs: Verbs) -> None:
    for name, summary in (
        ("serve", "run the dashboard and the dispatcher together"),
        ("dashboard", "serve the page and its REST API, without a dispatcher"),
    ):
        parser = verbs.add(name, _serve, summary, json=False)
        parser.set_defaults(dispatches=name == "serve", max=None, failure_limit=None, verbose=False, pidfile=None)
        parser.add_argument(
            "--port", metavar="N", type=_port, default=_PORT, help=f"{_PORT} by default; 0 takes a free one"
        )
        parser.add_argument("--host", metavar="ADDRESS", default="127.0.0.1", help="listen there, not on loopback")
        parser.add_argument(
            "--allow-host", metavar="NAME", action="append", default=[], help="also answer to this name (repeatable)"
        )
        parser.add_argument("--no-open", action="store_true", help="do not open a browser")


def _port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError("must be between 0 and 65,535")
    return int(text)


def _serve(args: argparse.Namespace) -> None:
    import gc

    from orchestrator import config
    from orchestrator.web.access import Access
    from orchestrator.web.app import build_app
    from orchestrator.web.server import address_of, listen, serving

    actor().check_is_person("serve the dashboard")
    home, stop = board_of(args).home, stop_on_signal()
    switched_off = home.environ.get("HERMES_KANBAN_DISPATCH_IN_GATEWAY", "").strip().lower() in _NO
    dispatches = args.dispatches and config.load(home).kanban.dispatch_in_gateway and not switched_off
    access, listener = Access(home.environ, args.host, args.allow_host), listen(args.host, args.port)
    home.ensure()
    with serving(build_app(home, access, args.board), listener):
        # What start-up made is kept for good, and requests make real garbage.
        gc.freeze()
        gc.set_threshold(10_000)
        address = address_of(listener)
        say(f"Dashboard: {address}/#token={quote(access.token, safe='')}")
        if not access.is_local:
            warn("Other machines can reach it, without encryption. Whoever has the token can run commands as you.")
        if not args.no_open:
            threading.Thread(target=_open, args=(f"{address}/#token={access.launch_code}",), daemon=True).start()
        if dispatches:
            keep_dispatching(args, stop)
            return
        if args.dispatches:
            say("kanban.dispatch_in_gateway is off, so no dispatcher was started.")
        stop.wait()


def _open(link: str) -> None:
    import os
    import sys
    import webbrowser

    # With no screen, this would start a text browser on our terminal.
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        webbrowser.open(link)
