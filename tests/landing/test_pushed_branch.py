"""What a pull request's branch holds: signed commits, and those that other people add. Real git and real keys."""

import pytest

from orchestrator.runs import confinement
from tests.support.git import KEEP_BOTH, files_on, planned, sh

pytestmark = pytest.mark.slow


@pytest.fixture
def signing(project, tmp_path):
    sh(
        project,
        f"""ssh-keygen -q -t ed25519 -N '' -f {tmp_path}/key
        echo "person@example.org $(cat {tmp_path}/key.pub)" > {tmp_path}/signers
        git config gpg.format ssh; git config user.signingKey {tmp_path}/key; git config commit.gpgSign true
        git config gpg.ssh.allowedSignersFile {tmp_path}/signers""",
    )


@pytest.fixture(params=["plain", "signed", "squashed"])
def flags(request):
    """For `pr`. Unless it is plain, the remote has only copies of the task's commits."""
    if request.param == "signed":
        request.getfixturevalue("signing")
    return ["--squash"] if request.param == "squashed" else []


@pytest.fixture
def sandbox(home, monkeypatch):
    monkeypatch.delenv("TRIAGO_SANDBOX")
    if problem := confinement.obstacle():
        pytest.skip(problem.sentence)


def verified(project, commits):
    """The subjects of these commits, each of which git has verified."""
    sh(project, f"git verify-commit $(git rev-list {commits})")
    return sh(project, f"git log --reverse --topo-order --format=%s {commits}").splitlines()


def on_remote(pull, name):
    pull.catch_up()
    assert not pull.was_forced
    return pull.repository.git("show", f"{pull.head}:{name}", may_fail=True)


def again(triago, bench, task_id, script):
    triago("request-changes", task_id, "More")
    bench.work(script, task_id=task_id)


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_all_that_is_pushed_is_signed_and_still_known_as_merged(triago, project, bench, hub, signing, method):
    task_id = bench.work("touch new; git add new; git commit -qm 'By the agent'; touch more")
    assert "gpgsig" not in sh(bench.prepared.path, "git log --format=raw")
    triago("pr", task_id)
    first, pushed = hub[1].head, f"main..origin/{hub[1].branch}"
    again(triago, bench, task_id, "echo later > new")
    triago("pr", task_id), triago("pr", task_id)
    assert verified(project, pushed) == ["By the agent", "A task", "A task"]
    assert (on_remote(hub[1], "new"), hub.commit_of(f"{hub[1].head}~")) == ("later", first)
    hub[1].merge(method), sh(project, "git fetch -q")
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"
    assert len(triago("merge", task_id, "--json").json["freed_folders"]) == 1


def test_what_runs_in_the_sandbox_cannot_read_the_key(triago, project, bench, hub, signing, sandbox, tmp_path):
    (key := project / ".git/key").write_bytes((tmp_path / "key").read_bytes()), key.chmod(0o600)
    (project / ".git/key.pub").write_bytes((tmp_path / "key.pub").read_bytes())
    sh(project, "git config user.signingKey .git/key.pub")
    triago("pr", task_id := bench.work("touch new"))
    triago("project", "--check", f"test -s {key}.pub && ! grep -q PRIVATE {key}")
    hub[1].push({"theirs": "Suggested"}), again(triago, bench, task_id, "touch more")
    triago("pr", task_id)
    assert verified(project, f"-1 origin/{hub[1].branch}") == ["A task"]


def test_a_plans_merge_commits_are_signed_too(triago, project, model, bench, hub, signing):
    root, *parts = planned(triago, model)
    for one in [*parts, root]:
        bench.work(f"touch {one}", task_id=one)
    triago("pr", root)
    branch = hub[1].branch
    assert (
        verified(project, f"main..origin/{branch}")
        == sh(project, f"git log --reverse --topo-order --format=%s main..{branch}").splitlines()
    )
    assert sh(project, f"git diff {branch} origin/{branch}") == ""


