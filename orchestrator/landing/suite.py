"""What some changes do to a repository's tests: which they remove, skip, change or add.

Tests are found by their first lines and their indentation, which serves most languages without a parser for each.
"""

import ast
import os
import re
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from tempfile import TemporaryDirectory

from orchestrator.domain.records import frozen
from orchestrator.domain.testing import is_test, steers_tests
from orchestrator.workspaces import history
from orchestrator.workspaces.git import Git, nul_joined, printable

# A larger file is compared only as a whole.
_MOST_BYTES = 1_000_000
_LONGEST_NAME = 100


@frozen
class _Language:
    # The first line of a test, and of a group of tests. Each has a `name`.
    test: re.Pattern[str]
    group: re.Pattern[str] | None = None
    # What has to stand above a function, or on its line, for it to be a test.
    mark: re.Pattern[str] | None = None


_TITLE = r"""[\s(]*(?P<quote>['"`])(?P<name>.*?)(?<!\\)(?P=quote)"""
_CLASS = re.compile(r"(\w+ )*(class|mod|module) (?P<name>\w+)")
_LANGUAGES = {
    suffix: language
    for suffixes, language in {
        ".py": _Language(re.compile(r"(async )?def (?P<name>test\w*)\("), _CLASS),
        ".go": _Language(re.compile(r"func (\([^()]*\) )?(?P<name>(Test|Example|Fuzz)\w*)\(")),
        ".rs": _Language(re.compile(r"(pub )?(async )?fn (?P<name>\w+)"), _CLASS, re.compile(r"#\[(\w+::)*\w*test")),
        ".js .jsx .mjs .cjs .ts .tsx .mts .cts": _Language(
            re.compile(rf"x?(it|test)(?!\.describe)(\.\w+)*(\([^()]*\))?{_TITLE}"),
            re.compile(rf"(x|test\.)?(describe|context|suite)(\.\w+)*{_TITLE}"),
        ),
        ".java .kt .cs": _Language(
            re.compile(r"(@\w+ )*(\w+ )*(void|fun|Task) (?P<name>\w+|`[^`]+`)\("),
            _CLASS,
            re.compile(r"@\w*Test\b|\[(Fact|Theory|Test)"),
        ),
        ".rb": _Language(
            re.compile(r"""(def (?=test_)|x?(it|test|specify)[ (]['"])(?P<name>(?<=def )\w+|[^'"]+)"""),
            re.compile(r"""((RSpec\.)?x?(describe|context)[ (]|class )['"]?(?P<name>(?<=['"])[^'"]+|[\w:]+)"""),
        ),
        ".bats": _Language(re.compile(rf"@test{_TITLE}")),
    }.items()
    for suffix in suffixes.split()
}
_SKIP = re.compile(
    r"\b(mark|pytest|unittest)\.(skip|xfail|importorskip|expectedFailure)|@(skip|expectedFailure|Disabled|Ignore)"
    r"|\b(skipTest|SkipTest|Skip[fN]?\w*)\(|#\[ignore|\b(it|test|describe|context|suite|this|t)\.(skip|todo|fixme)"
    r"|^(x(it|test|describe|context|specify)|skip|pending)\b(?! =)|\bskip: true|__test__ = False",
    re.MULTILINE,
)
# These stop the other tests of their file.
_SKIP_FILE = re.compile(r"\b(it|test|describe|context|suite)\.only\b|^//go:build ignore", re.MULTILINE)
_COMMENT = re.compile(r"#(?!\[)|//")
_ABOVE = ("@", "#[", "[Fact", "[Theory", "[Test", "[InlineData")
_CLOSER = re.compile(r"[)\]}{]|end\b")
_IMPORT = re.compile(r"(import|from|use|using|package|require(_relative)?)\b|.*\brequire\(")


@frozen
class _Test:
    path: str
    # With the names of the groups around it.
    name: tuple[str, ...]
    # Its lines, without its name, its comments or its indentation.
    body: str
    # How many marks skip it: its own, its groups' and its file's.
    skips: int

    @property
    def is_collected(self) -> bool:
        """Python's runners pass over a file or a class whose name is not a test's."""
        file, groups = self.path.rpartition("/")[2], self.name[:-1]
        return not file.endswith(".py") or (is_test(file) and all("Test" in name for name in groups))

    def __str__(self) -> str:
        return printable(f"{self.path}::{'::'.join(self.name)[-_LONGEST_NAME:]}")


@dataclass
class _Outline:
    tests: dict[tuple[str, ...], _Test] = field(default_factory=dict)
    # The lines outside any test, such as helpers and fixtures.
    rest: Counter[str] = field(default_factory=Counter)


@frozen
class _File:
    path: str
    # Each is git's "MODE ID", or None where the file does not exist.
    old: str | None
    new: str | None


