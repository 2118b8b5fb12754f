"""Resolves, once, where a worktree task works: its repository, base, branch and folder. A person may change that."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from orchestrator.board.board import Board, board_details, folder_name
from orchestrator.board.create import NewTask, branch_for, default_branch, is_named_for, parse_workspace, with_worktree
from orchestrator.board.editing import note
from orchestrator.domain.landing import FROM_PROJECT, Project, Workspace, WorktreeState
from orchestrator.domain.problem import ConfigError, Conflict, InvalidInput, Remedy, WorkspaceError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.home import Home, lender_of, real_path
from orchestrator.store.store import Store
from orchestrator.workspaces.base_branch import Base
from orchestrator.workspaces.git import NO_TRANSPORT, Git, check_version
from orchestrator.workspaces.own_repository import OwnRepository
from orchestrator.workspaces.worktree import Repository, Worktree

NO_REPOSITORY = "No git repository is known here, so the task works in a scratch folder"
_HOW_TO_NAME_ONE = "Run this inside a repository, or give --workspace worktree:REPOSITORY"


@frozen
class Checkout:
    """The checkout that a path lies in."""

    repository: Path
    # The checkout's top folder, if it is a linked worktree or a task's folder, and not the main checkout.
    linked: Path | None
    git: Git


def checkout_around(path: Path) -> Checkout | None:
    """The checkout that contains `path`, or None. The path itself need not exist."""
    folder = next(one for one in [path, *path.parents] if one.is_dir())
    git = Git(folder, NO_TRANSPORT)
    if (found := git.ask("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")) is None:
        # git refuses some repositories, such as another user's. Raise its error, and do not report "no repository".
        if any((one / ".git").is_file() or (one / ".git/HEAD").exists() for one in [folder, *folder.parents]):
            git("rev-parse", "--git-dir")
        return None
    own, common = map(Path, found.split("\n"))
    top = git.ask("rev-parse", "--show-toplevel")
    if top and (lender := lender_of(Path(top))):
        return Checkout(lender, Path(top), git)
    if own == common and top:
        return Checkout(Path(top), None, git)
    return Checkout(common.parent if common.name == ".git" else common, Path(top) if top else None, git)


def checkout_of(project: Project) -> Checkout | None:
    """None if the repository is gone. One that happens to enclose its folder must not take its place."""
    found = checkout_around(Path(project.repository))
    return found if found and str(found.repository) == project.repository else None


def repository_of(board: Board, workspace: Workspace) -> Repository:
    return repository_at(board, str(workspace.repository))


def repository_at(board: Board, path: str) -> Repository:
    return Repository(Path(path), state_of(board.home), cache(partial(_is_sandbox_on, board.home)))


def _is_sandbox_on(home: Home) -> bool:
    from orchestrator.config import sandbox_of

    # A config that cannot be read has not turned it off.
    with suppress(ConfigError):
        return sandbox_of(home).enabled
    return True


def state_of(home: Home) -> Path:
    return home.state_folder / "repositories"


def worktree_of(board: Board, workspace: Workspace, repository: Repository | None = None) -> Worktree | None:
    """The task's worktree. None unless it was made on this host and its folder is still there."""
    if workspace.state != WorktreeState.MADE or is_elsewhere(board, workspace):
        return None
    if not (folder := Path(str(workspace.path))).is_dir() or not any(folder.iterdir()):
        return None
    repository, branch = repository or repository_of(board, workspace), str(workspace.branch)
    if (tree := repository.worktree_at(folder, branch)) is None and (folder / ".git").is_file():
        raise WorkspaceError(
            f"{folder} is no longer a worktree of {workspace.repository}. Move that folder away, and it is made again"
        )
    return tree or OwnRepository.at(repository, folder, branch)


def own_repository_of(repository: Repository, workspace: Workspace, board: Board) -> OwnRepository | None:
    """The same without starting git, for a folder that is a sound repository of its own."""
    if workspace.state != WorktreeState.MADE or is_elsewhere(board, workspace):
        return None
    tree = OwnRepository.at(repository, Path(str(workspace.path)), str(workspace.branch))
    return tree if tree.has_its_git() else None


