"""Keeps a board current with a tracker's issues, a page at a time.

All that the network must tell about a page is asked first. The page and the cursor then share one transaction.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from orchestrator import limits
from orchestrator.backlog import late_changes, sources
from orchestrator.backlog.assessment import Assessment, Verdict
from orchestrator.backlog.cards import Backlog, Origins
from orchestrator.backlog.item import WAITS_FOR, Comment, Item, Options, Report, mentions
from orchestrator.backlog.late_changes import LateChange
from orchestrator.backlog.records import add_tags, labelled_priority
from orchestrator.backlog.sources import BY, Applied, Said, SourceState
from orchestrator.backlog.starting import start_if_small
from orchestrator.board import holds
from orchestrator.board.board import Board
from orchestrator.board.card import current_retry_state
from orchestrator.board.create import NewTask
from orchestrator.board.dependencies import settle
from orchestrator.board.holds import HoldCause
from orchestrator.board.situation import Situation
from orchestrator.domain.landing import Project
from orchestrator.domain.plan import AssessmentState
from orchestrator.domain.pull import Pull, PullRequestState
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Author, Role, Status
from orchestrator.forges import protocols
from orchestrator.forges.protocols import Account, Changes, Issue, Tracker
from orchestrator.store.sources import Following, Source
from orchestrator.store.store import Store
from orchestrator.workspaces.locating import located_for_several
from specifier.card import MAX_TITLE_CHARACTERS

RELEASING_LABEL = "triago"
# The first assessment, and three answers.
MOST_PAID_TURNS = 4
_SWEEP_SECONDS = 24 * 3600


@frozen
class _Labelling:
    at: int
    # Whose label releases the card. Empty if it does not, and `why_not` then says why.
    by: str = ""
    why_not: str = ""


@dataclass
class _Reading:
    """An issue, with all that had to be asked about it."""

    issue: Issue
    item: Item
    said: Said
    # None until it has a card.
    source: Source | None
    labelling: _Labelling | None = None


@dataclass
class Follower:
    """One sync of one project."""

    board: Board
    store: Store
    project: Project
    tracker: Tracker
    # It asks the forge, since an issue's closing may be read before the merge that caused it.
    is_merged: Callable[[Pull], bool]
    # It is told what has happened to each card, once that is stored.
    on_change: Callable[[int, Applied], None]
    progress: Callable[[str], None]
    added: set[str] = field(default_factory=set)
    _read: int = 0

    def run(self, *, sweep: bool = False) -> None:
        store = self.store
        at = store.sources.following(self.project.tracked)
        if at is None:
            at = Following(self.project.tracked, self.tracker.newest_number())
        while True:
            page = self.tracker.changes(at.cursor)
            has_comments = at.has_comments or bool(page.comments) or not page.has_more
            after = replace(at, cursor=page.cursor, has_comments=has_comments, swept_at=at.swept_at or store.now())
            if page.issues or page.comments or after != at:
                self._take(page, at, after)
            at = after
            if not page.has_more:
                break
        if sweep or store.now() - at.swept_at >= _SWEEP_SECONDS:
            self._sweep(at)

    def _sweep(self, at: Following) -> None:
        """No list of changes shows an issue that was deleted or transferred."""
        missing = set(self.store.sources.open_issues(at.repository))
        missing -= self.tracker.open_numbers() if missing else set()
        gone = [number for number in sorted(missing) if self.tracker.issue(number) is None]
        with self.store.transaction():
            known = self.store.sources.of_issues(at.repository, gone)
            done = {n: sources.apply(self.store, one.task_id, Said(SourceState.GONE)) for n, one in known.items()}
            self.store.sources.follow(replace(at, swept_at=self.store.now()))
        for number, applied in done.items():
            self.on_change(number, applied)

    def _take(self, page: Changes, at: Following, after: Following) -> None:
        store = self.store
        self._read += len(page.issues) + len(page.comments)
        self.progress(f"reading {at.repository}: {self._read:,} issues and comments")
        readings = self._readings(page.issues, at)
        new = [one for one in readings if not one.source]
        unread = [one.issue.number for one in readings if not (one.source and one.source.number) and at.has_comments]
        comments = [comment for number in unread for comment in self.tracker.comments(number)] + list(page.comments)
        comments = [one for one in comments if not one.is_ours and one.body.strip()]
        roles = {one.author: self._author(one.author) for one in comments}
        for reading in new:
            # It has been looked for under that name already.
            reading.item.former_identities = []
        backlog = Backlog([one.item for one in new], Options(author=BY), self._pattern) if new else None
        done: dict[int, Applied] = {}
        with store.transaction():
            ids = backlog.write(store, Report("github")) if backlog else {}
            for index, reading in enumerate(new):
                reading.source = Source(ids[index], awaits_assessment=reading.issue.number > at.set_up_after)
            for reading in readings:
                done[reading.issue.number] = self._apply(reading, at)
            known = store.sources.of_issues(at.repository, {one.number for one in comments})
            counts = Counter(
                one.number
                for one in comments
                if one.number in known and self._add_comment(known[one.number], one, roles[one.author], at)
            )
            store.sources.follow(after)
        self.added.update(ids.values())
        for number, count in counts.items():
            # The comments that a new card comes with are no news.
            if known[number].task_id not in self.added:
                applied = done.setdefault(number, Applied(known[number].task_id))
                applied.changes.append("has a new comment" if count == 1 else f"has {count} new comments")
        for number, applied in done.items():
            if applied.changes:
                self.on_change(number, applied)

    def _readings(self, issues: Sequence[Issue], at: Following) -> list[_Reading]:
        """Leaves out the closed issues that have no card."""
        known = self.store.sources.of_issues(at.repository, [one.number for one in issues])
        items = {one.number: self._item(one) for one in issues}
        known |= self._adopted([(one, items[one.number]) for one in issues if one.number not in known])
        return [
            self._reading(issue, items[issue.number], source, at)
            for issue in issues
            if (issue.updated_at >= source.updated_at if (source := known.get(issue.number)) else issue.is_open)
        ]

    def _adopted(self, unknown: list[tuple[Issue, Item]]) -> dict[int, Source]:
        """The cards that an import made of these issues."""
        origins = Origins([item for _, item in unknown], {}, Options()).find(self.store, range(len(unknown)))
        found = {}
        for index, (issue, _) in enumerate(unknown):
            if task_id := origins.get(index) or self._imported.get(issue.url.lower()):
                source = self.store.sources.find(task_id) or Source(task_id)
                # Without a URL, it was known by its number and title, which another repository's issue may share.
                if source.number is None:
                    found[issue.number] = source
        return found

    @cached_property
    def _imported(self) -> dict[str, str]:
        return self.store.sources.unfollowed_imports()

    @cached_property
    def _pattern(self) -> NewTask:
        return located_for_several(self.board, "")

    @cached_property
    def _me(self) -> str:
        return self.tracker.me().login.lower()

    @cached_property
    def _writers(self) -> set[str]:
        return {self._me, *map(str.lower, self.tracker.writers())}

    def _author(self, account: Account) -> Author:
        is_writer = account.login and not account.is_bot and account.login.lower() in self._writers
        return Author(account.login or "ghost", Role.PERSON if is_writer else Role.OUTSIDER)

    def _item(self, issue: Issue) -> Item:
        author, number = self._author(issue.author), str(issue.number)
        title = limits.storable(issue.title).strip()[:MAX_TITLE_CHARACTERS] or f"Issue {number}"
        item = Item(f"issue {number}", title, limits.storable(issue.body).strip(), [number, issue.url])
        item.unique_key, item.created_at, item.is_from_tracker = issue.url, issue.created_at, True
        item.author, item.role, item.former_identities = author.name, author.role, [["", number, title]]
        item.details.append(("url", issue.url))
        add_tags(item, issue.labels)
        priority = labelled_priority(item.tags)
        item.priority, item.has_priority = priority or 0, priority is not None
        # By writing "Blocks #5", anyone could make another card wait.
        item.mentions = [one for one in mentions(item) if one.relation == WAITS_FOR or not author.role.is_marked]
        return item

    def _reading(self, issue: Issue, item: Item, source: Source | None, at: Following) -> _Reading:
        is_done = issue.close_reason in ("", "completed")
        state = SourceState.OPEN if issue.is_open else SourceState.DONE if is_done else SourceState.CANCELLED
        said = Said(state, item.title, item.description, item.tags, item.priority, self._author(issue.author))
        if source:
            task = self.store.tasks.get(source.task_id)
            if sources.reworded(source, task, said):
                said = replace(said, editor=self._editor(issue, source.updated_at))
            if state == SourceState.DONE and source.state == SourceState.OPEN and task.status != Status.ARCHIVED:
                said = replace(said, has_landed=self._has_landed(task.id))
        elif item.role == Role.PERSON and issue.number > at.set_up_after:
            # A bot, or someone who may only triage, can edit a member's issue.
            editor = self._editor(issue, 0) if issue.updated_at > issue.created_at else None
            if editor and editor.role.is_marked:
                item.author, item.role = editor.name, editor.role
        return _Reading(issue, item, said, source, self._labelling(issue, source) if issue.is_open else None)

    def _editor(self, issue: Issue, since: int) -> Author | None:
        editors = [self._author(one.editor) for one in self.tracker.edits(issue.number) if one.at >= since]
        return min(reversed(editors), key=lambda one: not one.role.is_marked, default=None)

    def _has_landed(self, task_id: str) -> bool:
        pull = self.store.pulls.find(task_id)
        return bool(pull and (pull.state == PullRequestState.MERGED or self.is_merged(pull)))

    def _labelling(self, issue: Issue, source: Source | None) -> _Labelling | None:
        """Each labelling counts once, so that an old label does not end a hold that came after it."""
        if RELEASING_LABEL not in map(str.lower, issue.labels):
            return None
        had_it = source and RELEASING_LABEL in map(str.lower, json.loads(source.tags))
        if source and had_it and issue.updated_at == source.updated_at:
            return None
        events = [one for one in self.tracker.label_events(issue.number) if one.label.lower() == RELEASING_LABEL]
        last = self.store.sources.last_labelling(self.project.tracked, issue.number)
        # An event that is newer than the text which was read comes again with the next page, and with its own text.
        if not (events and events[-1].is_added and last < events[-1].at <= issue.updated_at):
            return None
        login, at = events[-1].actor.login, events[-1].at
        if not login or login.lower() not in (self._me, *self.project.trusted):
            return _Labelling(at, why_not=f"{login or 'ghost'} set it, and is not on the project's trusted list")
        # Times are whole seconds, so an edit in the label's own second may have come after it.
        if (editor := self._editor(issue, at)) and editor.role.is_marked:
            return _Labelling(at, why_not="an outsider has edited the issue since it was set")
        return _Labelling(at, login)

    def _apply(self, reading: _Reading, at: Following) -> Applied:
        store, issue, source = self.store, reading.issue, reading.source
        assert source
        applied = sources.apply(store, source.task_id, reading.said)
        if source.number is None:
            store.cards.update(source.task_id, tracker_id=str(issue.number), tracker_key=issue.url)
            identity = {"repository": at.repository, "number": issue.number, "reporter": reading.said.author.name}
            store.sources.update(source.task_id, **identity, awaits_assessment=source.awaits_assessment)
        store.sources.update(source.task_id, updated_at=issue.updated_at)
        if applied.has_new_text and source.number:
            self._note_answer(source, at)
        if labelling := reading.labelling:
            store.sources.update(source.task_id, labelled_at=labelling.at)
            applied.changes += self._obey(source.task_id, labelling)
        return applied

    def _obey(self, task_id: str, labelling: _Labelling) -> list[str]:
        store = self.store
        if (task := store.tasks.get(task_id)).closed:
            return []
        why_not = labelling.why_not
        if (
            store.holds.cause_of(task_id) not in (HoldCause.PLAIN, HoldCause.EDITED)
            or store.cards.of(task_id).is_plan_refused
        ):
            why_not = why_not or "the card was stopped or held here for a reason of its own"
        if why_not:
            sources.tell(store, task_id, f"The label {RELEASING_LABEL} did not release this card: {why_not}.")
            return [f"is not released by its label: {why_not}"]
        holds.release(store, task_id, labelling.by)
        store.cards.update(task_id, is_vouched_for=True, is_released=True)
        settle(store, task)
        start_if_small(Situation(self.board, store), store.tasks.get(task_id), labelling.by)
        return [f"is released by the label that {labelling.by} set"]

    def _add_comment(self, source: Source, comment: protocols.Comment, author: Author, at: Following) -> bool:
        store, task = self.store, self.store.tasks.get(source.task_id)
        # Any comment frees a parked card, and auto-decompose then pays for another plan.
        is_parked = task.status == Status.TRIAGE and not store.holds.has(task.id) and current_retry_state(store, task)
        said = Comment(author.name, limits.storable(comment.body), comment.created_at)
        if not sources.add_comment(
            store, task.id, said, author.role, is_edited=comment.updated_at > comment.created_at
        ):
            return False
        if not author.role.is_marked:
            store.sources.update(task.id, paid_turns=0)
            # Once the work is in a pull request, its reviewers speak there.
            if not (pull := store.pulls.find(task.id)) or pull.state == PullRequestState.FIXING:
                late_changes.record(store, task, LateChange.COMMENT)
        elif is_parked:
            turns = (store.sources.find(task.id) or source).paid_turns
            store.sources.update(task.id, paid_turns=turns + 1)
            if turns >= MOST_PAID_TURNS:
                holds.hold(store, task.id, BY, HoldCause.EDITED, "outsiders keep commenting, and each plan is paid for")
        if author.name == source.reporter:
            self._note_answer(source, at)
        return True

    def _note_answer(self, source: Source, at: Following) -> None:
        """An old issue is assessed again only if it was asked something."""
        if last := self.store.assessments.latest(source.task_id):
            is_undecided = last.state == AssessmentState.SUGGESTED and (source.number or 0) > at.set_up_after
            if is_undecided or Assessment.of(last).verdict == Verdict.NEEDS_INFORMATION:
                self.store.sources.update(source.task_id, awaits_assessment=True)
