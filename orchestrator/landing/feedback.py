"""What on a pull request asks for a change, and the words in which its agent is told of that."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from orchestrator.domain.pull import Feedback, FeedbackKind, described
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Author, Role
from orchestrator.forges.protocols import (
    Access,
    Account,
    Check,
    CheckState,
    Forge,
    PullRequest,
    Review,
    ReviewState,
    Thread,
    ThreadComment,
)
from prompts.render import render

# A FeedbackKind, and what tells one item of that kind from all others.
Key = tuple[str, str]
Mask = Callable[[str], str]

_MOST_LOGS = 5
# What does not fit waits for the next round.
_ROUND_CHARACTERS = 100_000
_LOG_CHARACTERS, _LINE_CHARACTERS, _LAST_LINES, _LINES_AROUND = 8000, 400, 50, 3
_TROUBLE = re.compile(r"error|fail|panic|exception|assert|not ok|[✕✖✗●]", re.IGNORECASE)
_VERDICTS = (CheckState.PENDING, CheckState.FAILED, CheckState.INCONCLUSIVE, CheckState.PASSED)


@frozen
class Remark:
    comment: ThreadComment
    is_by_writer: bool
    is_new: bool


@frozen
class Discussion:
    """An unresolved thread, in which someone with write access has said something new."""

    thread: Thread
    remarks: list[Remark]

    @property
    def asked(self) -> list[ThreadComment]:
        return [one.comment for one in self.remarks if one.is_by_writer and one.is_new]


@dataclass
class Findings:
    """All that one round would be given."""

    pull: PullRequest
    failed: list[Check] = field(default_factory=list)
    has_conflict: bool = False
    reviews: list[Review] = field(default_factory=list)
    discussions: list[Discussion] = field(default_factory=list)

    @property
    def items(self) -> dict[Key, str | None]:
        """Each item, with the thread in which it is answered."""
        head = self.pull.head_commit
        found: dict[Key, str | None] = {_key_of(one, head): None for one in self.failed}
        found |= {(FeedbackKind.CONFLICT, head): None} if self.has_conflict else {}
        found |= {(FeedbackKind.REVIEW, one.id): None for one in self.reviews}
        return found | {(FeedbackKind.COMMENT, ask.id): one.thread.id for one in self.discussions for ask in one.asked}

    @property
    def summary(self) -> str:
        return described([Feedback("", kind, item, 0, thread) for (kind, item), thread in self.items.items()])

    @property
    def has_strangers(self) -> bool:
        """A bot is no stranger: like CI, it is there because a maintainer installed it."""
        return any(not one.comment.author.is_bot for _, one in self._untrusted())

    def request(self, mask: Mask, *, brings_base: bool) -> str:
        """Only Triago's words and those of people with write access. The rest is in `outsiders_texts`."""
        return mask(render("feedback.md", found=self, brings_base=brings_base))

    def outsiders_texts(self, forge: Forge, mask: Mask) -> Iterator[tuple[Author, str]]:
        """A check's name and its log may both quote anyone."""
        shown = dict[str, list[str]]()
        for number, check in enumerate(self.failed):
            # It is masked before it is cut, since half of a secret would not be recognised.
            log = excerpt(mask(forge.log(check))) if number < _MOST_LOGS else "[its log was not fetched]"
            shown.setdefault(log or "[it left no log]", []).append(mask(check.name))
        for log, names in shown.items():
            # As code, because whatever looks like hidden HTML is left out of an outsider's prose.
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", log))])
            yield Author("CI", Role.OUTSIDER), f"Failed: {', '.join(names)}\n\n{fence}\n{log}\n{fence}"
        for number, one in self._untrusted():
            body = mask(one.comment.body)
            cut = body if len(body) <= _LOG_CHARACTERS else f"{body[:_LOG_CHARACTERS]}\n[the rest is left out]"
            yield Author(one.comment.author.login, Role.OUTSIDER), f"In thread {number} of the review:\n\n{cut}"

    def _untrusted(self) -> Iterator[tuple[int, Remark]]:
        for number, discussion in enumerate(self.discussions, 1):
            yield from ((number, one) for one in discussion.remarks if one.is_new and not one.is_by_writer)


