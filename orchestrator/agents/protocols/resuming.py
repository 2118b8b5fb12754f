"""For a program that takes one message and exits. Each further turn runs it again, on the same conversation."""

import time
from dataclasses import replace

from orchestrator.agents.protocols.conversation import Agent, Conversation, Message, Pipes, log_line


class _Resuming(Conversation):
    def __init__(self, agent: Agent) -> None:
        self._agent, self._status = agent, 0
        self._conversation: str | None = None

    async def turn(self, message: Message) -> bool:
        program, command = self._agent.program, self._agent.command
        if self._conversation:
            command = replace(
                command, argv=program.invocation(replace(self._agent.job, resume=self._conversation)).argv
            )
        await message.on_shown()
        pipes, reader = await Pipes.start(command), program.reader()
        pipes.write(message.text.encode())
        await pipes.close()
        while await pipes.receive() is not None:
            log_line(pipes.line)
            reader.feed(pipes.line)
        self._status, reading = await pipes.status(), reader.result(time.time())
        self._conversation = reading.conversation
        return not (self._status or reading.error) and self._conversation is not None

    async def end(self) -> int:
        return self._status


def begin(agent: Agent) -> Conversation:
    return _Resuming(agent)
