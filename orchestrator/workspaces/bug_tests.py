"""The test files of an investigation in git: taking them from its agent's folder, and putting them into another."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from orchestrator.domain.investigation import BugTest
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import WorkspaceError
from orchestrator.domain.testing import is_test, steers_tests
from orchestrator.workspaces.changes import survey
from orchestrator.workspaces.git import Git, as_utf8, nul_joined, printable
from orchestrator.workspaces.sandboxed import open_unlinked
from orchestrator.workspaces.worktree import Worktree

MOST_FILES, MOST_BYTES = 20, 500_000
# Unlike a test runner's own files, these have other uses too.
_BUILD_FILES = re.compile(
    r"(noxfile|sitecustomize)\.py|tox\.ini|setup\.cfg|pyproject\.toml|package\.json|vite\.config\.\w+|Cargo\.toml"
    r"|(GNUm|M|m)akefile|[Jj]ustfile|Rakefile|(spec|test)_helper\.\w+|pom\.xml|build\.gradle.*"
    r"|CMakeLists\.txt|(run[_-]?)?(tests?|checks?)\.(ba)?sh|run\.(ba)?sh"
)
_CASES = re.compile(r"test_|[._-](test|spec)\.")
# All that a formatter among the checks is likely to change.
_LAYOUT = re.compile(r"""[\s,;'"]+""")


def steers_check(project: Project, path: str) -> bool:
    """Whether the file decides which tests run, or how: a runner's or a build's, or a script that the check names."""
    name = PurePosixPath(path).name
    words = {word.removeprefix("./") for word in re.split(r"""[\s;&|()<>'"=]+""", f"{project.setup} {project.check}")}
    return steers_tests(path) or bool(_BUILD_FILES.fullmatch(name)) or (path in words and not _CASES.search(name))


def holds_cases(project: Project, path: str) -> bool:
    """Whether a test file has tests of its own, and is no helper, fixture or setting for others."""
    return is_test(PurePosixPath(path).name) and not steers_check(project, path)


@dataclass
class Taken:
    tests: list[BugTest] = field(default_factory=list)
    # Each other file that was changed, with why it is not taken.
    left_out: list[str] = field(default_factory=list)


def take(tree: Worktree, project: Project, base: str, mask: Callable[[str], str]) -> Taken:
    """The new test files in an agent's folder, and those that only gained lines, whether or not it committed them."""
    taken = Taken()
    for path in sorted({*survey(tree).uncommitted, *tree.git.changed_between(base, tree.head())}):
        found = _test_at(tree, project, base, path, mask) if len(taken.tests) < MOST_FILES else "one file too many"
        if isinstance(found, str):
            taken.left_out.append(f"{printable(path)} ({found})")
        elif found.content != found.before:
            taken.tests.append(found)
    return taken


def _test_at(tree: Worktree, project: Project, base: str, path: str, mask: Callable[[str], str]) -> BugTest | str:
    """The test, or why the file is none."""
    if steers_check(project, path):
        return "it steers the check"
    if not is_test(path) or printable(path) != path:
        return "not a test file"
    try:
        with open_unlinked(tree.folder / path) as file:
            content, is_executable = file.read(MOST_BYTES + 1), bool(os.fstat(file.fileno()).st_mode & 0o100)
        if len(content) > MOST_BYTES or b"\0" in content:
            return f"binary, or over {MOST_BYTES:,} bytes"
        before = tree.repository.git.content(f"{base}:{path}")
        test = BugTest(path, content.decode(), None if before is None else before.decode(), is_executable)
    except OSError:
        return "deleted, or a link"
    except UnicodeDecodeError:
        return "not UTF-8 text"
    if before is not None and not is_test(PurePosixPath(path).name):
        return "other tests may depend on it"
    if test.additions is None:
        return "lines that it had were changed"
    # Only what the agent added can hold a secret of its run.
    for lines in test.additions:
        test = replace(test, content=test.content.replace(lines, mask(lines)))
    return test


def text_at(git: Git, commit: str, path: str) -> str | None:
    content = git.content(f"{commit}:{path}")
    return None if content is None else content.decode(errors="surrogateescape")


def text_in(tree: Worktree, path: str) -> str | None:
    with suppress(OSError), open_unlinked(tree.folder / path) as file:
        return file.read().decode(errors="surrogateescape")
    return None


def is_intact(test: BugTest, text: str | None, *, is_shared: bool) -> bool:
    """Whether `text` has the test, whatever its layout. A shared file may have other lines before and after it."""
    if text is None:
        return False
    if not is_shared:
        return _LAYOUT.sub("", text) == _LAYOUT.sub("", test.content)
    whole = _LAYOUT.sub("", text)
    return all(_LAYOUT.sub("", lines) in whole for lines in test.additions or [test.content])


def on_top_of(test: BugTest, text: str | None) -> BugTest:
    """The test in a file that may have changed since. Where both added lines at one place, both stay."""
    if text in (None, test.before):
        return test
    assert text is not None
    if is_intact(test, text, is_shared=True):
        return replace(test, content=text)
    with TemporaryDirectory() as name:
        for file, content in (("now", text), ("before", test.before or ""), ("test", test.content)):
            Path(name, file).write_bytes(content.encode(errors="surrogateescape"))
        # With --diff3, git does not fold the lines that two additions have in common, such as a closing brace.
        Git(Path(name))("merge-file", "--union", "--diff3", "now", "before", "test")
        return replace(test, content=Path(name, "now").read_bytes().decode(errors="surrogateescape"))


def stage(git: Git, tests: Iterable[BugTest]) -> None:
    """Only git writes the files. It follows no link, and refuses a path that leaves the folder."""
    for test in tests:
        if not is_test(test.path):
            raise WorkspaceError(f"{printable(test.path)} is not a test file")
        content = os.fsdecode(test.content.encode(errors="surrogateescape"))
        blob = git("hash-object", "-w", "--stdin", f"--path={as_utf8(test.path)}", stdin=content)
        entry = f"{'100755' if test.is_executable else '100644'},{blob},{as_utf8(test.path)}"
        git("update-index", "--add", "--cacheinfo", entry)


def write(tree: Worktree, tests: list[BugTest]) -> None:
    stage(tree.git, tests)
    tree.git("checkout-index", "--force", "-z", "--stdin", stdin=nul_joined(as_utf8(test.path) for test in tests))


def copy_from(tree: Worktree, commit: str, paths: list[str]) -> None:
    """Makes these files as they are in the commit. One that it lacks is deleted."""
    if paths:
        git = tree.git.with_variables(GIT_LITERAL_PATHSPECS="1")
        git("restore", "--staged", "--worktree", f"--source={commit}", "--", *map(as_utf8, paths))
