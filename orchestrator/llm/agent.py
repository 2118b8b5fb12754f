"""Asks an agent program as a model: runs it until a deadline, and reports its errors.

It runs in an empty folder, or in a copy of the card's repository if it can be held to reading that.
"""

import re
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

from orchestrator import agents, processes
from orchestrator.agents.programs import CannotConfine, Finished, NoReply, Question, Reply
from orchestrator.agents.reading import OVERLOADED_WORDS, Trouble, trouble_in_words
from orchestrator.llm.endpoint import Endpoint
from orchestrator.llm.ledger import price
from orchestrator.llm.transport import (
    Answer,
    Failure,
    FailureKind,
    Progress,
    Request,
    Transport,
    error_message,
    kind_of,
    retry_after,
)
from prompts.render import render

_READING_TURNS = 10

# The programs' own words, for errors that come with no HTTP status or with a misleading one.
_KINDS: dict[FailureKind, str] = {
    "billing": r"(hit|reached) your [\w' -]*limit|usage limit|out of (extra usage|credits)|credit balance",
    "auth": r"not logged in|run /login|(log|sign) in again|no API key was found|no LLM provider configured",
    "unreachable": r"connection (error|failed|refused)|unable to connect|error sending request",
    "busy": OVERLOADED_WORDS,
}


class AgentProcess(Transport):
    def __init__(self, endpoint: Endpoint) -> None:
        planner = agents.planner(endpoint.provider)
        assert planner and endpoint.program
        self._endpoint, self._planner, self._program = endpoint, planner, endpoint.program
        self.formats = ("json_schema", "text") if planner.can_drop_schema else ("json_schema",)
        self.can_read = planner.tool_calls is not None
        self._lock = threading.Lock()
        self._running: set[processes.Child] = set()
        self._scratch: set[tempfile.TemporaryDirectory[str]] = set()

    def send(self, request: Request, progress: Progress) -> Answer:
        scratch = tempfile.TemporaryDirectory(prefix="triago-agent-", ignore_cleanup_errors=True)
        self._scratch.add(scratch)
        try:
            reply = self._ask(request, Path(scratch.name), progress)
        except NoReply as error:
            raise self._failure(error) from None
        except OSError as error:
            raise Failure("error", f"{self._program.argv[0]} could not be run: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Failure("error", "its output was not understood. Update the program and Triago") from None
        finally:
            scratch.cleanup()
            self._scratch.discard(scratch)
        usage = reply.usage
        if reply.priced_as:
            *figures, written = astuple(usage)
            usage = replace(usage, billed_usd=price(reply.priced_as, "ok", int(time.time()), *figures, written=written))
        return Answer(reply.text, reply.truncated, usage)

    def close(self) -> None:
        """After Ctrl-C, the threads that wait for the programs get no chance to clean up."""
        with self._lock:
            for process in self._running:
                processes.kill_with_children(process)
        for scratch in list(self._scratch):
            scratch.cleanup()

    def _ask(self, request: Request, files: Path, progress: Progress) -> Reply:
        try:
            return self._planner.ask(self._question(request, files))
        except CannotConfine as error:
            progress.notice(f"The planner gets only excerpts of the repository: {error}.")
            return self._planner.ask(self._question(replace(request, repository=None), files))

    def _question(self, request: Request, files: Path) -> Question:
        endpoint = self._endpoint
        system, *turns = (message["content"] for message in request.messages)
        return Question(
            system=f"{system}\n\n{render('reading.md', turns=_READING_TURNS)}" if request.repository else system,
            text="\n\n".join(turns),
            schema_name=request.schema_name,
            schema=request.schema,
            sends_schema=request.format == "json_schema",
            model=endpoint.model,
            provider=endpoint.agents_provider,
            effort=endpoint.effort,
            max_tokens=request.max_tokens,
            extra_body=endpoint.settings.extra_body,
            environ=self._program.environment,
            files=files,
            run=partial(self._run, request, files),
            repository=request.repository,
            turns=_READING_TURNS if request.repository else 1,
        )

    def _run(self, request: Request, files: Path, args: list[str], given: str, more: Mapping[str, str]) -> Finished:
        empty, stdin, stdout, stderr = (files / name for name in ("empty", "stdin", "stdout", "stderr"))
        empty.mkdir(exist_ok=True)
        folder = request.repository or empty
        stdin.write_text(given, encoding="utf-8")
        variables = {**self._program.environment, **more, "PWD": str(folder)}
        command = processes.Command("planner", [*self._program.argv, *args], folder, variables)
        # It has no leader, so whatever ends our process group, such as a closed terminal, ends it too.
        with self._lock, stdin.open("rb") as source, stdout.open("wb") as out, stderr.open("wb") as err:
            self._running.add(process := processes.start(command, source, out, err))
        try:
            while (is_running := process.poll() is None) and (seconds := request.seconds_left()) > 0:
                processes.wait(process, seconds)
        finally:
            with self._lock:
                processes.kill_with_children(process)
                self._running.remove(process)
        finished = Finished(process.returncode, *(path.read_text("utf-8", "replace") for path in (stdout, stderr)))
        if request.repository and self._planner.tool_calls and (calls := self._planner.tool_calls(finished)):
            request.note_tool_calls([self._endpoint.redact(call.replace(f"{folder}/", "")) for call in calls])
        if is_running:
            raise Failure("timeout", "no answer came")
        return finished

    def _failure(self, error: NoReply) -> Failure:
        said, words = error.said, self._endpoint.quoted(error_message(error.said))
        if error.is_refusal:
            return Failure("refused", f"the model refused: {words}", usage=error.usage)
        by_words = (kind for kind, pattern in _KINDS.items() if re.search(pattern, said, re.IGNORECASE))
        by_status = kind_of(error.http_status, said) if error.http_status else "error"
        # A lapsed plan comes with the status of a bad login, or with none.
        kind = "billing" if trouble_in_words(said) is Trouble.NO_CREDIT else next(by_words, by_status)
        advice = {
            "auth": f". {self._planner.how_to_sign_in}. A key in the environment is passed on only if key_env names it",
            "billing": ". Wait until the limit resets, or use another model",
            "no_model": ". Check the model's name",
        }.get(kind, "")
        return Failure(kind, words + advice, *error.remedies, retry_after=retry_after({}, said), usage=error.usage)