def is_elsewhere(board: Board, workspace: Workspace) -> bool:
    return workspace.host not in (None, board.home.host)


def located(board: Board, new: NewTask) -> NewTask:
    """Returns the new card with its worktree resolved. This runs git, so call it before the transaction."""
    with board.read() as store:
        if not new.workspace and store.project.get():
            new = replace(new, workspace="worktree", is_default_workspace=True)
        kind, path = parse_workspace(new.workspace, new.branch)
        if kind != "worktree":
            return new
        if new.idempotency_key and store.tasks.by_idempotency_key(new.idempotency_key):
            return new
        try:
            return _located(board, store, new, path)
        except WorkspaceError as error:
            raise InvalidInput("Cannot make a worktree: ", error.problem.ended()) from None


def located_for_several(board: Board, written: str) -> NewTask:
    """A card with only its workspace filled in, as a pattern for cards that are to share that."""
    pattern = located(board, NewTask("", workspace=written))
    if pattern.workspace == "scratch" and written.startswith("worktree"):
        raise InvalidInput(f"No git repository is known here. {_HOW_TO_NAME_ONE}.")
    if pattern.worktree and pattern.worktree.path:
        raise InvalidInput(f"{pattern.worktree.path} is not a repository. Only `create` can name a new folder.")
    return pattern


def is_vacant(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))


def lookup(board: Board, store: Store, task: Task) -> Workspace:
    """A worktree task's record, worked out without writing anything. Its state is None if no repository is known.

    A card from Hermes has no resolved record. Hermes may also have made the worktree itself.
    """
    known = store.workspaces.of(task.id)
    if is_elsewhere(board, known):
        return known
    if known.state in (None, WorktreeState.PLANNED) and (found := _made_by_another_program(board, store, task)):
        where = {"path": str(found.linked), "repository": str(found.repository)}
        branch = task.branch_name or found.git.current_branch() or default_branch(task.id)
        known = replace(known, **where, branch=branch, state=WorktreeState.MADE, base_commit=None)
    if known.state is None:
        return known if known.is_scratch else _resolve_late(board, store, task, known)
    return known if known.base_commit or known.state == WorktreeState.PLANNED else _with_base_from_git(board, known)


def borrowed_checkout(board: Board, workspace: Workspace, task: Task) -> Worktree | None:
    """The person's own linked checkout, if Hermes ran the task there. Hermes does so when a card names one."""
    if workspace.state != WorktreeState.PLANNED or not (task.started_at and task.workspace_path):
        return None
    return repository_of(board, workspace).worktree_at(Path(task.workspace_path), str(workspace.branch))


def resolve(board: Board, store: Store, task: Task) -> Workspace:
    """Does a `lookup` and stores the answer, so that the answer is the same from then on."""
    before = store.workspaces.of(task.id)
    if (found := lookup(board, store, task)) != before:
        with store.transaction():
            if store.workspaces.of(task.id) == before:
                store.workspaces.put(found)
    return store.workspaces.of(task.id)


def pin_base(board: Board, store: Store, task: Task) -> Workspace:
    """Stores the base commit if none is stored yet. The tasks of a plan share their root's."""
    workspace = resolve(board, store, task)
    if workspace.base_commit or not workspace.state:
        return workspace
    if not (commit := _base_of_root(board, store, task, workspace)):
        commit = (base := _base_now(board, workspace)).tip
        if base.has_diverged:
            note(store, task.id, "base_diverged", f"{base.divergence} The work starts from your {base.name}.")
    with store.transaction():
        # Two subtasks may be starting at once, and the first one's choice stands.
        if not store.workspaces.of(task.id).base_commit:
            store.workspaces.update(task.id, base_commit=commit)
    return store.workspaces.of(task.id)


