"""Which of a repository's files are tests. The path alone tells that, as docs/reference/patterns.md says."""

import re

_CODE = r"\.(py|[cm]?[jt]sx?|go|rs|rb|exs|dart|lua|php|java|kt|scala|swift|cs|c|cc|cpp|(ba|z)?sh)"
_PATTERNS = (
    # Everything in a folder of tests, with its fixtures and snapshots.
    r"(^|/)(tests|Tests|testdata|__(tests|snapshots|mocks|fixtures)__|[\w.]+\.Tests)/",
    r"^(test|fixtures|e2e|cypress)/|(^|/)src/(test|\w+Test)/",
    # Deep in a Python package or under src/main, `test` is often a library for testing, which is code like any other.
    r"^(?!(.*/)?src/main/).*/test/(?!.*\.pyi?$)",
    # `spec` may also hold a specification.
    rf"(^|(^|/)src/)spec/.*{_CODE}$|(^|/)spec/(.*\.rb$|(fixtures|support)/)",
    rf"(^|/)(test_[^/]*|tests|[^/]*[._-](test|spec)){_CODE}$",
    r"(^|/)test\.([cm]?[jt]s|sh)$|\.(bats|feature|snap|test-d\.ts|cy\.[jt]sx?)$",
    r"[a-z\d](Tests?|IT)\.(java|kt|scala|groovy|swift|cs|php)$",
)
_TEST_PATH = re.compile("|".join(_PATTERNS))
_STEERING_PATH = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|(jest|vitest|karma|playwright|ava)\.(conf|config|setup)\.\w+"
    r"|\.mocharc(\.\w+)?|\.rspec|phpunit\.xml(\.dist)?|nextest\.toml)$"
)


def is_test(path: str) -> bool:
    """`path` is as git gives it: from the repository's top, with `/`."""
    return bool(_TEST_PATH.search(path)) or steers_tests(path)


def steers_tests(path: str) -> bool:
    """Whether it is a test runner's own file, which may decide which tests run."""
    return bool(_STEERING_PATH.search(path))
