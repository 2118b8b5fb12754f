"""Giving a repository a board of its own, with the commands that set up and check its worktrees."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from orchestrator import limits
from orchestrator.board import polls
from orchestrator.board.board import Board
from orchestrator.board.holds import HoldCause
from orchestrator.domain.landing import FROM_PROJECT, Land, Project
from orchestrator.domain.problem import Conflict, InvalidInput, Remedy, WorkspaceError, titled
from orchestrator.domain.records import frozen
from orchestrator.domain.run import CheckResult
from orchestrator.domain.task import Actor, Task
from orchestrator.home import DEFAULT_BOARD, Home, repository_here
from orchestrator.locks import locked
from orchestrator.operations.permissions import require_no_agent
from orchestrator.operations.settings import create_board
from orchestrator.store import backend_of
from orchestrator.store.sources import Following
from orchestrator.workspaces import locating, project_base
from orchestrator.workspaces.git import Git, check_version, listed, printable
from profiles.yaml_file import replace_text

_SLUG_CHARACTERS = 50
_MOST_NAMED = 10
_LOGIN = re.compile(r"[\w-]{1,100}(\[bot\])?", re.ASCII)


@frozen
class Wanted:
    """None leaves a setting as it is, and an empty command removes it."""

    setup: str | None = None
    check: str | None = None
    base: str | None = None
    checks_overlap: bool | None = None
    land: Land | None = None
    tracker: Literal["github", "none"] | None = None
    # It replaces the list.
    trusted: Sequence[str] | None = None


@dataclass
class Saved:
    board: Board
    project: Project
    is_new: bool
    # What the commands gave on the base, if they were tried.
    tried: list[CheckResult] = field(default_factory=list)
    is_tried_inside: bool = False
    warnings: list[str] = field(default_factory=list)

    def json(self) -> dict[str, object]:
        tried = [vars(result) for result in self.tried]
        return project_json(self.board, self.project) | {
            "is_new": self.is_new,
            "tried": tried,
            "tried_in_sandbox": self.is_tried_inside,
            "warnings": self.warnings,
        }


def project_of(board: Board) -> Project | None:
    with board.read() as store:
        return store.project.get()


def project_json(board: Board, project: Project) -> dict[str, object]:
    return {"board": board.slug} | {name: getattr(project, name) for name in Project.__dataclass_fields__}


def unused_repository(board: Board) -> Path | None:
    """The repository around the working directory, if this board's cards do not work in it by default."""
    here = repository_here()
    return here if here and not ((project := project_of(board)) and project.repository == str(here)) else None


def save(
    home: Home, actor: Actor, slug: str | None, wanted: Wanted, progress: Callable[[str], None] = lambda _: None
) -> Saved:
    """Makes the repository around the working directory a project, or changes a project. Then tries what is new.

    With a `slug`, that board is used, and a project that it has can be changed from any folder.
    """
    _check_allowed(home, actor)
    for name in ("setup", "check", "base"):
        limits.check_text(name, getattr(wanted, name))
    try:
        with locked(home.state_folder / "projects.lock", wait=30) if home.root.exists() else nullcontext():
            saved = _save(home, actor, slug or home.environ.get("HERMES_KANBAN_BOARD"), wanted)
        if (wanted.setup, wanted.check, wanted.base) != (None,) * 3 and (saved.project.setup or saved.project.check):
            _try(saved, progress)
    except WorkspaceError as error:
        raise InvalidInput("Cannot set up the project: ", error.problem.ended()) from None
    return saved


def remove(board: Board, actor: Actor) -> Project:
    """The board keeps its cards and their worktrees, but the working directory no longer chooses it."""
    _check_allowed(board.home, actor)
    if (project := project_of(board)) is None:
        raise Conflict(f"The board {board.slug} has no project.")
    with locked(board.home.state_folder / "projects.lock", wait=30):
        with board.write() as store, store.transaction():
            store.project.put(None)
        _register(board, None)
    return project


def _check_allowed(home: Home, actor: Actor) -> None:
    require_no_agent(actor, "set up a project")
    if home.environ.get("HERMES_KANBAN_DB"):
        raise InvalidInput("A project needs a board of the home, and HERMES_KANBAN_DB names a file. Unset it.")


