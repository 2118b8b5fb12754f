"""Connects to an endpoint, and gives the planning packages a model whose every request is recorded."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Self, TypeVar

from orchestrator.config import Config, Slot
from orchestrator.credentials import Credentials
from orchestrator.domain.problem import ModelError
from orchestrator.home import Home
from orchestrator.limits import storable
from orchestrator.llm import embeddings
from orchestrator.llm.endpoint import Endpoint, resolve
from orchestrator.llm.ledger import Ledger
from orchestrator.llm.repair import ask
from orchestrator.llm.retry import RetryingSender, Throttle
from orchestrator.llm.transport import Progress, Transport
from orchestrator.secrecy.gate import Gate, Placeholders
from prompts.model import Prompt, ReplyT, Similarity

# The embedded model uses every core for a single card, and each agent's program takes hundreds of megabytes.
_CONCURRENT_CARDS = {"embedded": 1, "agent": 4}


class Connection:
    """One endpoint, shared by every card of a command."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.transport = _transport(endpoint)
        self._throttle = Throttle(self.concurrency, endpoint.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._throttle.close()
        self.transport.close()

    @property
    def concurrency(self) -> int:
        """How many cards to plan at once."""
        return _CONCURRENT_CARDS.get(self.endpoint.api, 8)

    def warm_up(self) -> None:
        """Import the modules that the libraries would otherwise import during the first request."""
        modules = ["instructor.v2.providers.openai.handlers", "httpcore2", "anyio._backends._asyncio"]
        if self.endpoint.api == "openai":
            modules.append("openai.resources.chat.completions.completions")
        for name in modules:
            with suppress(ImportError):
                import_module(name)

    def model(self, ledger: Ledger, gate: Gate, progress: Progress, repository: Path | None = None) -> "RecordedModel":
        """`repository` is a folder that the model may read. Its secrets must be masked already."""
        hidden = Placeholders(gate)
        return RecordedModel(
            RetryingSender(self.endpoint, self.transport, self._throttle, ledger, hidden, progress, repository)
        )


@dataclass
class RecordedModel:
    """The model as used for one card."""

    sender: RetryingSender

    @property
    def small(self) -> bool:
        return self.sender.endpoint.small

    def ask(self, prompt: Prompt, schema: type[ReplyT]) -> ReplyT:
        try:
            return ask(self.sender, prompt, schema)
        except ModelError as error:
            said = storable(f"LLM error ({self.sender.endpoint.label}): {error.problem.sentence}.")
            error.reword(said, *error.problem.remedies)
            raise

    def similarity(self) -> Similarity | None:
        # The encoder is downloaded only for a small model. A user of any other does not expect a download.
        return embeddings.similarity(self.sender.progress, may_download=self.small)


def _transport(endpoint: Endpoint) -> Transport:
    # Each of these takes a while to import.
    if endpoint.api in ("anthropic", "openai"):
        from orchestrator.llm.hosted import AnthropicApi, OpenAiApi

        return AnthropicApi(endpoint) if endpoint.api == "anthropic" else OpenAiApi(endpoint)
    if endpoint.api == "agent":
        from orchestrator.llm.agent import AgentProcess

        return AgentProcess(endpoint)
    from orchestrator.llm.embedded import Embedded

    return Embedded(endpoint)


S = TypeVar("S")
T = TypeVar("T")


def connect(home: Home, config: Config, slot: Slot, override: str | None) -> Connection:
    return Connection(resolve(config, Credentials.load(home), slot, override))


def map_concurrently(connection: Connection, job: Callable[[S], T], subjects: Iterable[S]) -> Iterator[T]:
    """Run `job` on each subject, as many at once as the model allows. Yields the results as they finish."""
    subjects = list(subjects)
    if min(len(subjects), connection.concurrency) <= 1:
        yield from map(job, subjects)
        return
    pool = ThreadPoolExecutor(connection.concurrency)
    try:
        yield from (done.result() for done in as_completed([pool.submit(job, subject) for subject in subjects]))
    finally:
        # After an interruption, cancel the jobs that have not started, so that they spend nothing.
        pool.shutdown(wait=False, cancel_futures=True)
