"""The command line. Handlers import what they need when they run, to keep start-up quick."""
