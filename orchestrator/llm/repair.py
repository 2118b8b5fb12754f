"""Fits a prompt into a model's context, and asks until the reply passes the schema, at most three times.

Presentation is forgiven: reasoning before the JSON, or a code fence around it, costs no extra request.

instructor builds the strict schema, checks each reply, and asks again with the fault. It sends through our own
function, so every API looks like OpenAI's to it. It is given no `context=`, because it would then render the card as a
template.
"""

import json
import logging
import re
import sys
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Generic
from urllib.parse import urlsplit

import instructor
from instructor.core import Hooks, InstructorRetryException, ResponseParsingError
from openai.types.chat import ChatCompletion
from pydantic import ValidationError

from orchestrator.domain.problem import ModelError
from orchestrator.limits import storable
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.retry import RetryingSender
from orchestrator.llm.transport import Answer, Failure, Message, Progress, lower_limit, reply_limits, too_long
from orchestrator.secrecy.gate import BadPlaceholder
from prompts.model import Prompt, ReplyT, faults_in
from prompts.render import render

if TYPE_CHECKING:
    import tiktoken

# A prompt below this size fits every hosted model, so the slow look-up of the context's size is skipped.
_SHORT_BYTES = 16_000
_REPLY_TOKENS = 1024
_CACHED_LOAD_SECONDS = 1.0
# tiktoken takes quadratic time on a long run without spaces.
_CHUNK_CHARACTERS = 4000

MAX_REPAIRS = 2
# We report failures ourselves.
logging.getLogger("instructor").addHandler(logging.NullHandler())
# instructor imports httpx at its first use, and httpx then loads its own command line, with click and rich. That takes
# five times as long as httpx itself. It is an optional part, so httpx does without it when told that it is missing.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

_REASONING_OPENS = re.compile(r"\s*<(think|thinking|thought|reasoning)>", re.IGNORECASE)
_REASONING_ENDS = re.compile(r"</(think|thinking|thought|reasoning)>", re.IGNORECASE)
_OBJECT_OPENS = re.compile(r'\{\s*"')
_MAX_FALSE_STARTS = 200

_OLLAMA_PORT = 11434
# Ollama's default, assumed for a self-hosted server whose context is not known.
_SMALL_CONTEXT = 4096
# A cut prompt is at least this long. Some servers report less, because they leave out what they had cached.
_SHORTEST_CUT = 1024


def ask(sender: RetryingSender, prompt: Prompt, schema: type[ReplyT]) -> ReplyT:
    endpoint = sender.endpoint
    window = (
        endpoint.settings.context_length or sender.transport.context_window() or _published_window(endpoint, prompt)
    )
    prompt = _fit(prompt, window, sender.progress)
    sender.transport.prepare(sender.progress)
    sender.placeholders.begin(_text_of(prompt))
    conversation = Conversation(endpoint, prompt, window)
    try:
        return Repair(sender, conversation, schema, _reply_limits(endpoint, prompt, window)).run()
    except Failure as failure:
        # A server may show how little its context holds only by refusing a request, or by cutting one.
        if failure.kind != "too_long" or not prompt.leaner:
            raise
    sender.progress.notice(f"To fit the model's context, {prompt.leaner.left_out} were left out.")
    return ask(sender, prompt.leaner, schema)


def _reply_limits(endpoint: Endpoint, prompt: Prompt, window: int | None) -> list[int | None]:
    if endpoint.settings.max_tokens:
        return [endpoint.settings.max_tokens]
    if endpoint.api == "embedded":
        return [1024, 1536]
    # A self-hosted server refuses a limit that exceeds its context. Given no limit, it uses the room that is left.
    # An agent knows its own model's limit.
    if endpoint.self_hosted or endpoint.api == "agent":
        return [None]
    limits = reply_limits(endpoint.model)
    if window and len((text := _text_of(prompt)).encode()) + limits[-1] > window:
        return [min(limit, window - count_tokens(text)) for limit in limits]
    return [*limits]


def _published_window(endpoint: Endpoint, prompt: Prompt) -> int | None:
    # A self-hosted server may run a well-known model with a different context size from the published one.
    if endpoint.self_hosted or len(_text_of(prompt).encode()) < _SHORT_BYTES:
        return None
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), endpoint.model.rpartition("/")[2]).model.context_window
    except LookupError:
        return None


def _text_of(prompt: Prompt) -> str:
    return "\n".join([prompt.instructions, *(f"{e.request}\n{e.reply}" for e in prompt.examples), prompt.request])


