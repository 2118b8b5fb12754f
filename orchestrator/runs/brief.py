"""The brief that a worker reads before it starts a task."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.board import checks, delivery, details
from orchestrator.board.board import Board
from orchestrator.board.create import added_earlier
from orchestrator.board.dependencies import finished_chain
from orchestrator.board.outsiders import Reader, source_of
from orchestrator.domain.task import PERSON, Actor, Attachment, Comment, Revision, Role, Task
from orchestrator.planning.documents import gaps_of
from orchestrator.secrecy.gate import Gate, masked
from orchestrator.store.authors import PROGRAMS
from orchestrator.store.store import Store
from orchestrator.workspaces.outgoing import gate_for
from prompts.outsiders import DERIVED, Source, with_notice
from prompts.render import render

PATCH_CHARACTERS = 30_000
_MOST_RESULTS = 20


@dataclass(frozen=True)
class _Ancestor:
    """A root above the task, with the request that it holds."""

    root: Task
    originals: list[Revision]
    comments: list[Comment]
    attachments: list[Attachment]


@dataclass(frozen=True)
class _Handoff:
    """What a prerequisite or a subtask left for the worker."""

    task: Task
    text: str
    # That task's folder, if the worker should be told of it.
    folder: str | None
    # The files that were left out of that task's branch, and the conflicts that its worker had to resolve.
    git_notes: list[str]
    attachments: list[Attachment]


@dataclass(frozen=True)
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
) -> str:
    """`hurried` is for a dispatcher's tick, which must not wait for a large repository to be indexed.

    `actor` matters if it is the worker of another task.
    """
    detail, gate = details.detail(store, task_id), gate_for(board, store)
    reader = Reader.for_actor(store, actor) if actor.is_worker else Reader.for_task(store, detail.task)
    so_far = _work_so_far(board, reader, detail.task, patch_characters)
    brief = with_notice(f"{_context(board, reader, detail, gate, hurried)}\n\n{so_far}".rstrip())
    return _for_provider(board, store, detail, gate, brief)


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


def _work_so_far(board: Board, reader: Reader, task: Task, patch_characters: int) -> str:
    """The diff and the checks' results of the work that the task is given. Any task may turn out to be a review."""
    store = reader.store
    earlier, wanted = finished_chain(store.links.prerequisites, task), store.events.changes_wanted(task.id)
    results = [(one, result) for one in [*reversed(earlier), task] for result in checks.results_of(store, one)]
    skipped = [reader.task(one) for one in earlier if checks.was_skipped(store, one)]
    excerpts = []
    if any(one.workspace_kind == "worktree" for one in earlier):
        # Imported here, so that the brief of any other task stays quick.
        from orchestrator.landing.diff import excerpts_for

        excerpts = excerpts_for(board, store, task, patch_characters)
    # A task's own failures are under "Earlier attempts" already.
    shown = [(reader.task(one), result) for one, result in results[-_MOST_RESULTS:]] if earlier else []
    # The words that sent the work back are also comments, which say whose they are.
    if wanted and any(one.role == Role.DERIVED and one.body in wanted for one in store.comments.of(task.id)):
        wanted = reader.fence(wanted, DERIVED)
    return render("work_so_far.md", task=task, excerpts=excerpts, results=shown, skipped=skipped, wanted=wanted)


def _context(board: Board, reader: Reader, detail: details.Detail, gate: Gate, hurried: bool) -> str:
    store, task = reader.store, detail.task
    successes = store.runs.recent_successes(task, 5)
    marked = store.authors.marked_among([task_id for task_id, _, _ in successes])
    # These are masked before they are cut, since half of a secret would not be recognised.
    recent = [(title, gate.mask(summary)) for task_id, title, summary in successes if task_id not in marked]
    attempts = [run for run in detail.runs if run.ended_at is not None]
    steps = details.steps(store, detail.root.id) if detail.root else detail.steps
    top = [task, *store.parts.ancestors(task.id)][-1]

    def handoffs(tasks: list[Task]) -> list[_Handoff]:
        return [
            _Handoff(
                reader.task(other),
                reader.report(other, details.handoff(store, other)),
                _folder_with_files(board, store, other, task),
                _git_notes(store, other),
                store.tasks.attachments(other.id),
            )
            for other in tasks
        ]

    return render(
        "worker_context.md",
        task=reader.task(task),
        house_rules=board.house_rules(),
        check="\n".join(checks.checks_of(store, task)),
        facts=_facts(task),
        start=None if detail.steps else _where_to_start(board, store, task, hurried),
        git_notes=_git_notes(store, task),
        attachments=detail.attachments,
        originals=list(map(reader.original, detail.originals)),
        wholes=_ancestors(reader, task),
        plan=[
            replace(one, task=reader.task(one.task), waits_for=list(map(reader.task, one.waits_for))) for one in steps
        ],
        rationale=reader.report(task, detail.rationale) if detail.steps else "",
        prerequisites=handoffs(detail.external_prerequisites),
        subtasks=handoffs([step.task for step in detail.steps]),
        is_judging=bool(detail.steps) and all(step.task.closed for step in detail.steps),
        gaps=[reader.fence(gap, _source_of_body(store, task, top)) for gap in gaps_of(store, task)],
        recent=[(title, summary.partition("\n")[0]) for title, summary in recent],
        attempts=[
            replace(run, summary=reader.report(task, run.summary or ""), error=reader.sentence(run.error or ""))
            for run in attempts
        ],
        added=list(map(reader.task, added_earlier(store, task))),
        comments=[reader.comment(comment) for comment in detail.comments if not comment.is_note],
    )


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


def _git_notes(store: Store, task: Task) -> list[str]:
    if task.workspace_kind != "worktree":
        return []
    conflicts = store.events.merge_conflicts(task.id)
    left_out = details.left_out_of(store.workspaces.of(task.id)).items()
    return [*conflicts, *(f"Not committed to {task.branch_name}: {names} ({reason})" for reason, names in left_out)]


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


def _ancestors(reader: Reader, task: Task) -> list[_Ancestor]:
    store = reader.store
    return [
        _Ancestor(
            reader.task(root),
            list(map(reader.original, details.originals(store, root))),
            list(map(reader.comment, store.comments.without_notes(root.id))),
            store.tasks.attachments(root.id),
        )
        for root in store.parts.ancestors(task.id)
    ]
