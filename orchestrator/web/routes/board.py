"""Whole boards: reading one and following its events, choosing among them, import and export, and chat."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Annotated, Literal

import anyio
from fastapi import APIRouter, Query, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from orchestrator.board.board import Board, all_boards, board_details
from orchestrator.board.situation import Situation
from orchestrator.board.team import team
from orchestrator.chat.slash import ChatMessage, Reply, answer_in_child
from orchestrator.credentials import KEY_FILE_TEXT
from orchestrator.domain.landing import Land
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import PERSON, Event, Status
from orchestrator.operations import following, projects, settings, syncing, tasks, transfer
from orchestrator.operations.tasks import WorkspaceKind, workspace_of
from orchestrator.operations.transfer import Options, Report
from orchestrator.store.events import BATCH
from orchestrator.store.tasks import TaskFilter
from orchestrator.views import activity, columns
from orchestrator.views.columns import Mention
from orchestrator.views.diagnostics import ShownDiagnostic, diagnose
from orchestrator.web.context import OK, Body, ChosenSlug, Json, TheBoard, TheFilter, TheHome, in_own_thread

router = APIRouter(tags=["Board"])
Limit = Annotated[int, Query(ge=1, le=1000)]
_BLOCK_BYTES = 2**18
_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


class NewBoard(Body):
    slug: str
    name: str | None = None
    description: str | None = None
    default_workdir: str | None = None
    """The repository for its worktrees."""
    switch: bool = False
    """Make it the current board."""


class ChosenPosts(Body):
    ids: list[str]


class ProjectChange(Body):
    setup: str | None = None
    """A shell command for each new worktree. An empty one removes it."""
    check: str | None = None
    """A shell command that gates each task that changes files."""
    base: str | None = None
    checks_overlap: bool | None = None
    """Let the project's checks run at once. By default they take turns."""
    land: Land | None = None
    """What the daemon does with finished work."""
    tracker: Literal["github", "none"] | None = None
    """Follow the issues of the repository's remote."""
    trusted: list[str] | None = None
    """The logins of those who may release a card with the label `triago`, besides the signed-in person."""


@router.get("/board", response_model=Json)
def whole_board(board: TheBoard, wanted: TheFilter) -> Response:
    """Every task in full, as Hermes gives it. On a large board, use `/columns`."""
    return _spooled(_board_json(board, wanted), "application/json")


@router.get("/columns")
def first_pages(board: TheBoard, wanted: TheFilter, limit: Limit = 20) -> columns.FirstPages:
    """The first page of each column, without long texts."""
    with board.read() as store:
        return columns.first_pages(Situation(board, store), wanted, limit)


@router.get("/columns/{status}")
def column_page(
    board: TheBoard,
    wanted: TheFilter,
    status: Status,
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
    limit: Limit = 20,
) -> columns.Column:
    """One page of one column."""
    with board.read() as store:
        return columns.column(Situation(board, store), status, wanted, offset, limit)


@router.get("/counts")
def column_counts(board: TheBoard, wanted: TheFilter) -> dict[str, int]:
    """How many tasks each column has."""
    with board.read() as store:
        return columns.counts(store, wanted)


@router.get("/search")
def newest_matches(board: TheBoard, wanted: TheFilter, limit: Limit = 20) -> list[Mention]:
    """The newest tasks that match the filters."""
    with board.read() as store:
        return [Mention.of(task) for task in store.columns.newest(wanted, limit)]


@router.get("/inbox")
def needs_you(board: TheBoard) -> list[columns.Item]:
    """What waits for a person, the most important first."""
    with board.read() as store:
        return columns.inbox(Situation(board, store))


@router.get("/diagnostics")
def diagnostics(board: TheBoard) -> dict[str, list[ShownDiagnostic]]:
    """The tasks in trouble, each with its remedies."""
    with board.read() as store:
        return {"diagnostics": list(map(ShownDiagnostic.of, diagnose(Situation(board, store))))}


@router.post("/tasks/{task_id}/mend")
def mend_task(board: TheBoard, task_id: str) -> Json:
    """Store the task's malformed values as they are shown."""
    return OK | {"fields": tasks.mend(board, PERSON, task_id)}


@router.get("/stats")
def stats(board: TheBoard) -> Json:
    """Counts of tasks, by status and by assignee."""
    with board.read() as store:
        return activity.stats(store)


@router.get("/assignees")
def assignees(board: TheBoard) -> Json:
    """The profiles and other assignees, with their counts of tasks."""
    with board.read() as store:
        return {"assignees": activity.assignees(store, team(board.home).names())}


@router.get("/boards")
def list_boards(board: TheBoard) -> Json:
    """The boards of this home."""
    return {"boards": [board_details(one) for one in all_boards(board.home)], "current": board.slug}


@router.post("/boards")
def create_board(home: TheHome, new: NewBoard) -> Json:
    """Add a board."""
    given = {"name": new.name or "", "description": new.description or "", "workdir": new.default_workdir or ""}
    board = settings.create_board(home, PERSON, new.slug, **given)
    if new.switch:
        settings.switch_board(home, PERSON, board.slug)
    return {"board": board_details(board)}


@router.get("/project")
def read_project(board: TheBoard) -> Json:
    """The board's project. `offer` is the repository that the server runs in, if that is no project yet."""
    project = projects.project_of(board)
    offer = None if project or board.home.project_board else projects.unused_repository(board)
    return {"project": project and projects.project_json(board, project), "offer": offer and str(offer)}


