"""Builds the MCP server for a worker, or for an orchestrator if no task is named in the environment."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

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


class _StrictServer(MCPServer):
    """The SDK drops an argument that a tool does not take. The agent would then believe that it had been honoured."""

    async def call_tool(self, name: str, arguments: dict[str, Any], *rest: Any, **options: Any) -> Any:
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := [argument for argument in arguments if argument not in known]):
                raise ToolError(f"{name} does not take {', '.join(unknown)}. It takes {', '.join(known)}.")
        return await super().call_tool(name, arguments, *rest, **options)


def build_server(board: Board) -> MCPServer:
    actor = Actor.of(board.home.environ)
    actor = replace(
        actor, name=board.home.environ.get("HERMES_PROFILE") or "agent", is_orchestrator=not actor.is_worker
    )
    tools = Tools(board, actor)
    guidance = render("worker_tools.md", task_id=actor.task_id) if actor.is_worker else render("orchestrator.md")
    server = _StrictServer("triago", instructions=guidance, log_level="WARNING")
    for name in _FOR_ALL if actor.is_worker else _FOR_ALL + _FOR_ORCHESTRATORS:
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
