"""A check's result is about one command on one version of the work."""

from tests.support.git import commit_files, folder_of


def outcomes(api, task_id):
    return [one["outcome"] for one in api.get(f"/tasks/{task_id}/review")["checks"]]


def test_a_later_commit_and_a_later_check_inherit_no_result(triago, project, bench, hub, api):
    task_id = bench.work("touch new")
    assert outcomes(api, task_id) == ["passed"]
    assert "has not run" not in triago("status").out
    commit_files(folder_of(triago, task_id), {"broken": ""})
    not_run = "has not run on this version (it passed on an earlier one)"
    assert outcomes(api, task_id) == [not_run]
    assert not_run in triago("diff", task_id).err + triago("diff", task_id).out
    assert not_run in triago("context", bench.task("--parent", task_id)).out
    assert "its check has not run on this version" in triago("status", "--full").out
    triago("pr", task_id)
    assert not_run in hub.pulls[0].body

    # What is checked is now the merge, whose files are not the branch's.
    commit_files(project, {"other": ""})
    assert "exited with status 1 with this work on top of main" in triago("merge", task_id, status=1).err
    triago("project", "--check", "true")
    replaced = "exited with status 1 (an earlier check, since replaced)"
    assert outcomes(api, task_id) == [replaced, "has not run on this version"]
    assert (
        "it failed an earlier check, and the present one has not run" in api.get("/ready-to-merge")["ready"][0]["text"]
    )
    triago("merge", task_id)
    assert outcomes(api, task_id) == ["passed"]


def test_a_checks_own_edits_are_part_of_what_it_passed(triago, project, bench, api):
    assert outcomes(api, bench.work("touch new", "--check", "echo formatted > README")) == ["passed", "passed"]


def test_status_compares_what_was_pushed_with_the_branchs_tip(triago, project, bench, hub):
    task_id = bench.work("touch new")
    for name in ("before", "after"):
        commit_files(folder_of(triago, task_id), {name: ""})
        assert ("latest changes are not in" in triago("status", "--full").out) == (name == "after")
        triago("pr", task_id)
        assert "Its pull request is" in triago("status", "--full").out