def base_for_planning(board: Board, store: Store, task: Task) -> Workspace | None:
    """The record that a plan made now would build on, with its base commit. None if there is no repository here.

    A problem with the worktree also gives None, since it need not stop planning. The task's first start reports it.
    """
    if task.workspace_kind != "worktree" or (board.backend.spans_hosts and not store.workspaces.of(task.id).state):
        return None
    try:
        workspace = resolve(board, store, task)
        has_begun = workspace.state != WorktreeState.PLANNED or store.parts.subtasks(task.id)
        if has_begun or store.parts.root(task.id) or not workspace.base_branch:
            return pin_base(board, store, task) if workspace.state else None
        return replace(workspace, base_commit=_base_now(board, workspace).tip)
    except WorkspaceError:
        return None


def _located(board: Board, store: Store, new: NewTask, path: str | None) -> NewTask:
    if new.branch:
        _check_branch_name(new.branch)
    named = path or board_details(board)["default_workdir"]
    if board.backend.spans_hosts and named and not Path(named).exists():
        # The repository may be on another host. That host resolves the worktree when the task first starts.
        if store.project.get() or (here := checkout_around(Path.cwd())) is None:
            return new
        hint = Workspace("", repository=str(here.repository), base_branch=here.git.current_branch())
        return replace(new, worktree=hint)
    if (workspace := _resolve(board, store, path, new.branch, None if store.project.get() else Path.cwd())) is None:
        return replace(new, workspace="scratch")
    for folder in repository_of(board, workspace).checkouts_of(new.branch) if new.branch else ():
        if not store.workspaces.at(str(folder)):
            raise WorkspaceError(f"the branch {new.branch} is checked out in {folder}. Choose another branch")
    return replace(new, workspace=f"worktree:{workspace.path or workspace.repository}", worktree=workspace)


def _check_branch_name(branch: str) -> None:
    is_valid = Git(Path("/")).ask("check-ref-format", f"refs/heads/{branch}") is not None
    if not is_valid or branch in ("HEAD", "@") or branch.startswith("-"):
        raise WorkspaceError(f"'{branch}' is not a valid branch name")


def _resolve(
    board: Board, store: Store, path: str | None, branch: str | None, made_in: Path | None
) -> Workspace | None:
    """Finds the repository and the base. `made_in` is the folder in which the card was created.

    Returns None if the card names no path or branch, and no repository is known.
    """
    check_version()
    named = real_path(path) if path else None
    checkout = checkout_around(named) if named else None
    is_new_folder = named is not None and not (named.is_dir() and checkout)
    if named and is_new_folder and not is_vacant(named):
        raise WorkspaceError(f"{named} is not in a git repository, and is not a new or empty folder")
    project = None if checkout else store.project.get()
    if project and not (checkout := checkout_of(project)):
        raise WorkspaceError(f"the project's repository {project.repository} is not there")
    if checkout is None and (workdir := board_details(board)["default_workdir"]):
        folder = Path(workdir).expanduser()
        if not (folder.is_dir() and (checkout := checkout_around(folder))):
            raise WorkspaceError(f"the board's default workdir {workdir} is not in a git repository")
    checkout = checkout or (checkout_around(made_in) if made_in else None)
    if checkout is None:
        if named or branch:
            raise WorkspaceError(f"no git repository is known{f' for {named}' if named else ''}. {_HOW_TO_NAME_ONE}")
        return None
    base_branch, base_commit = _base(checkout, branch, project.base if project else None)
    return Workspace(
        "",
        path=str(named) if is_new_folder else None,
        repository=str(checkout.repository),
        branch=branch,
        state=WorktreeState.PLANNED,
        base_branch=base_branch,
        base_commit=base_commit,
        base_from=FROM_PROJECT if project and base_branch != branch else None,
    )


