"""The routes behind the page's review."""

import pytest

from tests.support.git import folder_of, sh


@pytest.mark.one_quick_case
def test_work_that_changed_after_its_review_is_not_merged_or_pushed(triago, api, bench, repository):
    task_id = bench.work("echo more >> README")
    shown = api.get(f"/tasks/{task_id}/review")["commit"]
    sh(folder_of(triago, task_id), "echo unseen >> README; git commit -qam Later")
    for verb in ("merge", "pr"):
        refusal = api.post(f"/tasks/{task_id}/{verb}", {"commit": shown}, status=409)
        assert "changed since you reviewed it" in refusal["detail"]
        assert "changed since you reviewed it" in triago(verb, task_id, "--commit", shown[:7], status=1).err
    (result,) = api.post("/merge", {"all": True, "commits": {task_id: shown}})["results"]
    assert "changed since you reviewed it" in result["reason"]
    assert api.post("/merge", {"all": True, "commits": {}})["results"] == []
    assert "not a commit's id" in triago("merge", task_id, "--commit", "", status=1).err
    assert (repository / "README").read_text() == "hello\n"
    api.post(f"/tasks/{task_id}/merge", {"commit": api.get(f"/tasks/{task_id}/review")["commit"]})
    assert api.get(f"/tasks/{task_id}/review")["merged_into"] == "main"


@pytest.mark.one_quick_case
def test_each_file_has_its_own_patch_whatever_its_name(api, bench):
    task_id = bench.work(
        """echo star > '*'; echo magic > ':(top)a'; echo bytes > "$(printf 'b\\377')"
        rm README; mkdir README; echo inner > README/c"""
    )
    (branch,) = api.get(f"/tasks/{task_id}/review")["branches"]
    where = {"base": branch["base_commit"], "commit": branch["commit"]}
    patches = [api.get(f"/tasks/{task_id}/patch", file=position, **where)["patch"] for position in range(5)]
    assert [patch.splitlines()[-1] for patch in patches] == ["+star", "+magic", "-hello", "+inner", "+bytes"]
    assert all(patch.count("diff --git") == 1 for patch in patches)
    api.get(f"/tasks/{task_id}/patch", file=5, status=409, **where)


@pytest.mark.one_quick_case
def test_the_command_that_a_diff_ends_with_merges_what_it_showed(triago, bench, repository):
    first, second, third = (bench.work(f"touch {name}") for name in "abc")
    commands = {one: triago("diff", one).err.split("triago ")[-1].split() for one in (first, second, third)}
    triago(*commands[first])
    sh(folder_of(triago, second), "touch unseen; git add unseen; git commit -qm Later")
    triago("merge", second, third, *commands[second][2:], status=2)
    said = triago("merge", second, third, *commands[second][2:], *commands[third][2:], status=1)
    assert f"Set aside: {second}" in said.out
    assert [name for name in ("a", "b", "c", "unseen") if (repository / name).exists()] == ["a", "c"]