def test_an_openpgp_key_signs_as_well(triago, project, bench, hub, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GNUPGHOME", str(tmp_path_factory.mktemp("g")))
    try:
        sh(project, "gpg -q --batch --passphrase '' --quick-gen-key 'Test Person <person@example.org>' ed25519")
        sh(project, "git config commit.gpgSign true")
        triago("pr", bench.work("touch new"))
        assert verified(project, f"main..origin/{hub[1].branch}") == ["A task"]
    finally:
        sh(project, "gpgconf --kill gpg-agent")


@pytest.mark.parametrize("way", ["fast-forward", "merge", "--squash"])
def test_merge_signs_what_it_lands(triago, project, bench, signing, way):
    task_id = bench.work("touch new; git add new; git commit -qm Own; touch more")
    later = bench.work("touch later", "--parent", task_id)
    start = sh(project, f"{'git commit -qm Mine --allow-empty' if way == 'merge' else 'true'}; git rev-parse main")
    triago("merge", task_id, *[way] * (way == "--squash"))
    assert len(verified(project, f"{start}..main")) == {"fast-forward": 2, "merge": 3, "--squash": 1}[way]
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"
    triago("merge", later)
    verified(project, f"{start}..main")
    assert sh(project, f"git status --porcelain; git diff --name-only {start}").split() == ["later", "more", "new"]


@pytest.mark.parametrize("verb", ["pr", "merge"])
def test_nothing_leaves_unsigned_if_the_key_fails(triago, project, bench, hub, signing, tmp_path, verb):
    task_id, before = bench.work("touch new"), hub.git("for-each-ref")
    (tmp_path / "key").unlink()
    assert "commit.gpgSign" in triago(verb, task_id, status=1).err
    assert (hub.git("for-each-ref"), sh(project, "git rev-parse main")) == (before, hub.commit_of("main"))


def test_a_kill_after_the_push_is_not_taken_for_someone_elses_commit(triago, project, bench, hub, flags, tmp_path):
    task_id = bench.work("echo one > new")
    (hook := hub.path / "hooks/post-receive").parent.mkdir()
    (
        hook.write_text(f"#!/bin/sh\nuntil test -s {tmp_path}/pid; do :; done\nkill -s KILL $(cat {tmp_path}/pid)\n"),
        hook.chmod(0o755),
    )
    with triago.start("pr", task_id, *flags) as killed:
        (tmp_path / "pid").write_text(str(killed.pid))
        assert (killed.wait(), hub.pulls) == (-9, [])
    hook.unlink()
    again(triago, bench, task_id, "echo two > new")
    assert triago("pr", task_id, "--json").json["taken_in"] == 0
    (pull,) = hub.pulls
    assert (on_remote(pull, "new"), hub.git("rev-list", "--count", f"main..{pull.head}")) == ("two", "2")


def update_branch(pull, how):
    pull.repository.push("main", {"theirs": "On the base\n"})
    with pull.repository.clone() as folder:
        sh(folder, f"git switch -q {pull.branch}; git {how} -q origin/main; git push -qf origin HEAD")
    pull.catch_up()
    pull.was_forced = False


OTHERS = {
    "a commit": lambda pull: pull.push({"theirs": "Suggested\n"}),
    "a merge of the base": lambda pull: update_branch(pull, "merge --no-edit"),
    "a rebase": lambda pull: update_branch(pull, "rebase"),
}


@pytest.mark.parametrize("when", ["before the round", "during the round"])
@pytest.mark.parametrize("what", OTHERS)
def test_what_others_push_is_taken_in(triago, project, bench, hub, flags, what, when):
    triago("pr", task_id := bench.work("echo one > new; touch gone"), *flags)
    pull = hub[1]
    if when == "before the round":
        OTHERS[what](pull), again(triago, bench, task_id, "test -e theirs; echo two > new; rm gone")
    else:
        again(triago, bench, task_id, "echo two > new; rm gone"), OTHERS[what](pull)
    theirs = pull.head
    assert triago("pr", task_id, "--json").json["taken_in"] == (when == "during the round")
    assert (on_remote(pull, "new"), on_remote(pull, "gone"), bool(on_remote(pull, "theirs"))) == ("two", None, True)
    # The first round's commit comes no second time.
    assert hub.git("rev-list", "--count", "--no-merges", f"{theirs}..{pull.head}", "^main") in ("1", "0")
    again(triago, bench, task_id, "echo three > new"), triago("pr", task_id)
    assert on_remote(pull, "new") == "three"
    if sh(project, "git config commit.gpgSign || true"):
        verified(project, f"{theirs}..{pull.head} ^origin/main")
    pull.merge("squash"), sh(project, "git fetch -q")
    assert triago.show(task_id)["worktree"]["merged_into"] == "main"


def test_a_reviewers_commit_alone_is_taken_in_and_nothing_is_pushed(triago, project, bench, hub, flags):
    triago("pr", task_id := bench.work("touch new"), *flags)
    theirs = hub[1].push({"theirs": "Suggested"})
    assert triago("pr", task_id).out.startswith("Took in 1 commit that")
    assert (hub.commit_of(hub[1].branch), files_on(project, task_id, hub[1].branch)["theirs"]) == (theirs, "Suggested")
    assert triago("pr", task_id, "--json").json["taken_in"] == 0


def test_a_conflict_with_a_reviewers_commit_goes_to_the_agent(triago, project, bench, hub, flags):
    triago("pr", task_id := bench.work("echo one > new", "--assignee", "backend"), *flags)
    again(triago, bench, task_id, "echo ours > new")
    theirs = hub[1].push({"new": "theirs\n"})
    assert "conflicts with the commits that others pushed, in new" in triago("pr", task_id).out
    assert (hub.commit_of(hub[1].branch), triago.task(task_id)["status"]) == (theirs, "ready")
    bench.work(KEEP_BOTH, task_id=task_id)
    assert bench.prepared.conflict.files == ["new"]
    triago("pr", task_id)
    assert on_remote(hub[1], "new") == "ours\ntheirs"


def test_the_combination_is_checked_in_the_sandbox(triago, project, bench, hub, sandbox):
    """The task's own worker has no sandbox."""
    triago("project", "--check", "test ! -e check || sh check")
    triago("profile", "set", "backend", "--no-sandbox")
    triago("pr", task_id := bench.work("touch new", "--assignee", "backend"))
    again(triago, bench, task_id, "touch more")
    theirs = hub[1].push({"check": f"touch {project}/ran; test ! -e more || {{ echo They clash; false; }}"})
    assert "They clash" in triago("pr", task_id, "--json").json["handed_over"]
    assert hub.commit_of(hub[1].branch) == theirs
    bench.work("git mv more other", task_id=task_id), triago("pr", task_id), triago("merge", task_id)
    assert (on_remote(hub[1], "other"), (project / "ran").exists()) == ("", False)


def test_with_no_sandbox_only_the_base_is_taken_in(triago, project, bench, hub, monkeypatch):
    triago("pr", task_id := bench.work("touch new"))
    monkeypatch.delenv("TRIAGO_SANDBOX")
    monkeypatch.setattr(confinement, "obstacle", lambda: confinement.Problem("no_sandbox", "there is none"))
    update_branch(hub[1], "rebase")
    assert triago("pr", task_id, "--json").json["taken_in"] == 1
    hub[1].push({"code": "Theirs"})
    assert "triago sandbox --off" in triago("pr", task_id, status=1).err
    assert "code" not in files_on(project, task_id, hub[1].branch)


def test_a_plans_next_round_starts_from_a_reviewers_commit(triago, project, model, bench, hub):
    root, *parts = planned(triago, model)
    for one in [*parts, root]:
        bench.work(f"touch {one}", task_id=one)
    triago("pr", root), hub[1].push({"theirs": "Suggested"})
    (fixer,) = triago("request-changes", root, "More", "--json").json["sent_back"]
    bench.work("cp theirs more", task_id=fixer), bench.work("true", task_id=root), triago("pr", root)
    assert on_remote(hub[1], "more") == "Suggested"


def test_what_a_person_amended_away_does_not_come_back_with_others_commits(triago, project, bench, hub):
    triago("pr", task_id := bench.work("touch new unwanted"))
    sh(bench.prepared.path, "git rm -q unwanted; git commit -q --amend --no-edit")
    hub[1].push({"theirs": "Suggested"}), triago("pr", task_id)
    assert (on_remote(hub[1], "unwanted"), on_remote(hub[1], "theirs")) == (None, "Suggested")


def test_a_branch_of_the_same_name_that_is_someone_elses_is_left_alone(triago, project, bench, hub):
    task_id = bench.work("touch new", "--branch", "feature")
    theirs = hub.push("feature", {"theirs": "Unrelated"})
    assert "has a branch feature already" in triago("pr", task_id, status=1).err
    assert (hub.commit_of("feature"), hub.pulls) == (theirs, [])
