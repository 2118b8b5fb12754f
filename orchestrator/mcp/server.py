"""Builds the MCP server for a worker, or for an orchestrator if no task is named in the environment."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from orchestrator.board.actor import Actor
from orchestrator.board.board import Board
from orchestrator.errors import TriagoError
from orchestrator.mcp.tools import Json, Tools
from prompts.overrides import HomeFileError
from prompts.render import render

_FOR_ALL = ("show", "list", "complete", "block", "heartbeat", "comment", "create", "link", "unblock")
_FOR_ORCHESTRATORS = ("decompose", "specify")


def build_server(board: Board) -> MCPServer:
    actor = Actor.of(board.home.environ)
    if not board.home.environ.get("HERMES_PROFILE"):
        actor = replace(actor, name="agent")
    tools = Tools(board, actor)
    guidance = render("worker_tools.md", task_id=actor.task_id) if actor.task_id else render("orchestrator.md")
    server = MCPServer("triago", instructions=guidance, log_level="WARNING")
    for name in _FOR_ALL if actor.task_id else _FOR_ALL + _FOR_ORCHESTRATORS:
        server.add_tool(_explaining(getattr(tools, f"kanban_{name}")))
    return server


def _explaining(tool: Callable[..., Json]) -> Callable[..., Json]:
    """Only a ToolError's text reaches the agent."""

    @wraps(tool)
    def explained(**arguments: object) -> Json:
        try:
            return tool(**arguments)
        except (TriagoError, HomeFileError, OSError) as error:
            raise ToolError(str(error)) from None

    return explained
