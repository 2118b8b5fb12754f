"""A message that did not get through, and when to try it again."""

from orchestrator.errors import TriagoError
from orchestrator.store.subscriptions import Message

_FIRST_WAIT_SECONDS = 2
_LONGEST_WAIT_SECONDS = 900
_LONGEST_RETRY_AFTER_SECONDS = 6 * 3600
_KEPT_SECONDS = 7 * 24 * 3600
# These may be about the message itself, which would hold up all that come after it.
_REFUSALS = (400, 413, 422)
_MOST_REFUSALS = 10


class NotSent(TriagoError):
    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after

    def next_try(self, message: Message, now: int) -> int | None:
        """None means giving up."""
        is_refused = self.status in _REFUSALS and message.attempts + 1 >= _MOST_REFUSALS
        if is_refused or now - message.created_at > _KEPT_SECONDS:
            return None
        wait = min(_FIRST_WAIT_SECONDS << min(message.attempts, 20), _LONGEST_WAIT_SECONDS)
        # `now` was rounded down.
        return now + int(max(wait, min(self.retry_after + 1, _LONGEST_RETRY_AFTER_SECONDS)))
