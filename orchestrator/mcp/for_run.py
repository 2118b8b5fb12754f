"""The MCP server through which a Hermes worker reports if it cannot open the board, as on PostgreSQL.

Hermes starts this server whenever the profile is used. Unless Triago started the run, the server offers no tools.
"""

import json
import os
from pathlib import Path

from mcp.server import MCPServer

from orchestrator.agents.hermes_installation import RUN_VARIABLE
from orchestrator.board.board import Board
from orchestrator.home import PYTHON, Home
from orchestrator.mcp.server import build_server
from orchestrator.sandbox.relay import VARIABLE as RELAY

if __name__ == "__main__":
    identity = Path(os.environ.get(RUN_VARIABLE, ""))
    if identity.is_file():
        os.environ.update(json.loads(identity.read_bytes()))
        if RELAY in os.environ:
            os.execv(PYTHON[0], [*PYTHON, "orchestrator", "mcp"])
        build_server(Board.locate(Home.locate())).run("stdio")
    else:
        MCPServer("triago", log_level="WARNING").run("stdio")