def _save(home: Home, actor: Actor, written: str | None, wanted: Wanted) -> Saved:
    check_version()
    here, slugs = locating.checkout_around(Path.cwd()), backend_of(home).board_slugs()
    registered = home.project_boards().get(str(here.repository)) if here else None

    def project_on(slug: str) -> Project | None:
        return project_of(Board.named(home, slug)) if slug in slugs else None

    if written:
        slug = written.strip().lower()
    elif here is None:
        if not project_on(slug := home.current_board):
            raise WorkspaceError("this folder is not in a git repository")
    else:
        slug = registered or _free_slug(here.repository, slugs, project_on)
    old = project_on(slug)
    # A project whose repository has moved follows it.
    if (checkout := (locating.checkout_of(old) if old else None) or here) is None:
        raise WorkspaceError(f"its repository {old.repository} is not there" if old else "this is no git repository")
    repository = str(checkout.repository)
    if printable(repository) != repository:
        raise WorkspaceError("the repository's path is not printable text")
    if checkout is here and registered not in (None, slug) and project_on(str(registered)):
        part = Remedy("project", rest="--remove", purpose="To part them")
        raise WorkspaceError(f"it has the board {registered} already", part)
    base = wanted.base or (old and old.base) or checkout.git.current_branch()
    if not base:
        raise WorkspaceError("no branch is checked out here. Give --base BRANCH")
    if not checkout.git.tip_of(base):
        raise WorkspaceError(f"{repository} has no branch {base} with a commit. Make one, or give --base BRANCH")
    project = replace(old or Project(repository, base), repository=repository, base=base)
    given: dict[str, Any] = {
        name: one and one.strip() for name, one in (("setup", wanted.setup), ("check", wanted.check))
    }
    given |= {"checks_overlap": wanted.checks_overlap, "land": wanted.land, "trusted": _logins(wanted.trusted)}
    if wanted.tracker:
        is_github = wanted.tracker == "github"
        given |= {"tracker": "github" * is_github, "tracked": _github_repository(home, repository) if is_github else ""}
    project = replace(project, **{name: value for name, value in given.items() if value is not None})
    saved = Saved(Board(home, slug, home.board_file(slug)), project, is_new=old is None)
    following = None
    if project.tracked and project.tracked != (old and old.tracked):
        from orchestrator.dispatch.polling import Hubs
        from orchestrator.operations.following import tracker_of

        # This also shows at once that gh is missing or signed out.
        following = Following(project.tracked, tracker_of(Hubs(saved.board), project.tracked).newest_number())
    staying: list[Task] = []
    if project != old:
        create_board(home, actor, slug, workdir=repository)
        with saved.board.write() as store, store.transaction():
            store.project.put(project)
            if wanted.base or not old:
                staying = project_base.follow(saved.board, store, project)
            if following:
                store.sources.follow(following)
            if project.land != (old.land if old else Land.MANUAL):
                store.merge_queue.clear()
            # A new command may be what mends a base on which the old one failed.
            for task_id in store.holds.with_cause(HoldCause.RED_BASE):
                from orchestrator.runs.checking import stop_waiting_for_base

                stop_waiting_for_base(store, task_id)
                store.workspaces.update(task_id, red_base=None)
        polls.forget(saved.board)
    elif wanted.base:
        # The former base may have gone since the project left it.
        with saved.board.write() as store, store.transaction():
            staying = project_base.follow(saved.board, store, project)
    if staying:
        saved.warnings += _left_on_other_bases(saved.board, checkout.git, staying)
    if project.land not in (Land.MANUAL, old and old.land):
        saved.warnings += _limits_of_landing(saved)
    if home.project_boards().get(repository) != slug:
        saved.warnings += _left_on_current_board(home, slug)
        _register(saved.board, repository)
    return saved


def _left_on_other_bases(board: Board, git: Git, staying: list[Task]) -> list[str]:
    """Names the cards that have something to merge, or will have."""
    from orchestrator.landing.finished import unmerged_work

    names: dict[tuple[str, bool], list[str]] = {}
    with board.read() as store:
        unmerged = unmerged_work(board, store)
        for task in staying:
            if not task.closed or task in unmerged.tasks or task in unmerged.behind:
                known = store.workspaces.of(task.id)
                key = str(known.base_branch), known.base_from == FROM_PROJECT
                names.setdefault(key, []).append(titled(task).sentence)
    warnings = []
    for (base, has_begun), cards in names.items():
        why = "their work has begun" if has_begun else "it was chosen for them"
        gone = (
            "" if git.tip_of(base) else f" There is no branch {base} now. Make it again, or merge their work with git."
        )
        warnings.append(f"These cards keep the base {base}, since {why}: {listed(cards, _MOST_NAMED)}.{gone}")
    return warnings


