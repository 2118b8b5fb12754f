"""What happens to a card's pull request on the board. Call each of these inside a transaction."""

from orchestrator.board.editing import note
from orchestrator.domain.pull import Pull, PullRequestState
from orchestrator.store.store import Store


def record_push(store: Store, task_id: str, url: str, commit: str) -> Pull:
    """The pull request at this address is open, and its branch is now at the commit."""
    pull = store.pulls.find(task_id)
    # An earlier release may have kept the same address without its scheme.
    if pull is None or pull.state == PullRequestState.MERGED or _without_scheme(pull.url) != _without_scheme(url):
        store.pulls.add(pull := Pull(task_id, url, head=commit))
        # Hermes starts no task for a day after a comment with a pull request's whole address.
        note(store, task_id, "pull_request", f"Its pull request is {_without_scheme(url)}")
        return pull
    is_waiting = pull.state in (PullRequestState.OPEN, PullRequestState.CLOSED)
    state = PullRequestState.OPEN if is_waiting else PullRequestState.ANSWERING
    checks = pull.checks if commit == pull.head else None
    return store.pulls.update(pull, url=url, state=state, head=commit, checks=checks, heard_outsider=False, reason="")


def _without_scheme(url: str) -> str:
    return url.partition("://")[2] or url
