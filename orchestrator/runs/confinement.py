"""Whether a profile's work is sandboxed, and the policy under which it then runs."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator import agents, processes
from orchestrator.agents.programs import Confinement, confinement_of, has_flag, wants_sandbox
from orchestrator.board.board import Board
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.board.waits import is_kept_offline, would_have_network
from orchestrator.domain.problem import ConfigError, Conflict, Problem, Remedy
from orchestrator.domain.task import Task
from orchestrator.home import DATABASE_URL_FILE, LENDER_FILE, Home, real_path
from orchestrator.sandbox import relay
from orchestrator.sandbox.policy import Policy, programs_in
from orchestrator.store.store import Store
from orchestrator.workspaces.copying import key_file
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.sandboxed import is_unlinked
from orchestrator.workspaces.worktree import digest
from profiles.profile import Profile

if TYPE_CHECKING:
    from orchestrator.config import SandboxSettings

_POLICY_FILE = "policy.json"
# Under the person's home folder.
_CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".pgpass", ".pg_service.conf", ".my.cnf", ".password-store"),
    *(".aws", ".azure", ".kube", ".oci", ".boto", ".s3cfg", ".vault-token", ".terraform.d", ".terraformrc", ".pulumi"),
    *(".docker/config.json", ".npmrc", ".pypirc", ".gem/credentials", ".cargo/credentials.toml", ".cargo/credentials"),
    *(".cache/huggingface/token", ".local/share/keyrings", "Library/Keychains", ".Xauthority", ".hermes"),
    *(".bash_history", ".zsh_history", ".mozilla", "Library/Application Support/Google/Chrome"),
)
# Under $XDG_CONFIG_HOME.
_CONFIGURED_CREDENTIALS = (
    *("gh", "hub", "glab-cli", "git/credentials", "github-copilot", "gcloud", "doctl", "rclone", "op", "sops"),
    *("google-chrome", "chromium"),
)
# Each of these moves one of the above.
_CREDENTIAL_VARIABLES = (
    *("GH_CONFIG_DIR", "GNUPGHOME", "NETRC", "PGPASSFILE", "KUBECONFIG", "AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("GOOGLE_APPLICATION_CREDENTIALS", DATABASE_URL_FILE),
)
_USER_NAMESPACES = (
    "Allow unprivileged user namespaces. On Ubuntu, give bwrap an AppArmor profile with `userns`. "
    "In a container, use one that may make namespaces"
)


def _confinements() -> list[Confinement]:
    return [agents.named(name).confinement for name in agents.PROGRAMS]


def settings_of(home: Home) -> "SandboxSettings":
    # Imported here, so that a run with no sandbox need not load the settings' schema.
    from orchestrator.config import sandbox_of

    return sandbox_of(home)


def is_sandboxed(home: Home, profile: str) -> bool:
    """Whether the profile's workers, and the commands that run on their files, are confined on this machine."""
    is_meant = bool(home.roster.find(profile)) and wants_sandbox(home.roster.get(profile))
    return is_meant and settings_of(home).enabled and obstacle() is None


def why_not_as_asked(home: Home, name: str) -> Problem | None:
    """Why a profile cannot have the sandbox that it asks for, if it has no list of allowed commands to fall back on."""
    profile = home.roster.get(name) if home.roster.find(name) else None
    confinement = profile and profile.sandbox and confinement_of(profile)
    if not confinement or confinement.allow_list or not settings_of(home).enabled or not (problem := obstacle()):
        return None
    off = Remedy("profile set", rest=f"{name} --no-sandbox", purpose="To run it with all your rights")
    return Problem.of("no_sandbox", f"profile '{name}' asks for the sandbox, and none can run here: ", problem, off)


def network_gap(home: Home, name: str) -> str:
    """Why the profile's workers would have the whole network. Empty if they would not, or if no sandbox is meant."""
    profile = home.roster.get(name) if home.roster.find(name) else None
    confinement = profile and confinement_of(profile)
    if not (profile and confinement and (confinement.by_default or profile.sandbox)):
        return ""
    if profile.sandbox is False or not settings_of(home).enabled:
        return f"the sandbox is off for {profile.name}"
    if not confinement.can_lose_network:
        return f"the commands of {profile.name}'s agent share its way to its provider"
    if has_flag(shlex.split(profile.agent_args), *confinement.overriding_flags):
        return f"the agent_args of {profile.name} replace the sandbox"
    return f"no sandbox can run here, because {problem.sentence}" if (problem := obstacle()) else ""


