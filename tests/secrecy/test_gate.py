"""What the gate masks, and what it leaves alone."""

import json
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.secrecy.gate import SHAPES_ONLY, Gate, Placeholders
from orchestrator.workspaces.outgoing import secrets_in_command, secrets_in_file
from tests.support.secrets import private_key, random_text, token

RANDOM = random_text(32, 5)
BEGIN, *KEY_LINES, END = private_key().split("\n")


@pytest.mark.parametrize(
    "code",
    [
        "var key = keys[i];",
        "token = next_token()",
        "self.password = password",
        "password = request.form.password2",
        "login(user, password=password1, token=token2)",
        "secret: Uint8Array",
        "pub api_key: Option<String>,",
        "const apiKey = process.env.OPENAI_API_KEY",
        'PASSWORD_FIELD = "password"',
        'key: "settings.profile.title"',
        'token = "identifier"',
        'RESET_PASSWORD = "reset_password"',
        '"parse-passwd": "^1.0.0", "token_expiry": "2015-01-09T00:51:51Z"',
        "example.org/token v1.0.0/go.mod",
        'password: "Must have eight characters."',
        'api_key = "${API_KEY}"',
        "API_KEY=<your-key>",
        "DB_PASSWORD=$(cat /run/db)",
        "postgres://user:password@localhost/db and redis://:${PASS}@cache",
        "Bearer authentication is used. The password is required.",
        f'if text.startswith("{BEGIN}") and text.endswith("{END}"):',
        f'"integrity": "sha512-{random_text(86)}=="',
        f"commit {random_text(40, letters='0123456789abcdef')}",
        f'public_key = "{RANDOM}"',
    ],
)
def test_ordinary_text_is_left_alone(code):
    assert SHAPES_ONLY.mask(code) == code


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("It fails with {}.", token()),
        ("İİ ключ 🔑 {} ок", "dop" + "_v1_" + random_text(64, letters="0123456789abcdef")),
        ('{{"log": "first\\n{}"}}', token()),
        ("-{}", token()),
        ("next=%3D{}&x", token()),
        ("Sign with {}", "whsec" + "_" + RANDOM),
        ("The password is {}.", "hunter22"),
        ("key = '{}'", RANDOM),
        ("DB_PASSWORD={}", "narwhal"),
        ("DB_PASSWORD={} make test", "narwhal"),
        ("It fails with password: {}. Why?", "narwhal"),
        ("I set `password = {}`, and it fails", "Narwhal"),
        ("- **Password:** {}", "narwhal"),
        ("Run it with --password {} once", "narwhal"),
        ("Server=db;Password={};Database=shop", "narwhal"),
        ("db: {{user: shop, password: {}}}", "narwhal"),
        ("password: '{}'", "open sesame"),
        ('ClientSecret: "{}"', "super_shared_secret"),
        ("SESSION_KEY={} make", random_text(300)),
        ("  password: {}", "Tr0ub4dor&3"),
        ("<password>{}</password>", "hunter22"),
        ('db.setPassword("{}")', "hunter22"),
        ("psql postgres://app:{}@db/app", "p@ssw0rd"),
        ("curl -s -u me:{} host", "hunter22"),
        ("mysql -u root -p{} shop", "hunter22"),
        ("Authorization: token {}", RANDOM),
    ],
)
def test_only_the_secret_is_masked(around, secret):
    assert SHAPES_ONLY.mask(around.format(secret)) == around.format("[secret]")


@pytest.mark.parametrize(
    "path", ["", "a.ini", "a.properties", "a.conf", "env.staging", "a.yml", "README.md", "run.sh", "a.unheard-of"]
)
@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("db:\n  password: {}\n  user: shop", "narwhal"),
        ("[db]\r\npassword = {}\r\n", "correct horse battery"),
        ("spring.datasource.password={}", "my.narwhal.tusk"),
        ("api_key: {}  # for staging", "narwhal_tusk"),
        ("token: {}", "narwhal"),
        ("password: {}", "hunter22;x(y"),
        ("password: ${{DB_PASSWORD:-{}}}", "narwhal"),
    ],
)
def test_a_value_without_quotes_is_masked_where_it_cannot_be_code(path, around, secret):
    assert SHAPES_ONLY.mask(around.format(secret), path) == around.format("[secret]")


