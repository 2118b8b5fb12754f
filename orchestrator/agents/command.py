"""A profile's --command. It prints plain text, its own usage report, or the records of any agent that it wraps.

So its reader knows every program's records, and also serves to turn a task's log into text for a person.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from orchestrator import agents
from orchestrator.agents.programs import Confinement, Invocation, Program
from orchestrator.agents.reading import (
    Billing,
    Reader,
    Reading,
    Record,
    Usage,
    count_at,
    number_at,
    one_line,
    printable,
    split,
    text_at,
    total,
    trouble_in_words,
)

_WRAPPED = [reader for name in agents.NAMES if (reader := agents.named(name).reader).cut_record]
_LOG_PREFIXES = tuple(prefix for reader in _WRAPPED for prefix in reader.log_prefixes)
_OWN_REPORT = "triago.usage"
# A program that gives up says why at the very end.
_PARTING_LINES = 3
_KEPT_LINES = 50
# A test's report can quote any error, and none of them is the worker's own.
_TEST_REPORT = re.compile(
    r"^\W*(?:FAIL(?:ED)?\b|PASS(?:ED)?\b|E {3}|not ok\b|Ran \d+ tests?\b)|(?i:assert|\bexpected\b)|\btest_\w|::test"
    r"|\b\d+ (?:passed|failed|passing|failing|errors? in)\b"
)


class CommandReader(Reader):
    def __init__(self, start: Mapping[str, Any] | None = None) -> None:
        super().__init__(start)
        self._reported: dict[Billing | None, Usage] = {}
        # The one that spoke last is last.
        self._agents: list[Reader] = [reader() for reader in _WRAPPED]

    def feed(self, output: bytes) -> None:
        """Of a flood of plain lines, only the last matter. Passing over the rest keeps a noisy build from waiting."""
        first, *rest = output.split(b"\n")
        middle, last = rest[:-_KEPT_LINES], rest[-_KEPT_LINES:]
        super().feed(b"\n".join([first, *(line for line in middle if b'"type"' in line), *last]))

    @staticmethod
    def owns(record: Record) -> bool:
        is_an_agents = any(reader.owns(record) for reader in _WRAPPED)
        return is_an_agents or record.get("type") in (_OWN_REPORT, agents.SAID)

    def take_record(self, record: Record) -> None:
        if agent := self._owner(record):
            self._agents.sort(key=lambda one: one is agent)
            agent.take_record(record)
            return
        billing = Billing(record["billing"]) if record.get("billing") in tuple(Billing) else None
        self._reported[billing] = self._reported.get(billing, Usage()) + _reported_usage(record)
        self._note_model(text_at(record, "model"))

    def take_text(self, line: str) -> None:
        for agent in self._agents:
            agent.take_text(line)

    def describe(self, record: Record) -> list[str]:
        if record.get("type") == agents.SAID:
            return [f"< {line}" for line in text_at(record, "text").splitlines() if line]
        return agent.describe(record) if (agent := self._owner(record)) else [f"[used {_reported_usage(record)}]"]

    def _owner(self, record: Record) -> Reader | None:
        return next((agent for agent in self._agents if agent.owns(record)), None)

    def _conclusion(self) -> Reading:
        own, readings = self._known, [agent._conclusion() for agent in self._agents]
        last = next((reading for reading in reversed(readings) if reading != Reading()), Reading())
        parts = [*self._reported.items(), *((reading.billing, reading.usage) for reading in readings)]
        usage, billings = sum((usage for _, usage in parts), Usage()), {billing for billing, _ in parts}
        billing = next((billing for billing in Billing if billing in billings), None)
        billed = total(*(usage.usd for billing, usage in parts if billing != Billing.SUBSCRIPTION))
        # A run has one kind of billing. If any of its money may be billed, that part must count towards the limits.
        if billed and Billing.SUBSCRIPTION in billings:
            usage, billing = replace(usage, usd=billed), Billing.BILLED
        known = replace(last, model=own.model or last.model, usage=usage, billing=billing)
        return known if known.error else self._with_parting_words(known)

    def _with_parting_words(self, known: Reading) -> Reading:
        # An agent's reader has judged the lines of its log already.
        lines = [line for line in list(self._last_lines)[-_PARTING_LINES:] if not line.startswith(_LOG_PREFIXES)]
        if not any(map(_TEST_REPORT.search, lines)):
            for start in reversed(range(len(lines))):
                if trouble := trouble_in_words(lines[start]):
                    return replace(known, error="\n".join(lines[start:]), trouble=trouble)
        return known


def _reported_usage(record: Record) -> Usage:
    fresh, cached, output = (count_at(record, f"{kind}_tokens") for kind in ("input", "cached", "output"))
    return Usage(fresh, cached, output, number_at(record, "usd"))


def transcript(lines: Iterable[str]) -> Iterator[str]:
    """The text for each line of a log, as soon as that line is read. It is empty for a record of no interest.

    Lines keep their line ends. One that is no agent's record comes back unchanged.
    """
    reader, cut_record = CommandReader(), re.compile("|".join(one.cut_record for one in _WRAPPED))
    for line in lines:
        record, beside = split(line)
        if record is not None and reader.owns(record):
            parts = [beside.strip(), *reader.describe(record)]
            yield "".join(f"{printable(part)}\n" for part in parts if part)
        # Other JSON that fails to parse may be a worker's own, and is left alone.
        elif record is None and cut_record.search(line):
            yield f"[cut] {printable(one_line(line))}\n"
        else:
            yield line


PROGRAM = Program(
    lambda job: Invocation(list(job.argv), job.environ),
    CommandReader,
    resumes=lambda _: False,
    uses_tools=False,
    # The person lists the hosts that it needs.
    confinement=Confinement(by_default=False, can_lose_network=True),
)
