"""The verbs that set up a home or a repository: init, project, config, doctor, boards, prompts, attach and so on."""

import argparse
import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Verbs, actor, board_of, interruptible, say_result, text_from, warn_of
from orchestrator.cli.output import ProgressLine, ask, say, say_json, say_table, table, tally, warn
from orchestrator.cli.profile import add_lane_flags, lane_fields
from orchestrator.domain.problem import Remedy, UsageError
from orchestrator.home import Home, repository_here
from prompts.overrides import BUILT_IN

if TYPE_CHECKING:
    from orchestrator.board.board import Board

_MODEL_ROWS = {
    "kanban_decomposer": "model for plans",
    "triage_specifier": "model for specs",
    "profile_describer": "model for profiles",
}


def register(verbs: Verbs) -> None:
    init = verbs.add("init", _init, "create the home and its board now, instead of at the first write")
    init.add_argument("slug", nargs="?", help="create this board instead of the default one")
    add_lane_flags(init)
    init.add_argument("--starters", action="store_true", help="add the starter profiles to an existing home")

    config = verbs.group("config", "read and change config.yaml")
    get = config.add("get", _get_config, "print a setting, or all of them; keys are hidden")
    get.add_argument("key", nargs="?", default="", help="such as kanban.default_assignee")
    put = config.add("set", _set_config, "change a setting, keeping the file's comments and other keys", json=False)
    put.add_argument("key")
    put.add_argument("value", help="- reads standard input, which keeps a key out of the shell's history")

    sandbox = verbs.add("sandbox", _sandbox, "show what sandboxed workers may reach, or allow them more")
    for flag, key, metavar, meaning in (
        ("--read", "read", "PATH", "let them read a path that is hidden, such as ~/.npmrc"),
        ("--write", "write", "PATH", "let them write a path"),
        ("--socket", "sockets", "PATH", "let them connect to a Unix socket, such as Docker's"),
        ("--host", "hosts", "HOST", "let a card with an outsider's text reach a host"),
        ("--forget", "forget", "ENTRY", "take back a path or a host"),
    ):
        sandbox.add_argument(flag, dest=key, metavar=metavar, action="append", default=[], help=meaning)
    switch = sandbox.add_mutually_exclusive_group()
    switch.add_argument("--off", dest="enabled", action="store_const", const=False, help="sandbox no worker")
    switch.add_argument("--on", dest="enabled", action="store_const", const=True, help="undo --off")

    doctor = verbs.add("doctor", _doctor, "check the config, the models, the roster and the board")
    doctor.add_argument("--offline", action="store_true", help="send the models no test request")

    completion = verbs.add("completion", _completion, "print a shell's completion script", json=False)
    completion.add_argument("shell", choices=["bash", "zsh", "fish"])

    group = verbs.group("boards", "keep separate queues, each in a file of its own")
    create = group.add("create", _create_board, "add a board")
    create.add_argument("slug")
    create.add_argument("--name", default="", help="the name that is shown")
    create.add_argument("--description", metavar="TEXT", default="", help="what the board is for")
    create.add_argument("--default-workdir", metavar="PATH", default="", help="the repository for its worktrees")
    create.add_argument("--switch", action="store_true", help="make it the current board")
    listing = group.add("list", _list_boards, "list the boards", aliases=["ls"])
    listing.add_argument("--all", action="store_true", help="include those that Hermes archived")
    group.add("switch", _switch_board, "make a board the current one").add_argument("slug")
    group.add("show", _show_board, "show the current board")

    group = verbs.group("prompts", "override the templates from which prompts and briefs are made")
    group.add("list", _list_templates, "list the templates, and which of them you override", json=False)
    group.add(
        "copy", _copy_template, "copy a template into the home, where yours replaces it", json=False
    ).add_argument("name")

    attach = verbs.add("attach", _attach, "have `hermes`, its dashboard and its gateway plan with Triago")
    attach.add_argument("--bin-dir", metavar="DIR", type=Path, help="for the `hermes` launcher (default: ~/.local/bin)")
    verbs.add("detach", _detach, "undo `attach`")


def _completion(args: argparse.Namespace) -> None:
    import shtab

    print(shtab.complete(args.parser, args.shell))


def _init(args: argparse.Namespace) -> None:
    from orchestrator.operations.settings import adopt_planner, create_board, init

    lane = lane_fields(args)
    board = create_board(Home.locate(), actor(), args.slug) if args.slug else board_of(args)
    is_default_left = init(board, actor(), lane, add_starters=args.starters)
    planner = adopt_planner(board.home, actor(), args.agent or "")
    names = board.home.roster.names()
    facts = {"board": str(board.storage), "profiles": names} | ({"planner": planner} if planner else {})
    lines = [f"Board: {board.storage}", f"Profiles: {', '.join(names)}", *([f"Planner: {planner}"] if planner else [])]
    if is_default_left:
        given = {"--agent": args.agent, "--command": args.command, "--agent-args": args.agent_args}
        flags = " ".join(f"{flag}={shlex.quote(value)}" for flag, value in given.items() if value is not None)
        remedy = Remedy("profile set", (), f"default {flags}", "To change it too")
        warn(f"The profile default was left as it is, since it may be Hermes's or your own. {remedy.advice}")
    lines.append('Next: triago plan "your idea", and triago serve to see the board and run the work')
    say_result(args, facts, "\n".join(lines))


