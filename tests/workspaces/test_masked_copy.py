"""The copy of a repository that an agent's login may read while it plans, and which programs are given it."""

import os
from pathlib import Path

import pytest

from tests.llm.test_agent_models import claude, codex, programs  # noqa: F401
from tests.support.git import sh
from tests.support.replies import PLAN

TOKEN = "ghp_Zx81kQ7vLm2Np9Rt4Wy6Bc3Df5Gh0JsAe7Uo"


@pytest.fixture
def planned(triago, programs, repository):  # noqa: F811
    """Plans a new card, and gives the folder in which the program last ran."""
    programs.say(claude(PLAN))

    def plan(model="claude", kind="worktree"):
        triago("decompose", triago.card("Export", "--workspace", f"{kind}:{repository}"), "--model", model)
        return Path(programs.runs[-1]["cwd"])

    return plan


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("kind", ["worktree", "dir"])
def test_the_copy_has_only_tracked_text_with_its_secrets_masked(planned, repository, home, kind):
    (home / ".env").write_text("DB_PASS=walrus-tusk-77\n")
    before = set(contents(repository / "src"))
    sh(
        repository,
        f"""cd src; mkdir secrets; echo x > secrets/a; echo x > .env; echo x > ignored.log; ln -s {home}/.env link
        printf 'a\\0b' > binary; printf 'walrus-tusk-77\\n{TOKEN}\\n' > notes; git add -f .; git commit -qm More
        echo x > untracked""",
    )
    found = contents(planned(kind=kind) / "src")
    assert (set(found), found["notes"]) == ({*before, "notes"}, "[DB_PASS]\n[secret]\n")


def test_a_commit_is_copied_once_and_a_later_one_shares_its_unchanged_files(planned, repository):
    first = planned()
    assert planned() == first
    sh(repository, "echo changed > README; git rm -q prompts.py; git commit -qam Change")
    second = planned()
    assert (second / "src/app").samefile(first / "src/app")
    assert [(one / "README").read_text() for one in (first, second)] == ["hello\n", "changed\n"]
    assert not (second / "prompts.py").exists()


def test_a_secret_that_becomes_known_is_masked_in_the_next_copy(planned, repository, home):
    sh(repository, "echo walrus-tusk-77 > README; git commit -qam Change")
    assert (planned() / "README").read_text() == "walrus-tusk-77\n"
    (home / ".env").write_text("DB_PASS=walrus-tusk-77\n")
    assert (planned() / "README").read_text() == "[DB_PASS]\n"


def test_gc_deletes_a_copy_that_is_no_longer_used(triago, planned):
    copy = planned()
    triago("gc")
    assert copy.exists()
    os.utime(copy.parent, (0, 0))
    triago("gc")
    assert not list(copy.parents[1].iterdir())
    assert (planned() / "README").exists()


@pytest.mark.parametrize("obstacle", ["codex", "old program", "broken settings", "no room"])
def test_a_program_that_cannot_be_held_to_the_copy_plans_with_no_tools(planned, programs, home, tmp_path, obstacle):  # noqa: F811
    if obstacle == "codex":
        programs.say(codex(PLAN))
    elif obstacle == "old program":
        programs.say("error: unknown option '--restricted'", claude(PLAN))
    elif obstacle == "broken settings":
        (tmp_path / ".claude").mkdir()
        (tmp_path / ".claude/settings.json").write_text("{")
    else:
        (home / "triago").mkdir(exist_ok=True)
        (home / "triago/code-copies").write_text("")
    planned("codex" if obstacle == "codex" else "claude")
    run = programs.runs[-1]
    assert (run["files"], "Read,Grep,Glob" in run["args"]) == ([], False)