@pytest.mark.parametrize(
    "line",
    ["password: !secret db_main", "password: *shared", "password: string", "reset_password: Reset the password"],
)
def test_a_setting_that_holds_no_value_is_left_alone(line):
    assert SHAPES_ONLY.mask(line, "a.yml") == line


@pytest.mark.parametrize("code", ["password = hashed", "    password: SecretStr", "login(password=entered)"])
def test_a_word_in_source_is_a_variable_also_where_a_request_quotes_the_file(code):
    assert SHAPES_ONLY.mask(code, "src/a.py") == code
    for quoted in (f"diff --git a/a.py b/a.py\nindex 1..2\n@@ -0,0 +1 @@\n+{code}", f"File src/a.py\n7: {code}"):
        for after in ("password: {}", "diff --git a/a.yml b/a.yml\n+password: {}"):
            text = f"{quoted}\n{after}"
            assert SHAPES_ONLY.mask(text.format("narwhal")) == text.format("[secret]")


@pytest.mark.parametrize("around", ['connect("host=db password={} port=1")', "    # password: {}\n"])
def test_a_setting_in_a_string_or_a_comment_of_source_is_masked(around):
    assert SHAPES_ONLY.mask(around.format("narwhal"), "a.py") == around.format("[secret]")


@pytest.mark.parametrize(
    "written",
    [
        private_key(),
        private_key().removesuffix(END),
        json.dumps({"private_key": private_key()}),
        "\n".join(f"-{line}" for line in private_key().split("\n")),
        " +\n".join(f'    "{line}\\n"' for line in private_key().split("\n")),
        private_key().replace("\n", "\r\n"),
    ],
)
def test_a_private_key_is_masked_and_the_lines_keep_their_numbers(written):
    masked = SHAPES_ONLY.mask(f"{written}\nafter it")
    assert not any(line[:12] in masked or line[-12:] in masked for line in KEY_LINES)
    assert (masked.count("\n"), masked.endswith("\nafter it")) == (written.count("\n") + 1, True)


def test_a_known_secret_inside_a_longer_one_leaves_no_part():
    assert Gate({RANDOM[4:16]: "PIN"}).mask(f'secret = "{RANDOM}"') == 'secret = "[PIN]"'


@pytest.mark.parametrize(
    "piece", ["key", "://a:", "eyJ", "sk-", "password='", f"{BEGIN}\n", "a_", "curl -u ", "pass=a.", "secret:"]
)
@pytest.mark.one_quick_case
def test_a_secret_is_found_after_a_megabyte_of_false_starts(piece):
    assert token() not in SHAPES_ONLY.mask(f"{piece * (1_000_000 // len(piece))} {token()}")


@pytest.mark.parametrize(
    ("name", "text", "secrets"),
    [
        (".env", f"NODE_ENV=development\nexport DB_PASS='two words'\nSTRIPE={RANDOM}\n", {"two words", RANDOM}),
        (
            ".env.local",
            "API_KEY=your-key-here\nURL=postgres://shop_dev:shop_dev@db/x",
            {"postgres://shop_dev:shop_dev@db/x"},
        ),
        ("config/master.key", f"{RANDOM}\n", {RANDOM}),
        ("local.yml", "db:\n  host: db.example.org\n  password: correcthorse\n", {"correcthorse"}),
        ("deploy", private_key(), {"\n".join(KEY_LINES), *KEY_LINES}),
    ],
)
def test_the_secrets_of_an_included_file(name, text, secrets):
    assert set(secrets_in_file(PurePath(name), text)) == secrets


def test_the_secrets_of_a_command():
    command = "MY_CREDS='open sesame' TOKEN=$TOKEN URL=redis://:hunter2222@db make test TARGET=integration"
    assert set(secrets_in_command(command)) == {"open sesame", "hunter2222"}


PIECES = [
    token(1),
    token(2),
    private_key(),
    'pa"ss\\word',
    "password: hunter22",
    "[secret-1]",
    "secret-2",
    "\n",
    " ",
    "\\",
    "[",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4)).map("".join))
@pytest.mark.slow
def test_a_model_that_repeats_what_it_read_gives_back_the_text(text):
    placeholders = Placeholders(Gate({'pa"ss\\word': "DB_PASS"}))
    placeholders.begin(text)
    (read,) = placeholders.hidden([text])
    assert 'pa"ss\\word' not in read and KEY_LINES[0] not in read
    assert json.loads(placeholders.restored_in_json(json.dumps({"body": read}))) == {"body": text}