def _get_config(args: argparse.Namespace) -> None:
    from orchestrator.operations.settings import get_config

    value = get_config(Home.locate(), args.key)
    say_result(args, value, "\n".join(_config_lines(args.key, value)) if isinstance(value, dict) else _plain(value))


def _config_lines(key: str, value: object) -> list[str]:
    if not isinstance(value, dict):
        return [f"{key}: {_plain(value)}".rstrip()]
    return [line for name, item in value.items() for line in _config_lines(f"{key}.{name}".lstrip("."), item)]


def _plain(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)


def _set_config(args: argparse.Namespace) -> None:
    from orchestrator.operations.settings import set_config

    value = (text_from("value", args.value, None) or "").rstrip("\n")
    path, warnings = set_config(Home.locate(), actor(), args.key, value)
    say(f"Set {args.key} in {path}")
    for warning in warnings:
        warn(warning)


def _sandbox(args: argparse.Namespace) -> None:
    from orchestrator.operations.sandbox import LISTS, change_sandbox, sandbox_state

    home, added = Home.locate(), {key: getattr(args, key) for key in LISTS if getattr(args, key)}
    if added or args.forget or args.enabled is not None:
        change_sandbox(home, actor(), added, args.forget, args.enabled)
    settings, problem = sandbox_state(home)
    state = "off" if not settings.enabled else f"cannot run here: {problem}" if problem else "on"
    rows = [["sandbox", state], *([key, entry] for key in LISTS for entry in getattr(settings, key))]
    say_result(args, settings.model_dump() | {"problem": problem and str(problem)}, table(rows))


def _doctor(args: argparse.Namespace) -> int:
    from orchestrator.operations.doctor import examine

    with ProgressLine() as progress:
        findings = examine(board_of(args), actor(), ask_models=not args.offline, progress=progress)
    healthy = all(finding.level != "error" for finding in findings)
    if args.json:
        say_json({"ok": healthy, "findings": [asdict(finding) for finding in findings]})
    else:
        say_table([[one.level, _MODEL_ROWS.get(one.area, one.area), one.text] for one in findings], status_column=0)
    return 0 if healthy else 1


def _board_json(board: "Board") -> dict[str, Any]:
    from orchestrator.board.board import board_details

    with board.read() as store:
        counts = store.tasks.count_by_status()
    facts = {"db_path": str(board.storage), "is_current": board.slug == board.home.current_board}
    return board_details(board) | facts | {"counts": counts, "total": sum(counts.values())}


def _print_board(args: argparse.Namespace, board: "Board", line: str) -> None:
    if args.json:
        say_json(_board_json(board))
    else:
        say(line)


def _create_board(args: argparse.Namespace) -> None:
    from orchestrator.operations.settings import create_board, switch_board

    board = create_board(
        Home.locate(), actor(), args.slug, name=args.name, description=args.description, workdir=args.default_workdir
    )
    if args.switch:
        switch_board(board.home, actor(), board.slug)
    current = ", and is the current one" if args.switch else ""
    _print_board(args, board, f"Board {board.slug} is at {board.storage}{current}")


def _list_boards(args: argparse.Namespace) -> None:
    from orchestrator.board.board import all_boards

    boards = [facts for facts in map(_board_json, all_boards(Home.locate())) if args.all or not facts["archived"]]
    rows = [["*" if one["is_current"] else "", one["slug"], str(one["name"]), tally(one["counts"])] for one in boards]
    say_result(args, boards, table(rows))


def _switch_board(args: argparse.Namespace) -> None:
    from orchestrator.operations.settings import switch_board

    board = switch_board(Home.locate(), actor(), args.slug)
    _print_board(args, board, f"The current board is {board.slug}")
    if board.home.current_board != board.slug:
        here = "The project overrides that in this repository."
        warn(here if board.home.project_board else "HERMES_KANBAN_BOARD overrides that in this shell.")


def _show_board(args: argparse.Namespace) -> None:
    facts = _board_json(board_of(args))
    shown = facts | {"counts": tally(facts["counts"])}
    names = ("slug", "name", "description", "default_workdir", "db_path", "counts")
    say_result(args, facts, table([[name, str(shown[name])] for name in names if shown[name]]))


def _list_templates(_: argparse.Namespace) -> None:
    folder, names = Home.locate().prompt_overrides, sorted(path.name for path in BUILT_IN.iterdir())
    rows = [[name, f"yours: {folder / name}" if (folder / name).exists() else "built in"] for name in names]
    unused = [[path.name, "not used: no template has this name"] for path in folder.glob("*") if path.name not in names]
    say(table([*rows, *unused]))


def _copy_template(args: argparse.Namespace) -> None:
    from orchestrator.operations.settings import copy_template

    say(str(copy_template(Home.locate(), actor(), args.name)))


