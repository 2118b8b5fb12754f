"""An embedded model's chat template is used wherever its folder keeps it."""

import json

import pytest

from orchestrator.llm.embedded_runtime import ChatTemplate

TURNS = "{{ bos_token }}{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"
MESSAGES = [{"role": "user", "content": "Hello {{ 7 * 7 }}"}]


def rendered(folder, settings, files=None):
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": {"content": "<s>"}} | settings))
    for name, text in (files or {}).items():
        (folder / name).write_text(text)
    return ChatTemplate(folder).render(MESSAGES)


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        ({"chat_template": TURNS}, {}),
        ({"chat_template": [{"name": "tools", "template": "no"}, {"name": "default", "template": TURNS}]}, {}),
        ({"chat_template": "outdated"}, {"chat_template.jinja": TURNS}),
        ({}, {"chat_template.json": json.dumps({"chat_template": TURNS})}),
    ],
)
def test_it_is_found(tmp_path, settings, files):
    assert rendered(tmp_path, settings, files) == "<s>[user]Hello {{ 7 * 7 }}"


def test_it_may_use_what_transformers_adds_to_jinja_and_is_told_not_to_think(tmp_path):
    template = "{{ strftime_now('%%') }}{% generation %}{{ enable_thinking }}{% endgeneration %}"
    assert rendered(tmp_path, {}, {"chat_template.jinja": template}) == "%False"


def test_one_that_refuses_the_messages_is_left_to_the_runtime(tmp_path):
    assert rendered(tmp_path, {"chat_template": "{{ raise_exception('no such role') }}"}) == ""
