"""Fits a prompt into a model's context by dropping its optional parts, or refuses it as too long."""

import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from orchestrator.llm.transport import Failure, Progress
from prompts.model import Prompt

if TYPE_CHECKING:
    import tiktoken

# A prompt below this size fits every hosted model, so the slow look-up of the context's size is skipped.
_SHORT_BYTES = 16_000
_REPLY_TOKENS = 1024
_CACHED_LOAD_SECONDS = 1.0
# tiktoken takes quadratic time on a long run without spaces.
_CHUNK_CHARACTERS = 4000


def text_of(prompt: Prompt) -> str:
    return "\n".join([prompt.system, *(f"{e.request}\n{e.reply}" for e in prompt.examples), prompt.request])


def published_window(model: str, prompt: Prompt) -> int | None:
    if len(text_of(prompt).encode()) < _SHORT_BYTES:
        return None
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model.rpartition("/")[2]).model.context_window
    except LookupError:
        return None


def fit(prompt: Prompt, window: int | None, progress: Progress) -> Prompt:
    if window is None:
        return prompt
    reserve = min(_REPLY_TOKENS, window // 4)
    for candidate in _from_fullest(prompt):
        text = text_of(candidate)
        # A token is at least a byte, so a short prompt needs no tokenizer.
        if len(text.encode()) + reserve <= window or (tokens := count_tokens(text)) + reserve <= window:
            if candidate.left_out:
                progress.notice(f"To fit the model's context, {candidate.left_out} were left out.")
            return candidate
    raise too_long(tokens, window)


def too_long(tokens: int, window: int) -> Failure:
    return Failure(
        "too_long",
        f"the request takes about {tokens:,} tokens, and the model's context holds {window:,}, reply included. "
        "Shorten the card, or use a model with a larger context",
    )


def _from_fullest(prompt: Prompt) -> Iterator[Prompt]:
    yield prompt
    if prompt.examples:
        yield replace(prompt, examples=(), left_out="the worked examples")
    if prompt.leaner:
        yield from _from_fullest(prompt.leaner)


def count_tokens(text: str) -> int:
    vocabulary = _vocabulary()
    chunks = (text[start : start + _CHUNK_CHARACTERS] for start in range(0, len(text), _CHUNK_CHARACTERS))
    if not vocabulary.done() or vocabulary.exception():
        return sum(map(estimate, chunks))
    return sum(len(vocabulary.result().encode_ordinary(chunk)) for chunk in chunks)


def estimate(text: str) -> int:
    """About four characters to a token in ASCII, and three bytes in other scripts."""
    in_ascii = len(text.encode("ascii", "ignore"))
    return round(in_ascii / 4 + (len(text.encode()) - in_ascii) / 3)


@cache
def _vocabulary() -> "Future[tiktoken.Encoding]":
    """Start loading tiktoken's vocabulary, and wait only as long as a load from disk takes.

    If it has to be downloaded, that continues in the background, and token counts are estimated meanwhile.
    """
    import tiktoken

    loaded: Future[tiktoken.Encoding] = Future()

    def load() -> None:
        try:
            loaded.set_result(tiktoken.get_encoding("o200k_base"))
        except Exception as error:
            loaded.set_exception(error)

    thread = threading.Thread(target=load, daemon=True)
    thread.start()
    thread.join(_CACHED_LOAD_SECONDS)
    return loaded


def reply_limits(model: str) -> list[int]:
    """The token limits to try in turn. Claude thinks inside the limit, and since version 4 allows a higher one."""
    return [32_000, 64_000] if re.search(r"(^|/)claude-[a-z]", model) else [8192, 16384]
