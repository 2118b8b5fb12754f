"""init, config and doctor."""

import argparse
import json
from dataclasses import asdict

from orchestrator.cli.arguments import Verbs, board_of, text_from
from orchestrator.cli.lane_flags import add_lane_flags, lane_fields
from orchestrator.cli.output import say, say_json, table, warn
from orchestrator.limits import check_text


def register(verbs: Verbs) -> None:
    init = verbs.add("init", _init, "create the home and its board now, instead of at the first write")
    init.add_argument("slug", nargs="?", help="create this board instead of the default one")
    add_lane_flags(init)
    init.add_argument("--starters", action="store_true", help="add the starter profiles to an existing home")

    group = verbs.group("config", "read and change config.yaml")
    get = group.add("get", _get, "print a setting, or all of them; keys are hidden")
    get.add_argument("key", nargs="?", default="", help="such as kanban.default_assignee")
    put = group.add("set", _set, "change a setting, keeping the file's comments and other keys", json=False)
    put.add_argument("key")
    put.add_argument("value", help="- reads standard input, which keeps a key out of the shell's history")

    doctor = verbs.add("doctor", _doctor, "check the config, the models, the roster and the board")
    doctor.add_argument("--offline", action="store_true", help="send the models no test request")

    completion = verbs.add("completion", _completion, "print a shell's completion script", json=False)
    completion.add_argument("shell", choices=["bash", "zsh", "fish"])


def _completion(args: argparse.Namespace) -> None:
    import shtab

    print(shtab.complete(args.parser, args.shell))


def _init(args: argparse.Namespace) -> None:
    from orchestrator.board.boards import create_board
    from orchestrator.home import Home
    from profiles import starters

    fields = lane_fields(args)
    board = create_board(Home.locate(), args.slug) if args.slug else board_of(args)
    with board.write():
        if args.starters or fields:
            starters.add_missing(board.home.root)
    for profile in board.home.roster.all() if fields else ():
        if starters.is_starter(profile):
            board.home.roster.update(profile.name, **fields)
    names = board.home.roster.names()
    if args.json:
        say_json({"board": str(board.storage), "profiles": names})
    else:
        say(f"Board: {board.storage}\nProfiles: {', '.join(names)}")
        say('Next: triago plan "your idea", and triago serve to see the board and run the work')


def _get(args: argparse.Namespace) -> None:
    from orchestrator import config_editing
    from orchestrator.home import Home

    value = config_editing.get_value(Home.locate(), args.key)
    if args.json:
        say_json(value)
    else:
        say("\n".join(_lines(args.key, value)) if isinstance(value, dict) else _plain(value))


def _lines(key: str, value: object) -> list[str]:
    if not isinstance(value, dict):
        return [f"{key}: {_plain(value)}".rstrip()]
    return [line for name, item in value.items() for line in _lines(f"{key}.{name}".lstrip("."), item)]


def _plain(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)


def _set(args: argparse.Namespace) -> None:
    from orchestrator import config_editing
    from orchestrator.home import Home

    value = (text_from("value", args.value, None) or "").rstrip("\n")
    check_text("value", value)
    path = config_editing.set_value(Home.locate(), args.key, value)
    say(f"Set {args.key} in {path}")
    if not config_editing.is_known(args.key):
        warn(f"Triago itself does not read {args.key}. `triago config get` lists what it does.")


def _doctor(args: argparse.Namespace) -> int:
    from orchestrator.cli.progress import Ticker
    from orchestrator.dispatch.checkup import examine_dispatch
    from orchestrator.hermes.checkup import examine_hermes
    from orchestrator.triage.doctor import examine

    with Ticker() as ticker:
        findings = examine(board_of(args), ask_models=not args.offline, progress=ticker)
    findings += [*examine_dispatch(board_of(args)), *examine_hermes(board_of(args).home)]
    healthy = all(finding.level != "error" for finding in findings)
    if args.json:
        say_json({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    else:
        say(table([[finding.level, finding.area, finding.text] for finding in findings]))
    return 0 if healthy else 1
