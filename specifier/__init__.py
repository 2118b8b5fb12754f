"""Card to spec: schema, checks and Markdown."""