@dataclass
class SuiteChanges:
    # The test files that differ, and whether any other file does.
    files: list[_File]
    has_other_files: bool
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    # Whether some of those tests are inside a source file, as Rust's may be.
    has_inline: bool = False
    # Whether a test file has anything that the base lacks.
    has_new: bool = False

    @property
    def touches_tests(self) -> bool:
        return bool(self.files) or self.has_inline

    @property
    def only_adds_files(self) -> bool:
        return not any(one.old or steers_tests(one.path) for one in self.files)


def suite_changes(git: Git, start: str, tip: str) -> SuiteChanges:
    fields = git.names("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", start, tip)
    files = []
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, kind = facts[1:].split()
        files.append(
            _File(path, None if kind == "A" else f"{old_mode} {old}", None if kind == "D" else f"{new_mode} {new}")
        )
    tests = [one for one in files if is_test(one.path)]
    changes = SuiteChanges(tests, len(tests) < len(files))
    compared = list(_without_moves([*tests, *(one for one in files if _may_have_inline(one.path))]))
    if any(one.old for one in compared):
        _compare(changes, _outlines(git, compared))
    changes.changed += [printable(one.path) for one in compared if steers_tests(one.path) and not one.old]
    changes.has_new |= any(is_test(one.path) and not one.old for one in compared)
    return changes


def with_tests_of(git: Git, commit: str, changes: SuiteChanges, *, base: bool) -> str:
    """A commit with the files of `commit`, but with exactly the base's test files, or exactly the result's."""
    absent = f"0 {'0' * len(commit)}"
    entries = (f"{(one.old if base else one.new) or absent}\t{one.path}" for one in changes.files)
    with TemporaryDirectory() as folder:
        aside = git.with_variables(GIT_INDEX_FILE=f"{folder}/index").with_settings({"core.splitIndex": "false"})
        aside("read-tree", commit)
        aside("update-index", "-z", "--index-info", stdin=nul_joined(entries))
        return history.stand_in(git, aside("write-tree"), [commit])


def _may_have_inline(path: str) -> bool:
    return path.endswith(".rs") and not is_test(path)


def _kind(path: str) -> tuple[str, bool, bool]:
    """A runner finds a file by its name, so a move that changes this may have put its tests out of reach."""
    return PurePosixPath(path).suffix, is_test(PurePosixPath(path).name), steers_tests(path)


def _without_moves(files: list[_File]) -> Iterator[_File]:
    """Leaves out the files that have only another path."""
    gone, come = (
        Counter((_kind(one.path), one.old or one.new) for one in files if not getattr(one, side))
        for side in ("new", "old")
    )
    left = {True: gone & come, False: gone & come}
    for one in files:
        moves, key = left[one.old is None], (_kind(one.path), one.old or one.new)
        if (one.old and one.new) or not moves[key]:
            yield one
        else:
            moves[key] -= 1


def _compare(changes: SuiteChanges, files: dict[_File, tuple[_Outline, _Outline]]) -> None:
    arrivals = _Arrivals(
        test for old, new in files.values() for name, test in new.tests.items() if name not in old.tests
    )
    # First the tests that are whole elsewhere, so that none of those is taken for another's changed form.
    gone = [test for old, new in files.values() for name, test in old.tests.items() if name not in new.tests]
    moved = {test: arrivals.take_same(test) for test in gone}
    new_names = Counter(PurePosixPath(file.path).name for file in files if not file.old)
    for file, (old, new) in files.items():
        removed, skipped, changed = list[str](), list[str](), list[str]()
        for name, test in old.tests.items():
            now = new.tests.get(name) or moved[test] or arrivals.take_namesake(test, anywhere=not file.new)
            if now is None:
                removed.append(str(test))
            elif now.skips > test.skips:
                skipped.append(str(test))
            elif now.body != test.body:
                changed.append(str(test))
        if not is_test(file.path):
            changes.has_inline |= bool(removed or skipped or changed)
        elif file.old and not file.new and not old.tests and new_names[PurePosixPath(file.path).name]:
            # It was moved and edited.
            new_names[PurePosixPath(file.path).name] -= 1
            changed = [printable(file.path)]
        elif file.old and not file.new:
            removed = [printable(file.path)] if len(removed) == len(old.tests) else removed
        elif file.old:
            is_opaque = not old.tests or steers_tests(file.path)
            changed += [printable(file.path)] if is_opaque or old.rest - new.rest else []
            changes.has_new |= bool(changed or new.rest - old.rest)
        changes.removed += removed
        changes.skipped += skipped
        changes.changed += changed
    changes.has_new |= any(is_test(test.path) for test in arrivals.left)


