import gc
import io
import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass

import apsw
import httpx
import pytest
from hypothesis import HealthCheck, settings

from orchestrator.board.board import Board
from orchestrator.cli.main import main
from orchestrator.home import Home
from orchestrator.providers import PROVIDERS
from prompts import overrides
from tests.support.folders import MEMORY
from tests.support.git import Bench, new_repository
from tests.support.release import unpack_release
from tests.support.replies import PLAN, fixture, said
from tests.support.scripted_server import serving
from tests.support.workers import Crew, RemoteCrew

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.tiers", "tests.support.github.fixtures"]

_SETTINGS = ("HERMES_", "OPENAI_", "ANTHROPIC_", "TRIAGO_", "PG")
KEY = "sk-test-0123456789abcdef"


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=4, help="how many random plans tests/workspaces/test_mishaps.py runs")


def pytest_configure():
    # Tests make many objects and little garbage.
    gc.set_threshold(50_000)
    # Other agents' sandboxes may hide /dev, so their tests stay on disk.
    if MEMORY and not any(name.endswith("_UNDER_TEST") for name in os.environ):
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # One more than the cores, since tests often wait for a process.
    return (os.cpu_count() or 1) + 1


def pytest_collection_finish():
    gc.freeze()


def pytest_generate_tests(metafunc):
    if "mishap_seed" in metafunc.fixturenames:
        metafunc.parametrize("mishap_seed", range(metafunc.config.getoption("--seeds")))


@pytest.fixture(scope="session")
def cluster():
    from tests.support.postgres import running_cluster

    with running_cluster() as started:
        yield started


