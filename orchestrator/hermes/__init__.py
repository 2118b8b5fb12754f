"""Makes the real Hermes Agent call Triago."""