def _fit(prompt: Prompt, window: int | None, progress: Progress) -> Prompt:
    if window is None:
        return prompt
    reserve = min(_REPLY_TOKENS, window // 4)
    for candidate in _from_fullest(prompt):
        text = _text_of(candidate)
        # A token is at least a byte, so a short prompt needs no tokenizer.
        if len(text.encode()) + reserve <= window or (tokens := count_tokens(text)) + reserve <= window:
            if candidate.left_out:
                progress.notice(f"To fit the model's context, {candidate.left_out} were left out.")
            return candidate
    raise too_long(tokens, window)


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


class BadReply(ModelError):
    """Every try gave a reply that could not be used."""


class Conversation:
    """The messages of one question and its repairs, arranged so that the model always sees the whole card.

    Ollama fits a long conversation into its context without an error. It drops whole messages, oldest first, and keeps
    only the system's and the last. If that is not enough, it cuts what is left. So on any server that may be Ollama, a
    repair is one message that holds the card, and the count of tokens that the server read is checked.
    """

    def __init__(self, endpoint: Endpoint, prompt: Prompt, window: int | None) -> None:
        self._prompt, self.shared_start = prompt, prompt.shared_start
        self._is_self_hosted = endpoint.self_hosted and endpoint.api != "embedded"
        self._is_ollama = endpoint.provider == "ollama" or urlsplit(endpoint.base_url).port == _OLLAMA_PORT
        # An agent's program takes a single message.
        self._repairs_in_one_message = self._is_self_hosted or endpoint.api == "agent"
        self._window = window or (_SMALL_CONTEXT if self._is_self_hosted else None)
        self._opening_tokens: int | None = None
        self.fault = ""
        self._was_truncated = False
        # The last reply, if it was whole enough to show to the model.
        self.reply = ""

    @property
    def opening(self) -> list[Message]:
        turns = [("system", self._prompt.instructions)]
        for example in self._prompt.examples:
            turns += [("user", example.request), ("assistant", example.reply)]
        return [{"role": role, "content": content} for role, content in [*turns, ("user", self._prompt.request)]]

    def next_messages(self, so_far: list[Message]) -> list[Message]:
        """What to send. `so_far` is the opening, and then each reply that failed its checks, with its fault."""
        if not self.fault or (self.reply and not self._repairs_in_one_message):
            return so_far
        additions = [render("ask_again.md", fault=self.fault, truncated=self._was_truncated)]
        if self.reply and self._has_room_for_reply():
            additions.insert(0, render("last_reply.md", reply=self.reply))
        # They join the last message, also because some chat templates refuse two user messages in a row.
        *earlier, last = self.opening if self._repairs_in_one_message else so_far
        return [*earlier, last | {"content": "\n\n".join([last["content"], *additions])}]

    def note_answer(self, sent: list[Message], answer: Answer) -> None:
        """Raises if the server seems to have cut what was sent."""
        read, tokens = answer.usage.input_tokens, _estimated(sent)
        if read and self._was_cut(read, tokens):
            raise Failure(
                "too_long",
                f"the server read only {read:,} tokens of the request, so the model did not see the whole card. "
                "Raise the server's context (in Ollama, OLLAMA_CONTEXT_LENGTH)",
            )
        if not self.fault:
            self._opening_tokens = read
        self.reply, self._was_truncated = "", answer.truncated

    def _has_room_for_reply(self) -> bool:
        """Whether the context holds the last reply and the next. Code and JSON take more tokens than the estimate."""
        opening = max(self._opening_tokens or 0, _estimated(self.opening))
        return self._window is None or opening + 3 * estimate(self.reply + self.fault) <= self._window

    def _was_cut(self, read: int, sent: int) -> bool:
        # A repair is the opening and more, so it cannot be as short.
        if self._is_self_hosted and self.fault and _SHORTEST_CUT <= read <= (self._opening_tokens or 0):
            return True
        # A cut prompt fills the context or half of it, and a context is usually a power of two.
        distance = min(abs(read - 2**power) for power in range(11, 19))
        if self._is_ollama or (self._is_self_hosted and self.fault):
            return distance <= 1 or (distance <= 8 and read < sent)
        return distance <= 8 and read < 0.6 * sent


def _estimated(messages: list[Message]) -> int:
    return estimate(" ".join(word for message in messages for word in message["content"].split()))


@dataclass
class Repair(Generic[ReplyT]):
    sender: RetryingSender
    conversation: Conversation
    schema: type[ReplyT]
    # The token limits to try in turn when a reply is cut off.
    reply_limits: list[int | None]
    # The model's own text of each reply, by the text that was checked, which has the secrets put back.
    _as_written: dict[str, str] = field(default_factory=dict)
    # A request that is to be sent again unchanged, because nothing was wrong with it.
    _to_repeat: list[Message] | None = None

    def run(self) -> ReplyT:
        hooks = Hooks()
        hooks.on("parse:error", lambda error, **_: self._reject("invalid", _explained(error)))
        create = instructor.patch(create=self._send, mode=instructor.Mode.JSON_SCHEMA)
        try:
            reply: ReplyT = create(
                response_model=self.schema, messages=self.conversation.opening, max_retries=MAX_REPAIRS, hooks=hooks
            )
        except InstructorRetryException as error:
            cause = error.__cause__
            if cause is None or isinstance(cause, ValidationError | ResponseParsingError):
                last = self.conversation.fault
                raise BadReply(f"no usable reply in {MAX_REPAIRS + 1} tries. The last: {last}") from None
            raise cause from None
        return reply

    def _send(self, *, messages: list[Message], response_format: dict[str, Any], **_: object) -> ChatCompletion:
        messages = [one | {"content": self._as_written.get(one["content"], one["content"])} for one in messages]
        messages = self._to_repeat or self.conversation.next_messages(messages)
        answer = self._answer(messages, response_format["json_schema"])
        self._to_repeat = messages if answer.missed_schema else None
        if answer.missed_schema:
            raise self._ask_again("invalid", "the provider could not make the reply fit its schema")
        try:
            self.conversation.note_answer(messages, answer)
        except Failure as failure:
            self._reject(failure.kind, str(failure))
            raise
        if answer.truncated:
            self.reply_limits = self.reply_limits[1:] or self.reply_limits
            raise self._ask_again("truncated", "it was cut off (truncated) before its end")
        required = [name for name, one in self.schema.model_fields.items() if one.is_required()]
        try:
            if not (text := storable(json_in(answer.text, required))):
                raise self._ask_again("empty", "it was empty")
            restored = storable(self.sender.placeholders.restored_in_json(text))
        except (Ambiguous, BadPlaceholder) as error:
            raise self._ask_again("invalid", str(error)) from None
        self.conversation.reply = text
        self._as_written[restored] = text
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": restored}}
        # The ledger has the real usage. Without these zeros, instructor would spend a second importing anthropic.
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        return ChatCompletion.construct(choices=[choice], usage=usage)

    def _answer(self, messages: list[Message], schema: dict[str, Any]) -> Answer:
        """A provider refuses, at no cost, a token limit that is above its model's. A lower one is then tried."""
        limit, is_repair = self.reply_limits[0], bool(self.conversation.fault)
        shared = self.conversation.shared_start
        try:
            return self.sender.answer(messages, schema, max_tokens=limit, is_repair=is_repair, shared_start=shared)
        except Failure as failure:
            if self.sender.endpoint.settings.max_tokens or not (lower := lower_limit(failure, limit)):
                raise
        self.reply_limits = [lower]
        return self._answer(messages, schema)

    def _ask_again(self, outcome: str, fault: str) -> ResponseParsingError:
        self._reject(outcome, fault)
        return ResponseParsingError(fault)

    def _reject(self, outcome: str, fault: str) -> None:
        self.conversation.fault = storable(fault)
        self.sender.ledger.reject(outcome, self.conversation.fault)


def _explained(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return f"it is not JSON ({first['ctx']['error']}), and begins {str(first['input'])[:160]!r}"
    if isinstance(first["input"], dict) and "error" in first["input"]:
        return f"it reports an error: {str(first['input']['error'])[:300]}"
    return faults_in(error)


class Ambiguous(ValueError):
    """The reply can be read in more than one way."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise Ambiguous(f"the field '{name}' appears twice in one object")
    return found


# `strict=False` accepts a literal line break inside a string.
_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def json_in(reply: str, required: Collection[str]) -> str:
    """Find the one JSON object in a reply that has the required fields.

    If there is none, return the likeliest text, so that validating it gives a useful error.
    """
    text = _after_reasoning(reply).strip()
    answers: list[Any] = []
    position = false_starts = 0
    while (opening := _OBJECT_OPENS.search(text, position)) and false_starts < _MAX_FALSE_STARTS:
        try:
            found, position = _DECODER.raw_decode(text, opening.start())
        except Ambiguous:
            raise
        except (ValueError, RecursionError):
            position, false_starts = opening.end(), false_starts + 1
            continue
        if all(name in found for name in required) and found not in answers:
            answers.append(found)
        if len(answers) > 1:
            raise Ambiguous("the reply holds more than one answer: give exactly one JSON object")
    if answers:
        return json.dumps(answers[0], ensure_ascii=False)
    opening = _OBJECT_OPENS.search(text)
    return text[opening.start() :].removesuffix("```") if opening else text


def _after_reasoning(reply: str) -> str:
    if opened := _REASONING_OPENS.match(reply):
        closed = re.search(f"</{opened[1]}>", reply, re.IGNORECASE)
        return reply[closed.end() :] if closed else ""
    # Some chat templates write the opening tag themselves, so the reply has only the closing one. It counts only if
    # JSON follows, because the same tag could be quoted from the card.
    closed = _REASONING_ENDS.search(reply)
    if closed and re.match(r'\s*(```\w*\s*)?\{\s*"', reply[closed.end() :]):
        return reply[closed.end() :]
    return reply
