"""What Triago needs from a tracker and from a forge, in words that suit any of them.

Times are seconds since the epoch, on the service's clock. Every text that is read may be an outsider's.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, Protocol

from orchestrator.domain.problem import Piece, TriagoError
from orchestrator.domain.records import frozen


class ForgeError(TriagoError):
    """A tracker or a forge did not do what was asked. Unless it is `Unavailable`, asking again will not help."""


class Refused(ForgeError):
    def __init__(self, *pieces: Piece, status: int) -> None:
        super().__init__(*pieces, code="forge_refused")
        self.status = status


class Unavailable(ForgeError):
    """A rate limit or an outage. A write may have taken effect all the same, so every write is safe to repeat."""

    def __init__(self, *pieces: Piece, code: Literal["rate_limited", "forge_outage"], retry_at: float) -> None:
        super().__init__(*pieces, code=code)
        # On this machine's clock.
        self.retry_at = retry_at


@frozen
class Address:
    """Where a repository is hosted. On GitLab, the owner may be a path of groups."""

    host: str
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.host}/{self.owner}/{self.name}"


@frozen
class Repository:
    # Its present address, which differs from the one asked for if it was renamed.
    address: Address
    default_branch: str
    forked_from: Address | None
    may_push: bool = True


@frozen
class Account:
    # Empty if the account was deleted.
    login: str
    is_bot: bool = False


class Access(StrEnum):
    WRITE = "write"
    NONE = "none"
    # The signed-in person may not ask. This earns no more trust than NONE.
    UNKNOWN = "unknown"


@frozen
class Issue:
    number: int
    url: str
    title: str
    body: str
    author: Account
    labels: tuple[str, ...]
    is_open: bool
    # Such as "completed", "not_planned" or "duplicate". Empty if it is open, or if no reason was given.
    close_reason: str
    created_at: int
    updated_at: int


@frozen
class Comment:
    id: str
    # Of its issue or pull request.
    number: int
    url: str
    body: str
    author: Account
    created_at: int
    updated_at: int
    # Triago posted it. What the person writes by hand has the same author, and is not ours.
    is_ours: bool


@frozen
class Changes:
    """Issues and comments as they are now. Some may have been given before, unchanged.

    A comment never comes before its issue. Pull requests and their comments are left out, and so are deletions.
    """

    issues: tuple[Issue, ...]
    comments: tuple[Comment, ...]
    # Store it in the transaction that stores the rest, and pass it to the next call.
    cursor: str
    has_more: bool


@frozen
class LabelEvent:
    label: str
    is_added: bool
    actor: Account
    at: int


@frozen
class Edit:
    editor: Account
    at: int


class PullState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    MERGED = "merged"


@frozen
class PullRequest:
    number: int
    url: str
    state: PullState
    is_draft: bool
    base: str
    head_commit: str
    # The base's commit that holds the work, however it was merged. None until then.
    merge_commit: str | None
    # None while the forge has not worked it out. Ask again later.
    has_conflicts: bool | None
    body: str = ""


class CheckState(StrEnum):
    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"
    # It was cancelled, or waits for someone's permission. That says nothing about the code.
    INCONCLUSIVE = "inconclusive"


@frozen
class Check:
    # A check that is run again keeps its name, and gets a new id.
    id: str
    name: str
    state: CheckState
    url: str
    summary: str
    has_log: bool


class ReviewState(StrEnum):
    APPROVED = "approved"
    CHANGES_REQUESTED = "changes_requested"
    COMMENTED = "commented"
    DISMISSED = "dismissed"


@frozen
class Review:
    id: str
    url: str
    author: Account
    state: ReviewState
    body: str
    commit: str | None
    submitted_at: int


@frozen
class ThreadComment(Comment):
    review_id: str | None


@frozen
class Thread:
    id: str
    path: str
    # None if it is about the whole file, or about a line that has since changed.
    line: int | None
    is_resolved: bool
    is_outdated: bool
    comments: tuple[ThreadComment, ...]


CloseReason = Literal["completed", "not_planned", "duplicate"]


class Service(Protocol):
    """What trackers and forges share. Any call may raise ForgeError."""

    def me(self) -> Account:
        """The signed-in person."""

    def comments(self, number: int) -> list[Comment]:
        """The conversation of an issue or a pull request, oldest first."""

    def post(self, number: int, text: str, *, key: str) -> Comment:
        """Adds to that conversation. If a comment with this key is there already, returns it and posts nothing."""


class Tracker(Service, Protocol):
    def changes(self, cursor: str | None) -> Changes:
        """One page of what has changed since the cursor. None starts at the beginning."""

    def issue(self, number: int) -> Issue | None:
        """None if it was deleted, or transferred to another repository."""

    def newest_number(self) -> int:
        """Every issue that is filed from now on has a higher number."""

    def open_numbers(self) -> set[int]:
        """It reads every open issue. One that changes meanwhile may be missed."""

    def writers(self) -> set[str]:
        """The logins that are known to have write access."""

    def label_events(self, number: int) -> list[LabelEvent]:
        """Oldest first."""

    def edits(self, number: int) -> list[Edit]:
        """Who changed the title or the body, oldest first."""

    def was_closed_since(self, number: int, moment: int) -> bool:
        """Also if it has been reopened."""

    def add_labels(self, number: int, labels: Sequence[str]) -> None:
        """Keeps the labels that the issue has."""

    def close(self, number: int, reason: CloseReason) -> None: ...


class Forge(Service, Protocol):
    """In these calls, `fork` is the repository that has the branch, if that is another one."""

    def repository(self) -> Repository: ...

    def find_pull_request(self, branch: str, *, fork: Address | None = None) -> PullRequest | None:
        """The branch's open pull request, or else its latest. It does not say whether there are conflicts."""

    def open_pull_request(
        self, branch: str, *, base: str, title: str, body: str, draft: bool = False, fork: Address | None = None
    ) -> PullRequest:
        """If the branch has an open pull request, returns that one as it is."""

    def pull_request(self, number: int) -> PullRequest: ...

    def describe(self, number: int, body: str) -> None: ...

    def reopen(self, number: int) -> PullRequest: ...

    def shared_template(self) -> str:
        """The owner's template for pull requests, for a repository that has none of its own. It may be empty."""

    def checks(self, commit: str) -> list[Check]:
        """The latest result of each check. It is empty until CI has noticed the commit."""

    def log(self, check: Check) -> str:
        """The end of the check's log as plain text, or its summary if no log can be had."""

    def reviews(self, number: int) -> list[Review]:
        """Those that were submitted, oldest first. A reply in a thread counts as a review with no body."""

    def reviewer_access(self, number: int, account: Account) -> Access:
        """For the author of a review or of a comment in a thread. It also works for a person who has only a fork."""

    def threads(self, number: int, *, fresh: bool = False) -> list[Thread]:
        """Without `fresh`, whether a thread is resolved may be as old as the last change to any thread's comments."""

    def reply(self, number: int, thread: Thread, text: str, *, key: str) -> Comment:
        """Answers in a thread, once for each key."""