def _base(checkout: Checkout, branch: str | None, projects_base: str | None) -> tuple[str | None, str | None]:
    """Returns (base branch, None), since a branch's commit is pinned later.

    A detached checkout gives (None, commit).
    """
    git = checkout.git
    if branch and git.tip_of(branch):
        return branch, None
    if projects_base and not git.tip_of(projects_base):
        raise WorkspaceError(
            f"the project's base branch {projects_base} is gone", Remedy("project", rest="--base BRANCH")
        )
    if (head := git.commit_of("HEAD")) is None and not projects_base:
        raise WorkspaceError(f"{checkout.linked or checkout.repository} has no commit yet. Make a first commit")
    for other in git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n"):
        if f"{branch or default_branch('')}/".startswith(f"{other}/") or (branch and other.startswith(f"{branch}/")):
            wanted = branch or default_branch("ID")
            raise WorkspaceError(f"git cannot have both the branch {other} and {wanted}. Choose another --branch")
    current = projects_base or git.current_branch()
    return current, None if current else head


def _with_base_from_git(board: Board, workspace: Workspace) -> Workspace:
    """For a worktree whose maker stored no base."""
    git = repository_of(board, workspace).git
    base_commit = _fork_point(git, str(workspace.branch)) or git.commit_of("HEAD")
    # Hermes starts a worktree from whatever is checked out, which need not be the card's base branch.
    is_on_base = base_commit and git.is_ancestor(base_commit, f"refs/heads/{workspace.base_branch}")
    return replace(workspace, base_commit=base_commit, base_branch=workspace.base_branch if is_on_base else None)


def _made_by_another_program(board: Board, store: Store, task: Task) -> Checkout | None:
    """The linked worktree that the card names, unless it may be a person's own."""
    if not (task.started_at and task.workspace_path and (link := Path(task.workspace_path, ".git")).is_file()):
        return None
    if not ((found := checkout_around(link.parent)) and found.linked):
        return None
    # Hermes names a worktree after its task. Cards that the task's worker creates run in the same worktree.
    is_a_tasks = store.tasks.find(found.linked.name) and found.git.current_branch() == task.branch_name
    is_its_own = found.linked.name == folder_name(task.id) or link.stat().st_mtime >= task.started_at
    return found if is_a_tasks or is_its_own else None


def _resolve_late(board: Board, store: Store, task: Task, known: Workspace) -> Workspace:
    if (root := _root_it_follows(store, task)) and (root_workspace := lookup(board, store, root)).state:
        branch = task.branch_name or branch_for(store, task.id, task.title, root_workspace)
        return root_workspace.inherited(task.id, branch)
    if task.branch_name:
        _check_branch_name(task.branch_name)
    made_in = Path(known.repository) if known.repository and Path(known.repository).is_dir() else None
    if (found := _resolve(board, store, task.workspace_path, task.branch_name, made_in)) is None:
        return known
    if begun_at := _base_of_begun_subtasks(store, task, repository_of(board, found).git):
        found = replace(found, base_branch=None, base_commit=begun_at)
    elif known.base_branch and found.repository == known.repository and found.base_branch != task.branch_name:
        found = replace(found, base_branch=known.base_branch, base_commit=None, base_from=None)
    branch = task.branch_name or branch_for(store, task.id, task.title, found)
    return replace(found, task_id=task.id, branch=branch, host=known.host)


def _base_of_begun_subtasks(store: Store, root: Task, git: Git) -> str | None:
    """The commit at which the first subtask started, in a plan that Hermes or an older Triago began.

    The rest of the plan must start from the same commit.
    """
    begun = [task for task in store.parts.subtasks(root.id) if task.started_at and task.branch_name]
    begun.sort(key=lambda task: task.started_at or 0)
    return next(filter(None, (_fork_point(git, str(task.branch_name)) for task in begun)), None)


def _root_it_follows(store: Store, task: Task) -> Task | None:
    """The root of a subtask that names no workspace of its own."""
    root = store.parts.root(task.id)
    if root is None or root.workspace_kind != "worktree":
        return None
    inherited = (None, root.workspace_path, store.workspaces.of(root.id).repository)
    return root if task.workspace_path in inherited else None