# The values of PATH with which a sandbox has run. A failure is not kept, so that a daemon notices an installation.
_works_with: set[str] = set()


def obstacle() -> Problem | None:
    """Why no sandbox can run on this machine. It is tried, since an installed one may lack the rights that it needs."""
    if (path := os.environ.get("PATH", os.defpath)) in _works_with:
        return None
    with tempfile.TemporaryDirectory() as name:
        folder = real_path(name)
        trial = processes.Command("run", ["true"], folder, {"PATH": os.defpath}, Policy((), (), (), folder, folder))
        try:
            process = processes.start(trial, processes.PIPE, processes.PIPE, processes.STDOUT)
        except ConfigError as error:
            return error.problem
        said = " ".join(process.communicate()[0].decode(errors="replace").split())[-300:]
    if process.returncode:
        advice = [Remedy("", rest=_USER_NAMESPACES)] if "bwrap" in said else []
        return Problem.of("no_sandbox", f"a trial of the sandbox failed: {said}", *advice)
    _works_with.add(path)
    return None


def policy_for(board: Board, store: Store, task: Task | None, folder: Path, temporary: Path | None = None) -> Policy:
    """The policy for commands in `folder`, on the task's behalf. The caller removes any `temporary` that it gives."""
    home, settings, folder = board.home, settings_of(board.home), real_path(folder)
    is_outsiders = task is not None and reads_outsiders(store, task)
    # What an outsider's card leaves in a cache must not run later in a card that has the network.
    caches = _caches_of(board, store, task) / ("outsiders" if is_outsiders else "own")
    is_released = task and store.cards.of(task.id).may_have_network and network_gap(home, task.assignee or "")
    # Not inside the caches, where a command could put a link in its place.
    temporary = temporary or caches.with_name(f"{caches.name}-tmp")
    for private in (caches, temporary):
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    read, write = _all_real(settings.read), _all_real(settings.write)
    secret = _all_real([home.root, home.kanban_root, *_files_of(board), *_credentials(home.environ)])
    secret += _all_real(_signing_key(store, task))
    # A `.git` that is listed itself cannot be moved aside, with what is read-only in it.
    git = [folder / ".git"] if (folder / ".git").is_dir() else []
    attachments = home.board_folder(board.slug) / "attachments"
    policy = Policy(
        writable=(folder, *write, *_unlinked(git)),
        readable=tuple(path for path in _run_later(folder) if path not in write),
        hidden=tuple(path for path in secret if path not in (*read, *write)),
        temporary=real_path(temporary),
        caches=real_path(caches),
        hosts=tuple(settings.hosts) if is_outsiders and not is_released else None,
        sockets=tuple(_all_real(settings.sockets)),
        programs=tuple(programs_in(folder, home.environ)),
        shelves=tuple(_all_real([board.workspaces, board.checked_workspaces, attachments])),
    )
    # The `triago` on a worker's PATH is in `bin`.
    opened = [*read, real_path(home.state_folder / "bin"), *_inputs(board, store, task, policy)]
    # Triago may be installed in the home, beside Hermes.
    opened += [path for path in _all_real([sys.prefix, sys.base_prefix]) if policy.access_to(path) == "hidden"]
    return replace(policy, readable=(*policy.readable, *(one for one in opened if policy.access_to(one) != "write")))


def _caches_of(board: Board, store: Store, task: Task | None) -> Path:
    """A board may have cards for several projects. What an agent leaves in one's caches must not run in another."""
    project = task.workspace_path if task and task.workspace_kind == "dir" else _repository_of(store, task)
    project = project or _repository_of(store, None)
    return board.home.state_folder / "caches" / board.slug / (digest(real_path(project)) if project else "scratch")


def _repository_of(store: Store, task: Task | None) -> str | None:
    origin = store.workspaces.of(task.id) if task else store.project.get()
    return origin.repository if origin else None


def _run_later(folder: Path) -> list[Path]:
    """The settings in the folder that name commands, which git or an agent would run for a person who works there."""
    of_git = [f".git/{name}" for name in ("config", "hooks", "commondir", LENDER_FILE)]
    names = of_git if (folder / ".git").is_dir() else [".git"]
    names += [name for one in _confinements() for name in one.settings]
    return _unlinked([*(folder / name for name in names), *_of_submodules(folder / ".git")])


