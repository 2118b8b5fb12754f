"""Lifecycle operations and queries. Every front door calls these."""
