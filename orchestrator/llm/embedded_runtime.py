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
_READ_AT_ONCE = 128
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
        self._runner = Runner(which=which, in_situ_quant="Q8_0", token_source="none", prefix_cache_n=2)
        self._cached: list[int] = []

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
        self._cached = self._tokens(prompt + "".join(pieces))
        emit(
            text="".join(pieces),
            truncated=chunk.choices[0].finish_reason == "length",
            input=chunk.usage.prompt_tokens,
            output=chunk.usage.completion_tokens,
        )

    def _read_ahead(self, tokens: list[int], emit: Emit) -> None:
        """Fill the prefix cache piece by piece.

        That shows progress, and on Arm the runtime reads four times faster when a piece is a multiple of
        four tokens long. It changes nothing in the reply.
        """
        start = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(tokens, self._cached, strict=False))))
        while (end := start + min(_READ_AT_ONCE, (len(tokens) - start - 1) // 4 * 4)) > start:
            emit(status=f"the model is reading, {start} of {len(tokens)} tokens")
            prefix = self._runner.detokenize_text(tokens[:end], False)
            self._runner.send_completion_request(CompletionRequest(prompt=prefix, model="default", max_tokens=1))
            start = end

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
