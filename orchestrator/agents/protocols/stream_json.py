"""Claude Code's streamed input. It takes a message at any time, and its model sees that after the current tool call."""

from dataclasses import replace

from orchestrator.agents.protocols.conversation import Agent, Conversation, Message, Pipes, log_line
from orchestrator.agents.reading import Record, text_at

# With the second flag, it prints each message again as that enters the model's context.
_FLAGS = ("--input-format", "stream-json", "--replay-user-messages")


class _Streamed(Conversation):
    can_steer = True

    def __init__(self, agent: Agent) -> None:
        self._command = replace(agent.command, argv=[*agent.command.argv, *_FLAGS])
        self._pipes: Pipes | None = None
        self._is_in_turn = self._has_replayed = False
        self._queued: dict[str, Message] = {}

    async def turn(self, message: Message) -> bool:
        pipes = self._pipes = self._pipes or await Pipes.start(self._command)
        self._is_in_turn = True
        try:
            await self.steer(message)
            while (record := await pipes.receive()) is not None:
                await self._take(pipes, record)
                # A message that came during the model's last words makes it go on.
                goes_on = self._queued and self._has_replayed
                if record.get("type") == "result" and (record.get("is_error") or not goes_on):
                    return not record.get("is_error")
            return False
        finally:
            self._is_in_turn = False

    async def steer(self, message: Message) -> bool:
        if not (self._pipes and self._is_in_turn):
            return False
        self._queued[message.id] = message
        said = {"role": "user", "content": message.text}
        await self._pipes.send({"type": "user", "uuid": message.id, "message": said})
        return True

    async def end(self) -> int:
        assert self._pipes
        await self._pipes.close()
        while (record := await self._pipes.receive()) is not None:
            await self._take(self._pipes, record)
        return await self._pipes.status()

    async def _take(self, pipes: Pipes, record: Record) -> None:
        if message := self._queued.pop(text_at(record, "uuid"), None):
            self._has_replayed = True
            await message.on_shown()
        elif record.get("type") != "command_lifecycle":
            log_line(pipes.line)


def begin(agent: Agent) -> Conversation:
    return _Streamed(agent)
