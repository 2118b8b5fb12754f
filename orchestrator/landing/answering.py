"""Tells a pull request's reviewers what a round has come to, once its fix is pushed."""

import re
from collections.abc import Callable
from dataclasses import replace

from orchestrator.board import pulls
from orchestrator.board.board import Board
from orchestrator.board.editing import note
from orchestrator.domain.pull import Feedback, FeedbackKind, Pull, PullRequestState
from orchestrator.forges.protocols import Forge, Refused
from orchestrator.landing.pull_request import code_block
from orchestrator.store.store import Store

_REPORT_CHARACTERS = 2000
_WAIT_SECONDS = 60
# A mention, or a command at the start of a line. Bots act on these even in a code block.
_SUMMONS = re.compile(r"@(?=\w)|^[ \t]*/(?=\w)", re.MULTILINE)


def answer_reviewers(board: Board, store: Store, forge: Forge, task_id: str, mask: Callable[[str], str]) -> int:
    """Returns how many answers it gave. After a ForgeError or a kill, the next call gives the rest."""
    with board.backend.locked(board.path.parent / "answers.lock", wait=_WAIT_SECONDS) as is_ours:
        pull = store.pulls.find(task_id)
        if not (is_ours and pull and pull.number and pull.state == PullRequestState.ANSWERING):
            return 0
        # Reviews that have no thread share one answer, in the conversation.
        places = dict[str | None, list[Feedback]]()
        for one in store.pulls.feedback(task_id):
            if one.kind in (FeedbackKind.REVIEW, FeedbackKind.COMMENT) and one.round_number and not one.is_answered:
                places.setdefault(one.thread, []).append(one)
        threads = {one.id: one for one in forge.threads(pull.number)} if any(places) else {}
        text, given = _answer(store, pull, mask), 0
        for thread, asked in places.items():
            key = f"{pull.repository} {asked[-1].kind} {asked[-1].item}"
            try:
                if thread in threads:
                    forge.reply(pull.number, threads[str(thread)], text, key=key)
                elif thread is None:
                    forge.post(pull.number, text, key=key)
                given += thread is None or thread in threads
            except Refused as refusal:
                # A locked conversation must not keep later feedback from its agent.
                note(store, task_id, "pull_request", f"A reviewer could not be answered: {refusal.problem.sentence}")
            with store.transaction():
                for one in asked:
                    store.pulls.put_feedback(replace(one, is_answered=True))
        with store.transaction():
            if (pull := store.pulls.find(task_id)) and pull.state == PullRequestState.ANSWERING:
                pulls.end_round(store, pull)
        return given


def _answer(store: Store, pull: Pull, mask: Callable[[str], str]) -> str:
    """It does not say that a point is met, since only the reviewer can tell."""
    parts = store.parts.descendants(pull.task_id)
    fixer = next((one.id for one in parts if store.progress.of(one.id).sent_back_at is not None), pull.task_id)
    report = mask(store.runs.latest_summary(fixer) or store.tasks.get(fixer).result or "")
    is_changed = store.workspaces.of(pull.task_id).head_commit != pull.round_from
    opening = (
        f"Triago's agent has read this, and {f'{pull.head} has its changes' if is_changed else 'changed nothing'}."
    )
    if not report.strip():
        return opening
    defused = _SUMMONS.sub("\\g<0>\u200b", report)
    return f"{opening} Its report:\n\n{code_block(defused, _REPORT_CHARACTERS)}"
