"""Prompt templates, their renderer, and the protocol of a model that answers in a schema."""
