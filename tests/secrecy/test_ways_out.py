"""No secret reaches a model or a chat, and the board keeps the words as they were typed."""

import json
import re

import pytest

from orchestrator.home import Home
from orchestrator.landing.finished import finished_work
from orchestrator.landing.pull_request import description
from orchestrator.notify.notifier import Notifier
from orchestrator.workspaces.outgoing import gate_for
from tests.support.git import commit_files, sh
from tests.support.inbox import receiving
from tests.support.replies import SPEC, opinions, plan, task
from tests.support.secrets import private_key, random_text, token

KNOWN = 'a "quoted" \\ phrase'


def sent(model):
    return "\n".join(message["content"] for request in model.requests for message in request["messages"])


def echo(request):
    """A model that makes a spec of the card's body."""
    return SPEC | {"goal": re.search(r"<body>(.*?)</body>", request["messages"][-1]["content"], re.DOTALL)[1]}


@pytest.fixture
def project(triago, team, repository, monkeypatch):
    """A project whose secrets have no shape, so that they are masked only if they are known."""
    commit_files(repository, {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (repository / ".env").write_text("SHOP_TOKEN=from-the-dotenv\n")
    monkeypatch.chdir(repository)
    triago("--board", "default", "project", "--check", "DB_PASS=from-the-check true")
    return "from-the-dotenv", "from-the-check"


def test_a_spec_gets_back_what_the_model_never_saw(triago, model, monkeypatch):
    monkeypatch.setenv("SHOP_SECRET", KNOWN)
    body = f"Use {token()} and {KNOWN}, not [secret-1].\n{private_key()}\nThen {token()} again."
    card = triago.card("Sync", "--body", body)
    model.says(echo)
    triago("specify", card)
    assert body in triago.task(card)["body"]
    assert "Use [secret-2] and [secret-3], not [secret-1]." in sent(model) and "Then [secret-2] again" in sent(model)
    recorded = json.dumps(triago.sql("SELECT request, reply FROM triago_calls"))
    assert not any(part in sent(model) + recorded for part in (token(), "phrase", private_key().split("\n")[2]))


def test_a_card_without_secrets_is_told_nothing_of_placeholders(triago, model):
    triago("plan", "Fix `var key = keys[i]`")
    assert "var key = keys[i]" in sent(model) and "placeholder" not in sent(model)


def test_a_value_is_hidden_also_where_nothing_gives_it_away(triago, model):
    triago("plan", "Log in with hunter22. The config has password: hunter22")
    assert "hunter22" not in sent(model)


@pytest.mark.parametrize("written", ["[SECRET-1]", "[secret_1]", "\\[secret-1\\]", "[Secret 1]"])
def test_a_placeholder_is_recognised_however_it_is_spelt(triago, model, written):
    model.says(SPEC | {"goal": f"Use {written} now."})
    triago("specify", card := triago.card(f"Use {token()}"))
    assert (f"Use {token()} now." in triago.task(card)["body"], len(model.requests)) == (True, 1)


@pytest.mark.parametrize(("written", "fault"), [("[secret-7]", "is not one of"), ("secret-1", "lost its brackets")])
def test_an_invented_or_broken_placeholder_goes_back_to_the_model(triago, model, written, fault):
    model.says(SPEC | {"goal": f"Use {written}."}, SPEC | {"goal": "Use [secret-1]."})
    triago("specify", card := triago.card(f"Use {token()}"))
    assert fault in model.last_turn and f"Use {token()}." in triago.task(card)["body"]


def test_a_repair_quotes_neither_the_reply_nor_its_fault_with_the_value(triago, model):
    first = task("a", body="Use [secret-1] and [secret-2].")
    model.says(plan(first, task("b", needs=["[secret-1]"])), plan(first, task("b")))
    child = triago("plan", f'Use {token()} and API_KEY = "narwhal"', "--json").json["child_ids"][0]
    assert len(model.requests) == 2 and not any(value in sent(model).lower() for value in (token().lower(), "narwhal"))
    assert f"Use {token()} and narwhal." in triago.task(child)["body"]


def test_a_secret_of_the_repository_does_not_come_onto_the_board(triago, model, repository):
    commit_files(repository, {"src/billing.py": f"def vat():\n    connect('{token()}')\n"})
    model.says(lambda request: SPEC | {"goal": re.search(r"connect\(.*", request["messages"][-1]["content"])[0]})
    triago("specify", card := triago.card("VAT", "--workspace", f"worktree:{repository}"))
    assert "connect('[secret]')" in triago.task(card)["body"]


def test_a_plain_password_reaches_no_model_and_source_reaches_it_whole(triago, model, repository):
    code = "def vat(password: SecretStr):\n    password = hashed\n"
    commit_files(repository, {"src/billing.py": code, "vat.ini": "[vat]\npassword = narwhal\n"})
    model.says(echo)
    card = triago.card("VAT", "--body", "It has password: walrus", "--workspace", f"worktree:{repository}")
    triago("specify", card)
    assert all(line in sent(model) for line in [*code.splitlines(), "password = [secret]", "password: [secret-1]"])
    assert "password: walrus" in triago.task(card)["body"]


@pytest.mark.parametrize("verb", ["decompose", "triage"])
def test_a_projects_secrets_do_not_reach_a_model(triago, model, project, verb):
    card = triago.card("Sync", "--body", f"It fails with {' and '.join(project)}")
    if verb == "triage":
        model.says(opinions())
    triago(verb, card)
    assert "It fails with [secret-1] and [secret-2]" in sent(model)


def test_a_projects_secrets_do_not_reach_a_chat(triago, project, api):
    task_id = triago.create(" ".join([*project, token()]), "--workspace", "scratch")
    with receiving() as inbox:
        triago("notify-subscribe", task_id, "--platform", "webhook", "--chat-id", inbox.url)
        triago("block", task_id, "Why?")
        (notifier := Notifier(Home.locate())).look()
        notifier.wait(60)
    reply = api.post("/chat", {"text": f"show {task_id}"})["text"]
    assert all("[SHOP_TOKEN] [DB_PASS] [secret]" in text for text in (inbox.messages[0], reply))


@pytest.mark.one_quick_case
def test_a_pull_requests_description_holds_no_secret(bench, board, project):
    task_id = bench.task("--body", f"Reproduce with {token()}")
    sh(bench.start(task_id).path, "echo done > notes")
    bench.report(task_id, flags=("--summary", f"Tested with {' and '.join(project)}"))
    with board.read() as store:
        text = description(finished_work(board, store, store.tasks.get(task_id)), gate_for(board, store).mask)
    assert "Reproduce with [secret]" in text and "Tested with [SHOP_TOKEN] and [DB_PASS]" in text


def test_a_brief_keeps_a_persons_words_and_masks_the_diff_and_the_checks_output(triago, bench, project):
    work = bench.work(f"echo '{token(1)} {project[0]}' > notes", "--check", "cat notes")
    brief = triago("context", bench.task("--parent", work, "--body", f"Log in with {token(2)}")).out
    assert token(2) in brief and brief.count("[secret] [SHOP_TOKEN]") == 2
    assert token(1) not in brief


def imported(triago, body, *comments):
    """An issue whose comments are signed as the project's own person signs."""
    signed = [{"author": {"login": "user"}, "body": comment} for comment in comments]
    issue = {"number": 1, "title": "Sync", "state": "OPEN", "body": body, "comments": signed}
    issue["url"] = "https://example.org/shop/shop/issues/1"
    return triago("import", "-", "--json", stdin=json.dumps([issue]).encode()).json["tasks"][0]["id"]


def kept(triago, task_id):
    """The seeds of the tokens that a brief has."""
    brief = triago("context", task_id).out
    return {seed for seed in range(10) if token(seed) in brief}


def test_a_brief_masks_an_import_and_keeps_what_a_person_adds_to_it(triago):
    card = imported(triago, f"Body {token(1)}", f"Remark {token(2)}")
    triago("comment", card, f"Use {token(3)}")
    triago("comment", card, f"Or {token(4)}", "--author", "alice")
    assert kept(triago, card) == {3, 4}
    assert all(text in triago("context", card).out for text in ("Body [secret]", "Remark [secret]"))
    assert token(1) in triago.task(card)["body"]


@pytest.mark.parametrize("is_imported", [True, False])
@pytest.mark.parametrize("verb", ["decompose", "specify"])
def test_what_a_model_wrote_from_a_card_is_masked_as_that_card_is(triago, team, model, is_imported, verb):
    body = f"Use {token(1)}"
    card = imported(triago, body) if is_imported else triago.card("Sync", "--body", body)
    triago("comment", card, f"I found {token(2)}", "--author", "backend")
    copied = "Use [secret-1] and [secret-2]."
    model.says(plan(task("a", body=copied), task("b")) if verb == "decompose" else SPEC | {"goal": copied})
    triago(verb, card)
    written = [*triago.show(card)["subtasks"], card][0]
    assert token(2) in triago.task(written)["body"]
    assert kept(triago, written) == kept(triago, card) == (set() if is_imported else {1})


def test_a_brief_masks_what_agents_wrote(triago, team):
    first = triago.create("First", "--assignee", "backend", "--body", f"Not in the next brief: {token(1)}")
    triago("complete", first, "--summary", f"Used {token(1)}", "--result", "password: narwhal")
    second = triago.create(f"Use {token(2)}", "--assignee", "backend", "--parent", first)
    triago("comment", second, f"Saw {token(3)}", "--author", "backend")
    triago("comment", second, f"Saw {token(4)}", "--author", "agent")
    triago("claim", second)
    triago("block", second, f"Refused: {token(5)}")
    triago.sql("UPDATE task_comments SET author = 'backend' WHERE author = 'user'")
    assert kept(triago, second) == {2} and "narwhal" not in triago("context", second).out
    assert kept(triago, triago.create("Added", "--body", token(6), "--created-by", "backend")) == set()


@pytest.mark.parametrize(
    ("title", "name"),
    [
        (f"Rotate {token()} now", "rotate-now"),
        (f"Rotate {random_text(40, letters='0123456789abcdef')} now", "rotate-now"),
        ("Set password: narwhal here", "set-password-here"),
        ("Fix postgres://app:narwhal@db", "fix-postgres-app-db"),
        ("Support OAuth2 key-rotation (v2)", "support-oauth2-key-rotation-v2"),
    ],
)
@pytest.mark.one_quick_case
def test_a_branchs_name_leaves_out_a_secret_of_the_title(triago, project, title, name):
    made = triago.task(triago.create(title))
    assert (made["title"], made["branch_name"]) == (title, f"triago/{name}-{made['id'][2:]}")


@pytest.mark.parametrize(
    ("title", "module"), [("Support key rotation", "orchestrator.secrecy.spotting"), (token(), "kingfisher_sdk")]
)
def test_naming_a_branch_loads_no_more_rules_than_it_needs(triago, project, monkeypatch, title, module):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    out, imports = triago.start("create", title).communicate()
    assert "Created" in out, imports[-500:]
    assert "orchestrator.board.create" in imports and module not in imports
