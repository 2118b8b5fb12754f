"""Which variables are secret, and which texts in them are masked."""

import json

import pytest

from orchestrator.secrecy.known import is_secret, secrets_in

KEY_LINE = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtz"
PRIVATE_KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{KEY_LINE}\nc2gtZWQy\n-----END OPENSSH PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    "name",
    [
        "DB_PASS",
        "MYSQL_PWD",
        "SSH_PASSPHRASE",
        "NPM_AUTH",
        "PGPASSWORD",
        "SSHPASS",
        "db_pass",
        "AWS_CREDS",
        "MYCREDSX",
        "REDISCLI_AUTH",
        "ADMIN_PW",
        "npm_config__auth",
        "DOCKER_AUTH_CONFIG",
        "HTTP_AUTHORIZATION",
        "BW_SESSION",
        "AZURE_PAT",
        "SECRET_KEY_BASE",
        "CI_JOB_JWT",
        "DB_PWD_PROD",
        "NPM_AUTH_PROD",
        "AUTH_BASIC",
        "SHOP_API_KEY",
    ],
)
def test_secret_names(name):
    assert (is_secret(name, "x"), secrets_in({name: "swordfish"})) == (True, {"swordfish": name})


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ("postgres://app:tr0ub4dor-3@db/app", "tr0ub4dor-3"),
        ("redis://:tr0ub4dor%2F3@cache:6379", "tr0ub4dor/3"),
        ("https://a.example/simple https://me:tr0ub@4dor@b.example/simple", "tr0ub@4dor"),
        ("app:tr0ub4dor-3@tcp(db:3306)/app", "tr0ub4dor-3"),
        ("Server=db;Uid=app;Pwd=tr0ub4dor-3;", "tr0ub4dor-3"),
        ("Server=db; Pwd=tr0ub4dor-3", "tr0ub4dor-3"),
        ("PWD=tr0ub4dor-3;UID=sa", "tr0ub4dor-3"),
        ("Server = db; Password = $tr0ub4dor-3", "$tr0ub4dor-3"),
        ("-sS -u me:tr0ub4dor-3", "tr0ub4dor-3"),
        ("http://tr0ub4dor3tr0ub4@index.example/simple", "tr0ub4dor3tr0ub4"),
        ("-Ddb.pass=tr0ub4dor-3", "tr0ub4dor-3"),
        ("--user app --password tr0ub4dor-3", "tr0ub4dor-3"),
        ("jdbc:oracle:thin:app/tr0ub4dor-3@db:1521:orcl", "tr0ub4dor-3"),
        (r"host=db password='it\'s a secret' user=app", "it's a secret"),
        ("-Xmx1g -Djavax.net.ssl.trustStorePassword=tr0ub4dor-3", "tr0ub4dor-3"),
        ("https://files.example/a?sv=1&sig=tr0ub4dor-3", "tr0ub4dor-3"),
        ('{"user": "app", "password": "tr0ub4dor-3"}', "tr0ub4dor-3"),
        ("Authorization: Basic dXNlcjpwYXNz", "dXNlcjpwYXNz"),
        (f"https://{'0a' * 16}@o1.ingest.example/2", "0a" * 16),
        (f"ghp_{'a1' * 18}", f"ghp_{'a1' * 18}"),
        (PRIVATE_KEY, KEY_LINE),
        (json.dumps({"private_key": PRIVATE_KEY}), KEY_LINE),
        ("postgres://app:abc@db/app", "postgres://app:abc@db/app"),
    ],
)
def test_secret_values(value, secret):
    assert (is_secret("INNOCENT", value), secrets_in({"INNOCENT": value})[secret]) == (True, "INNOCENT")


@pytest.mark.parametrize(
    "variable",
    [
        "PWD=/work",
        "OLDPWD=/work",
        "SSH_AUTH_SOCK=/tmp/agent",
        "XAUTHORITY=/x",
        "GIT_AUTHOR_NAME=Alexandra",
        "GIT_ASKPASS=/bin/ask",
        "MAX_THINKING_TOKENS=32000",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS=32000",
        "GIT_CONFIG_KEY_0=safe.directory",
        "GOPRIVATE=corp.example",
        "AUTH0_DOMAIN=shop.example",
        "DATABASE_URL=postgres://app@db:5432/app",
        "REGISTRY=http://npm.example:4873/@shop/ui",
        "REMOTE=ssh://git@example.com:22/a.git",
        "IMAGE=docker://python:3.11@sha256:0a",
        "LS_COLORS=*.key=00;31:*.pem=00;31",
        "PROJECT=sk-learn-examples-for-the-course",
        "CLASSPATH=a.jar",
        "OPTS=--token=/etc/shop/token -Dpassword=${DB_PASS} -Dbypass=everything",
        "PYTHONHASHSEED=0",
        "COREPACK_ENABLE_AUTO_PIN=0",
    ],
)
def test_what_work_needs_is_no_secret(variable):
    name, value = variable.split("=", 1)
    assert (is_secret(name, value), secrets_in({name: value})) == (False, {})


@pytest.mark.parametrize(
    "variable",
    [
        "PASS=1",
        "SONAR_PROJECT_KEY=billing-service",
        "JIRA_PROJECT_KEY=PLATFORM",
        "SSH_KEY=id_ed25519",
        "BYPASS_CACHE=true",
        "DB_PASSWORD=postgres",
        "API_KEY=not-needed",
        "TOKEN_TTL=86400000",
        "SSH_KEY=/etc/ssh/host",
        "TOKEN_FILE=run/token.txt",
        "TOKEN_URL=https://login.example/token",
        "KEYBOARD_LAYOUT=us-international",
    ],
)
def test_ordinary_values_are_withheld_but_not_masked(variable):
    name, value = variable.split("=", 1)
    assert (is_secret(name, value), secrets_in({name: value})) == (True, {})


def test_a_key_that_starts_with_a_slash_is_not_taken_for_a_path():
    assert secrets_in({"AWS_SECRET_ACCESS_KEY": "/K7MDENG/bPxRfiCY"}) == {"/K7MDENG/bPxRfiCY": "AWS_SECRET_ACCESS_KEY"}


def test_a_key_that_looks_random_is_masked_whatever_it_is_for():
    assert secrets_in({"SHOP_KEY": "f3a9c07be52d41aa"}) == {"f3a9c07be52d41aa": "SHOP_KEY"}
