"""Which tests a change removes, skips or changes, in each language."""

import pytest

from orchestrator.landing.suite import suite_changes, with_tests_of
from orchestrator.workspaces.git import Git
from tests.support.git import commit_files, sh

FILES = {
    "tests/test_a.py": """import pytest

LIMIT = 3

def test_one():
    assert one() == 1

class TestB:
    @pytest.mark.parametrize("n", [1, 2])
    def test_two(self, n):
        assert two(n) == '''
text'''
""",
    "a_test.go": """package a

func TestOne(t *testing.T) {
\tcheck(t, 1)
}

func TestTwo(t *testing.T) {
\tcheck(t, 2)
}
""",
    "src/a.test.ts": """describe('sums', () => {
  it('adds one', () => {
    expect(add(1)).toBe(2);
  });
  test("adds two", async () => {
    expect(add(2)).toBe(3);
  });
});
""",
    "src/lib.rs": """pub fn one() -> u8 { 1 }

#[cfg(test)]
mod tests {
    #[test]
    fn is_one() {
        assert_eq!(one(), 1);
    }
}
""",
    "src/test/java/ATest.java": """class ATest {
    @Test
    void addsOne() {
        assertEquals(2, add(1));
    }
}
""",
    "spec/a_spec.rb": """RSpec.describe Sums do
  it "adds one" do
    expect(add(1)).to eq 2
  end
end
""",
    "tests/test_a.sh": "grep -q hello README\n",
    "tests/data.json": "[1]\n",
}
PY, GO, TS, RS, JAVA, RB, SH, DATA = FILES
ONE, TWO = f"{PY}::test_one", f"{PY}::TestB::test_two"
CUT_ONE = f"sed -i '/def test_one/,+1d' {PY}"
CASES = {
    f"rm {PY} {SH}": {"removed": [PY, SH]},
    CUT_ONE: {"removed": [ONE]},
    f"sed -i '/def test_one/,+1s/^/# /' {PY}": {"removed": [ONE]},
    f"sed -i 's/def test_one/def old_test_one/' {PY}": {"removed": [ONE]},
    f"sed -i 's/== 1/>= 0/' {PY}": {"changed": [ONE]},
    f"sed -i 's/\\[1, 2]/[1]/' {PY}": {"changed": [TWO]},
    f"sed -i 's/^text/other/' {PY}": {"changed": [TWO]},
    f"sed -i 's/LIMIT = 3/LIMIT = 9/' {PY}": {"changed": [PY]},
    f"printf 'def test_one():\\n    pass\\n' >> {PY}": {"changed": [ONE]},
    f"sed -i 's/^def test_one/@pytest.mark.skip\\n&/' {PY}": {"skipped": [ONE]},
    f"sed -i 's/^class/@pytest.mark.xfail\\n&/' {PY}": {"skipped": [TWO]},
    f"echo 'pytestmark = pytest.mark.skip' >> {PY}": {"skipped": [ONE, TWO]},
    f"echo 'online = pytest.mark.skipif(OFFLINE)' >> {PY}": {},
    f"printf 'import os\\ndef test_new():\\n    pytest.skip()\\n' >> {PY}": {},
    f"sed -i 's/one() == 1/( one()==1 )  # why/; s/$/\\r/' {PY}": {},
    f"sed -i s/test_one/test_first/ {PY}": {},
    f"mv {PY} tests/test_b.py; mv {SH} tests/test_b.sh": {},
    f"mv {PY} tests/test_b.py; sed -i 's/== 1/>= 0/' tests/test_b.py": {"changed": [ONE]},
    f"{CUT_ONE}; printf 'def test_one():\\n    assert one() == 1\\n' > tests/test_b.py": {},
    f"{CUT_ONE}; printf 'def test_one():\\n    pass\\n' > tests/test_b.py": {"removed": [ONE]},
    f"mkdir tests/unit; mv {SH} tests/unit; echo true >> tests/unit/test_a.sh": {"changed": [SH]},
    f"sed -i s/TestB/OldB/ {PY}": {"removed": [TWO]},
    f"mv {PY} tests/old.py; mv {SH} {SH}.off": {"removed": [PY, SH]},
    f"echo 'def broken(' >> {PY}; printf '\\377\\0' >> {PY}": {},
    "echo 'collect_ignore = [\"test_a.py\"]' > tests/conftest.py": {"changed": ["tests/conftest.py"]},
    f"echo true > {SH}; echo '[2]' > {DATA}": {"changed": [DATA, SH]},
    f"sed -i '/TestOne/,+2d' {GO}": {"removed": [f"{GO}::TestOne"]},
    f"sed -i 's/check(t, 2)/t.Skip()\\n\\t&/' {GO}": {"skipped": [f"{GO}::TestTwo"]},
    f"sed -i '3i /*' {GO}; sed -i '7i */' {GO}": {"removed": [f"{GO}::TestOne"]},
    f"sed -i 's/  it(/  it.skip(/' {TS}": {"skipped": [f"{TS}::sums::adds one"]},
    f"sed -i 's/^describe/xdescribe/' {TS}": {"skipped": [f"{TS}::sums::adds one", f"{TS}::sums::adds two"]},
    f"sed -i '/adds two/,+2d' {TS}": {"removed": [f"{TS}::sums::adds two"]},
    f"sed -i 's/sums/addition/' {TS}": {},
    f"sed -i 's/{{ 1 }}/{{ 2 - 1 }}/' {RS}": {},
    f"sed -i '/#.test/d' {RS}": {"removed": [f"{RS}::tests::is_one"]},
    f"sed -i 's/#.test./& #[ignore]/' {RS}": {"skipped": [f"{RS}::tests::is_one"]},
    f"sed -i 's/@Test/@Disabled\\n    &/' {JAVA}": {"skipped": [f"{JAVA}::ATest::addsOne"]},
    f"sed -i 's/  it /  xit /' {RB}": {"skipped": [f"{RB}::Sums::adds one"]},
    f"sed -i 's/eq 2/be_truthy/' {RB}": {"changed": [f"{RB}::Sums::adds one"]},
}


def test_the_tests_that_a_change_takes_away_are_named(repository):
    commit_files(repository, FILES)
    base, git, found = sh(repository, "git rev-parse HEAD"), Git(repository), {}
    for script in CASES:
        tip = sh(repository, f"git reset -q --hard {base}; {script}; git add -A; git commit -qm Work; git rev-parse @")
        changes = suite_changes(git, base, tip)
        found[script] = {kind: names for kind in ("removed", "skipped", "changed") if (names := getattr(changes, kind))}
    assert found == CASES


@pytest.mark.parametrize(("is_base", "expected"), [(True, "new old old"), (False, "old new")])
def test_one_sides_tests_go_with_the_other_sides_code(repository, is_base, expected):
    commit_files(repository, {"code": "old", "tests/a": "old", "tests/ü b": "old"})
    base, git = sh(repository, "git rev-parse HEAD"), Git(repository)
    sh(repository, "rm tests/*")
    commit_files(repository, {"code": "new", "tests/a/now a folder": "new"})
    tip = sh(repository, "git rev-parse HEAD")
    mixed = with_tests_of(git, tip if is_base else base, suite_changes(git, base, tip), base=is_base)
    assert sh(repository, "git status --short") == ""
    assert sh(repository, f"git checkout -q {mixed}; grep -rh . code tests").split() == expected.split()
