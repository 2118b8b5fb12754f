"""A worker's environment variables: its task and run, and its own profile's secrets but no other profile's."""

import json
import os
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import field, replace
from hashlib import sha256
from pathlib import Path

from orchestrator import agents
from orchestrator.board.board import Board
from orchestrator.credentials import GIT_LOCATION_NAME, Credentials, dotenv_in
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Task
from orchestrator.home import DATABASE_URL, Home
from orchestrator.secrecy.known import Known, is_secret, secrets_in
from profiles.profile import DEFAULT
from prompts.overrides import HomeFileError

# Variables that describe a run. A dispatcher that was started by a worker must not pass them on.
_ANOTHER_RUNS = re.compile(r"HERMES_(KANBAN_|TENANT|PROFILE|EPHEMERAL)|TRIAGO_(BRIEF|RELAY)")
_SEARCH_PATH = re.compile(r"PATH|PYTHONPATH|NODE_PATH|RUBYLIB|PERL5LIB|CLASSPATH|(DY)?LD_LIBRARY_PATH")
_ACTIVE_ENVIRONMENT = re.compile(
    r"(_OLD_)?VIRTUAL_\w+|PYTHONHOME|UV_(PROJECT|PROJECT_ENVIRONMENT|PYTHON)|(POETRY|PIPENV|HATCH_ENV)_ACTIVE"
    r"|PIXI_(PROJECT_\w+|ENVIRONMENT_\w+|IN_SHELL)|BUNDLE_GEMFILE|DIRENV_(DIR|FILE|DIFF|WATCHES)"
)
_ACTIVE_CONDA = re.compile(r"CONDA_(PREFIX\w*|DEFAULT_ENV|SHLVL|PROMPT_MODIFIER)")

# Passed even if a profile's .env names them too, or if they contain some secret's text.
_ESSENTIAL = re.compile(
    r"TRIAGO_(STATION|HOST|DATABASE_URL_FILE)|PATH|HOME|USER|SHELL|TERM|TZ|TMPDIR|LANG|LC_\w+|(?i:\w+_proxy)"
)
# These would let a worker act on GitHub as the person, or as their CI job.
_GITHUB = re.compile(r"(GH|GITHUB)_", re.IGNORECASE)

_SAVED_FILE = "variables.json"


@frozen
class _Group:
    """Variables that only work together, as patterns for their names."""

    members: str
    # A credential that can take the place of a withheld member. A worker that has one keeps the rest of the group.
    substitute: str = ""


_AWS_LOGIN = r"AWS_(PROFILE|ACCESS_KEY_ID|BEARER_TOKEN_BEDROCK|WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_\w+)"
_GROUPS = (
    _Group(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)"),
    _Group(r"ANTHROPIC_(BASE_URL|AUTH_TOKEN|CUSTOM_HEADERS)", r"ANTHROPIC_(API_KEY|AUTH_TOKEN)"),
    _Group(r"CLAUDE_CODE_CLIENT_(CERT|KEY|KEY_PASSPHRASE)"),
    _Group(r"CLAUDE_CODE_USE_VERTEX|GOOGLE_APPLICATION_CREDENTIALS"),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)", _AWS_LOGIN),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_BEARER_TOKEN_BEDROCK", _AWS_LOGIN),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_(ROLE_ARN|ROLE_SESSION_NAME|WEB_IDENTITY_TOKEN_FILE)", _AWS_LOGIN),
    _Group(r"CLAUDE_CODE_USE_BEDROCK|AWS_CONTAINER_(CREDENTIALS_\w+|AUTHORIZATION_TOKEN\w*)", _AWS_LOGIN),
    _Group(r"AZURE_(CLIENT_ID|TENANT_ID|CLIENT_SECRET|FEDERATED_TOKEN_FILE)", r"AZURE_CLIENT_SECRET"),
)


@frozen
class Inheritance:
    """The names of the dispatcher's variables, by what becomes of them."""

    inherited: set[str]
    # Those of `inherited` that the profile asks for, by their own name or by another in their group.
    asked_for: set[str]
    withheld: set[str]
    # Those of `withheld` that are harmless, but do not work without one that is not.
    companions: set[str]

    @classmethod
    def of(
        cls, environ: Mapping[str, str], known: Known, own: Mapping[str, str], passthrough: Collection[str]
    ) -> "Inheritance":
        """`own` is the profile's .env, whose variables take the place of inherited ones."""
        offered = {name: value for name, value in environ.items() if name not in own}
        groups = [(group, {name for name in offered if re.fullmatch(group.members, name)}) for group in _GROUPS]
        asked_for = offered.keys() & passthrough
        for group, members in groups:
            if any(re.fullmatch(group.members, name) for name in passthrough):
                asked_for |= members

        given = {name: value for name, value in offered.items() if name in asked_for or _ESSENTIAL.fullmatch(name)} | {
            **own
        }
        # A copy of a secret that the worker gets anyway gives nothing away.
        others_secrets = known.secrets.keys() - secrets_in(given).keys() - set(given.values())
        withheld = {
            name
            for name, value in offered.items()
            if name not in given
            and (
                name in known.profile_variables
                or _GITHUB.match(name)
                or is_secret(name, value)
                or any(secret in value for secret in others_secrets)
            )
        }

        available = own.keys() | (offered.keys() - withheld)
        companions: set[str] = set()
        for group, members in groups:
            if members & withheld and not any(re.fullmatch(group.substitute, name) for name in available):
                companions |= members - withheld - asked_for
        return cls(offered.keys() - withheld - companions, asked_for, withheld | companions, companions)


