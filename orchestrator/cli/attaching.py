"""attach and detach."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from orchestrator.cli.arguments import Verbs, actor
from orchestrator.cli.output import say, say_json, warn


def register(verbs: Verbs) -> None:
    attach = verbs.add("attach", _attach, "have `hermes`, its dashboard and its gateway plan with Triago")
    attach.add_argument("--bin-dir", metavar="DIR", type=Path, help="for the `hermes` launcher (default: ~/.local/bin)")
    verbs.add("detach", _detach, "undo `attach`")


def _told(args: argparse.Namespace, changes: Iterator[str], if_none: str) -> list[str]:
    actor().check_is_person("attach or detach")
    made = []
    for change in changes:
        made.append(change)
        if not args.json:
            say(change)
    if not (made or args.json):
        say(if_none)
    return made


def _attach(args: argparse.Namespace) -> None:
    from orchestrator.hermes.attaching import attach, note_whether_it_works
    from orchestrator.hermes.checkup import PLUGIN, examine_hermes, examine_models
    from orchestrator.home import Home

    home = Home.locate()
    changes = _told(args, attach(home, args.bin_dir), "Already attached. Nothing was changed.")
    findings = [*examine_hermes(home), *examine_models(home)]
    plugin_works = any((finding.area, finding.level) == (PLUGIN, "ok") for finding in findings)
    note_whether_it_works(home, plugin_works)
    if args.json:
        say_json({"changes": changes, "findings": [asdict(finding) for finding in findings]})
        return
    for finding in findings:
        (say if finding.level == "ok" else warn)(f"{finding.level}: {finding.area}: {finding.text}")
    if changes:
        say(f"{'Restart any Hermes gateway or dashboard that is running. ' * plugin_works}To undo: triago detach")


def _detach(args: argparse.Namespace) -> None:
    from orchestrator.hermes.attaching import detach
    from orchestrator.home import Home

    changes = _told(args, detach(Home.locate()), "Not attached. Nothing was changed.")
    if args.json:
        say_json({"changes": changes})
