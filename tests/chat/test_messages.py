"""`/kanban ...`, through `triago slash`."""

import json

import pytest

from tests.support.replies import PLAN, error, plan

ORIGIN = ("--platform", "telegram", "--chat-id", "42", "--thread-id", "7")


@pytest.fixture
def chat(triago):
    def send(text, *flags, status=0):
        return triago("slash", "--json", *flags, "--", text, status=status).json["text"]

    return send


def subscribed(triago):
    return [(one["task_id"], one["chat_id"], one["thread_id"]) for one in triago("notify-list", "--json").json]


def only_task(triago):
    (task,) = triago("list", "--json").json
    return task


@pytest.mark.parametrize("prefix", ["/kanban ", "/triago ", "/kanban@some_bot ", ""])
def test_it_answers_as_the_command_line_does(triago, chat, prefix):
    task_id = triago.create("Write the post", "--assignee", "writer")
    for words in (["list"], ["show", task_id], ["assignees"]):
        assert chat(prefix + " ".join(words)) == triago(*words).out.strip("\n")


@pytest.mark.parametrize(
    ("written", "title"),
    [
        ('''"it's $HOME; `id` #1"''', "it's $HOME; `id` #1"),
        ("""'say "hi" — twice'""", 'say "hi" — twice'),
        ("“from a phone, isn't it”", "from a phone, isn't it"),
        ("\u2018single, isn\u2019t it\u2019", "single, isn\u2019t it"),
        ('"keep “these” quotes"', "keep “these” quotes"),
        ("写发布文章", "写发布文章"),
    ],
)
def test_quoting(triago, chat, written, title):
    chat(f"/kanban create {written} —priority=3 —tenant a")
    assert (only_task(triago)["title"], only_task(triago)["priority"]) == (title, 3)


def test_mistakes_are_replies(triago, chat):
    assert "quote is not closed" in chat("/kanban create don't", status=1)
    assert "quote is not closed" in chat("/kanban create " + "„a " * 30_000, status=1)
    assert "required: title" in chat("/kanban create", status=1)
    assert "unknown task id" in chat("/kanban show t_nope", status=1)
    assert "approve" in chat("/kanban") and "--assignee" in chat("/kanban create -h")
    assert "Give the message" in triago("slash", stdin=b'{"text": 3}', status=2).err


@pytest.mark.parametrize("flags", [(), ("--markdown",)])
def test_a_long_reply_is_cut(triago, chat, flags):
    reply = chat(f"/kanban show {triago.create('Long', '--body', '@word ' * 2000)}", *flags)
    assert len(reply) == 3800 and reply.endswith("in your terminal for the full output)")
    assert reply.count("```") == 2 * len(flags)


def test_create_subscribes_its_chat_unless_it_asks_for_json(triago, chat):
    triago("boards", "create", "ops")
    assert "subscribed" in chat('/kanban create "Transcribe it"', *ORIGIN)
    assert subscribed(triago) == [(only_task(triago)["id"], "42", "7")]
    assert json.loads(chat("/kanban create Other --json", *ORIGIN))["title"] == "Other"
    chat("/kanban --board ops create Elsewhere", *ORIGIN)
    chat("/kanban create Orphan --parent t_nope", *ORIGIN, status=1)
    assert len(subscribed(triago)) == len(triago("--board", "ops", "notify-list", "--json").json) == 1


def test_plan_subscribes_to_the_graph_and_to_a_card_that_failed(triago, chat, model):
    chat('/kanban plan "Export invoices"', *ORIGIN)
    assert len(subscribed(triago)) == 4
    model.says(error(400, "no"))
    assert "The idea is kept" in chat('/kanban plan "Another"', *ORIGIN, status=1)
    assert len(subscribed(triago)) == 5