def _of_submodules(git_dir: Path) -> Iterator[Path]:
    for found, folders, files in os.walk(git_dir / "modules"):
        # A submodule's name may have slashes, so only a HEAD shows which folder is its repository.
        if "HEAD" in files:
            yield from (Path(found, name) for name in ("config", "hooks"))
            folders[:] = {"modules"}.intersection(folders)


def _make_settings_folders(profile: Profile, folder: Path) -> None:
    """Only what exists can be made read-only. git does not see an empty folder."""
    own = confinement_of(profile)
    for name in own.settings if own else ():
        if name.endswith("/"):
            with suppress(OSError):
                (folder / name).mkdir()


def _inputs(board: Board, store: Store, task: Task | None, policy: Policy) -> Iterator[Path]:
    """The brief, what it names, and the repository whose objects the folder borrows."""
    from orchestrator.runs.brief import paths_named

    if task and task.current_run_id:
        yield real_path(board.brief_file(task.id, task.current_run_id))
    repositories = filter(None, [_repository_of(store, task)])
    # A card can name any path, and may have come from an import or a worker. So it opens no other hidden place.
    for path in _all_real([*repositories, *(paths_named(board, store, task) if task else ())]):
        if policy.access_to(path) != "hidden" or set(policy.shelves) & set(path.parents):
            yield path


def check_may_start(home: Home, store: Store, task: Task) -> None:
    """The scheduler has asked this too, but an outsider's comment or a setting may have come since."""
    if problem := why_not_as_asked(home, task.assignee or ""):
        raise Conflict(problem)
    if is_kept_offline(store, task) and (gap := network_gap(home, task.assignee or "")):
        raise Conflict(would_have_network(task, gap))


def begin_run(board: Board, store: Store, task: Task, folder: Path) -> Policy | None:
    """The policy of the task's current run, which is saved for `policy_of_run`. None if it is not sandboxed."""
    if not is_sandboxed(board.home, task.assignee or ""):
        return None
    with store.transaction():
        store.progress.record(task.id, has_sandboxed_work=True)
    _make_settings_folders(board.home.roster.get(str(task.assignee)), folder)
    run_folder = board.run_folder(task.id, task.current_run_id or 0)
    policy = policy_for(board, store, task, folder, run_folder / "tmp")
    socket = relay.socket_in(run_folder)
    policy = replace(policy, sockets=(*policy.sockets, socket), writable=(*policy.writable, socket.parent))
    (run_folder / _POLICY_FILE).write_text(policy.dumps())
    return policy


def policy_of_run(board: Board, task: Task) -> Policy | None:
    """For a process that an agent has started, such as the MCP server. Its environment is not the dispatcher's."""
    try:
        return Policy.loads((board.run_folder(task.id, task.current_run_id or 0) / _POLICY_FILE).read_text())
    except FileNotFoundError:
        return None


def _files_of(board: Board) -> Iterator[Path]:
    """Those that may lie outside the home: a pinned board, and what a link in the home leads to."""
    yield from (Path(f"{board.path}{suffix}") for suffix in ("", "-wal", "-shm"))
    for name in board.home.roster.names():
        yield from (board.home.roster.folder(name) / file for file in (".env", "config.yaml", "auth.json"))


def _credentials(environ: Mapping[str, str]) -> Iterator[Path]:
    user = Path(environ.get("HOME") or Path.home())
    yield from (user / name for name in _CREDENTIALS)
    for settings in {user / ".config", Path(environ.get("XDG_CONFIG_HOME") or user / ".config")}:
        yield from (settings / name for name in _CONFIGURED_CREDENTIALS)
    yield from (login for one in _confinements() for login in one.logins(environ))
    for variable in _CREDENTIAL_VARIABLES:
        yield from (Path(name) for name in environ.get(variable, "").split(os.pathsep) if name.startswith("/"))


def _signing_key(store: Store, task: Task | None) -> list[Path]:
    """It may be kept anywhere, and the settings in a task's folder name it."""
    repository = store.workspaces.of(task.id).repository if task else None
    return [key] if repository and (key := key_file(Git.at(Path(repository)))) else []


def _unlinked(paths: Iterable[Path]) -> list[Path]:
    """Of paths in the task's folder, those that are what they seem. An agent's link could lead to a hidden folder."""
    return [path for path in paths if is_unlinked(path) and os.path.exists(path)]  # noqa: PTH110


def _all_real(paths: Iterable[Path | str]) -> list[Path]:
    return list(dict.fromkeys(map(real_path, paths)))
