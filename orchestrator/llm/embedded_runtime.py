"""The child process that holds the embedded model. See embedded.py for the other end."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

from jinja2 import TemplateError
from jinja2.sandbox import SandboxedEnvironment
from mistralrs import ChatCompletionRequest, CompletionRequest, ModelDType, Runner, Which

Emit = Callable[..., None]

# The spacing of the examples. Free white space lets a small model indent without end.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_LEAST_REPLY_TOKENS = 256
_WORTH_READING_AHEAD = 64
# On a CPU the runtime never evicts from its prefix cache, which takes about 0.25 MB a token.
_MOST_CACHED_TOKENS = 9000
# A Unicode noncharacter, which no real text holds.
_SPLITTER = "\ufffe"


class _Model:
    def __init__(self, folder: Path, scratch: Path) -> None:
        # A card may spell a control token such as <|im_end|>. A splitter inside it stops the tokenizer from
        # matching it, and is then removed by the tokenizer's normaliser, so the model reads the same text.
        tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        controls = [token["content"] for token in tokenizer["added_tokens"] if token["special"]]
        self._control = re.compile("|".join(map(re.escape, controls)) or "(?!)")
        steps = [{"type": "Replace", "pattern": {"String": _SPLITTER}, "content": ""}, tokenizer["normalizer"]]
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": [step for step in steps if step]}
        (scratch / "tokenizer.json").write_text(json.dumps(tokenizer))
        self._chat_template = json.loads((folder / "tokenizer_config.json").read_bytes()).get("chat_template")
        # On a CPU, 8-bit weights with 32-bit arithmetic are fastest.
        which: Any = Which.Plain(str(folder), tokenizer_json=str(scratch / "tokenizer.json"), dtype=ModelDType.F32)
        self._runner = Runner(which=which, in_situ_quant="Q8_0", token_source="none")
        self._cached: list[list[int]] = []

    def answer(self, request: dict[str, Any], emit: Emit) -> None:
        messages = [message | {"content": self._as_text(message["content"])} for message in request["messages"]]
        # The chat template adds a few tokens to each turn.
        needed = sum(len(self._tokens(message["content"])) + 6 for message in messages)
        room = (request["window"] or sys.maxsize) - needed
        if room < _LEAST_REPLY_TOKENS:
            emit(too_long=needed)
            return
        prompt = self._templated(messages)
        self._read_ahead(self._tokens(prompt), emit)
        stream = self._runner.send_chat_completion_request(
            ChatCompletionRequest(
                model="default",
                messages=messages,
                max_tokens=min(request["max_tokens"], room),
                temperature=request["temperature"],
                grammar_type="json_schema",
                grammar=json.dumps(request["schema"] | {"x-guidance": _SPACING}),
                stream=True,
            )
        )
        pieces = []
        for chunk in cast(Iterable[Any], stream):
            pieces.append(chunk.choices[0].delta.content or "")
            emit(status=f"the model is writing, {len(pieces)} tokens so far")
        self._cached.append(self._tokens((prompt or json.dumps(messages)) + "".join(pieces)))
        emit(
            text="".join(pieces),
            truncated=chunk.choices[0].finish_reason == "length",
            input=chunk.usage.prompt_tokens,
            output=chunk.usage.completion_tokens,
            needs_restart=sum(map(len, self._cached)) > _MOST_CACHED_TOKENS,
        )

    def _read_ahead(self, tokens: list[int], emit: Emit) -> None:
        """Put most of the prompt in the prefix cache first, which changes nothing in the reply.

        On Arm, the runtime reads four times faster when the new tokens are a multiple of four.
        """
        start = max((_shared_length(tokens, cached) for cached in self._cached), default=0)
        end = start + (len(tokens) - start - 1) // 4 * 4
        emit(status=f"the model is reading {len(tokens) - start} tokens")
        if end - start >= _WORTH_READING_AHEAD:
            prefix = self._runner.detokenize_text(tokens[:end], False)
            self._runner.send_completion_request(CompletionRequest(prompt=prefix, model="default", max_tokens=1))
            self._cached.append(tokens[:end])

    def _templated(self, messages: list[dict[str, str]]) -> str:
        """The prompt as the runtime will lay it out, or nothing if its template is beyond us."""
        template = self._chat_template if isinstance(self._chat_template, str) else ""
        try:
            environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
            return environment.from_string(template).render(messages=messages, add_generation_prompt=True)
        except TemplateError:
            return ""

    def _tokens(self, text: str) -> list[int]:
        return self._runner.tokenize_text(text, False, None)

    def _as_text(self, text: str) -> str:
        return self._control.sub(lambda match: match[0][0] + _SPLITTER + match[0][1:], text)


def _shared_length(one: list[int], other: list[int]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _serve(folder: Path, scratch: Path) -> None:
    # The runtime logs to standard output, so the protocol takes a private copy of it.
    protocol = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def emit(**message: object) -> None:
        print(json.dumps(message), file=protocol)

    model = _Model(folder, scratch)
    emit(ready=True)
    for line in sys.stdin:
        model.answer(json.loads(line), emit)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), Path(sys.argv[2]))
