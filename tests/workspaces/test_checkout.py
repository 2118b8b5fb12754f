"""A worktree has its submodules, its LFS files and what .worktreeinclude names, or its task says why not."""

import shutil

import pytest

from tests.support.git import files_on, folder_of, notes_on, sh, state_of

LOCAL = "git -c protocol.file.allow=always"
needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


@pytest.fixture
def library(repository):
    """A submodule with one of its own. Upstream has a second commit, which the repository does not use yet."""
    sh(
        repository.parent,
        f"""git init -q -b main inner; cd inner; echo deep > deep; git add .; git commit -qm Deep; cd ..
        git init -q -b main library; cd library; echo 1 > version; {LOCAL} submodule -q add ../inner
        git add .; git commit -qm One; echo 2 > version; git commit -qam Two; cd ../repository
        {LOCAL} submodule -q add ../library lib; git -C lib switch -q --detach HEAD~; git commit -qam Library
        {LOCAL} submodule -q update --init --recursive""",
    )
    return repository.parent / "library"


def test_submodules_come_from_the_persons_copy_with_no_network(triago, bench, repository, library):
    library.rename(library.with_name("offline"))
    before = state_of(repository)
    task_id = bench.work("grep 1 lib/version; test -f lib/inner/deep; echo x > new")
    assert sh(folder_of(triago, task_id) / "lib", "git remote get-url origin") == str(library)
    assert (bench.prepared.gaps, state_of(repository)) == ([], before)
    sh(repository, f"git merge -q triago/{task_id}")
    assert triago("gc", "--json").json["workspaces"] == [str(folder_of(triago, task_id))]


@pytest.mark.parametrize("is_reachable", [True, False])
def test_a_submodule_that_the_person_lacks_is_fetched_or_named(triago, bench, repository, library, is_reachable):
    sh(repository, "git config --global protocol.file.allow always; git clone -q $PWD ../clone")
    if not is_reachable:
        shutil.rmtree(library)
    before = state_of(clone := repository.parent / "clone")
    task_id = bench.work("true", task_id=triago.create("Work", "--workspace", f"worktree:{clone}"))
    assert (folder_of(triago, task_id) / "lib/inner/deep").exists() == is_reachable
    assert ("The submodule lib is not checked out" in notes_on(triago, task_id)) != is_reachable
    assert state_of(clone) == before


def test_a_submodule_that_a_worker_moved_is_handed_on_and_not_moved_back(triago, bench, repository, library):
    first = bench.work("git -C lib switch -q --detach origin/main")
    later = bench.work("grep 2 lib/version; echo x > new", "--parent", first)
    assert sh(repository, f"git rev-parse triago/{later}:lib") == sh(library, "git rev-parse main")


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        ("echo x > lib/version", "lib has uncommitted changes: version"),
        ("echo x > lib/inner/new", "lib/inner has uncommitted changes: new"),
        ("echo x > lib/version; git -C lib commit -qam Mine; git commit -qam Mine", "exist only in this folder"),
    ],
)
@pytest.mark.one_quick_case
def test_work_inside_a_submodule_is_refused_and_kept(triago, bench, library, work, cause):
    task_id = bench.work(work, status=1)
    assert cause in bench.told.err
    triago("archive", task_id)
    assert triago("gc", "--json").json["workspaces"] == []


@pytest.fixture
def with_lfs(repository):
    sh(
        repository,
        "git lfs install --skip-repo; git lfs track '*.bin'; echo old > a.bin; git add .; git commit -qm LFS",
    )


@needs_lfs
@pytest.mark.parametrize("setting", [":", "git lfs install --skip-repo --skip-smudge", "git lfs uninstall --skip-repo"])
def test_lfs_files_are_there_and_new_ones_go_to_lfs(triago, bench, repository, with_lfs, setting):
    sh(repository, f"{setting}; rm -f .git/hooks/*")
    before = state_of(repository)
    first = bench.work("grep old a.bin; echo new > b.bin; dd if=/dev/zero of=large.bin bs=1 count=0 seek=50000001")
    files = files_on(repository, bench.work("grep old a.bin; grep new b.bin", "--parent", first))
    assert {files[name][:23] for name in ("a.bin", "b.bin", "large.bin")} == {"version https://git-lfs"}
    assert state_of(repository) == before


@needs_lfs
@pytest.mark.parametrize("blindly", ["git add -A", "git merge --abort; git merge $THEIRS || git add -A"])
@pytest.mark.one_quick_case
def test_two_versions_of_an_lfs_file_are_never_merged_as_text(triago, bench, repository, with_lfs, blindly):
    first, second = (bench.work(f"echo {side} > a.bin") for side in ("one", "two"))
    script = f"grep one a.bin; THEIRS=triago/{second}; {blindly}"
    task_id = bench.work(script, "--parent", first, "--parent", second, status=1)
    assert ("a.bin" in bench.told.err, bench.prepared.gaps) == (True, [])
    sh(bench.prepared.path, f"git checkout -q triago/{second} a.bin")
    bench.report(task_id)
    assert sh(repository, f"git merge -q triago/{task_id}; cat a.bin") == "two"


@needs_lfs
@pytest.mark.one_quick_case
def test_an_lfs_file_that_cannot_be_had_is_named(triago, bench, repository, with_lfs):
    shutil.rmtree(repository / ".git/lfs/objects")
    assert "hold only pointers: a.bin" in notes_on(triago, bench.work("echo x > new"))


@pytest.mark.parametrize("written", [b"local.cfg\ncerts/\nREADME\n", b"\xef\xbb\xbf local.cfg \r\n\r\n# x\r\ncerts/"])
@pytest.mark.one_quick_case
def test_worktreeinclude_copies_ignored_files_that_are_never_committed(triago, bench, repository, written):
    (repository / ".worktreeinclude").write_bytes(written)
    sh(repository, "printf 'local.cfg\\ncerts' > .git/info/exclude; mkdir certs; echo x | tee local.cfg certs/a a.log")
    task_id = bench.work("test -f local.cfg; test -f certs/a; test ! -e a.log")
    assert sh(repository, f"git diff main triago/{task_id}") == ""
    sh(folder_of(triago, task_id), "echo edited > local.cfg")
    assert triago("gc").out.endswith("not committed: local.cfg\n")
    sh(folder_of(triago, task_id), "echo x > local.cfg")
    assert triago("gc", "--json").json["kept"] == {}