class _Arrivals:
    """The tests that are new in their files. Each can account for one that has gone."""

    def __init__(self, tests: Iterable[_Test]) -> None:
        self.left = set[_Test]()
        self._by_key = defaultdict[tuple[object, ...], deque[_Test]](deque)
        for test in tests:
            self.left.add(test)
            for key in (("body", test.body), ("name", test.name[-1]), ("name", test.name[-1], test.path)):
                self._by_key[test.is_collected, *key].append(test)

    def take_same(self, test: _Test) -> _Test | None:
        return self._take(test, "body", test.body)

    def take_namesake(self, test: _Test, *, anywhere: bool) -> _Test | None:
        return self._take(test, "name", test.name[-1], *([] if anywhere else [test.path]))

    def _take(self, test: _Test, *key: str) -> _Test | None:
        for is_collected in (True, test.is_collected):
            candidates = self._by_key[is_collected, *key]
            while candidates:
                if (one := candidates.popleft()) in self.left:
                    self.left.remove(one)
                    return one
        return None


def _outlines(git: Git, files: list[_File]) -> dict[_File, tuple[_Outline, _Outline]]:
    """Each file before and after. Both are empty if its language is not known, or either is too large."""
    known = [one for one in files if PurePosixPath(one.path).suffix in _LANGUAGES]
    texts = _texts(git, {side.split()[1] for one in known for side in (one.old, one.new) if side})
    outlines = {one: (_Outline(), _Outline()) for one in files}
    for one in known:
        old, new = (texts.get(side.split()[1]) if side else "" for side in (one.old, one.new))
        if old is None or new is None:
            continue
        if one.path.endswith(".py"):
            # Python can undo a formatter's work, and put a string of many lines on one.
            with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                old, new = ast.unparse(ast.parse(old)), ast.unparse(ast.parse(new))
        outlines[one] = _outline(one.path, old), _outline(one.path, new)
    return outlines


def _texts(git: Git, ids: set[str]) -> dict[str, str]:
    """By git's id, with two commands for any number."""
    listing = git("cat-file", "--batch-check", stdin="".join(f"{one}\n" for one in ids)) if ids else ""
    blobs = [line.split() for line in listing.splitlines() if " blob " in line]
    sizes = {blob: int(size) for blob, _, size in blobs if int(size) <= _MOST_BYTES}
    if not sizes:
        return {}
    output, at, texts = os.fsencode(git("cat-file", "--batch", stdin="".join(f"{one}\n" for one in sizes))), 0, {}
    for blob, size in sizes.items():
        at = output.index(b"\n", at) + 1
        texts[blob] = output[at : at + size].decode("utf-8-sig", "replace")
        at += size + 1
    return texts


def _code_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, with its indentation."""
    in_comment = False
    for line in text.splitlines():
        code = line.strip()
        if in_comment or code.startswith("/*"):
            in_comment = "*/" not in code
        elif code and not _COMMENT.match(code):
            yield len(line) - len(line.lstrip()), code


def _outline(path: str, text: str) -> _Outline:
    language, lines, outline = _LANGUAGES[PurePosixPath(path).suffix], list(_code_lines(text)), _Outline()
    groups: list[tuple[int, tuple[str, ...]]] = []
    bodies: dict[tuple[str, ...], list[str]] = defaultdict(list)
    # By the name of the group that they cover. The file's is empty.
    skips = Counter[tuple[str, ...]]({(): len(_SKIP_FILE.findall(text))})
    above, at = list[str](), 0
    while at < len(lines):
        (depth, code), at = lines[at], at + 1
        while groups and depth <= groups[-1][0] and code != "{":
            groups.pop()
        around = groups[-1][1] if groups else ()
        head = code[: 10 * _LONGEST_NAME]
        is_marked = not language.mark or any(map(language.mark.search, [*above, head]))
        if is_marked and (found := language.test.match(head)):
            body = bodies[*around, found["name"]]
            body += [*above, code[: found.start("name")] + code[found.end("name") :]]
            while at < len(lines) and (lines[at][0] > depth or (lines[at][0] == depth and _CLOSER.match(lines[at][1]))):
                body.append(lines[at][1])
                at += 1
        elif language.group and (found := language.group.match(head)):
            groups.append((depth, name := (*around, found["name"])))
            skips[name] += len(_SKIP.findall("\n".join([*above, code])))
        elif code.startswith(_ABOVE):
            above.append(code)
            continue
        elif not (_IMPORT.match(head) or _CLOSER.match(head)):
            outline.rest.update([*above, code])
            # A skip inside a helper holds only for the tests that call it.
            is_outermost = not depth or code.startswith(("pytestmark", "__test__"))
            skips[around] += bool(is_outermost and _SKIP.search(code) and not re.match(r"(?!pytestmark|__)\w+ =", code))
        above = []
    for name, body in bodies.items():
        whole = "\n".join(body)
        inherited = sum(skips[name[:length]] for length in range(len(name)))
        outline.tests[name] = _Test(path, name, whole, inherited + len(_SKIP.findall(whole)))
    return outline
