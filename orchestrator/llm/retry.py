"""Sends a request until the server answers: in its turn, again when the server is busy, and in simpler formats."""

import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

from orchestrator.limits import storable
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.transport import Answer, Failure, Format, Message, Progress, Request, Transport
from orchestrator.secrecy.gate import Placeholders
from prompts.render import render

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30
# A server that cannot be reached at all is unlikely to be back soon, so it gets only a few tries.
_CONNECTION_TRIES = 3
_QUEUED_POLL_SECONDS = 0.5

_FALLBACK_SECONDS = 24 * 3600
_KEEP_ALIVE_SECONDS = 20


@dataclass(eq=False)
class Turn:
    """One open request."""

    began: float
    # When the server was last seen to be busy with another request, so that this one may only then have started.
    served_from: float
    answers_meanwhile: int = 0
    had_company: bool = False


class Throttle:
    """Limits how many requests are open at once, and narrows the limit when a server makes them queue.

    A server does not say how many requests it can serve together, so that is read from when the answers come.
    """

    def __init__(self, widest: int, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.width = self.widest = widest
        self._timeout = timeout
        self._clock = clock
        self._changed = threading.Condition()
        self._open: list[Turn] = []
        # The last request that timed out had the server to itself, so queueing is not the cause.
        self.is_hung = False
        self._is_closed = False

    @contextmanager
    def turn(self, keep_alive: Callable[[], None]) -> Iterator[Turn]:
        """Wait until a request may be sent. `keep_alive` is called now and then during a long wait."""
        while not (turn := self._enter()):
            keep_alive()
        try:
            yield turn
        finally:
            with self._changed:
                self._open.remove(turn)
                self._changed.notify_all()

    def _enter(self) -> Turn | None:
        def has_room() -> bool:
            return self._is_closed or len(self._open) < self.width

        with self._changed:
            if not self._changed.wait_for(has_room, _KEEP_ALIVE_SECONDS):
                return None
            if self._is_closed:
                raise Failure("error", "the command was interrupted")
            now = self._clock()
            self._open.append(turn := Turn(now, now))
            for one in self._open:
                one.had_company |= len(self._open) > 1
            return turn

    def answered(self, turn: Turn) -> None:
        with self._changed:
            now, self.is_hung = self._clock(), False
            for other in self._open:
                # No more than this can have been ahead of it. Past that, it is hung, however well the others do.
                if other is not turn and other.answers_meanwhile < self.widest - 1:
                    other.answers_meanwhile += 1
                    other.served_from = now
            if turn.answers_meanwhile and now - turn.began > self._timeout / 2:
                self.width = min(self.width, (turn.answers_meanwhile + 1) // 2)
            elif now - turn.began < self._timeout / 4:
                self.width = min(self.width + 1, self.widest)

    def may_be_queued(self, turn: Turn) -> bool:
        """Whether an older request is still open, and the server has had less than a whole timeout to answer it."""
        with self._changed:
            return self._open[0] is not turn and self._clock() - turn.served_from < self._timeout

    def timed_out(self, turn: Turn) -> bool:
        """Note a timeout. Returns whether to send the request again, because it may do better alone.

        A server that shares one processor among its requests can be too slow for all of them together.
        """
        with self._changed:
            if not turn.had_company:
                self.is_hung, self.width = True, self.widest
            elif not self.is_hung:
                self.width = max(1, self.width // 2) if turn.answers_meanwhile else 1
            return not self.is_hung

    def close(self) -> None:
        """Refuse the requests that still wait, so that an interrupted command spends nothing more."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


@dataclass
class RetryingSender:
    """Sends one card's requests. One deadline covers them all, and starts with the first.

    Time spent queued behind other cards' requests does not count against it.
    """

    endpoint: Endpoint
    transport: Transport
    throttle: Throttle
    ledger: Ledger
    placeholders: Placeholders
    progress: Progress
    # A copy of the card's repository, for a transport that can read.
    repository: Path | None = None

    def __post_init__(self) -> None:
        self._deadline = 0.0
        self._was_crowded_out = False
        self._waited = 0.0

    def answer(
        self,
        messages: list[Message],
        schema: dict[str, Any],
        *,
        max_tokens: int | None,
        is_repair: bool,
        shared_start: str,
    ) -> Answer:
        """Every request to a model starts here, so this is where its secrets give way to placeholders."""
        # The scanner compiles its rules on its first use, which takes seconds.
        self.progress.update("looking for secrets in the request")
        messages, schema = self._without_secrets(messages), self.placeholders.hidden_in_json(schema)
        if shared_start and self.placeholders.are_in_use:
            (shared_start,) = self.placeholders.hidden([shared_start])
        self._deadline = self._deadline or time.monotonic() + self.endpoint.timeout
        retries = unreachable = 0
        formats = self._formats_for(schema["name"])
        first = formats[0]
        while True:
            if self._deadline <= time.monotonic():
                raise self._out_of_time("no usable reply came")
            self.progress.update(f"asking {self.endpoint.label}{' again' if is_repair else ''}")
            sent = self._with_schema_in_words(messages, schema["schema"], formats[0])
            request = Request(sent, schema["name"], schema["schema"], formats[0], max_tokens, lambda: 0, is_repair)
            request = replace(request, shared_start=shared_start)
            # A repair gets no tools, so a model that spent all its turns on reading has to answer.
            if self.repository and not is_repair:
                request = replace(request, repository=self.repository, note_tool_calls=self.ledger.note_tool_calls)
            try:
                answer = self._send_in_turn(request)
            except Failure as failure:
                if failure.kind == "unreachable":
                    unreachable += 1
                if failure.kind == "timeout":
                    raise self._out_of_time(str(failure)) from None
                if failure.kind == "format_refused" and len(formats) > 1:
                    del formats[0]
                elif failure.kind == "busy" or (failure.kind == "unreachable" and unreachable < _CONNECTION_TRIES):
                    self._wait(failure, retries)
                    retries += 1
                else:
                    raise
            else:
                if formats[0] != first:
                    self._remember_format(schema["name"], formats[0])
                return answer

    def _formats_for(self, schema_name: str) -> list[Format]:
        formats = list(self.transport.formats)
        known = self.ledger.store.calls.fallback(self.endpoint.address, self.endpoint.model, schema_name)
        return list(dropwhile(lambda one: one != known, formats)) or formats

    def _with_schema_in_words(self, messages: list[Message], schema: dict[str, Any], format_: Format) -> list[Message]:
        """A model that is not held to the schema has to read it, unless its context may have no room for that."""
        endpoint = self.endpoint
        has_room = not endpoint.self_hosted and endpoint.api != "agent"
        if not (endpoint.ignores_schemas or (format_ != "json_schema" and has_room)):
            return messages
        system, *turns = messages
        told = render("reply_schema.md", schema=json.dumps(schema, ensure_ascii=False))
        return [system | {"content": f"{system['content']}\n\n{told}"}, *turns]

    def _without_secrets(self, messages: list[Message]) -> list[Message]:
        texts = self.placeholders.hidden([message["content"] for message in messages])
        if self.placeholders.are_in_use:
            texts[0] += f"\n\n{render('placeholders.md')}"
        return [message | {"content": text} for message, text in zip(messages, texts, strict=True)]

    def _send_in_turn(self, request: Request) -> Answer:
        """Send when the throttle allows it. A request that timed out beside others gets one more try."""
        allowed = self._deadline - time.monotonic()
        with self.throttle.turn(self.ledger.keep_alive) as turn:
            if self._was_crowded_out and self.throttle.is_hung:
                raise Failure("timeout", "no answer came")
            try:
                answer = self._send(replace(request, seconds_left=self._countdown(turn, allowed)))
            except Failure as failure:
                if failure.kind != "timeout" or not self.throttle.timed_out(turn) or self._was_crowded_out:
                    raise
            else:
                self.throttle.answered(turn)
                self._deadline += turn.served_from - turn.began
                return answer
        self._was_crowded_out = True
        self._deadline = time.monotonic() + allowed
        return self._send_in_turn(request)

    def _countdown(self, turn: Turn, allowed: float) -> Callable[[], float]:
        self._deadline = time.monotonic() + allowed

        def seconds_left() -> float:
            # A repair may have little time left, and must not lose it all behind another card's long request.
            least = _QUEUED_POLL_SECONDS if self.throttle.may_be_queued(turn) else 0
            if queued := turn.served_from - turn.began:
                self.ledger.keep_alive()
            return max(least, self._deadline + queued - time.monotonic())

        return seconds_left

    def _send(self, request: Request) -> Answer:
        self.ledger.begin(self.endpoint, request.messages)
        started = time.monotonic()
        try:
            answer = self.transport.send(request, self.progress)
        except Failure as failure:
            self.ledger.end(failure.kind, failure.usage, time.monotonic() - started, reply=None, error=str(failure))
            raise
        text = storable(self.endpoint.redact(answer.text))
        self.ledger.end("ok", answer.usage, time.monotonic() - started, reply=text)
        return replace(answer, text=text)

    def _wait(self, failure: Failure, retries: int) -> None:
        # The random factor keeps cards that are planned together from all retrying at the same moment.
        backoff = min(_FIRST_WAIT_SECONDS * 2**retries, _LONGEST_WAIT_SECONDS) * random.uniform(0.75, 1)
        seconds = max(backoff, failure.retry_after)
        self._waited += seconds
        is_late = time.monotonic() + seconds >= self._deadline
        if (is_impatient := self._waited >= self.endpoint.patience) or is_late:
            most = self.endpoint.patience if is_impatient else self.endpoint.timeout
            asked = f" It asks for a wait of {failure.retry_after:.0f} s." if failure.retry_after > 0 else ""
            limit = f"That was not over within the timeout of {most:g} s. Try again later"
            raise Failure(failure.kind, f"{failure}.{asked} {limit}", retry_after=failure.retry_after)
        self.progress.wait(seconds, str(failure))

    def _out_of_time(self, what: str) -> Failure:
        endpoint = self.endpoint
        remedy = f"Raise auxiliary.{endpoint.slot}.timeout if the model is only slow"
        return Failure("timeout", f"{what} within the timeout of {endpoint.timeout:g} s. {remedy}")

    def _remember_format(self, schema_name: str, accepted: Format) -> None:
        """A provider may refuse one schema and take the others, and may take this one tomorrow."""
        store, endpoint = self.ledger.store, self.endpoint
        with store.transaction():
            until = store.now() + _FALLBACK_SECONDS
            store.calls.remember_fallback(endpoint.address, endpoint.model, schema_name, accepted, until)
        self.progress.notice(f"{endpoint.label} refused this request's schema. For a day, it is asked without that.")
