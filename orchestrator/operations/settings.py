"""Setting up a home: its boards, config, house rules and prompt templates, and its attachment to Hermes."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from orchestrator import agents, limits
from orchestrator.board.board import Board, board_details, details_file, own_rules
from orchestrator.board.editing import check_erases_nothing
from orchestrator.domain.problem import ConfigError, Conflict, InvalidInput, Remedy, StoreError
from orchestrator.domain.task import Actor
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.operations.permissions import require_person
from orchestrator.store import backend_of
from profiles.profile import DEFAULT, NAME, ProfileError, add_missing_starters, is_starter, make_default_a_starter
from prompts.overrides import BUILT_IN

# What a home holds if only Triago has used it. Hermes adds files of its own at its first run.
_OWN_FILES = ("config.yaml", ".config.yaml.lock", ".env", "kanban", "kanban.db*", "profiles", "triago")


def init(board: Board, actor: Actor, lane: Mapping[str, str | bool], *, add_starters: bool = False) -> bool:
    """Creates the home and the board. `lane` says what is to run the starter profiles' work.

    Returns whether the profile `default` was left with another lane, because it is the user's own or Hermes's.
    """
    if add_starters or lane:
        require_person(actor, "change the profiles")
    with board.write():
        if add_starters or lane:
            add_missing_starters(board.home.root)
        if lane and _is_default_unused(board.home):
            make_default_a_starter(board.home.root)
    for profile in board.home.roster.all() if lane else ():
        if is_starter(profile):
            board.home.roster.update(profile.name, **lane)
    return any(getattr(board.home.roster.get(DEFAULT), field) != value for field, value in lane.items())


def _is_default_unused(home: Home) -> bool:
    """The profile `default` is the home itself, so any file or setting that Triago does not know may be its agent's."""
    from orchestrator.config import ConfigFile
    from profiles import yaml_file

    if not all(any(fnmatch(entry.name, own) for own in _OWN_FILES) for entry in home.root.iterdir()):
        return False
    try:
        return yaml_file.read(home.root / "config.yaml").keys() <= ConfigFile.model_fields.keys()
    except ProfileError:
        return False


def adopt_planner(home: Home, actor: Actor, agent: str) -> str:
    """Makes an agent the planner, if it can plan and no model is set. Returns what to tell the user, if anything."""
    from orchestrator import config, config_editing
    from orchestrator.credentials import Credentials
    from orchestrator.llm.endpoint import Endpoint, resolve

    def planner() -> Endpoint:
        return resolve(config.load(home), Credentials.load(home), "kanban_decomposer")

    if not agents.planner(agent):
        return ""
    require_person(actor, "change a setting")
    try:
        current = planner()
    except ConfigError as error:
        return f"not usable yet. {error}"
    if not current.is_last_resort:
        switch = ". " + Remedy("config set", (), f"kanban.default_planner {agent}", f"To plan through {agent}").advice
        return f"{current.label} ({current.why}){'' if current.named_by_config else switch}"
    config_editing.set_value(home, "kanban.default_planner", agent)
    told = f"{agent}, through its own sign-in, since no model was set (kanban.default_planner)"
    try:
        planner()
    except ConfigError as error:
        return f"{told}. {error}"
    return told


def create_board(
    home: Home, actor: Actor, written: str, *, name: str = "", description: str = "", workdir: str = ""
) -> Board:
    """A board that exists keeps its tasks, and takes only the details that are given."""
    require_person(actor, "create a board")
    slug = written.strip().lower()
    if not NAME.fullmatch(slug):
        raise InvalidInput(f"'{written}' cannot name a board. Use up to 64 letters, digits, - and _.")
    limits.check_name("board's name", name or None)
    limits.check_text("description", description)
    home.ensure()
    board = Board(home, slug, home.board_file(slug))
    board.home.board_folder(slug).mkdir(parents=True, exist_ok=True)
    given = {
        "name": name,
        "description": description,
        "default_workdir": workdir and str(Path(workdir).expanduser().resolve()),
    }
    with board.write():
        path = details_file(board)
        if any(given.values()) or (slug != DEFAULT_BOARD and backend_of(home).read(path) is None):
            merged = board_details(board) | {key: value for key, value in given.items() if value}
            backend_of(home).write(
                path, json.dumps(merged | {"created_at": merged["created_at"] or int(time.time())}, indent=2)
            )
    return board


