import re
import threading

import pytest
import tiktoken

from orchestrator.llm import repair
from tests.support.replies import PLAN, said


@pytest.fixture(autouse=True)
def vocabulary(monkeypatch):
    """Stands in for the download, which fails unless a test says otherwise."""

    def use(loader):
        repair._vocabulary.cache_clear()
        monkeypatch.setattr(tiktoken, "get_encoding", loader)

    def offline(_):
        raise ConnectionError

    use(offline)
    yield use
    repair._vocabulary.cache_clear()


def test_a_card_too_long_is_refused_with_both_figures(triago, model):
    triago("config", "set", "model.context_length", "4000")
    card = triago.card("Long", "--body", "word " * 8000)
    err = triago("decompose", card, status=1).err
    assert re.search(r"about 10,\d{3} tokens, and the model's context holds 4,000", err)
    assert model.requests == []
    assert "4,000" in triago("show", card).out


def test_a_known_models_context_is_looked_up(triago, model):
    card = triago.card("Long", "--body", "word " * 200_000)
    assert "128,000" in triago("decompose", card, "--model", "openai:gpt-4o", status=1).err


def test_a_download_that_hangs_does_not_stop_the_call(triago, model, vocabulary):
    never = threading.Event()
    vocabulary(lambda _: never.wait(60))
    triago("config", "set", "model.context_length", "8000")
    triago("decompose", triago.card("Long", "--body", "word " * 3000))
    never.set()
    assert model.requests[0]["max_completion_tokens"] < 8000 - 3750


def test_tiktoken_counts_when_its_vocabulary_is_there(vocabulary):
    ranks = {bytes([byte]): byte for byte in range(256)}
    specials = {"<|endoftext|>": 256}
    vocabulary(lambda name: tiktoken.Encoding(name, pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens=specials))
    assert repair.count_tokens("<|endoftext|>" * 1000) == 13_000


def test_optional_context_is_dropped_first_and_said_so(triago, model, home):
    for number in range(40):
        folder = home / f"profiles/writer/skills/skill-{number}"
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: {'wordy ' * 100}\n---\n")
    triago("config", "set", "model.context_length", "3000")
    model.says({"description": "Writes."})
    assert "descriptions were left out" in triago("profile", "describe", "writer", "--auto", "--overwrite").err
    assert "skill-39" in model.last_turn
    assert "wordy" not in model.last_turn


def test_a_server_that_silently_cut_the_prompt_gives_no_plan(triago, model):
    model.says(said(PLAN, prompt_tokens=2051))
    card = triago.card("Long", "--body", "word " * 6000)
    assert "read only 2,051" in triago("decompose", card, status=1).err
    assert triago.status(card) == "triage"
