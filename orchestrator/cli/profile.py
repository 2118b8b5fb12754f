"""The `profile` verbs: create, list, show, set, describe and delete."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from orchestrator import agents
from orchestrator.cli.arguments import Verbs, actor, add_model_flag, board_of, text_from
from orchestrator.cli.output import ProgressLine, ask, say, say_json, spent, table, warn
from orchestrator.domain.problem import UsageError
from orchestrator.limits import check_text
from profiles.profile import DEFAULT, Profile, ProfileError


def register(verbs: Verbs) -> None:
    group = verbs.group("profile", "manage the agents that tasks are routed to")
    create = group.add("create", _create, "add a profile")
    create.add_argument("name")
    create.add_argument("--description", metavar="TEXT", default="", help="what work it should get")
    create.add_argument(
        "--not-routable", dest="routable", action="store_const", const=False, help="the planner never picks it"
    )
    add_lane_flags(create)
    _add_rights_flags(create)
    group.add("list", _list, "list the profiles", aliases=["ls"])
    group.add("show", _show, "show one profile").add_argument("name")

    change = group.add("set", _set, "change what runs a profile's work, and whether the planner may pick it")
    change.add_argument("name")
    add_lane_flags(change)
    _add_rights_flags(change)
    routing = change.add_mutually_exclusive_group()
    routing.add_argument(
        "--routable", dest="routable", action="store_const", const=True, help="let the planner choose it"
    )
    routing.add_argument(
        "--not-routable", dest="routable", action="store_const", const=False, help="keep it out of plans"
    )

    describe = group.add("describe", _describe, "print or write the description that routing goes by")
    which = describe.add_mutually_exclusive_group(required=True)
    which.add_argument("name", nargs="?")
    which.add_argument("--all", action="store_true", help="with --auto: every profile that you did not describe")
    how = describe.add_mutually_exclusive_group()
    how.add_argument("--text", help="your own description; - reads standard input")
    how.add_argument("--auto", action="store_true", help="have a model write it from skills, SOUL.md and model")
    describe.add_argument("--overwrite", action="store_true", help="with --auto: replace your own description too")
    add_model_flag(describe)

    delete = group.add("delete", _delete, "take a profile off the roster, keeping its folder", json=False)
    delete.add_argument("name")
    delete.add_argument("-y", "--yes", action="store_true", help="do not ask")


def add_lane_flags(parser: argparse.ArgumentParser) -> None:
    lane = parser.add_mutually_exclusive_group()
    lane.add_argument("--agent", metavar="AGENT", help=f"the agent that does the work: {', '.join(agents.CHOICES)}")
    lane.add_argument("--command", metavar="CMD", help="any executable and its arguments; no shell is involved")
    parser.add_argument("--agent-args", metavar="ARGS", help="more arguments for the agent, as --agent-args='...'")


def _add_rights_flags(parser: argparse.ArgumentParser) -> None:
    meaning = "the whole list of withheld variables that its workers and checks get; '' clears it"
    parser.add_argument("--env-passthrough", metavar="NAME,...", action="append", help=meaning)
    meaning = "whether its workers are sandboxed; by default all are but Hermes and a --command"
    parser.add_argument("--sandbox", action=argparse.BooleanOptionalAction, help=meaning)


def _fields(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of profile.yaml that the flags of `create` and `set` give."""
    given = {"routable": args.routable, "env_passthrough": args.env_passthrough, "sandbox": args.sandbox}
    return lane_fields(args) | {name: value for name, value in given.items() if value is not None}


def lane_fields(args: argparse.Namespace) -> dict[str, str | bool]:
    """The fields of profile.yaml that the lane flags set. `--agent` clears the command, and `--command` the agent."""
    fields: dict[str, str | bool] = {}
    if args.agent is not None:
        fields = {"agent": _agent(args.agent), "command": "", "agent_args": ""}
    elif args.command is not None:
        fields = {"command": _command("--command", args.command), "agent": "", "agent_args": ""}
    if args.agent_args is not None:
        fields["agent_args"] = shlex.join(_words("--agent-args", args.agent_args))
    return fields


def _agent(written: str) -> str:
    name, _, command = written.partition(":")
    if name == agents.ACP:
        return f"{name}:{_command('The COMMAND of --agent acp:COMMAND', command)}"
    if written not in agents.CHOICES:
        raise UsageError(f"There is no agent '{written}'. Choose from {', '.join(agents.CHOICES)}.")
    return written


def _command(flag: str, written: str) -> str:
    if not (words := _words(flag, written)):
        raise UsageError(f"{flag} is empty.")
    # The worker starts in its workspace, where ./worker.sh would mean another file.
    if "/" in words[0] and Path(words[0]).is_file():
        words[0] = str(Path(words[0]).absolute())
    return shlex.join(words)


def _json(args: argparse.Namespace, profile: Profile) -> dict[str, Any]:
    from orchestrator.board.details import profile_json

    return profile_json(board_of(args).home, profile)