def switch_board(home: Home, actor: Actor, written: str) -> Board:
    from profiles.yaml_file import replace_text

    require_person(actor, "switch the board")
    board = Board.named(home, written)
    home.ensure()
    pointer = home.board_folder(DEFAULT_BOARD) / "current"
    pointer.parent.mkdir(parents=True, exist_ok=True)
    replace_text(pointer, f"{board.slug}\n")
    return board


def get_config(home: Home, key: str = "") -> Any:
    """One setting or section, or with no key all of them. Secrets are hidden."""
    from orchestrator import config_editing

    return config_editing.get_value(home, key)


def set_config(home: Home, actor: Actor, key: str, value: str) -> tuple[Path, list[str]]:
    """Returns the file that was changed, and any warnings."""
    from orchestrator import config, config_editing
    from orchestrator.board.automation import forget_notice
    from orchestrator.hermes.hiding import hermes_uses_home

    require_person(actor, "change a setting")
    limits.check_text("value", value)
    path = config_editing.set_value(home, key, value)
    # `config set` must work while a board's server is down.
    with suppress(StoreError):
        forget_notice(home)
    is_hermess_key = key.partition(".")[0] in ("model", "auxiliary")
    if is_hermess_key and agents.planner(config.split_shorthand(value)[0]) and hermes_uses_home(home):
        return path, [
            f"Hermes reads {key} too, and does not know '{value}' as an agent. It ignores kanban.default_planner."
        ]
    if config_editing.is_known(key):
        return path, []
    return path, [f"Triago itself does not read {key}. {Remedy('config get', purpose='To see what it does').advice}"]


def set_orchestration(
    home: Home, actor: Actor, changes: Mapping[str, Any], based_on: Mapping[str, float] | None = None
) -> None:
    """Changes several `kanban.` settings at once. One bad value refuses them all.

    `based_on` has the limits that the person started from.
    """
    from orchestrator import config, config_editing
    from orchestrator.board.team import team

    require_person(actor, "change a setting")
    config.validated({"kanban": dict(changes)}, None)
    for key, seen in (based_on or {}).items():
        check_erases_nothing("limit", getattr(config.load(home).kanban, key), seen, changes.get(key))
    texts = {key: str(value) for key, value in changes.items()}
    for key in texts.keys() & {"orchestrator_profile", "default_assignee"}:
        name = texts[key].strip()
        if name and not team(home).find(name):
            raise InvalidInput(f"There is no profile '{name}'. The profiles are {', '.join(team(home).names())}.")
        texts[key] = name.lower()
    for key, text in texts.items():
        config_editing.set_value(home, f"kanban.{key}", text)


def set_house_rules(board: Board, actor: Actor, text: str, based_on: str | None = None) -> None:
    require_person(actor, "change the house rules")
    limits.check_text("text of the rules", text)
    check_erases_nothing("text of the rules", own_rules(board), based_on, text)
    board.home.ensure()
    board.backend.write(board.house_rule_files[-1], text)


def copy_template(home: Home, actor: Actor, name: str) -> Path:
    """Copies a built-in prompt template into the home, where it overrides the original."""
    require_person(actor, "override a template")
    if name not in (path.name for path in BUILT_IN.iterdir()):
        raise InvalidInput(f"There is no template '{name}'.", Remedy("prompts list", purpose="To see them"))
    if (path := home.prompt_overrides / name).exists():
        raise Conflict(f"You already have {path}. Delete it to go back to the built-in one.")
    home.ensure()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((BUILT_IN / name).read_bytes())
    return path


def attach(home: Home, actor: Actor, bin_dir: Path | None) -> Iterator[str]:
    """Yields a line for each change as it is made. `doctor.verify_attachment` then tries the result."""
    from orchestrator.hermes import attaching

    require_person(actor, "attach or detach")
    return attaching.attach(home, bin_dir)


def detach(home: Home, actor: Actor) -> Iterator[str]:
    from orchestrator.hermes import attaching

    require_person(actor, "attach or detach")
    return attaching.detach(home)
