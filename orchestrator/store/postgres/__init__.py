"""Boards on a PostgreSQL server, and what several hosts share there."""
