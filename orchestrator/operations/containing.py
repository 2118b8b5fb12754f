"""Keeps the cards that a sandboxed worker adds or assigns from being a way out of its sandbox."""

from orchestrator.agents import MODEL
from orchestrator.agents.programs import wants_sandbox
from orchestrator.board import holds
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask
from orchestrator.board.holds import HoldCause
from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor, Status, Task
from orchestrator.runs import confinement
from orchestrator.runs.lanes import EMBEDDED, Lane, lane_of
from orchestrator.store.store import Store


@frozen
class Containment:
    own: Task
    # The workspaces that the worker can write already.
    workspaces: frozenset[str]
    # The profiles whose work some host would run with all the person's rights.
    unconfined: frozenset[str]

    @classmethod
    def of(cls, board: Board, actor: Actor) -> "Containment | None":
        """None unless the actor is a sandboxed worker."""
        with board.read() as store:
            own = store.tasks.find(str(actor.task_id))
            if not (own and confinement.policy_of_run(board, own)):
                return None
            repository = store.workspaces.of(own.id).repository
        shared = f"worktree:{repository}" if own.workspace_kind == "worktree" else f"dir:{own.workspace_path}"
        return cls(own, frozenset({"", "scratch", "worktree", shared}), _unconfined(board))

    def check(self, new: NewTask) -> None:
        if new.workspace not in self.workspaces:
            allowed = ", ".join(sorted(self.workspaces - {""}))
            raise Conflict(f"A sandboxed worker cannot give a card that workspace. It can give {allowed}.")
        if new.branch:
            # The branch may be one of the person's, which Triago would then move.
            raise Conflict("A sandboxed worker cannot name a card's branch.")

    def hold_if_unconfined(self, store: Store, task: Task) -> list[str]:
        """Call it in the transaction that adds or assigns the card. Returns a warning for the worker."""
        # A planner or the default assignee can give such a card to any profile.
        is_open = task.status == Status.TRIAGE or not task.assignee
        if not (names := sorted(self.unconfined if is_open else self.unconfined & {str(task.assignee).lower()})):
            return []
        why = f"the sandboxed worker of {self.own.id} wrote it, and {', '.join(names)} would run it with no sandbox"
        holds.hold(store, task.id, "triago", HoldCause.APPROVAL, why)
        return [f"{task.id} is held for a person, because {why}."]


def _unconfined(board: Board) -> frozenset[str]:
    home, without_tools = board.home, (MODEL, EMBEDDED)
    names = {
        name
        for runner in board.backend.runners()
        for name, offer in runner.offers.items()
        if offer.lane and offer.lane not in without_tools and not offer.is_sandboxed
    }
    for profile in home.roster.all():
        if (profile.command or profile.agent != MODEL) and not wants_sandbox(profile):
            lane = lane_of(home, profile.name)
            names |= {profile.name} if isinstance(lane, Lane) or not lane.lacks_agent else set()
    return frozenset(names)