class FeedbackReader:
    """Reads one pull request. Keep it between polls, since asking who has write access is not free."""

    def __init__(self, forge: Forge, number: int) -> None:
        self._forge, self._number = forge, number
        self._is_writers: dict[Key, bool] = {}

    def read(
        self, pull: PullRequest, checks: Sequence[Check], handled: Collection[Key], *, fresh: bool = False
    ) -> Findings:
        """What stands on the pull request, besides `handled`. Only `fresh` sees every resolved thread as such."""
        head, found = pull.head_commit, Findings(pull)
        if failed := [one for one in checks if one.state == CheckState.FAILED and _key_of(one, head) not in handled]:
            on_base = names_in(self._forge.checks(pull.base), CheckState.FAILED)
            found.failed = [one for one in failed if one.name not in on_base]
        found.has_conflict = bool(pull.has_conflicts) and (FeedbackKind.CONFLICT, head) not in handled
        threads = [one for one in self._forge.threads(self._number, fresh=fresh) if not one.is_resolved]
        room = _ROUND_CHARACTERS
        for discussion in filter(None, (self._discussion(one, handled) for one in threads)):
            if room > 0:
                found.discussions.append(discussion)
                room -= sum(len(one.comment.body) for one in discussion.remarks)
        with_threads = {ask.review_id for one in found.discussions for ask in one.asked}
        found.reviews = [one for one in self._reviews(with_threads) if (FeedbackKind.REVIEW, one.id) not in handled]
        return found

    def _discussion(self, thread: Thread, handled: Collection[Key]) -> Discussion | None:
        def is_handled(one: ThreadComment) -> bool:
            return (FeedbackKind.COMMENT, one.id) in handled

        if all(one.is_ours or one.author.is_bot or is_handled(one) for one in thread.comments):
            return None
        # A round is given the whole thread, so a stranger's words before a handled comment have been read.
        later = {one.id for one in takewhile(lambda one: not is_handled(one), reversed(thread.comments))}
        discussion = Discussion(thread, [])
        for one in (one for one in thread.comments if not one.is_ours):
            is_by_writer = self._can_write(one.author, (FeedbackKind.COMMENT, one.id))
            discussion.remarks.append(
                Remark(one, is_by_writer, not is_handled(one) if is_by_writer else one.id in later)
            )
        return discussion if discussion.asked else None

    def _reviews(self, with_threads: Collection[str | None]) -> Iterator[Review]:
        reviews = self._forge.reviews(self._number)
        approvals = {one.author: at for at, one in enumerate(reviews) if one.state == ReviewState.APPROVED}
        for at, one in enumerate(reviews):
            if not one.body.strip() or one.author.is_bot or at < approvals.get(one.author, 0):
                continue
            # GitHub lets nobody request changes to their own pull request, so the person can only comment.
            is_asking = one.state == ReviewState.CHANGES_REQUESTED or (
                one.state == ReviewState.COMMENTED and (one.id in with_threads or one.author == self._forge.me())
            )
            if is_asking and self._can_write(one.author, (FeedbackKind.REVIEW, one.id)):
                yield one

    def _can_write(self, author: Account, key: Key) -> bool:
        if key not in self._is_writers:
            self._is_writers[key] = not author.is_bot and (
                author == self._forge.me() or self._forge.reviewer_access(self._number, author) == Access.WRITE
            )
        return self._is_writers[key]


def _key_of(check: Check, head: str) -> Key:
    """A check that is run again on the same commit, and fails again, is nothing new."""
    return FeedbackKind.CHECK, f"{head} {check.name}"


def names_in(checks: Sequence[Check], state: CheckState) -> set[str]:
    return {one.name for one in checks if one.state == state}


def verdict_of(checks: Sequence[Check]) -> str | None:
    """None if there are no checks."""
    return next((str(state) for state in _VERDICTS if names_in(checks, state)), None)


def excerpt(log: str) -> str:
    """The lines before the failure, and as many as fit of the earlier ones that tell of trouble."""
    lines = log.strip().splitlines()
    # Actions goes on to log its own clean-up.
    end = max((at + 1 for at, line in enumerate(lines) if line.startswith("##[error]")), default=len(lines))
    lines = [line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…" for line in lines[:end]]
    troubled = [at for at, line in enumerate(lines) if _TROUBLE.search(line)]
    around = (at + step for at in reversed(troubled) for step in range(-_LINES_AROUND, _LINES_AROUND + 1))
    kept, room = set[int](), _LOG_CHARACTERS
    for at in dict.fromkeys([*range(end - 1, end - 1 - _LAST_LINES, -1), *around]):
        if 0 <= at < end and (room := room - len(lines[at]) - 1) >= 0:
            kept.add(at)
    pieces, last = [], -1
    for at in sorted(kept):
        pieces += [f"[{at - last - 1:,} lines are left out]"] * (at > last + 1) + [lines[at]]
        last = at
    return "\n".join(pieces)
