"""The WebSocket that streams the event log."""

from contextlib import closing, suppress
from typing import Annotated

import anyio
from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect
from pydantic_core import to_json

from orchestrator.board.board import Board
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Event
from orchestrator.store.events import BATCH
from orchestrator.web.context import TheBoard

router = APIRouter()

_POLL_SECONDS = 0.03


@router.websocket("/events")
async def events(
    socket: WebSocket, board: TheBoard, since: Annotated[int, Query(ge=0, lt=2**63)] = 0, every_write: bool = False
) -> None:
    """Sends {events, cursor}. With `every_write`, also when a write left no event, as taking a lease does."""
    await socket.accept()
    async with anyio.create_task_group() as group:
        group.start_soon(_stream, socket, board, since, every_write)
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass
        group.cancel_scope.cancel()


async def _stream(socket: WebSocket, board: Board, cursor: int, every_write: bool) -> None:
    seen = None
    with suppress(WebSocketDisconnect), closing(board.watch()) as watch:
        try:
            while True:
                # Read the version before the events, so that a write between the two reads causes another pass.
                version = await anyio.to_thread.run_sync(watch.version)
                if version == seen:
                    await anyio.sleep(_POLL_SECONDS)
                    continue
                batch = await anyio.to_thread.run_sync(_after, board, cursor)
                cursor = batch[-1].id if batch else cursor
                if batch or every_write:
                    await socket.send_text(to_json({"events": batch, "cursor": cursor}, inf_nan_mode="null").decode())
                # A full batch means that more events may be waiting, so read again at once.
                seen = None if len(batch) == BATCH else version
        except (TriagoError, OSError):
            await socket.close(1011, "The board cannot be read.")


def _after(board: Board, cursor: int) -> list[Event]:
    with board.read() as store:
        return store.events.after(cursor)
