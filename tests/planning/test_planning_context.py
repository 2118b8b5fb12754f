"""House rules, prompt overrides, and what the planner and workers are told of the repository."""

import subprocess

import pytest

from orchestrator.planning.context import Excerpts
from orchestrator.runs.brief import worker_context
from tests.support.git import commit_files
from tests.support.replies import PLAN, fixture, plan, task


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


BILLING = "".join(f"def step_{number}():\n    return {number}\n\n" for number in range(400))
BILLING += "class Ledger:\n" + "    pass\n" * 30 + "    def close(self):\n        return round(self.vat, 1)\n"


@pytest.mark.parametrize("verb", ["decompose", "specify"])
def test_the_model_sees_an_outline_the_best_passage_and_the_guides(triago, model, repository, verb):
    guides = {"CLAUDE.md": "Use tabs.", "src/AGENTS.md": "Amounts are in cents.", "web/AGENTS.md": "Far away."}
    commit_files(repository, {"src/billing.py": BILLING, **guides})
    model.says(PLAN if verb == "decompose" else fixture("replies/spec.json"))
    triago(verb, triago.card("VAT is rounded wrongly", "--workspace", f"worktree:{repository}"))
    shown = ["File src/billing.py", "1: def step_0():", "1201: class Ledger:", "1233:         return round(self.vat"]
    assert [text for text in [*shown, "Use tabs.", "in cents."] if text not in model.last_turn] == []
    assert "Far away" not in model.last_turn


def test_code_and_digest_share_one_budget(triago, model, repository):
    files = {f"src/vat{number}.py": BILLING for number in range(12)}
    commit_files(repository, files | {"README.md": "word\n" * 9000, "AGENTS.md": "Use tabs."})
    triago("plan", "VAT is rounded wrongly", "--workspace", f"worktree:{repository}")
    assert (model.last_turn.count("File src/vat"), "Use tabs." in model.last_turn) == (10, True)
    assert len(model.last_turn) < 13_000


@pytest.mark.parametrize(("window", "has_digest"), [(2600, True), (1500, False)])
def test_code_is_dropped_first_and_then_the_digest(triago, model, repository, home, window, has_digest):
    commit_files(repository, {f"src/vat{n}.py": BILLING for n in range(12)} | {"README.md": "word\n" * 400})
    with (home / "config.yaml").open("a") as config:
        config.write(f"  context_length: {window}\n")
    said = triago("plan", "VAT is rounded wrongly", "--workspace", f"worktree:{repository}")
    assert ("<code>" in model.last_turn, "<repository>" in model.last_turn) == (False, has_digest)
    assert "left out" in said.err


@pytest.mark.parametrize(
    "line",
    [
        'SECRET_KEY: str = "leak with spaces"',
        'apiKey := "leak01"',
        "['password' => 'leak02']",
        'config["token"] = "leak03"',
        'os.getenv("DB_PASSWORD", "leak04")',
        '#define API_TOKEN "leak05"',
        "-----BEGIN RSA PRIVATE KEY-----\nleak06\n-----END RSA PRIVATE KEY-----",
        'connect("leak-known-to-the-home")',
    ],
)
@pytest.mark.one_quick_case
def test_secrets_in_code_are_masked(triago, model, repository, monkeypatch, line):
    monkeypatch.setenv("SHOP_TOKEN", "leak-known-to-the-home")
    (repository / "leak-untracked.txt").unlink()
    commit_files(repository, {"src/billing.py": f"def vat():\n{line}\nvat = 20\n", "CLAUDE.md": line})
    triago("plan", "VAT", "--workspace", f"worktree:{repository}")
    assert "leak" not in model.last_turn
    assert f"{3 + line.count(chr(10))}: vat = 20" in model.last_turn


@pytest.mark.one_quick_case
def test_a_brief_names_the_files_of_the_task_and_of_its_root(triago, model, repository):
    commit_files(repository, {"src/billing.py": BILLING, "src/mail.py": "def remind(): ...", "CLAUDE.md": "Tabs."})
    model.says(plan(task("a") | {"title": "Remind people"}, task("b")))
    child = triago("plan", "VAT", "--workspace", f"worktree:{repository}", "--json").json["child_ids"][0]
    brief = triago("context", child).out
    assert "- src/mail.py\n- src/billing.py" in brief and "first: CLAUDE.md" in brief
    assert "Where to start" not in triago("context", triago.create("VAT")).out


@pytest.mark.one_quick_case
def test_a_tick_does_not_wait_for_a_large_index(triago, repository, board):
    commit_files(repository, {f"src/{number}.py": "" for number in range(1000)} | {"src/vat.py": "vat"})
    task_id = triago.create("VAT", "--workspace", f"dir:{repository}")
    with board.read() as store:
        briefs = [worker_context(board, store, task_id, hurried=hurried) for hurried in (True, False, True)]
    assert ["src/vat.py" in brief for brief in briefs] == [False, True, True]


def test_excerpts_leave_out_the_licence_and_what_the_digest_has(triago, model, repository):
    files = {"README.md": "Invoices, by readme.", "LICENSE": "Invoices, by licence.", "license.py": "invoices = 'code'"}
    commit_files(repository, files)
    triago("plan", "Export invoices", "--workspace", f"worktree:{repository}")
    assert [model.last_turn.count(text) for text in files.values()] == [1, 0, 1]


def test_many_cards_get_their_own_excerpts(triago, repository, board):
    commit_files(repository, {"src/tax.py": "def vat():\n    return 20\n", "src/mail.py": "def remind(): ..."})
    cards = [triago.card(title, "--workspace", f"worktree:{repository}") for title in ("VAT", "Remind")]
    cards.append(triago.card("VAT"))
    with board.read() as store:
        excerpts = Excerpts(board)
        shown = [excerpts.of(store, store.tasks.get(card), 2000) for card in cards]
    assert shown == ["File src/tax.py\n1: def vat():\n2:     return 20", "File src/mail.py\n1: def remind(): ...", ""]