@pytest.fixture(autouse=True)
def database(request, home, monkeypatch):
    """The URL of a new database, if the test is to use one."""
    if not (request.config.getoption("--postgres") or request.node.get_closest_marker("hosts")):
        yield None
        return
    with request.getfixturevalue("cluster").database() as url:
        monkeypatch.setenv("TRIAGO_DATABASE_URL", url)
        yield url


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home that does not exist yet, and none of the machine's keys."""
    keys = {name for provider in PROVIDERS.values() for name in (*provider.key_names, provider.url_name)}
    for name in list(os.environ):
        if name in keys or (name.startswith(_SETTINGS) and not name.endswith("_UNDER_TEST")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("COLUMNS", "100")
    # Whether this machine has a sandbox must not matter. The tests of the sandbox take this away.
    monkeypatch.setenv("TRIAGO_SANDBOX", "off")
    # Commands look for a repository around the working directory, and must not find this one.
    monkeypatch.chdir(tmp_path)
    # The command line sets this for the whole process, so one test's prompts would otherwise reach the next.
    overrides.use(Home.locate().prompt_overrides)
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def no_encoder(request, tmp_path, monkeypatch):
    """Whether this machine has downloaded the encoder must not matter, here or in a child process."""
    if not request.node.get_closest_marker("real_model"):
        monkeypatch.setattr("orchestrator.llm.embeddings.find_spec", lambda _: None)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture(autouse=True)
def no_certificates(request, tmp_path, monkeypatch):
    """Each HTTP client would otherwise parse all of the machine's certificates, and no test leaves loopback."""
    if not request.node.get_closest_marker("real_model"):
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


@pytest.fixture
def board():
    return Board.locate(Home.locate())


@pytest.fixture
def team(home):
    """An existing home with its own roster."""
    for profile in fixture("rosters/software-team.json"):
        folder = home / "profiles" / profile["name"]
        folder.mkdir(parents=True)
        (folder / "profile.yaml").write_text(f"description: {profile['description']}\n")
    return home


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Triago:
    def __init__(self, home, capsys, monkeypatch):
        self._home, self._capsys, self._monkeypatch = home, capsys, monkeypatch

    def __call__(self, *words, status=0, stdin=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        result = Result(main([str(word) for word in words]), *self._capsys.readouterr())
        assert status in (None, result.status), result
        return result

    def start(self, *words, **options):
        """The command as a process of its own."""
        command = [sys.executable, "-P", "-m", "orchestrator", *map(str, words)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def create(self, title="A task", *flags):
        return self("create", title, "--json", *flags).json["id"]

    def card(self, title="Export invoices", *flags):
        return self.create(title, "--triage", *flags)

    def show(self, task_id):
        return self("show", task_id, "--json").json

    def task(self, task_id):
        return self.show(task_id)["task"]

    def status(self, task_id):
        return self.task(task_id)["status"]

    def events(self, task_id, kind):
        return [event["payload"] for event in self.show(task_id)["events"] if event["kind"] == kind]

    def outcomes(self):
        return [call["outcome"] for call in self("calls", "--json").json]

    def sql(self, statement, *values):
        """What another program would do to the same board."""
        if url := os.environ.get("TRIAGO_DATABASE_URL"):
            from tests.support.postgres import as_another_program

            return as_another_program(url, statement, values)
        with closing(apsw.Connection(str(self._home / "kanban.db"))) as connection:
            connection.set_busy_timeout(10_000)
            return connection.execute(statement, values).fetchall()


@pytest.fixture
def triago(home, capsys, monkeypatch):
    return Triago(home, capsys, monkeypatch)


class Scripted:
    """A model behind respx. Its last reply repeats; a function is called when the request arrives."""

    def __init__(self, route):
        self.route = route.mock(side_effect=self._reply)
        self.requests = []
        self.headers = []
        self.says(PLAN)

    def says(self, *replies):
        self._replies = list(replies)

    @property
    def last_turn(self):
        return self.requests[-1]["messages"][-1]["content"]

    def _reply(self, request):
        self.requests.append(json.loads(request.content))
        self.headers.append(request.headers)
        reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        reply = reply(self.requests[-1]) if callable(reply) else reply
        reply = reply if isinstance(reply, httpx.Response) else said(reply)
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)


@pytest.fixture
def scripted(httpx2_mock):
    httpx2_mock._assert_all_called = False
    return lambda url: Scripted(httpx2_mock.post(url))


@pytest.fixture
def model(team, scripted):
    (team / "config.yaml").write_text(f"model:\n  provider: openai\n  default: gpt-6-luna\n  api_key: {KEY}\n")
    return scripted("https://api.openai.com/v1/chat/completions")


@pytest.fixture
def serve(team):
    """Starts a real server with a script, and points the home at it."""
    with ExitStack() as stack:

        def start(script):
            server = stack.enter_context(serving(script))
            (team / "config.yaml").write_text(server.config)
            return server

        yield start


@pytest.fixture
def waits(monkeypatch):
    """Gives the retry loop a clock that moves only when it sleeps, and lists those sleeps."""
    slept = []

    class Clock:
        monotonic = staticmethod(lambda: sum(slept))

    monkeypatch.setattr("orchestrator.llm.retry.time", Clock)
    for progress in ("orchestrator.cli.output.ProgressLine", "orchestrator.llm.transport.Silent"):
        monkeypatch.setattr(f"{progress}.wait", lambda _, seconds, cause: slept.append(seconds))
    return slept


@pytest.fixture
def crew(triago, team, database, monkeypatch):
    # Whether Hermes is installed on this machine must not matter.
    monkeypatch.setenv("HERMES_BIN", "no-such-hermes")
    crew = (RemoteCrew if database else Crew)(triago)
    yield crew
    crew.dismiss()


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A person's checkout with one commit, and their git settings in a file of the test's own."""
    return new_repository(tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def bench(triago, repository, monkeypatch):
    return Bench(triago, repository, monkeypatch)


@pytest.fixture
def daemon(triago, crew):
    """Starts `triago daemon`, and stops it after the test."""
    started = []

    def start(*flags):
        crew.get_ready()
        started.append(triago.start("daemon", *flags))
        assert "dispatching" in started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        assert process.communicate(timeout=30)[1] == ""


@pytest.fixture
def api():
    """The dashboard's server, in this process."""
    from tests.support.web import running_api

    with running_api() as client:
        yield client
