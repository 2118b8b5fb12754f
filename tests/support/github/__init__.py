"""GitHub on loopback. It shares no code with the product. docs/development.md says how to use it."""
