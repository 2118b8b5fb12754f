"""The dashboard: a REST API and a page, with no rules of their own."""
