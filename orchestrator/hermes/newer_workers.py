"""Adapts the command that starts a worker of Hermes 0.19.0 to the Hermes that is installed.

Later versions give a task a provider and an effort. The latest run no agent in the worker's process: a small client
hands the claim to the profile's gateway, which reads everything else from the board.
"""

import os
from pathlib import Path

from orchestrator.board.editing import note
from orchestrator.domain.task import Task
from orchestrator.hermes.program import program_behind
from orchestrator.home import Home
from orchestrator.store.backend import backend_of
from orchestrator.store.extra_columns import EFFORT, PROVIDER
from orchestrator.store.store import Store
from profiles.profile import Profile

# The client starts a gateway if none is running, and that gateway then serves other tasks too. So it must not inherit
# what belongs to one run. With TRIAGO_BRIEF, it would even be stopped as one of that run's processes.
_OF_ONE_RUN = ("TRIAGO_BRIEF", "GIT_CEILING_DIRECTORIES", "PWD", "HERMES_EPHEMERAL_SYSTEM_PROMPT")


def runs_in_gateway(executable: str) -> bool:
    """Whether this Hermes only hands a task to its gateway, which takes no flags and starts a new conversation."""
    return bool((program := program_behind(executable)) and program.worker_client)


def obstacle(executable: str, home: Home, profile: Profile) -> str | None:
    """Why this Hermes cannot run a profile's tasks, and what to do about it."""
    if (can_open_board := backend_of(home).hermes_can_open) and not profile.agent_args:
        return None
    if not runs_in_gateway(executable):
        return None
    cause = "this Hermes runs its workers in its gateway"
    if not can_open_board:
        return f"{cause}, which needs a SQLite file. Name a Hermes 0.19.0 in HERMES_BIN, or use another agent"
    return f"{cause}, which takes no agent_args. Remove them, and put the settings in the profile's config.yaml"


def adapted(
    store: Store, task: Task, argv: list[str], variables: dict[str, str], workspace: Path, brief: Path
) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment to use in place of these."""
    program = program_behind(argv[0])
    if program and (client := program.worker_client):
        # The gateway takes no prompt from the client, but it shows the worker its task's comments.
        text = f"To the worker of run {task.current_run_id}: read your brief in {brief} before you start."
        note(store, task.id, "briefed", text)
        return client, _for_gateway(variables, workspace)
    extras = store.tasks.extras(task.id)
    # A provider alone would be asked for the profile's model, which may be another provider's.
    flags = ["--provider", str(extras[PROVIDER])] if task.model_override and extras.get(PROVIDER) else []
    if effort := extras.get(EFFORT):
        if program and program.lacks_flag("--reasoning"):
            note(store, task.id, "effort_ignored", f"This Hermes is too old to take the reasoning effort '{effort}'.")
        else:
            flags += ["--reasoning", str(effort)]
    verb = max(index for index, word in enumerate(argv) if word == "chat")
    return [*argv[:verb], *flags, *argv[verb:]], variables


def _for_gateway(variables: dict[str, str], workspace: Path) -> dict[str, str]:
    kept = {name: value for name, value in variables.items() if name not in _OF_ONE_RUN}
    folders = [folder for folder in os.get_exec_path(kept) if not Path(folder).is_relative_to(workspace)]
    return kept | {"PATH": os.pathsep.join(folders)}
