"""Tells which parts of a text are a program's source, where a word without quotes is a variable or a type."""

import re
from bisect import bisect_right
from collections.abc import Callable

# Any other file counts as settings or prose, so that an unknown format errs towards masking.
_SOURCE_FILE = re.compile(
    r"\.(py[ixw]?|ipynb|[cm]?[jt]sx?|vue|svelte|astro|go|rs|java|kts?|scala|groovy|gradle|clj[cs]?|[cf]s|vb|swift|mm?"
    r"|[ch](c|h|pp|xx)?|rb|rake|gemspec|erb|php|p[lm]|lua|r|jl|dart|exs?|[eh]rl|hs|mli?|elm|zig|nim|cr|sol|sql|tf|nix"
    r'|proto|graphql|prisma)"?$',
    re.IGNORECASE,
)
# The two ways in which a request or a brief quotes a file: as a patch, and as numbered lines under its name.
_QUOTED_FILE = re.compile(
    r"^diff --git (?P<patched>.++)(\n([ +@\\-]|(index|new|old|deleted|similarity|rename) ).*+)*+"
    r"|^File (?P<shown>.++)(\n\d++: .*+)++",
    re.MULTILINE,
)


def source_in(text: str, path: str) -> Callable[[int], bool]:
    """A test for whether a position in the text is in source code. `path` is the text's file, if it is one."""
    if _SOURCE_FILE.search(path):
        return lambda _: True
    quoted = (one for one in _QUOTED_FILE.finditer(text) if _SOURCE_FILE.search(one["patched"] or one["shown"]))
    edges = [edge for one in quoted for edge in one.span()]
    return lambda position: bisect_right(edges, position) % 2 == 1
