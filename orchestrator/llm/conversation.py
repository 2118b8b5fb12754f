"""The messages of one question and its repairs, arranged so that the model always sees the whole card.

Ollama fits a long conversation into its context without an error. It drops whole messages, oldest first, and keeps
only the system's and the last. If that is not enough, it cuts what is left. So on any server that may be Ollama, a
repair is one message that holds the card, and the count of tokens that the server read is checked.
"""

from urllib.parse import urlsplit

from orchestrator.llm.budget import estimate
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.transport import Answer, Failure, Message
from prompts.model import Prompt
from prompts.render import render

_OLLAMA_PORT = 11434
# Ollama's default, assumed for a self-hosted server whose context is not known.
_SMALL_CONTEXT = 4096
# A cut prompt is at least this long. Some servers report less, because they leave out what they had cached.
_SHORTEST_CUT = 1024


class Conversation:
    def __init__(self, endpoint: Endpoint, prompt: Prompt, window: int | None) -> None:
        self._prompt = prompt
        self._is_self_hosted = endpoint.self_hosted and endpoint.api != "embedded"
        self._is_ollama = endpoint.provider == "ollama" or urlsplit(endpoint.base_url).port == _OLLAMA_PORT
        # An agent's program takes a single message.
        self._repairs_in_one_message = self._is_self_hosted or endpoint.api == "agent"
        self._window = window or (_SMALL_CONTEXT if self._is_self_hosted else None)
        self._opening_tokens: int | None = None
        self._fault = ""
        self._was_truncated = False
        # The last reply, if it was whole enough to show to the model.
        self._reply = ""

    @property
    def opening(self) -> list[Message]:
        turns = [("system", self._prompt.system)]
        for example in self._prompt.examples:
            turns += [("user", example.request), ("assistant", example.reply)]
        return [{"role": role, "content": content} for role, content in [*turns, ("user", self._prompt.request)]]

    def next_messages(self, so_far: list[Message]) -> list[Message]:
        """What to send. `so_far` is the opening, and then each reply that failed its checks, with its fault."""
        if not self._fault or (self._reply and not self._repairs_in_one_message):
            return so_far
        additions = [render("ask_again.md", fault=self._fault, truncated=self._was_truncated)]
        if self._reply and self._has_room_for_reply():
            additions.insert(0, render("last_reply.md", reply=self._reply))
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
        if not self._fault:
            self._opening_tokens = read
        self._reply, self._was_truncated = "", answer.truncated

    def note_reply(self, text: str) -> None:
        self._reply = text

    def note_fault(self, fault: str) -> None:
        self._fault = fault

    def _has_room_for_reply(self) -> bool:
        """Whether the context holds the last reply and the next. Code and JSON take more tokens than the estimate."""
        opening = max(self._opening_tokens or 0, _estimated(self.opening))
        return self._window is None or opening + 3 * estimate(self._reply + self._fault) <= self._window

    def _was_cut(self, read: int, sent: int) -> bool:
        # A repair is the opening and more, so it cannot be as short.
        if self._is_self_hosted and self._fault and _SHORTEST_CUT <= read <= (self._opening_tokens or 0):
            return True
        # A cut prompt fills the context or half of it, and a context is usually a power of two.
        distance = min(abs(read - 2**power) for power in range(11, 19))
        if self._is_ollama or (self._is_self_hosted and self._fault):
            return distance <= 1 or (distance <= 8 and read < sent)
        return distance <= 8 and read < 0.6 * sent


def _estimated(messages: list[Message]) -> int:
    return estimate(" ".join(word for message in messages for word in message["content"].split()))
