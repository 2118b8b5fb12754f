"""Claude Code, Codex and Hermes as models, asked through their own sign-in."""
