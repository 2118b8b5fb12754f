"""Card to spec: schema, checks and Markdown.

Commands that plan nothing need these two as well, and would be slowed by the package's modules.
"""

import re

MAX_TITLE_CHARACTERS = 500


def names_requirements(text: str) -> bool:
    """A pasted text is a requirements document only if it has such a heading."""
    return bool(re.search(r"(?im)^#.*\b(requirements|user stories|prd)\b", text))
