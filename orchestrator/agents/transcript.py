"""Turns a task's log into text for a person."""

import re
from collections.abc import Iterable, Iterator

from orchestrator.agents.command import CommandReader
from orchestrator.agents.records import one_line, printable, split

# A first or last part of an agent's record. Other JSON that fails to parse may be a worker's own, and is left alone.
_CUT_RECORD = re.compile(
    r'^\{"type":"(?:system|assistant|user|result|item\.\w+|tool_use|text|step_\w+)"|"(?:session_id|sessionID)":"'
    r'|","exit_code":\w+,"status":"'
)


def transcript(lines: Iterable[str]) -> Iterator[str]:
    """The text for each line of a log, as soon as that line is read. It is empty for a record of no interest.

    Lines keep their line ends. One that is no agent's record comes back unchanged.
    """
    agents = CommandReader()
    for line in lines:
        record, beside = split(line)
        if record is not None and agents.owns(record):
            parts = [beside.strip(), *agents.describe(record)]
            yield "".join(f"{printable(part)}\n" for part in parts if part)
        elif record is None and _CUT_RECORD.search(line):
            yield f"[cut] {printable(one_line(line))}\n"
        else:
            yield line
