"""House rules, prompt overrides and the repository digest."""

import subprocess

import pytest


def test_house_rules_of_the_home_and_the_board_reach_planner_and_workers(triago, model, home):
    triago("init", "other")
    (home / "HOUSE_RULES.md").write_bytes(b"\xef\xbb\xbfNo {{ new }} dependencies.\r\n")
    (home / "kanban/boards/other/HOUSE_RULES.md").write_text("Use tabs.")
    child = triago("plan", "x", "--board", "other", "--json").json["child_ids"][0]
    for text in (model.last_turn, triago("context", child, "--board", "other").out):
        assert "No {{ new }} dependencies.\n\nUse tabs." in text
    triago("plan", "x")
    assert "Use tabs" not in model.last_turn


def test_any_prompt_can_be_overridden(triago, model, home):
    triago("plan", "before")
    for name, text in {"decompose.system.md": "At most {{ max_tasks }}.", "team.md": "My team\n"}.items():
        triago("prompts", "copy", name)
        (home / "triago/prompts" / name).write_text(text)
    triago("prompts", "copy", "team.md", status=1)
    triago("plan", "after")
    assert (model.requests[-1]["messages"][0]["content"], model.last_turn[:7]) == ("At most 12.", "My team")
    assert triago("prompts", "list").out.count("yours") == 2


@pytest.mark.parametrize(("text", "cause"), [("{{ typo }}", "'typo' is undefined"), ("\n{% if %}", "line 2")])
def test_a_broken_override_is_named_before_any_call(triago, model, home, text, cause):
    triago("prompts", "copy", "card.md")
    (home / "triago/prompts/card.md").write_text(text)
    assert cause in triago("plan", "x", status=1).err
    assert model.requests == []


@pytest.fixture
def repository(tmp_path):
    files = {
        "README.md": "Billing service. Try API_KEY=leak-inline or sk-leak0123456789abcdef at db://me:leak@host\n",
        "src/app.py": "leak-source",
        ".gitignore": "*.log\n",
        "leak-forced.log": "",
        "config/leak.pem": "",
        ".env": "leak-env",
    }
    folder = tmp_path / "repository"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "AGENTS.md").symlink_to(".env")
    for words in (["init", "-q"], ["add", "--force", "."]):
        subprocess.run(["git", "-C", folder, *words], check=True)
    (folder / "leak-untracked.txt").write_text("")
    return folder


def test_the_digest_has_tracked_files_and_the_readme_but_no_secret(triago, model, repository):
    triago("plan", "x", "--workspace", f"dir:{repository}")
    assert all(text in model.last_turn for text in ("src/app.py", "Billing service"))
    assert not any(text in model.last_turn for text in ("leak", ".env"))


def test_the_digest_keeps_to_its_budget(triago, model, repository):
    (repository / "README.md").write_text("word " * 50_000)
    for number in range(900):
        (repository / "src" / f"a-long-module-name-{number}.py").touch()
    subprocess.run(["git", "-C", repository, "add", "src", "README.md"], check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", "-C", repository, *identity, "commit", "-qm", "Start"], check=True)
    triago("plan", "x", "--workspace", f"worktree:{repository}")
    assert ("src/ (901 files)" in model.last_turn, len(model.last_turn) < 13_000) == (True, True)


def test_secrets_in_a_readme_are_masked_however_they_are_spaced(triago, model, repository):
    lines = ["DB_PASS=leak01", 'API_KEY  = "leak02"', "**Password:** leak03", "redis://:leak04@localhost"]
    lines += [
        "Authorization: Basic leak05",
        "mysql --password leak06",
        "token: Bearer leak07",
        "Primary key: customer_id",
    ]
    (repository / "README.md").write_text("\n".join(lines))
    triago("plan", "x", "--workspace", f"dir:{repository}")
    assert ("leak" in model.last_turn, "customer_id" in model.last_turn) == (False, True)