@frozen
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
    return {name: str(value) for name, value in variables.items() if value} | in_folder(task.workspace_kind, workspace)


def in_folder(kind: str, workspace: Path) -> dict[str, str]:
    """The variables for a process that runs in a task's folder.

    The home may lie in a repository, such as a person's dotfiles. The ceiling keeps git from finding that repository.
    """
    ceiling = {} if kind == "dir" else {"GIT_CEILING_DIRECTORIES": str(workspace.parent)}
    return {"PWD": str(workspace)} | ceiling


def for_triago_process(home: Home) -> dict[str, str]:
    """The environment for Triago's own code, such as the model lane. It keeps the secrets, to call a model."""
    return {
        name: value
        for name, value in home.environ.items()
        if not (_ANOTHER_RUNS.match(name) or GIT_LOCATION_NAME.fullmatch(name))
    }


def for_profile(home: Home, known: Known, profile: str) -> Environment:
    """The environment of an agent, command or check: the dispatcher's without secrets, plus the profile's .env.

    The default profile's .env also holds the planner's keys. A worker gets one only if its profile asks for it, since
    an agent may prefer a key to its subscription, and be billed.
    """
    roster, profile = home.roster, profile.lower()
    passthrough = roster.get(profile).env_passthrough if roster.find(profile) else ()
    own = dotenv_in(folder := roster.folder(profile))
    if profile == DEFAULT:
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


def in_project(home: Home, variables: Mapping[str, str], project: Project, folder: Path) -> dict[str, str]:
    """The same variables, without the person's active environment or anything else that leads to their checkout.

    Through an editable install, a check would test their checkout and not the work, and set-up would repoint it.
    """
    is_conda_env = variables.get("CONDA_DEFAULT_ENV", "base") != "base"
    # Triago's own environment may be the person's, even when it is not activated.
    own = sys.prefix if sys.prefix != sys.base_prefix else None
    # A repository of dotfiles holds all the person's programs.
    checkout = None if Path.home().is_relative_to(project.repository) else project.repository
    places = [variables.get("VIRTUAL_ENV"), variables.get("CONDA_PREFIX") if is_conda_env else None, own, checkout]
    theirs = [Path(place).resolve() for place in places if place]

    def is_theirs(entry: str) -> bool:
        return entry.startswith("/") and any(map(Path(entry).resolve().is_relative_to, theirs))

    kept = {}
    for name, value in variables.items():
        if _SEARCH_PATH.fullmatch(name):
            if entries := [entry for entry in value.split(os.pathsep) if not is_theirs(entry)]:
                kept[name] = os.pathsep.join(entries)
        elif not (_ACTIVE_ENVIRONMENT.fullmatch(name) or (is_conda_env and _ACTIVE_CONDA.fullmatch(name))):
            kept[name] = value
    path = [str(folder / ".venv" / "bin"), kept.get("PATH", os.defpath), str(_folder_with_triago(home))]
    # Otherwise `pip install -e .` would repoint an install in the person's global Python.
    return kept | {"PATH": os.pathsep.join(path), "PIP_REQUIRE_VIRTUALENV": "1"}


def save_for_run(run_folder: Path, variables: Mapping[str, str]) -> None:
    """Hands the secrets that a worker inherited on to Triago's own processes in that run.

    Agents start an MCP server, and some start their shell, without their own environment. Such a process still has to
    mask those secrets in the worker's report, and to pass them to the task's check.
    """
    if variables:
        (run_folder / _SAVED_FILE).touch(mode=0o600)
        (run_folder / _SAVED_FILE).write_text(json.dumps(variables))


def home_of_run(board: Board, actor: Actor) -> Home:
    """The board's home, with the variables that were saved for the actor's run."""
    if not (actor.task_id and actor.run_id and actor.run_id.isdecimal()):
        return board.home
    try:
        saved = json.loads((board.run_folder(actor.task_id, int(actor.run_id)) / _SAVED_FILE).read_bytes())
    except FileNotFoundError:
        return board.home
    return replace(board.home, environ={**saved, **board.home.environ})


def _folder_with_triago(home: Home) -> Path:
    """A folder that has the `triago` command, and not the `pip` and `python` that are installed beside it."""
    folder = home.state_folder / "bin" / sha256(os.fsencode(sys.executable)).hexdigest()[:8]
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / "triago").symlink_to(Path(sys.executable).with_name("triago"))
    return folder


def _planners_keys(home: Home) -> set[str]:
    # Imported here, because a worker's every command loads this module.
    from orchestrator import config
    from orchestrator.llm.endpoint import resolve

    keys = set()
    with suppress(TriagoError, HomeFileError):
        planner = replace(home, profile=DEFAULT)
        settings, credentials = config.load(planner), Credentials.load(planner)
        for slot in config.SLOTS:
            with suppress(TriagoError):
                keys.add(resolve(settings, credentials, slot).key.value)
        if agent := agents.planner(config.split_shorthand(settings.kanban.default_planner)[0]):
            # Whoever plans through a program's login has one, and a key would take its place.
            keys.update(value for name, value in dotenv_in(home.root).items() if name in agent.preferred_keys)
    return keys
