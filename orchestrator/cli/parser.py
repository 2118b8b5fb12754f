"""The grammar of the command line."""

import argparse
from collections.abc import Sequence

from orchestrator.cli import (
    attaching,
    boards,
    dispatching,
    editing,
    evaluating,
    hosts,
    inspection,
    notifying,
    overview,
    planning,
    profile,
    running,
    serving,
    setup,
    slash,
    spending,
    steering,
    templates,
    transfer,
    watching,
)
from orchestrator.cli.arguments import Verbs


class _Parser(argparse.ArgumentParser):
    def _match_arguments_partial(self, actions: Sequence[argparse.Action], arg_strings_pattern: str) -> list[int]:
        """Before Python 3.12, `comment ID --author me TEXT` gives up on TEXT when it meets the flag."""
        counts = super()._match_arguments_partial(actions, arg_strings_pattern)
        while counts and not counts[-1] and "O" in arg_strings_pattern:
            counts.pop()
        return counts


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"triago {version('triago')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="triago",
        description="Turn a rough idea into a validated graph of tasks, each routed to an agent.",
        epilog='Start with: triago plan "your idea". `triago kanban VERB` is the same as `triago VERB`.',
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    parser.add_argument("--board", metavar="SLUG", help="use this board instead of the current one")
    parser.set_defaults(parser=parser)
    verbs = Verbs(parser)
    for family in (
        planning,
        steering,
        evaluating,
        editing,
        running,
        inspection,
        overview,
        spending,
        watching,
        serving,
        dispatching,
        hosts,
        notifying,
        slash,
        transfer,
        profile,
        boards,
        templates,
        attaching,
        setup,
    ):
        family.register(verbs)
    return parser


def without_kanban_prefix(argv: Sequence[str]) -> list[str]:
    words = list(argv)
    position = 2 if words[:1] == ["--board"] else 1 if words and words[0].startswith("--board=") else 0
    if words[position : position + 1] == ["kanban"]:
        del words[position]
    return words
