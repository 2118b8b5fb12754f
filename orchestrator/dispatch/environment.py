"""A worker's environment variables: its task and run, and its own profile's secrets but no other profile's."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator import config
from orchestrator.board.board import Board
from orchestrator.credentials import GIT_LOCATION_NAME, SECRET_NAME, Credentials, dotenv_in
from orchestrator.domain import Task
from orchestrator.errors import TriagoError
from orchestrator.home import DATABASE_URL, Home
from orchestrator.llm.endpoint import resolve
from profiles.profile import DEFAULT, ProfileError
from profiles.yaml_file import read_text
from prompts.overrides import HomeFileError

# Variables that describe a run. A dispatcher that was started by a worker must not pass them on.
_ANOTHER_RUNS = re.compile(r"HERMES_(KANBAN_|TENANT|PROFILE|EPHEMERAL)|TRIAGO_BRIEF")
# Passed on even if they look like secrets. For example, git fails if it has GIT_CONFIG_COUNT but no GIT_CONFIG_KEY_0.
_ESSENTIAL = re.compile(
    r"TRIAGO_STATION|GIT_CONFIG_KEY_\d+|PATH|HOME|USER|SHELL|TERM|TZ|TMPDIR|LANG|LC_\w+|(?i:\w+_proxy)"
)
# Finds the variables that a config.yaml reads, written as `key_env: NAME` or `${NAME}`.
_CONFIG_VARIABLE = re.compile(r"""key_env["']?\s*:\s*["']?(\w+)|\$\{(\w+)\}""")


def identity(board: Board, task: Task, workspace: Path) -> dict[str, str]:
    """The variables that tell a worker its board, task, run and folder, under the names that Hermes uses."""
    home, profile = board.home, str(task.assignee).lower()
    variables = {
        "HERMES_HOME": home.roster.folder(profile),
        "HERMES_PROFILE": profile,
        "HERMES_KANBAN_TASK": task.id,
        "HERMES_KANBAN_RUN_ID": task.current_run_id,
        "HERMES_KANBAN_CLAIM_LOCK": task.claim_lock,
        **board.storage.worker_variables(),
        "HERMES_KANBAN_BOARD": board.slug,
        "HERMES_KANBAN_HOME": home.kanban_root if home.kanban_root != home.root else None,
        "HERMES_KANBAN_WORKSPACE": workspace,
        "HERMES_KANBAN_WORKSPACES_ROOT": board.workspaces,
        "HERMES_KANBAN_BRANCH": task.branch_name,
        "HERMES_KANBAN_GOAL_MODE": task.goal_mode,
        "HERMES_KANBAN_GOAL_MAX_TURNS": task.goal_mode and task.goal_max_turns,
        "HERMES_TENANT": task.tenant,
        "TERMINAL_CWD": workspace,
    }
    return {name: str(value) for name, value in variables.items() if value} | in_folder(task, workspace)


def in_folder(task: Task, workspace: Path) -> dict[str, str]:
    """The variables for a process that runs in a task's folder.

    The home may lie in a repository, such as a person's dotfiles. The ceiling keeps git from finding that repository.
    """
    ceiling = {} if task.workspace_kind == "dir" else {"GIT_CEILING_DIRECTORIES": str(workspace.parent)}
    return {"PWD": str(workspace)} | ceiling


def for_triago_process(home: Home) -> dict[str, str]:
    """The environment for Triago's own code, such as the model lane. It keeps the secrets, to call a model."""
    return {
        name: value
        for name, value in home.environ.items()
        if not (_ANOTHER_RUNS.match(name) or GIT_LOCATION_NAME.fullmatch(name))
    }


def for_agent(home: Home, profile: str) -> dict[str, str]:
    """The environment for an agent: the dispatcher's without its secrets, plus the profile's own .env."""
    folder = home.roster.folder(profile.lower())
    withheld = _named_by_profiles(home)
    inherited = {
        name: value
        for name, value in for_triago_process(home).items()
        if _ESSENTIAL.fullmatch(name) or not (name in withheld or SECRET_NAME.search(name))
    }
    # Left unset, gh would use the login in ~/.config/gh.
    environment = inherited | {"GH_CONFIG_DIR": str(folder / "gh")} | dotenv_in(folder)
    # A worker gets the database URL in a file instead, because programs often print their environment.
    environment.pop(DATABASE_URL, None)
    # Triago's folder goes last on PATH, so that `triago` is found but its Python does not shadow the user's.
    path = [environment.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    return environment | {"PATH": os.pathsep.join(path)}


def for_command(home: Home, profile: str) -> dict[str, str]:
    """The environment for a command or a check: an agent's, without the planner's keys.

    The default profile's .env also holds the planner's keys. An agent needs a model's key, but a command does not.
    """
    if profile.lower() != DEFAULT:
        return for_agent(home, profile)
    keys = set()
    with suppress(TriagoError, HomeFileError):
        planner = replace(home, profile=DEFAULT)
        settings, credentials = config.load(planner), Credentials.load(planner)
        for slot in config.SLOTS:
            with suppress(TriagoError):
                keys.add(resolve(settings, credentials, slot).key.value)
    return {name: value for name, value in for_agent(home, profile).items() if not (value and value in keys)}


def _named_by_profiles(home: Home) -> set[str]:
    """Variables that belong to some profile, which the dispatcher's shell may have exported."""
    names: set[str] = set()
    for folder in map(home.roster.folder, home.roster.names()):
        try:
            names.update(dotenv_in(folder))
            names.update(name for pair in _CONFIG_VARIABLE.findall(read_text(folder / "config.yaml")) for name in pair)
        except ProfileError:
            continue
    return names