def _limits_of_landing(saved: Saved) -> list[str]:
    """A person may have left earlier work unmerged on purpose, so the new setting does not reach back to it."""
    from orchestrator.landing.finished import mergeable

    with saved.board.read() as store:
        earlier = [one for one in mergeable(saved.board, store) if not store.pulls.find(one)]
    merges, warnings = saved.project.land == Land.MERGE, []
    if earlier:
        step = Remedy("merge", rest="--all", purpose="To merge them") if merges else Remedy("status", purpose="See")
        count = "1 earlier result stays" if len(earlier) == 1 else f"{len(earlier):,} earlier results stay"
        warnings.append(f"Only work that finishes from now on is landed. {count} yours to land. {step.advice}")
    if merges and not saved.project.check:
        check = Remedy("project", rest="--check CMD", purpose="To set one")
        warnings.append(f"The project has no check, so work will be merged untested. {check.advice}")
    return warnings


def _logins(written: Sequence[str] | None) -> tuple[str, ...] | None:
    if written is None:
        return None
    logins = [one.removeprefix("@").lower() for text in written for one in text.replace(",", " ").split()]
    if bad := next((one for one in logins if not _LOGIN.fullmatch(one)), None):
        raise InvalidInput(f"{bad!r} is not a login.")
    return tuple(dict.fromkeys(logins))


def _github_repository(home: Home, repository: str) -> str:
    """In a fork's checkout, the issues are those of `upstream`."""
    from orchestrator.forges.remotes import github_address

    for remote in ("upstream", "origin"):
        if address := github_address(Path(repository), remote, home.environ):
            return str(address).lower()
    raise WorkspaceError("neither of the remotes `upstream` and `origin` is on a GitHub host that gh knows")


def _free_slug(repository: Path, slugs: list[str], project_on: Callable[[str], Project | None]) -> str:
    """The folder's name, with a number if another board has that. On a second host, it finds the project's board."""
    name = re.sub(r"[^a-z0-9_]+", "-", repository.name.lower())[:_SLUG_CHARACTERS].strip("-_") or "project"
    candidates = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(
        slug
        for slug in candidates
        if slug not in (*slugs, DEFAULT_BOARD) or ((found := project_on(slug)) and found.repository == str(repository))
    )


def _register(board: Board, repository: str | None) -> None:
    boards = {path: slug for path, slug in board.home.project_boards().items() if slug != board.slug}
    board.home.state_folder.mkdir(parents=True, exist_ok=True)
    replace_text(
        board.home.project_list, json.dumps(boards | ({repository: board.slug} if repository else {}), indent=2)
    )


def _left_on_current_board(home: Home, slug: str) -> list[str]:
    """Commands in this folder are about to stop showing the cards that they showed until now."""
    if (before := home.current_board) == slug or before not in backend_of(home).board_slugs():
        return []
    with Board.named(home, before).read() as store:
        cards = sum(number for status, number in store.tasks.count_by_status().items() if status != "archived")
    listing = Remedy("list", rest=f"--board {before}", purpose=f"Your earlier cards stay on the board {before}")
    return [listing.advice] if cards else []


def _try(saved: Saved, progress: Callable[[str], None]) -> None:
    from orchestrator.runs.trying import try_project

    project = saved.project
    with saved.board.write() as store:
        tried = try_project(saved.board, store, project, progress)
    saved.tried, saved.is_tried_inside = tried.results, tried.policy is not None
    saved.warnings += tried.gaps
    if tried.refusal:
        saved.warnings.append(f"No sandboxed agent will start, because {tried.refusal}")
    if (last := saved.tried[-1]).problem:
        is_not_found = last.problem.endswith(" 127")
        hint = " Your active environment is not passed on, so a program must be installed outside it, or by set-up."
        saved.warnings.append(
            f"{last} on {project.base} already, so tasks will wait until that is mended.{hint if is_not_found else ''}"
        )
    elif tried.edited:
        saved.warnings.append(f"The check changes {listed(tried.edited)}, so each task will commit that change too.")
