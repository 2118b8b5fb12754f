"""The child process that holds the embedded model. See embedded.py for the other end."""

import json
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, cast

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class _Generation(Extension):
    """`{% generation %}` marks the model's own words for training, and changes nothing in a prompt."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """Lays messages out as the text that the model was trained on.

    It renders as Hugging Face's `transformers` does, which is too large to depend on for this.
    """

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.source = _source(folder, settings)
        marks = {name: mark for name, mark in settings.items() if name.endswith("_token")}
        self._marks = {name: mark["content"] if isinstance(mark, dict) else mark or "" for name, mark in marks.items()}
        self._environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        # One moment for the whole process, so that the start of every prompt stays the same, and stays cached.
        self._environment.globals["strftime_now"] = datetime.now().astimezone().strftime

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The prompt for the next reply. Empty if the template cannot be rendered, or refuses these messages."""
        try:
            # The grammar allows only JSON, so a model that can reason aloud is told not to.
            return self._environment.from_string(self.source).render(
                self._marks, messages=messages, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError:
            return ""


def _source(folder: Path, settings: dict[str, Any]) -> str:
    """A file of its own wins over the tokenizer's settings, which hold one template or a list of named ones."""
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8")
    if (file := folder / "chat_template.json").exists():
        settings = json.loads(file.read_bytes())
    template = settings.get("chat_template") or ""
    if isinstance(template, list):
        return next((str(one["template"]) for one in template if one["name"] == "default"), "")
    return str(template)


Emit = Callable[..., None]

# The same spacing as in the worked examples. If white space were free, a small model could indent without end.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ROLES = ("system", "user", "assistant", "user")
_MIN_REPLY_TOKENS = 256
_WORTH_KEEPING = 64
# On Arm, the runtime reads four times faster when the new tokens are a multiple of this.
_BATCH = 4
# On a CPU the runtime never evicts from its prefix cache, which takes about 0.25 MB a token.
_MAX_CACHED_TOKENS = 9000
# A Unicode noncharacter, which no real text holds.
_SPLITTER = "\ufffe"


class _Model:
    def __init__(self, folder: Path, scratch: Path) -> None:
        from mistralrs import ModelDType, Runner, Which

        # A card may contain a control token such as <|im_end|>, which must be read as plain text. Putting _SPLITTER
        # inside it stops the tokenizer from matching it. The normaliser added here then removes _SPLITTER again.
        tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        controls = [token["content"] for token in tokenizer["added_tokens"] if token["special"]]
        self._control = re.compile("|".join(map(re.escape, controls)) or "(?!)")
        steps = [{"type": "Replace", "pattern": {"String": _SPLITTER}, "content": ""}, tokenizer["normalizer"]]
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": [step for step in steps if step]}
        (scratch / "tokenizer.json").write_text(json.dumps(tokenizer))
        self._template = ChatTemplate(folder)
        # If we can apply the chat template ourselves, the runtime gets a template that passes our text through.
        can_render = self._template.render([{"role": role, "content": "."} for role in _ROLES])
        source = "{{ messages[0]['content'] }}" if can_render else self._template.source
        (scratch / "template.jinja").write_text(source, encoding="utf-8")
        template = str(scratch / "template.jinja") if source else None
        # On a CPU, 8-bit weights with 32-bit arithmetic are fastest.
        which: Any = Which.Plain(str(folder), tokenizer_json=str(scratch / "tokenizer.json"), dtype=ModelDType.F32)
        self._runner = Runner(which=which, in_situ_quant="Q8_0", token_source="none", jinja_explicit=template)
        self._cached: list[list[int]] = []
        self._recent: deque[list[int]] = deque(maxlen=8)

    def answer(self, request: dict[str, Any], emit: Emit) -> None:
        from mistralrs import ChatCompletionRequest

        messages = [
            message | {"content": self._escape_control_tokens(message["content"])} for message in request["messages"]
        ]
        # The chat template adds a few tokens to each turn.
        needed = sum(len(self._tokens(message["content"])) + 6 for message in messages)
        room = (request["window"] or sys.maxsize) - needed
        if room < _MIN_REPLY_TOKENS:
            emit(too_long=needed)
            return
        prompt = self._template.render(messages)
        tokens = self._tokens(prompt)
        emit(status=f"the model is reading {len(tokens) - self._known(tokens)} tokens")
        self._keep_stable_part(
            tokens, self._tokens(self._template.render([*messages[:-1], messages[-1] | {"content": ""}]))
        )
        # Send whole batches only. The grammar forces the remaining tokens, so the model still sees the whole prompt.
        end = self._whole_batches(tokens, len(tokens)) or len(tokens)
        stream = self._runner.send_chat_completion_request(
            ChatCompletionRequest(
                model="default",
                messages=prompt.removesuffix(self._text(tokens[end:])) or messages,
                max_tokens=min(request["max_tokens"], room),
                temperature=request["temperature"],
                grammar_type="lark",
                grammar=_grammar(tokens[end:], request["schema"]),
                stream=True,
            )
        )
        text, is_whole = _reply_in(cast(Iterable[Any], stream), emit)
        # Dropping the stream cancels the sequence. One that ran to its end would stay in the runtime's cache.
        del stream
        if not is_whole:
            self._cached.append(tokens + self._tokens(text))
        emit(
            text=text,
            truncated=not is_whole,
            input=len(tokens) or needed,
            output=len(self._tokens(text)),
            needs_restart=sum(map(len, self._cached)) > _MAX_CACHED_TOKENS,
        )

    def _keep_stable_part(self, tokens: list[int], without_question: list[int]) -> None:
        """Put the start of the prompt in the runtime's cache, for later prompts to reuse.

        That is the text before the question, or the start shared with a recent prompt if that is longer.
        """
        from mistralrs import CompletionRequest

        stable = max(_shared_length(tokens, other) for other in [without_question, *self._recent])
        self._recent.append(tokens)
        end = self._whole_batches(tokens, min(stable, len(tokens) - 2 * _BATCH))
        if end - self._known(tokens) >= _WORTH_KEEPING:
            prefix = self._text(tokens[:end])
            self._runner.send_completion_request(CompletionRequest(prompt=prefix, model="default", max_tokens=1))
            self._cached.append(tokens[:end])

    def _known(self, tokens: list[int]) -> int:
        return max((_shared_length(tokens, cached) for cached in self._cached), default=0)

    def _whole_batches(self, tokens: list[int], most: int) -> int:
        """The longest prefix, up to `most` tokens, whose uncached tokens fill whole batches."""
        return max(0, most - (most - self._known(tokens)) % _BATCH)

    def _tokens(self, text: str) -> list[int]:
        return self._runner.tokenize_text(text, False, None)

    def _text(self, tokens: list[int]) -> str:
        return self._runner.detokenize_text(tokens, False)

    def _escape_control_tokens(self, text: str) -> str:
        return self._control.sub(lambda match: match[0][0] + _SPLITTER + match[0][1:], text)


def _grammar(lead: list[int], schema: dict[str, Any]) -> str:
    """A grammar for the forced `lead` tokens, the JSON reply, and filler.

    The filler keeps the sequence going until we cancel it, so that the runtime does not cache it.
    """
    forced = " ".join(f"<[{token}]>" for token in lead)
    return f"start: {forced} reply /( [a-z]){{200}}/\nreply: %json {json.dumps(schema | {'x-guidance': _SPACING})}"


def _reply_in(stream: Iterable[Any], emit: Emit) -> tuple[str, bool]:
    """Returns the reply, and whether it is complete."""
    written = reply = ""
    for count, chunk in enumerate(stream, 1):
        written += chunk.choices[0].delta.content or ""
        emit(status=f"the model is writing, {count} tokens so far")
        reply = written[written.find("{") :] if "{" in written else ""
        with suppress(ValueError):
            return reply[: json.JSONDecoder().raw_decode(reply)[1]], True
    return reply, False


def _shared_length(one: list[int], other: list[int]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _serve(folder: Path, scratch: Path) -> None:
    # The runtime logs to standard output, so the protocol takes a private copy of it.
    protocol = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def emit(**message: object) -> None:
        print(json.dumps(message), file=protocol)

    # Idle threads otherwise spin for long, which doubles the work whenever another program wants a core.
    os.environ.setdefault("CANDLE_BARRIER_POOL_SPIN_LIMIT", "300")
    model = _Model(folder, scratch)
    emit(ready=True)
    for line in sys.stdin:
        model.answer(json.loads(line), emit)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), Path(sys.argv[2]))