def _base_of_root(board: Board, store: Store, task: Task, workspace: Workspace) -> str | None:
    if (root := store.parts.root(task.id)) is None or root.workspace_kind != "worktree":
        return None
    root_workspace = pin_base(board, store, root)
    is_same = (root_workspace.repository, root_workspace.base_branch) == (workspace.repository, workspace.base_branch)
    return root_workspace.base_commit if is_same else None


def _base_now(board: Board, workspace: Workspace) -> Base:
    repository = repository_of(board, workspace)
    if (base := Base.of(repository, str(workspace.base_branch))) is None:
        gone = f"its base branch {workspace.base_branch} is not in {repository.git_dir}. Make that branch again"
        if workspace.base_from == FROM_PROJECT:
            raise WorkspaceError(gone, Remedy("project", rest="--base BRANCH", purpose="Or choose another"))
        raise WorkspaceError(
            gone, Remedy("edit", (workspace.task_id,), "--workspace worktree", "Or give it a new base")
        )
    # A card that works on an existing branch goes on from where that branch is.
    return base if workspace.separate_base_branch else Base(base.name, base.local)


def _fork_point(git: Git, branch: str) -> str | None:
    """Where another program began a branch. It stored no base, so git's log of the branch is the only record."""
    log = git.ask("log", "--walk-reflogs", "--format=%H %gs", f"refs/heads/{branch}", "--") or ""
    commit, _, action = log.rpartition("\n")[2].partition(" ")
    return commit if action.startswith("branch: Created") else git.ask("merge-base", "HEAD", f"refs/heads/{branch}")


def move(board: Board, store: Store, task: Task, pattern: NewTask) -> bool:
    """Moves a card and its open subtasks to the pattern's workspace, inside the caller's transaction.

    Returns False if they have that workspace already.
    """
    family = [task, *(one for one in store.parts.descendants(task.id) if not one.closed)]
    if not (moving := [one for one in family if not _has(store, one, pattern)]):
        return False
    for one in moving:
        known = store.workspaces.of(one.id)
        if one.closed or one.status == Status.RUNNING:
            raise Conflict("The workspace of ", one, f" cannot change while its status is {one.status}.")
        if one.workspace_kind == "worktree" and (known.state or WorktreeState.PLANNED) != WorktreeState.PLANNED:
            raise Conflict(one, f" has begun its work on {known.branch}, so its workspace cannot change.")
    for one in moving:
        _move_one(board, store, one, pattern)
        if one is not task:
            store.events.add(one.id, "edited", {"fields": ["workspace"]})
    store.events.add(task.id, "edited", {"fields": ["workspace"]})
    return True


def _has(store: Store, task: Task, pattern: NewTask) -> bool:
    kind, path = parse_workspace(pattern.workspace, None)
    if (wanted := pattern.worktree) is None:
        return task.workspace_kind == kind and (kind == "scratch" or task.workspace_path == path)
    known = store.workspaces.of(task.id)
    is_same_place = (known.repository, known.base_branch) == (wanted.repository, wanted.base_branch)
    return task.workspace_kind == kind and is_same_place


def _move_one(board: Board, store: Store, task: Task, pattern: NewTask) -> None:
    kind, path = parse_workspace(pattern.workspace, None)
    worktree, old = pattern.worktree, store.workspaces.of(task.id).path
    store.workspaces.put(Workspace(task.id))
    if old and task.workspace_kind == "scratch" and not is_vacant(Path(old)):
        note(store, task.id, "workspace_changed", f"Its workspace was changed. The files of earlier runs are in {old}")
        # Those files are where the worktree would go.
        beside = board.workspaces.resolve() / f"{folder_name(task.id)}-worktree"
        worktree = worktree and replace(worktree, path=str(beside))
    is_chosen = kind == "worktree" and not is_named_for(task.branch_name, task.id)
    moved = replace(task, branch_name=task.branch_name if is_chosen else None)
    if worktree:
        moved = with_worktree(store, moved, worktree)
    store.tasks.update(task, workspace_kind=kind, workspace_path=path, branch_name=moved.branch_name)
