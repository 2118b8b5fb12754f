"""House rules, prompt overrides, and what the planner and workers are told of the repository."""

import subprocess

import httpx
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
def test_the_model_sees_the_best_passage_its_class_and_the_guides(triago, model, repository, verb):
    guides = {"CLAUDE.md": "Use tabs.", "src/AGENTS.md": "Amounts are in cents.", "web/AGENTS.md": "Far away."}
    commit_files(repository, {"src/billing.py": BILLING, **guides})
    model.says(PLAN if verb == "decompose" else fixture("replies/spec.json"))
    triago(verb, triago.card("VAT is rounded wrongly", "--workspace", f"worktree:{repository}"))
    shown = ["File src/billing.py", "1201: class Ledger:", "1233:         return round(self.vat"]
    assert [text for text in [*shown, "Use tabs.", "in cents."] if text not in model.last_turn] == []
    assert "Far away" not in model.last_turn


TAXES = {
    f"src/vat{file}.py": "".join(f"def vat_{n}(net):\n    tax = net * {n}\n    return tax\n\n" for n in range(200))
    for file in range(12)
}


@pytest.mark.parametrize("words", [0, 2000])
def test_the_card_its_code_and_the_digest_share_one_budget(triago, model, repository, words):
    commit_files(repository, TAXES | {"README.md": "word\n" * 9000, "AGENTS.md": "Use tabs."})
    triago("decompose", triago.card("VAT is wrong", "--body", "very " * words, "--workspace", f"worktree:{repository}"))
    assert (model.last_turn.count("File src/vat"), "Use tabs." in model.last_turn) == (10, True)
    assert 28_000 < sum(len(message["content"]) for message in model.requests[-1]["messages"]) < 36_000


@pytest.mark.parametrize(
    ("window", "has_code", "has_digest"), [(8000, True, True), (3000, False, True), (1700, False, False)]
)
def test_code_is_dropped_first_and_then_the_digest(triago, model, repository, home, window, has_code, has_digest):
    commit_files(repository, TAXES | {"README.md": "word\n" * 400, "AGENTS.md": "Use tabs.\n" * 200})
    with (home / "config.yaml").open("a") as config:
        config.write(f"  context_length: {window}\n")
    said = triago("plan", "VAT is rounded wrongly", "--workspace", f"worktree:{repository}")
    assert ("<code>" in model.last_turn, "<repository>" in model.last_turn) == (has_code, has_digest)
    assert "left out" in said.err


def test_a_server_that_refuses_the_length_gets_less_code(triago, model, repository):
    commit_files(repository, TAXES)
    model.says(httpx.Response(400, json={"error": {"message": "", "type": "exceed_context_size_error"}}), PLAN)
    said = triago("plan", "VAT is rounded wrongly", "--workspace", f"worktree:{repository}")
    assert ("<code>" in model.last_turn, len(model.last_turn) < 14_000, len(model.requests)) == (True, True, 2)
    assert "left out" in said.err


def shown_for(triago, model, repository, title, body=""):
    triago("decompose", triago.card(title, "--body", body, "--workspace", f"worktree:{repository}"))
    return model.last_turn


def test_a_whole_function_comes_with_its_test_and_its_folder(triago, model, repository):
    steps = "".join(f"\tstep{number}()\n" for number in range(40))
    other = "".join(f"func Other{number}() {{\n\tnothing()\n}}\n\n" for number in range(300))
    files = {f"docs/a-page-with-a-long-name-{number}.md": "" for number in range(600)} | {
        "shop/cart.go": f"{other}// Settle applies the coupon.\nfunc Settle() {{\n{steps}}}\n",
        "shop/cart_test.go": f"{other}func TestPaying(t *testing.T) {{\n\tSettle()\n\tcheck(coupon)\n}}\n",
        "shop/stock.go": "",
    }
    commit_files(repository, files)
    shown = shown_for(triago, model, repository, "A coupon counts twice")
    wanted = ["1201: // Settle", "step39()\n1243: }", "func TestPaying", "In shop/: cart.go, cart_test.go, stock.go"]
    assert [text for text in wanted if text not in shown] == []
    assert "nothing()" not in shown and "docs/ (600 files)" in shown


@pytest.mark.parametrize(
    "body",
    [
        'File "/srv/src/jobs.py", line 452, in run',
        "at src/jobs.py:452:9",
        "In src/jobs.py:\n--> 9     return self.queue[150]",
        "See `Job150.run()`",
    ],
)
def test_a_traceback_or_a_qualified_name_picks_among_like_functions(triago, repository, board, body):
    jobs = "".join(f"class Job{n}:\n    def run(self):\n        return self.queue[{n}]\n" for n in range(200))
    commit_files(repository, {"src/jobs.py": jobs})
    card = triago.card("A job crashes", "--body", body, "--workspace", f"worktree:{repository}")
    with board.read() as store:
        shown = Excerpts(board).of(store, store.tasks.get(card), 250)
    assert "self.queue[150]" in shown and len(shown) <= 250


def test_a_function_that_does_not_fit_is_shown_around_its_best_line(triago, repository, board):
    steps = "    step()\n" * 100
    commit_files(repository, {"src/pay.py": f"def pay():\n{steps}    refund()\n{steps}"})
    card = triago.card("Refunds fail", "--workspace", f"worktree:{repository}")
    with board.read() as store:
        shown = Excerpts(board).of(store, store.tasks.get(card), 500)
    assert "1: def pay():" in shown and "102:     refund()" in shown and len(shown) <= 500


@pytest.mark.parametrize(
    "decoration",
    [
        "[![CI](https://noise.test/b.svg)](https://noise.test) [![noise][a]][b]\n\n[a]: https://noise.test",
        '<p align="center">\n<a href="https://noise.test"><img\n src="noise.png"></a></p><!-- noise -->',
        "|noise| |more-noise|\n\n.. |noise| image:: https://noise.test\n   :target: https://noise.test",
        "## Sponsors\n\nThanks, noise!\n\n## Use",
    ],
)
def test_a_readme_comes_without_its_badges(triago, model, repository, decoration):
    commit_files(repository, {"README.md": f"{decoration}\n\nSee [the guide](https://noise.test): `Vec<T>`, m[0][1]."})
    shown = shown_for(triago, model, repository, "x")
    assert "See the guide: `Vec<T>`, m[0][1]." in shown and "noise" not in shown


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