@router.put("/project")
async def save_project(board: TheBoard, change: ProjectChange) -> Json:
    """Change the board's project. If it has none, give the repository that the server runs in a board of its own."""

    def save() -> Json:
        slug = board.slug if projects.project_of(board) else None
        return projects.save(board.home, PERSON, slug, projects.Wanted(**change.model_dump())).json()

    return await in_own_thread(save)


@router.post("/sync")
async def sync(board: TheBoard, full: bool = False) -> Json:
    """Bring the board up to date with the project's tracker. `full` also looks for deleted and transferred issues."""
    return await in_own_thread(lambda: syncing.sync(board, PERSON, thorough=full).json())


@router.get("/sync/posts")
def waiting_posts(board: TheBoard) -> Json:
    """The questions, labels and closings that would go to the tracker, word for word."""
    return {"posts": [one.json() for one in following.posts(board, PERSON)]}


@router.post("/sync/posts")
async def send_posts(board: TheBoard, chosen: ChosenPosts) -> Json:
    """Send these posts. One that has changed since it was listed is refused."""
    return await in_own_thread(lambda: following.post(board, PERSON, chosen.ids).json())


@router.delete("/project")
def remove_project(board: TheBoard) -> Json:
    """Part the repository and the board. The cards stay."""
    return projects.project_json(board, projects.remove(board, PERSON))


@router.post("/import", openapi_extra={"requestBody": _FILE | {"required": True}})
async def import_backlog(
    request: Request,
    board: TheBoard,
    name: str = "",
    format: Annotated[transfer.Reading | None, Query(description="What the cards are, if that is not clear")] = None,
    plan: bool = False,
    preview: Annotated[bool, Query(description="Each new card's plan waits for approval")] = False,
    dry_run: bool = False,
    include_closed: bool = False,
    trust: Annotated[
        bool, Query(description="Take all the file's text for your own, and none for an outsider's")
    ] = False,
    tenant: str | None = None,
    workspace_kind: WorkspaceKind | None = None,
    workspace_path: str | None = None,
    mapping: Annotated[list[str] | None, Query(alias="map", description="FIELD=COLUMN, as in title=Résumé")] = None,
    sheet: Annotated[list[str] | None, Query(description="A sheet of a workbook that holds cards")] = None,
) -> Report:
    """The body is the file, whose `name` tells its format. Cards are held unless `plan`, and get no check."""
    workspace = workspace_of(workspace_kind, workspace_path)
    named = tuple(mapping or ()), tuple(sheet or ())
    options = Options(plan, dry_run, include_closed, False, tenant, workspace, *named, trusted=trust, preview=preview)
    file = io.BytesIO(await request.body())
    return await in_own_thread(lambda: transfer.import_tasks(board, PERSON, file, options, name, format))


@router.get("/export")
def export_board(board: TheBoard, format: Literal["json", "csv"] = "json") -> Response:
    """The whole board as JSON, or its tasks as CSV."""
    pieces = (text.encode() for text in transfer.export_text(board, PERSON, format))
    # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
    mark, kind = (codecs.BOM_UTF8, "text/csv") if format == "csv" else (b"", "application/json")
    response = _spooled(chain([mark], pieces), kind)
    response.headers["Content-Disposition"] = f'attachment; filename="board.{format}"'
    return response


def _board_json(board: Board, wanted: TaskFilter) -> Iterator[bytes]:
    with board.read() as store:
        yield b'{"columns":['
        for position, (name, cards) in enumerate(columns.whole_columns(Situation(board, store), wanted)):
            yield b'%b{"name":%b,"tasks":[' % (b"," if position else b"", to_json(name))
            for number, card in enumerate(cards):
                yield (b"," if number else b"") + to_json(card)
            yield b"]}"
        yield b"]," + to_json(columns.board_summary(store)).removeprefix(b"{")


def _spooled(pieces: Iterable[bytes], media_type: str) -> Response:
    """A response that may be too large for memory.

    It goes through a temporary file, so that a failure still gets its status, and a slow client keeps no board open.
    """
    with ExitStack() as stack:
        file = stack.enter_context(SpooledTemporaryFile(8 * _BLOCK_BYTES))
        for piece in pieces:
            file.write(piece)
        stack.pop_all()

    def blocks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            while block := file.read(_BLOCK_BYTES):
                yield block

    return StreamingResponse(blocks(), media_type=media_type, headers={"Content-Length": str(file.tell())})


@router.get("/file-name")
def check_file_name(name: Annotated[str, Query(max_length=1000)]) -> Json:
    """Refuses a name that is like a secret's. The page asks before it reads a file. Nothing is opened here.

    A text in which `key_pattern` is found holds a key or a certificate. The page tests for that, so it never sends one.
    """
    transfer.check_file_name(name)
    return OK | {"key_pattern": KEY_FILE_TEXT.pattern}


sockets = APIRouter()

_POLL_SECONDS = 0.03


@sockets.websocket("/events")
async def events(
    socket: WebSocket, board: TheBoard, since: Annotated[int, Query(ge=0, lt=2**63)] = 0, every_write: bool = False
) -> None:
    """Stream the events after `since` as `{events, cursor}`. To miss nothing, reconnect with the last `cursor`.

    Give the token as `token`. With `every_write`, it also sends when a write left no event, as taking a lease does.
    """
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


@router.post("/chat")
async def chat(home: TheHome, slug: ChosenSlug, message: ChatMessage) -> Reply:
    """Answers a chat's `/kanban ...` with the text to send back. A command that fails is 200, with `ok: false`.

    With `platform` and `chat_id`, that chat is subscribed to a card that the message creates.
    """
    return await in_own_thread(lambda: answer_in_child(home, slug, message))
