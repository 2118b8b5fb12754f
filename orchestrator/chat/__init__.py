"""`/kanban ...` messages: the part of the command line that a chat may use."""
