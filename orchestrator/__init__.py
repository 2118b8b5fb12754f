"""The board, its store, the models, triage and the command line."""
