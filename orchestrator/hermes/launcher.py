"""What the `hermes` launcher runs: it hands each command to Triago or to the real Hermes."""

import os
import sys
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NoReturn

from orchestrator.hermes.lane import real_hermes
from orchestrator.home import Home

# Asks the launcher for Triago's version, to show that the way is open.
PROBE = "--triago-version"

_ALWAYS_OURS = (["kanban", "decompose"], ["kanban", "specify"], ["profile", "describe"])
# Hermes takes these before any command, so a shell alias may add them. They concern only its chat.
_CHAT_SWITCHES = frozenset(
    """--accept-hooks --cli --dev --ignore-rules --no-restore-cwd --pass-session-id --tui --worktree -w
    --yolo""".split()  # noqa: SIM905
)


def without_option(words: Sequence[str], *names: str) -> tuple[str | None, list[str]]:
    """An option's value, wherever it stands, and the other words."""
    for place, word in enumerate(words):
        name, equals, value = word.partition("=")
        if word == "--":
            break
        if word in names and place + 1 < len(words):
            return words[place + 1], [*words[:place], *words[place + 2 :]]
        if equals and name in names and name.startswith("--"):
            return value, [*words[:place], *words[place + 1 :]]
    return None, list(words)


def _launch(hermes_at_attach: str, *argv: str) -> NoReturn:
    profile, words = without_option(argv, "-p", "--profile")
    words = list(dropwhile(_CHAT_SWITCHES.__contains__, words))
    # A service or cron job may have a shorter PATH than the shell that attached.
    hermes = real_hermes(os.environ) or (hermes_at_attach if os.access(hermes_at_attach, os.X_OK) else None)
    is_ours = words == [PROBE] or without_option(words, "--board")[1][:2] in _ALWAYS_OURS
    if hermes and not is_ours:
        if words[:1] in (["gateway"], ["dashboard"]) or os.environ.get("HERMES_KANBAN_TASK"):
            _attach_new_profiles()
        if words[:1] == ["profile"]:
            # It writes the first `hermes` on PATH into a profile's alias, which must still work after `detach`.
            os.environ["PATH"] = os.pathsep.join([str(Path(hermes).parent), *os.get_exec_path()])
        os.execv(hermes, [hermes, *argv])
    if profile is not None:
        _act_as(profile)
    if words == [PROBE]:
        _triago("--version")
    if words[:1] in (["kanban"], ["profile"], ["dashboard"]):
        _triago(*words)
    if words[:1] == ["gateway"]:
        from orchestrator.hermes.service import control

        sys.exit(control(Home.locate(), words[1:]))
    print(
        "hermes: Hermes Agent is not installed. This is Triago's launcher, which has only "
        "`hermes kanban`, `profile`, `dashboard` and `gateway`.",
        file=sys.stderr,
    )
    sys.exit(127)


def _attach_new_profiles() -> None:
    from orchestrator.errors import TriagoError
    from orchestrator.hermes.attaching import attach_new_profiles
    from prompts.overrides import HomeFileError

    try:
        for change in attach_new_profiles(Home.locate()):
            print(f"triago: {change}", file=sys.stderr)
    except (TriagoError, HomeFileError, OSError) as error:
        print(f"triago: {error}", file=sys.stderr)


def _act_as(profile: str) -> None:
    home = Home.locate()
    if (name := home.roster.find(profile)) is None:
        sys.exit(f"triago: There is no profile {profile!r}. `triago profile list` shows them.")
    os.environ["HERMES_HOME"] = str(home.root / "profiles" / name)


def _triago(*words: str) -> NoReturn:
    os.execv(sys.executable, [sys.executable, "-P", "-m", "orchestrator", *words])


if __name__ == "__main__":
    _launch(*sys.argv[1:])
