"""Measuring the search for a card's files."""

import json
import zipfile

import pytest

from orchestrator.domain.problem import InvalidInput
from orchestrator.evaluation.search import files_report
from tests.support.git import commit_files


def report_on(folder, *cases):
    lines = [json.dumps({"id": f"c{number}", "title": "Coupons", **case}) for number, case in enumerate(cases)]
    (folder / "cases.jsonl").write_text("\n".join(lines))
    return files_report(folder / "cases.jsonl", None, folder, lambda done, total: None)


@pytest.mark.one_quick_case
def test_wheels_and_repositories_are_searched_outside_the_home(tmp_path, repository, home):
    with zipfile.ZipFile(tmp_path / "my_shop-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shop/coupons.py", "def coupon(): ...")
        wheel.writestr("shop/cart.py", "coupon()")
    in_wheel = [{"wheel": "My-Shop==1.0", "file": f"shop/{name}.py"} for name in ("coupons", "cart", "other")]
    report = report_on(tmp_path, *in_wheel, {"title": "hello", "repository": "repository", "file": "README"})
    assert report["ranks"] == {"c0": 1, "c1": 2, "c2": None, "c3": 1}
    assert (report["first"], report["in_first_five"], report["in_first_ten"]) == (0.5, 0.75, 0.75)
    assert not home.exists()


@pytest.mark.parametrize(
    ("code", "advice"),
    [({"wheel": "shop==2"}, "pip download"), ({"repository": "gone"}, "no folder"), ({}, "either a wheel or")],
)
def test_missing_code_is_named(tmp_path, code, advice):
    with pytest.raises(InvalidInput, match=f"line 1: .*{advice}"):
        report_on(tmp_path, {"file": "a.py", **code})


def test_a_line_counts_if_it_is_in_the_file_at_that_commit_and_not_in_the_card(tmp_path, repository):
    code = "def coupon():\n    return 5\n"
    commit_files(repository, {"coupons.py": code, "far.py": "def far():\n    return 5\n"})
    commit_files(repository, {"coupons.py": code.replace("5", "6")})
    case = {"repository": "repository", "commit": "HEAD~1", "file": "coupons.py", "lines": ["return 5"]}
    changes = [{}, {"file": "far.py"}, {"body": "Why return 5?"}, {"commit": ""}]
    report = report_on(tmp_path, *(case | change for change in changes))
    assert report["shown"] == {"c0": True, "c1": False}
    assert (report["with_lines"], report["line_in_prompt"]) == (2, 0.5)
    with pytest.raises(InvalidInput, match=r"line 1: .*no commit --all"):
        report_on(tmp_path, case | {"commit": "--all"})
