"""Bringing a backlog onto the board, and taking the board out."""