def _print_changes(args: argparse.Namespace, changes: Iterator[str], if_none: str) -> list[str]:
    made = []
    for change in changes:
        made.append(change)
        if not args.json:
            say(change)
    if not (made or args.json):
        say(if_none)
    return made


def _attach(args: argparse.Namespace) -> None:
    from orchestrator.operations.doctor import verify_attachment
    from orchestrator.operations.settings import attach

    home = Home.locate()
    changes = _print_changes(args, attach(home, actor(), args.bin_dir), "Already attached. Nothing was changed.")
    findings, plugin_works = verify_attachment(home)
    if args.json:
        say_json({"changes": changes, "findings": [asdict(finding) for finding in findings]})
        return
    for finding in findings:
        (say if finding.level == "ok" else warn)(f"{finding.level}: {finding.area}: {finding.text}")
    if changes:
        restart = "Restart any Hermes gateway or dashboard that is running. " if plugin_works else ""
        say(f"{restart}To undo: triago detach")


def _detach(args: argparse.Namespace) -> None:
    from orchestrator.operations.settings import detach

    changes = _print_changes(args, detach(Home.locate(), actor()), "Not attached. Nothing was changed.")
    if args.json:
        say_json({"changes": changes})


def register_project(verbs: Verbs) -> None:
    project = verbs.add("project", _project, "give this repository a board of its own, or show and change it")
    project.add_argument("--setup", metavar="CMD", help="runs in each new worktree; an empty one removes it")
    project.add_argument("--check", metavar="CMD", help="must pass after each task that changes files, and at a merge")
    project.add_argument("--base", metavar="BRANCH", help="where work starts and is merged; at first, the current one")
    project.add_argument(
        "--overlap",
        action=argparse.BooleanOptionalAction,
        help="let its checks run at once; by default they take turns",
    )
    project.add_argument("--tracker", choices=["github", "none"], help="follow the issues of the repository's remote")
    project.add_argument(
        "--trusted", metavar="LOGINS", action="append", help="who else may release a card with the label triago"
    )
    project.add_argument(
        "--land", choices=["manual", "merge", "pr"], help="what the daemon does with finished work; at first, manual"
    )
    project.add_argument("--remove", action="store_true", help="part the repository and the board; the cards stay")


def board_for_idea(args: argparse.Namespace, *, may_ask: bool) -> "Board":
    """The board for `plan`. In a repository that the card would not use, it offers a project or says so."""
    board = board_of(args)
    if args.workspace or actor().is_worker or board.home.project_board or not repository_here():
        return board
    from orchestrator.operations import projects

    if (repository := projects.unused_repository(board)) is None:
        return board
    if other := projects.project_of(board):
        warn(f"triago: the repository {repository} was not used. The board {board.slug} works in {other.repository}.")
        return board
    if may_ask and not (args.board or board.home.names_a_board):
        say(
            f"{repository} is not a project yet. In a project, agents work on branches of it, and models see its files."
        )
        if ask("Make it one? [y]es, or [n]o to work in an empty folder: ").lower() in ("y", "yes"):
            warn_of(projects.save(board.home, actor(), None, projects.Wanted()).warnings)
            say('To have every task tested: triago project --setup "COMMAND" --check "COMMAND"')
            return board_of(args)
    warn(f"triago: the repository {repository} was not used, so the card is scratch. To use it: triago project")
    return board


def _project(args: argparse.Namespace) -> None:
    from orchestrator.domain.landing import Land
    from orchestrator.operations import projects

    land = args.land and Land(args.land)
    wanted = projects.Wanted(args.setup, args.check, args.base, args.overlap, land, args.tracker, args.trusted)
    if args.remove:
        if wanted != projects.Wanted():
            raise UsageError("--remove takes no other setting.")
        removed = projects.remove(board := board_of(args), actor())
        line = f"{removed.repository} is no longer a project. Its cards stay: triago --board {board.slug} list"
        say_result(args, projects.project_json(board, removed), line)
        return
    with interruptible(), ProgressLine() as progress:
        saved = projects.save(Home.locate(), actor(), args.board, wanted, progress.update)
    if args.json:
        say_json(saved.json())
    else:
        project = saved.project
        facts = {"repository": project.repository, "base": project.base, "setup": project.setup, "check": project.check}
        if project.checks_overlap:
            facts["overlap"] = "checks may run at once"
        if project.tracker:
            facts |= {"tracker": project.tracked, "trusted": ", ".join(["you", *project.trusted])}
        if project.land != Land.MANUAL:
            facts["land"] = project.land
        say(f"{'Made the project' if saved.is_new else 'Project'} {saved.board.slug}")
        say(indent(table([[name, value or "none"] for name, value in facts.items()]), "  "))
        where = f"On {project.base}{', in the sandbox' if saved.is_tried_inside else ''}"
        for result in saved.tried:
            say(f"{where}, {result}" + (f":\n{indent(result.output, '  ')}" if result.problem else ""))
    warn_of(saved.warnings)
