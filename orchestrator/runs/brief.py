"""The brief that a worker reads before it starts a task."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from orchestrator.board import checks, delivery, details, investigations
from orchestrator.board.board import Board
from orchestrator.board.create import added_earlier
from orchestrator.board.dependencies import finished_chain
from orchestrator.board.outsiders import Reader, source_of
from orchestrator.domain.investigation import Doubt, Investigation
from orchestrator.domain.records import frozen
from orchestrator.domain.run import CheckStanding, Run
from orchestrator.domain.task import PERSON, THE_PERSON, Actor, Attachment, Author, Comment, Revision, Task
from orchestrator.domain.titles import opens_with
from orchestrator.planning.documents import gaps_of
from orchestrator.secrecy.gate import Gate, masked
from orchestrator.store.authors import PROGRAMS
from orchestrator.store.store import Store
from orchestrator.workspaces.exclusions import Reason
from orchestrator.workspaces.outgoing import gate_for
from prompts.outsiders import Source, with_notice
from prompts.render import render

PATCH_CHARACTERS = 30_000
_MOST_RESULTS = 20


@frozen
class _Ancestor:
    """A root above the task, with the request that it holds."""

    root: Task
    repeats_title: bool
    originals: list[Revision]
    comments: list[Comment]
    attachments: list[Attachment]


@frozen
class _Handoff:
    """What a prerequisite or a subtask left for the worker."""

    task: Task
    text: str
    # That task's folder, if the worker should be told of it.
    folder: str | None
    # The files that were left out of that task's branch, and the conflicts that its worker had to resolve.
    git_notes: list[str]
    attachments: list[Attachment]


@frozen
class _Start:
    """Paths in the task's repository: those that its plan lists, those that a search found, and guides for agents."""

    planned: list[str]
    files: list[str]
    guides: list[str]


def worker_context(
    board: Board,
    store: Store,
    task_id: str,
    patch_characters: int = PATCH_CHARACTERS,
    *,
    hurried: bool = False,
    actor: Actor = PERSON,
    has_tools: bool = True,
    names_conflict: bool = True,
) -> str:
    """`hurried` is for a dispatcher's tick, which must not wait for a large repository to be indexed.

    `actor` matters if it is the worker of another task. A reader without tools is not told to open or run anything.
    A caller that adds worktree.md, which explains a conflict in the folder, turns `names_conflict` off.
    """
    detail, gate = details.detail(store, task_id), gate_for(board, store)
    reader = Reader.for_actor(store, actor) if actor.is_worker else Reader.for_task(store, detail.task)
    if found := store.investigations.run_by(task_id):
        report = details.detail(store, found.task_id)
        text = _Brief(board, reader, report, gate, has_tools=True).for_investigator(detail.task)
        return _for_provider(board, store, report, gate, text)
    brief = _Brief(board, reader, detail, gate, has_tools=has_tools)
    text = brief.text(patch_characters, hurried=hurried, names_conflict=names_conflict)
    return _for_provider(board, store, detail, gate, text)


def new_comments(board: Board, store: Store, task: Task, comments: list[Comment]) -> str:
    """The text in which comments reach a worker in mid-run, whichever way it goes."""
    text = render("new_comments.md", task=task, comments=comments)
    return _for_provider(board, store, details.detail(store, task.id), gate_for(board, store), text)


def _for_provider(board: Board, store: Store, detail: details.Detail, gate: Gate, brief: str) -> str:
    # The agent's provider reads the brief. It is masked as a whole, so that no field or template can be forgotten.
    if not (spots := gate.find(brief)):
        return brief
    words = _Words.around(board, store, detail)
    return masked(brief, (spot for spot in spots if not words.are_a_persons(brief[spot.start : spot.end])))


