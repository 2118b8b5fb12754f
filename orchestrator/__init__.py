"""The board, its store, the models, triage and the command line."""

import os
import sys


def _put_own_packages_first() -> None:
    """With PYTHONPATH=. in a repository that has a `prompts` package, that package would be imported as Triago's."""
    own = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))  # noqa: PTH120
    names = {name + end for name in ("prompts", "profiles", "decomposer", "specifier") for end in ("", ".py")}
    for entry in filter(os.path.isdir, map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep))):
        has_namesake = any(os.path.exists(f"{entry}/{name}") for name in names)  # noqa: PTH110
        if has_namesake and os.path.realpath(entry) != own and entry in sys.path:
            sys.path.remove(entry)


if os.environ.get("PYTHONPATH"):
    _put_own_packages_first()
