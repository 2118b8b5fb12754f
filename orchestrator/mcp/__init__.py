"""The board as MCP tools: a front door with no rules of its own."""
