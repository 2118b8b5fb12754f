"""Pushing finished work, and opening its pull request."""

from collections.abc import Collection
from dataclasses import dataclass

from orchestrator.board import pulls
from orchestrator.board.board import Board
from orchestrator.domain.problem import Conflict, Remedy, WorkspaceError
from orchestrator.domain.task import Actor
from orchestrator.forges.protocols import PullState
from orchestrator.landing import result
from orchestrator.landing.pull_request import Publisher, Remote, description
from orchestrator.operations.landing import Progress, check_all_is_committed, holding_finished
from orchestrator.workspaces.outgoing import Finding, gate_for

_MOST_FINDINGS = 50


@dataclass(frozen=True)
class PullRequest:
    task_id: str
    # None if the remote is not on GitHub, so that the branch was only pushed.
    url: str | None
    # False if the branch had an open pull request already, which the push has updated.
    is_new: bool


class HoldsSecrets(Conflict):
    """A push would publish what looks like secrets."""

    def __init__(self, task_id: str, found: list[Finding], allowed: Collection[str]) -> None:
        self.found = found
        shown = found[:_MOST_FINDINGS]
        rest = [f"and {len(found) - len(shown):,} more"] if len(found) > len(shown) else []
        ids = ",".join([*allowed, *(one.id for one in shown)])
        lines = [
            f"Nothing is pushed, because the commits of {task_id} add what may be secret:",
            *(f"  {line}" for line in [*shown, *rest]),
        ]
        super().__init__(
            "\n".join(lines),
            Remedy("request-changes", (task_id,), "WORDS", "To have it taken out"),
            Remedy(
                "pr", (task_id,), "--squash", "Earlier commits keep it even then. To push only the files as they end up"
            ),
            Remedy("pr", (task_id,), f"--allow-secret {ids}", "If none of these is a secret"),
        )


def open_pull_request(
    board: Board,
    actor: Actor,
    task_id: str,
    *,
    squash: bool = False,
    allow_secrets: Collection[str] = (),
    commit: str | None = None,
    progress: Progress = lambda _: None,
) -> PullRequest:
    """`allow_secrets` holds the ids of findings that the person has looked at, and that are no secrets."""
    with holding_finished(board, actor, task_id, "open a pull request for", progress, commit) as (store, work):
        publisher = Publisher(work, Remote.of(work), board.home, gate := gate_for(board, store))
        remote, git = publisher.remote, work.repository.git
        changes = work.results.at(git.commit_of(remote.base_ref) or work.base.local).changes(task_id, work.commit)
        if git.commit_of(remote.base_ref) and changes.target.landing_of(task_id, work.commit):
            raise WorkspaceError(f"{remote.base_on} has it on {remote.base} already")
        check_all_is_committed(store, work)
        publisher.check_base_is_published()
        before = git.newest(git.existing(record.pushed for record in store.landings.of(task_id)))
        # What was pushed before stays, so that no push has to be forced.
        is_plain = not (squash or changes.why_one_commit) and all(git.is_ancestor(one, work.commit) for one in before)
        pushed = work.commit if is_plain else result.in_one_commit(board, work, changes, publisher.title, before)
        progress("looking for secrets")
        if found := [one for one in publisher.secrets_in(pushed, before) if one.id not in allow_secrets]:
            raise HoldsSecrets(task_id, found, allow_secrets)
        progress("asking GitHub")
        forge = publisher.forge
        found_pull = forge.find_pull_request(publisher.branch, fork=publisher.fork) if forge else None
        known = found_pull if found_pull and found_pull.state == PullState.OPEN else None
        progress(f"pushing {publisher.branch} to {remote.push_to}")
        publisher.push(pushed)
        result.record(work, pushed=pushed)
        if not forge:
            return PullRequest(task_id, None, is_new=False)
        url = (known or publisher.create(forge, description(store, work.task, gate.mask, work.proof))).url
        with store.transaction():
            pulls.record_push(store, task_id, url, pushed)
        return PullRequest(task_id, url, not known)