def test_a_question_is_answered_and_a_plan_approved(triago, chat, model):
    card = triago.card()
    model.says(plan(questions=["Which format?"]), PLAN)
    assert "Which format?" in chat(f"/kanban decompose {card}", status=1)
    chat(f'/kanban comment {card} "CSV, please"')
    assert "Revision 2" in chat(f"/kanban decompose {card} --preview")
    assert "CSV, please" in model.last_turn
    assert "now revision 2" in chat(f"/kanban approve {card} --revision 1", status=1)
    chat(f"/kanban approve {card} --revision 2")
    assert (len(triago.show(card)["subtasks"]), len(model.requests)) == (3, 2)


@pytest.mark.parametrize(
    "text",
    [
        "create x --check true",
        "create x --che=true",
        "create x --workspace dir:/tmp",
        "create x --body-file notes.txt",
        "create x --body -",
        "create x --skill /tmp/mine",
        "plan x --skill ../mine",
        "comment ID --file notes.txt",
        "edit ID --check ''",
        "complete ID --skip-check",
        "revise ID --edit",
        "decompose ID --model local",
        "config set kanban.plan_approval never",
        "config get",
        "profile set backend --command true",
        "init --command true",
        "boards create b --default-workdir /tmp",
        "boards switch default",
        "export out.json",
        "import notes.txt",
        "daemon",
        "attach",
        "slash list",
        "notify-subscribe ID --platform webhook --chat-id http://127.0.0.1:9/",
    ],
)
def test_a_chat_cannot_set_commands_paths_or_config(triago, chat, text):
    task_id = triago.create()
    before = triago.show(task_id)
    assert "chat" in chat(f"/kanban {text.replace('ID', task_id)}", status=1)
    assert (triago.show(only_task(triago)["id"]), subscribed(triago)) == (before, [])


def test_tail_and_watch_return(triago, chat):
    task_id = triago.create()
    triago("block", task_id, "why")
    assert "created" in chat(f"/kanban tail {task_id}")
    assert len(chat("/kanban watch --kinds blocked").splitlines()) == 1


def test_a_reply_pings_nobody_and_holds_no_key(triago, chat, team, model):
    title = "@everyone <!here> ``` MEDIA:/a.png [[audio_as_voice]]"
    task_id = triago.create(title, "--body", "The key is sk-test-0123456789abcdef")
    for reply in (chat(f"/kanban show {task_id}"), chat(f"/kanban show {task_id} --json")):
        assert not any(active in reply for active in (*title.split(), "sk-test"))
    assert json.loads(chat("/kanban list --json"))[0]["title"] == title


@pytest.mark.slow
def test_a_bot_uses_it_over_rest_with_the_token(triago, api):
    message = {"text": '/kanban create "From a bot"', "platform": "slack", "chat_id": "C1"}
    assert api.http.post("/chat", json=message, headers={"Authorization": "Bearer wrong"}).status_code == 401
    triago("boards", "create", "ops")
    assert api.post("/chat", message)["ok"] and api.post("/chat", message, board="ops")["ok"]
    assert subscribed(triago) == [(only_task(triago)["id"], "C1", "")]
    for text, cause in (("config get", "terminal"), ("create a\0b", "NUL"), ("--board nope list", "no board")):
        reply = api.post("/chat", {"text": text})
        assert (reply["ok"], cause in reply["text"]) == (False, True)


@pytest.mark.sqlite_only
def test_a_long_history_or_log_keeps_its_newest_part_and_no_piece_of_a_key(triago, chat, board, model):
    task_id = triago.create("x" * 400)
    for reason in [*"abcdef", "the newest"]:
        triago("unblock", task_id, status=None), triago("block", task_id, reason)
    assert "the newest" in chat(f"/kanban tail {task_id}") and "the newest" in chat("/kanban watch")
    board.log(task_id).parent.mkdir(parents=True, exist_ok=True)
    board.log(task_id).write_text("old\n" * 2000 + "sk-test-0123456789abcdef ends")
    assert "] ends" in chat(f"/kanban log {task_id}")
    assert chat(f"/kanban log {task_id} --tail 6") == "] ends"
    assert not any("abcdef" in chat(f"/kanban log {task_id} --tail 28 {flag}") for flag in ("", "--json"))
