import pytest

from orchestrator.domain.testing import is_test

TESTS = """
tests/test_a.py pkg/tests/helpers.py conftest.py pkg/test_a.py pkg/a_test.py app/tests.py tests/data/in.json
test/a.js packages/ui/test/a.js src/a.test.tsx src/a.spec.ts src/__tests__/a.js src/__snapshots__/a.js.snap test.js
a_test.go pkg/testdata/a.golden tests/cli.rs src/parser/tests.rs src/test/java/A.java core/ParserTest.java
spec/a_spec.rb spec/fixtures/a.yml engines/x/spec/spec_helper.rb test/a_test.rb tests/test_a.sh a.bats fixtures/a.json
"""
OTHERS = """
src/a.py django/test/client.py numpy/testing/utils.py src/latest.py contest.go src/attest/a.rs Latest.java
spec/openapi.yaml docs/api-spec.md openapi.spec.json .github/workflows/unit-test.yml docs/test_plan.md
shop/fixtures/countries.json src/main/java/org/test/Runner.java pyproject.toml src/lib.rs benchmarks/speed.py
"""


@pytest.mark.parametrize(("paths", "expected"), [(TESTS, True), (OTHERS, False)], ids=["tests", "others"])
def test_a_test_is_known_by_its_path(paths, expected):
    assert [path for path in paths.split() if is_test(path) != expected] == []
