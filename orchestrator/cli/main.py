"""The `triago` command: its grammar, and its exit status, which is 0 done, 1 failed or 2 wrong usage."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from orchestrator.cli.arguments import FILE_ARGUMENTS, Verbs
from orchestrator.cli.output import warn
from orchestrator.domain.problem import Conflict, TriagoError, UsageError
from orchestrator.home import Home
from prompts import overrides
from prompts.overrides import HomeFileError

_EVERYDAY = {
    "Plan": ("plan", "approve", "create"),
    "Run": ("serve", "stop"),
    "Results": ("status", "list", "show", "merge"),
    "Set up": ("init", "project", "doctor"),
}
# These are run often, by people and by workers, so only their own family is loaded, and only their own grammar built.
_QUICK = {
    "status": "See results",
    **dict.fromkeys(("plan", "decompose", "specify"), "Plan"),
    **dict.fromkeys(("list", "ls", "show", "context"), "Look"),
    **dict.fromkeys(("create", "comment"), "Change tasks"),
    **dict.fromkeys(("complete", "block", "heartbeat"), "Start and end runs"),
}
# Verbs that people know from other tools. They are spelt too unlike Triago's for a fuzzy match to suggest.
_SYNONYMS = {
    "add": "create",
    "new": "create",
    "delete": "archive",
    "remove": "archive",
    "rm": "archive",
    "done": "complete",
    "close": "complete",
    "run": "dispatch",
    "start": "serve",
    "kill": "stop",
    "cancel": "stop",
    "continue": "resume",
    "unpause": "resume",
    "version": "--version",
}
# The module and the function that add each family of verbs, under the heading that `triago help` gives them.
_FAMILIES = {
    "Plan": ("planning", "register"),
    "Steer a plan": ("steering", "register"),
    "Triage a backlog": ("backlog", "register"),
    "Follow a tracker": ("syncing", "register"),
    "Change tasks": ("tasks", "register"),
    "Start and end runs": ("runs", "register"),
    "Stop and go on": ("runs", "register_stopping"),
    "See results": ("landing", "register_results"),
    "Land the work": ("landing", "register"),
    "Look": ("inspection", "register"),
    "Follow activity and cost": ("activity", "register"),
    "Dispatch": ("dispatching", "register"),
    "Chat and notifications": ("chat", "register"),
    "Import and export": ("transfer", "register"),
    "Profiles": ("profile", "register"),
    "Repositories": ("setup", "register_project"),
    "Set up": ("setup", "register"),
    "Measure": ("evaluating", "register"),
}


class _Parser(argparse.ArgumentParser):
    # Replaces the top level's `--help`, where argparse would list every verb.
    short_help: str | None = None

    def format_help(self) -> str:
        return self.short_help or super().format_help()

    def _check_value(self, action: argparse.Action, value: str) -> None:
        """Suggests a verb for a mistyped one, where argparse would print all the verbs."""
        if not isinstance(action, argparse._SubParsersAction) or value in action.choices:
            super()._check_value(action, value)
            return
        from difflib import get_close_matches

        word = value.lower()
        guesses = (
            [_SYNONYMS[word]] if self.short_help and word in _SYNONYMS else get_close_matches(word, action.choices)
        )
        guess = f" Did you mean {' or '.join(guesses)}?" if guesses else ""
        listing = "triago help" if self.short_help else f"{self.prog} --help"
        self.exit(2, f"{self.prog}: {value!r} is not a verb.{guess} `{listing}` lists them.\n")

    def _match_arguments_partial(self, actions: Sequence[argparse.Action], arg_strings_pattern: str) -> list[int]:
        """Lets a positional argument follow a flag, as in `comment ID --author me TEXT`.

        Before Python 3.12, argparse decides that TEXT is absent as soon as it meets the flag.
        """
        counts = super()._match_arguments_partial(actions, arg_strings_pattern)
        while counts and not counts[-1] and "O" in arg_strings_pattern:
            counts.pop()
        return counts


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"triago {version('triago')}")
        parser.exit()


@cache
def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    parser = _Parser(prog="triago", usage="triago [--board SLUG] VERB ...   (--help lists the everyday verbs)")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    parser.add_argument("--board", metavar="SLUG", help="use this board instead of the current one")
    verbs, families = Verbs(parser, only), {}
    for heading in [_QUICK[only]] if only else _FAMILIES:
        known, (module, register) = len(verbs.summaries), _FAMILIES[heading]
        getattr(import_module(f"orchestrator.cli.{module}"), register)(verbs)
        families[heading] = list(verbs.summaries)[known:]
    helping = verbs.add("help", _help, "list every verb, or one verb's flags", json=False)
    helping.add_argument("verb", nargs="*", metavar="VERB")
    parser.short_help = (
        None
        if only
        else (
            "usage: triago [--board SLUG] VERB ...\n"
            'Turn an idea into tasks for your agents. Start with: triago plan "your idea"\n\n'
            f"{_listed(_EVERYDAY, verbs.summaries)}\n\n"
            "`triago help` lists every verb, and `triago VERB --help` a verb's flags.\n"
            "`triago --version` prints the version.\n"
        )
    )
    parser.set_defaults(parser=parser, list_all_verbs=lambda: _listed(families, verbs.summaries))
    return parser


def without_kanban_prefix(argv: Sequence[str]) -> list[str]:
    """Makes `triago kanban VERB`, as Hermes's users type it, the same as `triago VERB`."""
    words = list(argv)
    position = _verbs_position(words)
    if words[position : position + 1] == ["kanban"]:
        del words[position]
    return words