def _report(args: argparse.Namespace, profile: Profile, line: str) -> None:
    if args.json:
        say_json(_json(args, profile))
    else:
        say(line)


def _create(args: argparse.Namespace) -> None:
    from orchestrator.operations.profiles import create_profile

    profile = create_profile(board_of(args).home, actor(), args.name, args.description, _fields(args))
    name = profile.name
    hint = f"\nRouting goes by its description: triago profile describe {name} --text TEXT"
    _report(args, profile, f"Created profile {name}{hint if profile.routable and not profile.description else ''}")


def _list(args: argparse.Namespace) -> None:
    from orchestrator.board.team import team

    profiles = team(board_of(args).home).all()
    if args.json:
        say_json([_json(args, profile) for profile in profiles])
        return
    rows = [
        [p.name, ("" if p.routable else "(not routable) ") + (p.problem or p.description or "(no description)")]
        for p in profiles
    ]
    say(table(rows))


def _show(args: argparse.Namespace) -> None:
    from profiles.roster import skills_of

    roster = board_of(args).home.roster
    profile = roster.get(args.name)
    facts = _json(args, profile)
    origin = " (automatic)" if profile.description_auto else ""
    rows = {
        "name": profile.name,
        "description": profile.description and profile.description + origin,
        "routable": "yes" if profile.routable else "no",
        "runs in": profile.command or f"{profile.agent} {profile.agent_args}".strip() or "Hermes, if it is installed",
        "is passed": ", ".join(profile.env_passthrough),
        "sandbox": {None: "", True: "yes", False: "no"}[profile.sandbox],
        "model": ":".join(filter(None, [facts["provider"], facts["model"]])),
        "skills": ", ".join(skill.name for skill in skills_of(roster.folder(profile.name))),
        "folder": facts["path"],
        "problem": facts["problem"],
    }
    _report(args, profile, table([[name, value] for name, value in rows.items() if value]))


def _set(args: argparse.Namespace) -> None:
    from orchestrator.operations.profiles import update_profile

    if not (fields := _fields(args)):
        raise UsageError(
            "Give --agent, --command, --agent-args, --env-passthrough, --[no-]sandbox or --[not-]routable."
        )
    profile = update_profile(board_of(args).home, actor(), args.name, fields)
    routable = "routable" if profile.routable else "not routable"
    line = f"{profile.name} is {routable}, and runs in {profile.command or profile.agent or 'Hermes'}"
    passed = f"\nIt is passed {', '.join(profile.env_passthrough)}" if profile.env_passthrough else ""
    confined = {None: "", True: "\nIts workers are sandboxed", False: "\nIts workers are not sandboxed"}
    _report(args, profile, line + passed + confined[profile.sandbox])


def _describe(args: argparse.Namespace) -> int:
    from orchestrator.operations.profiles import set_description

    if not args.auto and (args.all or args.model):
        raise UsageError("--all and --model go with --auto.")
    home = board_of(args).home
    if args.auto:
        return _describe_auto(args)
    if args.text is None:
        profile = home.roster.get(args.name)
        if profile.problem:
            raise ProfileError(profile.problem)
        _report(args, profile, profile.description or "(no description)")
        return 0
    profile = set_description(home, actor(), args.name, text_from("description", args.text, None) or "")
    _report(args, profile, f"{profile.name}: {profile.description or '(no description)'}")
    return 0


def _describe_auto(args: argparse.Namespace) -> int:
    from orchestrator.operations.profiles import Described, describe_auto

    def print_result(result: Described) -> None:
        with progress.finishing_one():
            if args.json:
                say_json(result.json(), one_line=True)
            elif result.ok:
                say(f"{result.profile}: {result.description}")
            else:
                warn(f"triago: cannot describe {result.profile}: {result.reason}")

    names = None if args.all else [args.name]
    with ProgressLine() as progress:
        results = describe_auto(
            board_of(args), actor(), names, progress, overwrite=args.overwrite, model=args.model, on_result=print_result
        )
    if (calls := [call for result in results for call in result.calls]) and not args.json:
        say(f"{spent(calls)}.")
    return 0 if all(result.ok for result in results) else 1


def _delete(args: argparse.Namespace) -> int:
    from orchestrator.operations.profiles import delete_profile

    board = board_of(args)
    name = board.home.roster.get(args.name).name
    must_ask = name != DEFAULT and not args.yes and sys.stdin.isatty()
    if must_ask and ask(f"Delete profile {name}? [y/N] ").lower() not in ("y", "yes"):
        return 1
    folder, open_ids = delete_profile(board, actor(), name)
    say(f"Deleted profile {name}. Its folder is now {folder}")
    if open_ids:
        warn(f"Still assigned to {name}: {', '.join(open_ids)}. Use `triago assign ID PROFILE`.")
    return 0


def _words(flag: str, text: str) -> list[str]:
    check_text(flag, text)
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{flag} cannot be split into words: {error}.") from None
