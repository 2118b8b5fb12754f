"""A message from a chat, and the reply to it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ChatMessage:
    text: str
    # Where it came from. With a platform and a chat, a card that it creates is subscribed to.
    platform: str | None = None
    chat_id: str | None = None
    thread_id: str | None = None
    user_id: str | None = None
    # Whether the chat reads Markdown. The reply is then a code block.
    markdown: bool = False


@dataclass(frozen=True)
class Reply:
    ok: bool
    text: str
    truncated: bool = False
