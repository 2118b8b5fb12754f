"""A worker's environment variables: its task and run, and its own profile's secrets but no other profile's."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator import config
from orchestrator.board.board import Board
from orchestrator.credentials import GIT_LOCATION_NAME, Credentials, dotenv_in
from orchestrator.dispatch.inheritance import Inheritance
from orchestrator.domain import Task
from orchestrator.errors import TriagoError
from orchestrator.home import DATABASE_URL, Home
from orchestrator.llm.endpoint import resolve
from orchestrator.secrecy.known import Known
from orchestrator.secrecy.recognising import secrets_in
from profiles.profile import DEFAULT
from prompts.overrides import HomeFileError

# Variables that describe a run. A dispatcher that was started by a worker must not pass them on.
_ANOTHER_RUNS = re.compile(r"HERMES_(KANBAN_|TENANT|PROFILE|EPHEMERAL)|TRIAGO_BRIEF")


@dataclass(frozen=True)
class Environment:
    variables: dict[str, str] = field(repr=False)
    inheritance: Inheritance

    @property
    def inherited_secrets(self) -> dict[str, str]:
        """The variables that the profile asked for, and any other that holds a password, such as a proxy's."""
        with_passwords = {name for name in self.inheritance.inherited if secrets_in({name: self.variables[name]})}
        names = self.inheritance.asked_for | with_passwords
        return {name: self.variables[name] for name in names}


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


def for_profile(home: Home, known: Known, profile: str, *, is_agent: bool) -> Environment:
    """The environment of an agent, command or check: the dispatcher's without secrets, plus the profile's .env.

    The default profile's .env also holds the planner's keys. An agent needs a model's key, but a command does not.
    """
    roster, profile = home.roster, profile.lower()
    passthrough = roster.get(profile).env_passthrough if roster.find(profile) else ()
    own = dotenv_in(folder := roster.folder(profile))
    if profile == DEFAULT and not is_agent:
        keys = _planners_keys(home)
        own = {name: value for name, value in own.items() if value not in keys or name in passthrough}
    offered = for_triago_process(home)
    # A worker gets the database URL in a file instead, because programs often print their environment.
    offered.pop(DATABASE_URL, None)
    own = {name: value for name, value in own.items() if name != DATABASE_URL}
    inheritance = Inheritance.of(offered, known, own, passthrough)
    # Left unset, gh would use the login in ~/.config/gh.
    variables = {"GH_CONFIG_DIR": str(folder / "gh")} | {name: offered[name] for name in inheritance.inherited} | own
    # Triago's folder goes last on PATH, so that `triago` is found but its Python does not shadow the user's.
    path = [variables.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    return Environment(variables | {"PATH": os.pathsep.join(path)}, inheritance)


def _planners_keys(home: Home) -> set[str]:
    keys = set()
    with suppress(TriagoError, HomeFileError):
        planner = replace(home, profile=DEFAULT)
        settings, credentials = config.load(planner), Credentials.load(planner)
        for slot in config.SLOTS:
            with suppress(TriagoError):
                keys.add(resolve(settings, credentials, slot).key.value)
    return keys
