"""`/kanban ...`: the command line, as far as a chat may use it."""