def _verbs_position(words: Sequence[str]) -> int:
    return 2 if words[:1] == ["--board"] else 1 if words and words[0].startswith("--board=") else 0


def _listed(groups: Mapping[str, Sequence[str]], summaries: Mapping[str, str]) -> str:
    width = max(len(name) for names in groups.values() for name in names)
    lines = []
    for heading, names in groups.items():
        lines += [heading, *(f"  {name:{width}}  {summaries[name]}" for name in names)]
    return "\n".join(lines)


def _help(args: argparse.Namespace) -> None:
    if args.verb:
        args.parser.parse_args([*args.verb, "--help"])
    print(
        f"{args.list_all_verbs()}\n\n`triago VERB --help` shows a verb's flags. "
        "`triago kanban VERB` is the same as `triago VERB`."
    )


def main(argv: Sequence[str]) -> int:
    return attempt(lambda: _command(argv))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    # A chat's message is parsed without these, so it never reads a file.
    local = argparse.Namespace(attempt=attempt, may_read_files=True)
    words = without_kanban_prefix(argv or ["status"])
    verb = next(iter(words[_verbs_position(words) :]), None)
    return build_parser(verb if verb in _QUICK else None).parse_args(words, local)


def _command(argv: Sequence[str]) -> int | None:
    args = parse(argv)
    if (relay := os.environ.get("TRIAGO_RELAY")) and args.verb_parser.prog != "triago help":
        return _through_relay(relay, argv, args)
    return handle(args)


def handle(args: argparse.Namespace) -> int:
    overrides.use(Home.locate().prompt_overrides)
    return int(args.handler(args) or 0)


def _through_relay(relay: str, argv: Sequence[str], args: argparse.Namespace) -> int:
    """For a sandboxed worker. A file that it names is opened here, with its own rights."""
    from orchestrator.sandbox.relay import ask

    named = next((path for name in FILE_ARGUMENTS if (path := getattr(args, name, None)) not in (None, "-")), None)
    if named is not None and "-" in argv:
        raise UsageError("In a sandbox, one command can read a file or standard input, and not both.")
    with nullcontext() if named is None else Path(named).expanduser().open("rb") as file:
        if (status := ask(relay, argv, file.fileno() if file else 0)) is None:
            raise Conflict("The board does not answer to this run, which may be over. Stop working on it.")
    return status


def attempt(step: Callable[[], int | None]) -> int:
    """Runs a step, prints its expected failure if it has one, and returns the exit status."""
    try:
        return int(step() or 0)
    except SystemExit as stop:
        return int(stop.code or 0)
    except (TriagoError, HomeFileError) as error:
        warn(f"triago: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        return 1
    except UnicodeEncodeError:
        warn("triago: an argument is not UTF-8 text.")
        return 1
    except OSError as error:
        warn(f"triago: {error.strerror}: {error.filename}" if error.filename else f"triago: {error}")
        return 1
    except KeyboardInterrupt:
        warn("triago: interrupted.")
        return 130


def _on_a_roomy_stack(step: Callable[[], int]) -> int:
    """CPython keeps frames in blocks of 16 kB. It maps a block when a call overflows one, and unmaps it on return.

    Imports nest deeply, and a loop at a block's edge does that thousands of times. A frame that asks for just over
    512 kB gets a block of 1 MB, whose other half then holds every frame. Memory that is never touched costs nothing.
    """

    def wide() -> int:
        return step()

    wide.__code__ = wide.__code__.replace(co_stacksize=2**16)
    return wide()


def run(step: Callable[[], int | None] = lambda: _command(sys.argv[1:])) -> NoReturn:
    """The entry point of the `triago` command."""
    if sys.platform == "win32":
        sys.exit("triago: Windows is not supported. Install and run Triago inside WSL (wsl --install).")
    # Importing the model SDKs makes many objects and no garbage. Collecting less often saves a third of the time.
    gc.set_threshold(500_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = _on_a_roomy_stack(lambda: attempt(step))
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    except OSError as error:
        warn(f"triago: cannot write the output: {error.strerror}")
        status = 1
    # Exit without Python's clean-up, since everything is committed and closed. Unloading the SDKs is slow, and after
    # Ctrl-C other threads may still be waiting for a model.
    os._exit(status)
