"""The process that holds a run's conversation with its agent.

It gives the agent its brief, passes new comments on, and asks for a report if the agent ends with none. The agent may
be confined, and this process is not. It exits with the agent's status, and leaves the run's outcome to runs/endings.py.
"""

import asyncio
import pickle
import signal
import sys
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

from orchestrator import agents
from orchestrator.agents import SAID
from orchestrator.agents.protocols.conversation import Agent, Conversation, Message, log
from orchestrator.board import delivery
from orchestrator.board.board import Board
from orchestrator.board.completion import has_new_subtasks
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Comment, Status, Task
from orchestrator.home import Home
from orchestrator.runs.brief import new_comments
from orchestrator.runs.launch import Handover
from orchestrator.store.store import Store
from prompts import overrides
from prompts.overrides import HomeFileError
from prompts.render import render

# Each look only asks whether the board has changed.
_LOOK_SECONDS = 0.25
# The agent works on if the board cannot be reached. Its report is still refused until it has seen every comment.
_BOARD_TROUBLE = (TriagoError, HomeFileError, OSError)


class _Driver:
    def __init__(self, board: Board, handover: Handover) -> None:
        self._board, self._job, self._asks_left = board, handover.job, handover.most_asks
        program = agents.named(handover.lane)
        protocol = import_module(f"orchestrator.agents.protocols.{program.protocol}")
        self._conversation: Conversation = protocol.begin(Agent(program, handover.job, handover.command))
        self._is_stopping = False
        # The comments that were sent in mid-turn, whether or not its model has read them yet.
        self._sent: set[int] = set()
        # Those that have had a turn of their own. Each gets one at most, since a turn costs money.
        self._followed_up: set[int] = set()

    async def run(self) -> int:
        # The agent gets the signal too. This process must outlive it, to save its last output.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, setattr, self, "_is_stopping", True)
        listening = asyncio.create_task(self._listen()) if self._conversation.can_steer else None
        message: Message | None = Message(self._job.brief.read_text(encoding="utf-8"))
        while message and await self._conversation.turn(message):
            message = await asyncio.to_thread(self._follow_up)
            if self._is_stopping or message is None:
                break
            log(SAID, text=message.text)
        if listening:
            listening.cancel()
        return await self._conversation.end()

    def _follow_up(self) -> Message | None:
        """What to tell an agent that has finished its turn."""
        with suppress(*_BOARD_TROUBLE), self._board.read() as store:
            # A judge that has added tasks needs no report.
            if (task := self._task(store)) is None or has_new_subtasks(store, task):
                return None
            request = render("report_wanted.md", task=task)
            if new := self._unseen(store, task, self._followed_up):
                self._followed_up |= {comment.id for comment in new}
                return self._message(f"{new_comments(self._board, store, task, new)}\n\n{request}", new)
            if self._asks_left:
                self._asks_left -= 1
                return Message(request)
        return None

    async def _listen(self) -> None:
        seen, is_on_record = None, False
        with closing(self._board.watch()) as watch:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                with suppress(*_BOARD_TROUBLE):
                    is_on_record = is_on_record or await asyncio.to_thread(self._record_listening)
                    if (version := watch.version()) != seen and await self._pass_on():
                        seen = version

    async def _pass_on(self) -> bool:
        """False if there are new comments, and no turn to add them to."""
        text, new = await asyncio.to_thread(self._unsent)
        if not new:
            return True
        if not await self._conversation.steer(self._message(text, new)):
            return False
        self._sent |= {comment.id for comment in new}
        log(SAID, text=text)
        await asyncio.to_thread(self._record, new, is_shown=False)
        return True

    def _unsent(self) -> tuple[str, list[Comment]]:
        with self._board.read() as store:
            task = self._task(store)
            if task and (new := self._unseen(store, task, self._sent | self._followed_up)):
                return new_comments(self._board, store, task, new), new
        return "", []

    def _unseen(self, store: Store, task: Task, besides: set[int]) -> list[Comment]:
        return [one for one in delivery.unseen(store, task, self._job.run_id) if one.id not in besides]

    def _message(self, text: str, comments: list[Comment]) -> Message:
        return Message(text, lambda: asyncio.to_thread(self._record, comments, is_shown=True))

    def _record(self, comments: list[Comment], *, is_shown: bool) -> None:
        with suppress(*_BOARD_TROUBLE), self._board.write() as store:
            if task := self._task(store):
                delivery.record(store, task, comments, is_shown=is_shown)

    def _record_listening(self) -> bool:
        with self._board.write() as store:
            store.runs.record(self._job.task_id, self._job.run_id, is_listening=True)
        return True

    def _task(self, store: Store) -> Task | None:
        """None once the run is over."""
        task = store.tasks.find(self._job.task_id)
        return task if task and task.status == Status.RUNNING and task.current_run_id == self._job.run_id else None


def main(file: Path) -> int:
    handover: Handover = pickle.loads(file.read_bytes())
    # It holds the agent's keys.
    file.unlink()
    try:
        board = Board.locate(Home.locate())
        overrides.use(board.home.prompt_overrides)
        return asyncio.run(_Driver(board, handover).run())
    except (TriagoError, HomeFileError) as error:
        print(f"triago: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