@dataclass
class _Words:
    """The texts around a task, by who wrote them. A value that a person gave the worker stays wherever it is quoted."""

    typed: list[str]
    # Cards that a model wrote from a person's card. It had read `foreign` too, and may have copied a value from there.
    derived: list[str]
    foreign: list[str]

    def are_a_persons(self, value: str) -> bool:
        def is_in(texts: list[str]) -> bool:
            return any(value in text for text in texts)

        return is_in(self.typed) or (is_in(self.derived) and not is_in(self.foreign))

    @classmethod
    def around(cls, board: Board, store: Store, detail: details.Detail) -> "_Words":
        task, agents = detail.task, {*PROGRAMS, *board.home.roster.names()}
        words = cls([board.house_rules(), *checks.checks_of(store, task), *_facts(task)], [], [])
        cards = [task, *store.parts.ancestors(task.id)]
        family = store.parts.descendants(cards[-1].id)
        for card in cards:
            originals = details.originals(store, card)
            if _is_a_persons_card(store, card, agents):
                words.typed += map(str, originals)
                is_rewritten = originals or _is_planned(store, card)
                (words.derived if is_rewritten else words.typed).append(f"{card.title}\n{card.body or ''}")
            else:
                words.foreign += [f"{card.title}\n{card.body or ''}", *map(str, originals)]
            for comment in store.comments.without_notes(card.id):
                is_typed = _is_a_person(store, comment.author, comment.created_at, agents)
                is_typed = is_typed and not (comment.role.is_marked or delivery.is_imported(store, card, comment))
                (words.typed if is_typed else words.foreign).append(comment.body)
        others = [*family, *detail.external_prerequisites]
        words.derived += [other.title for other in others if _is_a_persons_card(store, other, agents)]
        words.foreign += [details.handoff(store, other) for other in others]
        return words


def _is_a_person(store: Store, author: str, moment: int, agents: set[str]) -> bool:
    """A person may sign with any name. A worker cannot, and its run is on record even if its profile is gone."""
    return author not in agents and not store.runs.task_run_by(author, moment)


def _is_a_persons_card(store: Store, card: Task, agents: set[str]) -> bool:
    """A plan's task belongs to whoever wrote the card that was planned, and not to whoever asked for the plan."""
    if store.imports.has(card.id):
        return False
    if _is_planned(store, card):
        root = store.parts.root(card.id)
        return root is not None and _is_a_persons_card(store, root, agents)
    is_by_worker = store.cards.of(card.id).by_task
    return not is_by_worker and _is_a_person(store, card.created_by or PERSON.name, card.created_at, agents)


def _is_planned(store: Store, card: Task) -> bool:
    # Hermes's planner stores no plan here.
    return bool(store.parts.plan_key(card.id)) or card.created_by == "auto-decomposer"


class _Brief:
    """Gathers one brief. Each fact has one section, and the other sections refer to a card by its id.

    The board may hold one text in several places: a reason is also a comment, and two runs may fail alike. Such a text
    goes through `_once`, so it stands where it is first asked for.
    """

    def __init__(self, board: Board, reader: Reader, detail: details.Detail, gate: Gate, *, has_tools: bool) -> None:
        self._board, self._reader, self._detail, self._gate, self._has_tools = board, reader, detail, gate, has_tools
        self._store, self._task = reader.store, detail.task
        self._roots = self._store.parts.ancestors(self._task.id)
        self._requests = self._store.events.change_requests(self._task.id)
        self._said: set[tuple[Source | None, str]] = set()

    def text(self, patch_characters: int, *, hurried: bool, names_conflict: bool) -> str:
        for card in (self._task, *self._roots):
            authors = self._store.authors.of(card)
            self._once(card.title, authors.title)
            self._once(card.body, authors.body)
        # This is gathered first, so that a request for changes stands there and not among the comments.
        so_far = self._work_so_far(patch_characters)
        return with_notice(f"{self._context(hurried, names_conflict)}\n\n{so_far}".rstrip())

    def for_investigator(self, own: Task) -> str:
        """`own` is the card that holds the run. This brief's card is the bug report."""
        project = self._store.project.get()
        text = render(
            "investigate.md",
            task=own,
            minutes=max(1, (own.max_runtime_seconds or 0) // 60),
            check=project.check if project else "",
            house_rules=self._board.house_rules(),
            report=self._reader.task(self._task),
            originals=self._originals(self._task),
            comments=self._comments([one for one in self._detail.comments if not one.is_note]),
        )
        return with_notice(text)

    def _investigation(self) -> str:
        """What was found of the card's bug, or of its root's, and what that asks of this task."""
        store, task = self._store, self._task
        found: Investigation | None
        if found := investigations.reproduction_of(store, task):
            duty = "own"
        elif found := investigations.reproduction_above(store, task):
            duty = "root"
        elif (found := investigations.standing(store, task.id)) and found.doubt == Doubt.DROPPED:
            duty = "dropped"
        elif found and found.is_conclusive:
            duty = ""
        else:
            return ""
        return render(
            "investigated.md",
            duty=duty,
            evidence=investigations.for_model(self._reader, found),
            paths=investigations.paths_for_model(self._reader, found),
        )

    def _once(self, text: str | None, author: Author = THE_PERSON) -> str:
        """The text, or nothing if the brief has it already. An outsider's copy does not stand in for anyone else's."""
        if (key := (source_of(author), " ".join((text or "").split()))) in self._said:
            return ""
        self._said.add(key)
        return text or ""

    def _new_paragraphs(self, report: str | None) -> str:
        """A root's report goes on with the reports of the changes that were made to its work."""
        return "\n\n".join(filter(None, map(self._once, (report or "").split("\n\n"))))

    def _work_so_far(self, patch_characters: int) -> str:
        """The diff and the checks' results of the work that the task is given. Any task may turn out to be a review."""
        store, reader, task = self._store, self._reader, self._task
        earlier = finished_chain(store.links.prerequisites, task)
        newest = list(islice((one for one in earlier if store.checks.results(one.id)), _MOST_RESULTS))[::-1]
        if any(one.workspace_kind == "worktree" for one in newest):
            # Imported here, so that the brief of any other task stays quick.
            from orchestrator.landing.checked import checks_for_brief

            results = checks_for_brief(self._board, store, newest)
        else:
            results = [(one, found) for one in newest for found in checks.standings(store, one, None) if found.has_run]
        # What the checks gave in an earlier run is under "Earlier attempts", and is not about the present files.
        if earlier and task.current_run_id:
            own = store.checks.results(task.id, run_id=task.current_run_id)
            results += [(task, CheckStanding(**vars(one))) for one in {one.command: one for one in own}.values()]
        excerpts, proofs = [], []
        if any(one.workspace_kind == "worktree" for one in earlier):
            # Imported here, so that the brief of any other task stays quick.
            from orchestrator.landing.diff import excerpts_for
            from orchestrator.landing.proof import proofs_for

            excerpts = excerpts_for(self._board, store, task, patch_characters)
            proofs = proofs_for(self._board, store, task)
        return render(
            "work_so_far.md",
            task=task,
            excerpts=excerpts,
            proofs=proofs,
            results=[(reader.task(one), result) for one, result in results[-_MOST_RESULTS:]],
            skipped=[reader.task(one) for one in earlier if checks.was_skipped(store, one)],
            wanted="\n\n".join(filter(None, (self._request(words) for words, is_open in self._requests if is_open))),
            is_root=bool(self._detail.steps),
            is_change=store.progress.of(task.id).sent_back_at is not None,
            has_tools=self._has_tools,
        )

    def _request(self, words: str) -> str:
        """The words that sent the work back are also a comment, which says whose they are. Hermes's may not be."""
        comment = next((one for one in reversed(self._detail.comments) if one.body == words), None)
        if comment is None:
            return self._once(words)
        return "".join(f"{one.author}: {one.body}" for one in self._comments([comment]))

    def _context(self, hurried: bool, names_conflict: bool) -> str:
        board, store, reader, task, detail = self._board, self._store, self._reader, self._task, self._detail
        steps = details.steps(store, detail.root.id) if detail.root else detail.steps
        met = {words for words, is_open in self._requests if not is_open}
        conflict = store.progress.of(task.id).conflict if names_conflict else None
        source = _source_of_body(store, task, [task, *self._roots][-1])
        described = [*detail.external_prerequisites, *(step.task for step in detail.steps)]
        has_start = self._has_tools and not detail.steps
        return render(
            "worker_context.md",
            task=reader.task(task),
            repeats_title=_repeats_title(task, is_part=bool(self._roots)),
            house_rules=board.house_rules(),
            check="\n".join(checks.checks_of(store, task)),
            has_tools=self._has_tools,
            investigation=self._investigation(),
            facts=_facts(task),
            start=_where_to_start(board, store, task, hurried) if has_start else None,
            git_notes=[*filter(None, [conflict]), *_others_commits(store, task), *_left_out(store, task)],
            attachments=detail.attachments,
            originals=self._originals(task),
            comments=self._comments([one for one in detail.comments if not one.is_note and one.body not in met]),
            met=self._comments([one for one in detail.comments if one.body in met]),
            document=self._edited_document(),
            wholes=list(map(self._ancestor, self._roots)),
            plan=[
                replace(one, task=reader.task(one.task), waits_for=list(map(reader.task, one.waits_for)))
                for one in steps
            ],
            described={one.id for one in described},
            rationale=reader.report(task, detail.rationale) if detail.steps else "",
            prerequisites=list(map(self._handoff, detail.external_prerequisites)),
            subtasks=[self._handoff(step.task) for step in detail.steps],
            is_judging=self._has_tools and bool(detail.steps) and all(step.task.closed for step in detail.steps),
            gaps=[reader.fence(gap, source) for gap in gaps_of(store, task)],
            recent=self._recent({one.id for one in [*described, *self._roots, *(step.task for step in steps)]}),
            attempts=self._attempts(),
            added=[reader.task(one) for one in added_earlier(store, task) if one not in described],
        )

    def _edited_document(self) -> str:
        """A card for a document's change holds only that change, but the rest of the document still binds its work."""
        for card in (self._task, *self._roots):
            if (editions := self._store.editions.of(card.id)) and editions[-1].built_on is not None:
                source = source_of(self._store.authors.of(card).least_trusted)
                return self._reader.fence(editions[-1].text.strip(), source)
        return ""

    def _originals(self, card: Task) -> list[Revision]:
        """What a rewrite kept word for word is in the card already."""
        shown = []
        for one in details.originals(self._store, card):
            title = "" if opens_with(one.body, one.title) else self._once(one.title, one.author)
            if (body := self._once(one.body, one.author)) or title:
                shown.append(self._reader.original(replace(one, title=title, body=body)))
        return shown

    def _comments(self, comments: list[Comment]) -> list[Comment]:
        """Of two that are alike, the later stays, since it may overrule one between them."""
        kept = [one for one in reversed(comments) if self._once(one.body, Author(one.author, one.role))]
        return list(map(self._reader.comment, reversed(kept)))

    def _ancestor(self, root: Task) -> _Ancestor:
        comments, attachments = self._store.comments.without_notes(root.id), self._store.tasks.attachments(root.id)
        shown = self._reader.task(root)
        return _Ancestor(
            shown, opens_with(root.body, root.title), self._originals(root), self._comments(comments), attachments
        )

    def _handoff(self, other: Task) -> _Handoff:
        store, text = self._store, details.handoff(self._store, other)
        # A handoff stands whole. This only keeps it out of the attempts.
        self._new_paragraphs(text)
        conflicts = store.events.merge_conflicts(other.id) if other.finished else []
        return _Handoff(
            self._reader.task(other),
            self._reader.report(other, text),
            _folder_with_files(self._board, store, other, self._task),
            [*(f"Resolved since: {conflict}" for conflict in conflicts), *_left_out(store, other)],
            store.tasks.attachments(other.id),
        )

    def _recent(self, named: set[str]) -> list[tuple[str, str]]:
        """The assignee's last work on cards that the brief does not name elsewhere."""
        successes = self._store.runs.recent_successes(self._task, 5)
        left_out = named.union(self._store.authors.marked_among([task_id for task_id, _, _ in successes]))
        found = []
        for task_id, title, summary in successes:
            if task_id not in left_out:
                left_out.add(task_id)
                # It is masked before it is cut, since half of a secret would not be recognised.
                found.append((title, self._gate.mask(summary).partition("\n")[0]))
        return found

    def _attempts(self) -> list[Run]:
        shown, first_with = [], dict[str, int]()
        for number, run in enumerate((run for run in self._detail.runs if run.ended_at is not None), 1):
            summary, error = self._new_paragraphs(run.summary), self._once(run.error)
            if run.error and (first := first_with.setdefault(run.error, number)) != number:
                error = f"the same as attempt {first}"
            summary, error = self._reader.report(self._task, summary), self._reader.sentence(error)
            shown.append(replace(run, summary=summary, error=error))
        return shown


def paths_named(board: Board, store: Store, task: Task) -> list[Path]:
    """The folders and the attached files on this host to which the task's brief sends its worker."""
    detail = details.detail(store, task.id)
    others = [*detail.external_prerequisites, *(step.task for step in detail.steps)]
    folders = [
        one.workspace_path for one in others if _folder_with_files(board, store, one, task) == one.workspace_path
    ]
    cards = [task, *store.parts.ancestors(task.id), *others]
    attached = [attachment.stored_path for card in cards for attachment in store.tasks.attachments(card.id)]
    return [Path(name) for name in (*folders, *attached) if name]


def _where_to_start(board: Board, store: Store, task: Task, hurried: bool) -> _Start | None:
    if task.workspace_kind == "scratch":
        return None
    # Imported here, so that the brief of a task with no repository stays quick.
    from orchestrator.landing.status import planned_paths
    from orchestrator.search.code import starting_points

    planned, (files, guides) = planned_paths(store, task), starting_points(board, store, task, hurried=hurried)
    files = [path for path in files if path not in (*planned, *guides)]
    return _Start(planned, files, guides) if planned or files or guides else None


def _folder_with_files(board: Board, store: Store, other: Task, reader: Task) -> str | None:
    """Where the worker of `reader` can find the files of `other`. None if there is no folder worth naming."""
    folder = other.workspace_path
    if not folder or not other.started_at or folder == reader.workspace_path:
        return None
    workspace = store.workspaces.of(other.id)
    # Do not name a worktree in the reader's own repository. Its work is already merged into the reader's folder, and a
    # worker that is sent there may edit there. Nor name the folder of a worktree task that was done by hand, which is a
    # person's own checkout.
    if workspace.state and (
        workspace.repository == store.workspaces.of(reader.id).repository or folder != workspace.path
    ):
        return None
    if (host := workspace.host) not in (None, board.home.host):
        return f"{folder} on the host {host}, which is not this one"
    return folder if any(Path(folder).glob("*")) else None


def _repeats_title(task: Task, *, is_part: bool) -> bool:
    """A plan's task is known to others by its title, which the start of a longer sentence does not show."""
    first = (task.body or "").partition("\n")[0].rstrip(". ")
    return first == task.title.rstrip(". ") if is_part else opens_with(task.body, task.title)


def _others_commits(store: Store, task: Task) -> list[str]:
    if not (commit := store.workspaces.of(task.id).pushed_to_merge):
        return []
    return [f"Someone else, such as a reviewer, has added commits to your branch, up to {commit[:12]}. Keep them."]


def _left_out(store: Store, task: Task) -> list[str]:
    left_out = details.left_out_of(store.workspaces.of(task.id)) if task.workspace_kind == "worktree" else {}
    lost = {reason: names for reason, names in left_out.items() if reason != Reason.REGENERABLE}
    return [f"Not committed to {task.branch_name}: {names} ({reason})" for reason, names in lost.items()]


def _facts(task: Task) -> list[str]:
    facts = {
        "Assignee": task.assignee,
        "Status": task.status,
        "Tenant": task.tenant,
        "Workspace": task.workspace_label,
        "Branch": task.branch_name,
        "Skills": ", ".join(task.skills),
        "Time limit": task.max_runtime_seconds and f"{task.max_runtime_seconds} s",
    }
    return [f"{name}: {value}" for name, value in facts.items() if value]


def _source_of_body(store: Store, *cards: Task) -> Source | None:
    return next(filter(None, (source_of(store.authors.of(card).body) for card in cards)), None)
