"""The record of an agent program, and the plain values that it is given and returns in each of its roles.

As a worker, it turns a `Job` into an `Invocation`. As a planner, it turns a `Question` into a `Reply`. No program is
given a flag that bypasses its permission checks.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import agents
from orchestrator.agents.reading import Reader, Record, Trouble
from orchestrator.domain.problem import Problem, Remedy
from orchestrator.domain.records import frozen
from orchestrator.providers import CallUsage
from orchestrator.sandbox.policy import Policy
from profiles.profile import Profile

# The variables with which a program signs in to a cloud. It uses them only if its own settings choose that cloud.
CLOUD_LOGIN = r"AWS_\w+|GOOGLE_APPLICATION_CREDENTIALS"
# Before the check, kanban_complete commits and merges the work, which takes time too.
_COLLECTING_SECONDS = 600


@frozen
class Confinement:
    """How a program is sandboxed, and what it can be held to."""

    # If not, it is sandboxed only for a profile that asks.
    by_default: bool = True
    # Its invocation confines its commands and tools to `Job.policy`, and the program itself stays outside. Otherwise
    # the whole program is wrapped.
    is_its_own: bool = False
    # Whether it can work with only the listed hosts. A wrapped agent cannot, since it has to reach its provider.
    can_lose_network: bool = False
    # The profile's --agent-args with which it takes the person's choice of a sandbox in place of the policy.
    overriding_flags: tuple[str, ...] = ()
    # Given an environment, the files that hold its login. They are hidden from every command.
    logins: Callable[[Mapping[str, str]], Sequence[Path]] = lambda environ: ()
    # What it reads in a project's folder that can name commands. These are read-only. A folder ends in a slash.
    settings: tuple[str, ...] = ()
    # For the brief: what it may do when it is not sandboxed. Empty if Triago does not limit that.
    allow_list: str = ""
    # Adds to a run's policy: for a wrapped program, the files in which it keeps its login and its conversations.
    widened: Callable[[Policy, "Job"], Policy] = lambda policy, job: policy


@frozen
class Program:
    """Only `invocation` is needed. Other modules ask this record what a program can do, and never its name."""

    invocation: Callable[["Job"], "Invocation"]
    reader: type[Reader] = Reader
    # The module in protocols/ with which a driver holds its conversation. With none, it is only given its brief.
    protocol: str = ""
    # None if it cannot be asked as a model.
    planner: "Planner | None" = None
    # Its executable, given its name and an environment.
    find: Callable[[str, Mapping[str, str]], str | None] = lambda name, environ: shutil.which(
        name, path=environ.get("PATH", os.defpath)
    )
    how_to_install: str = "Install it, and sign in"
    # Why it cannot run a profile's tasks, although it is installed.
    obstacle: Callable[["Placing"], Problem | None] = lambda placing: None
    # Whether this executable can go on with a conversation that its reader has named.
    resumes: Callable[[str], bool] = lambda executable: True
    # The arguments and further variables that open a conversation at a person's terminal. That session has no sandbox,
    # so they must keep the program from loading the folder's settings, which a sandboxed agent may have written.
    opens: Callable[["Opening"], tuple[list[str], dict[str, str]]] | None = None
    # The settings in a folder that nothing keeps it from loading. Where one exists, a person is given a shell instead.
    always_loads: tuple[str, ...] = ()
    # The exit statuses with which it says that the task is not to blame.
    troubles_by_status: Mapping[int, Trouble] = field(default_factory=dict)
    # The flag that makes it keep to a limit in dollars. Any other program is stopped when it has spent too much.
    budget_flag: str = ""
    # At a usage limit it tries again for ever, so it has to be stopped.
    never_gives_up: bool = False
    # Whether it reports through the kanban tools, and not with `triago` commands.
    uses_tools: bool = True
    # Its own tools mark a task done with no commit or check, and delete its scratch folder.
    writes_the_board: bool = False
    confinement: Confinement = Confinement(by_default=False)
    # Adds Triago's MCP server to the settings in a profile's folder, if it cannot be named on the command line.
    connect: Callable[[Path], Path] | None = None

    @property
    def reads_answers(self) -> bool:
        """Whether a model is known to read what its reports and heartbeats return. A script may not."""
        return self.uses_tools or bool(self.protocol)


@frozen
class Placing:
    """A profile that the program is to work for."""

    executable: str
    profile: str
    folder: Path
    extra_args: Sequence[str]
    board_is_file: bool
    # The dispatcher's environment, and the profile's .env.
    environ: Mapping[str, str] = field(repr=False)
    dotenv: Mapping[str, str] = field(repr=False)
    # These two are slow. They name the planner's keys in that .env, which a worker does not get, and the dispatcher's
    # variables that are withheld only because the credentials that go with them are.
    withheld_keys: Callable[[], Sequence[str]]
    withheld_companions: Callable[[], Collection[str]]


@frozen
class Opening:
    """A worker's conversation that a person is to go on with."""

    conversation: str
    profile: str
    folder: Path


@frozen
class Job:
    """One run of a worker."""

    # The executable. For a --command, its arguments follow.
    argv: Sequence[str]
    task_id: str
    run_id: int
    profile: str
    workspace: Path
    # It lies in the run's private folder.
    brief: Path
    # The command that starts `triago mcp`, and the variables that tell it which run it serves. They are written into
    # the agent's MCP settings, because agents do not pass their own environment to a server.
    server: Sequence[str]
    identity: Mapping[str, str]
    # The environment that the worker is to have.
    environ: Mapping[str, str] = field(repr=False)
    check_seconds: int
    checks: Sequence[str] = ()
    model: str | None = None
    provider: str = ""
    effort: str = ""
    budget_usd: float | None = None
    # The id of the conversation to go on with.
    resume: str | None = None
    # What that conversation has cost so far.
    resumed_usd: float = 0
    skills: Sequence[str] = ()
    goal_mode: bool = False
    board_is_file: bool = True
    # The profile's --agent-args.
    extra_args: Sequence[str] = ()
    # None if the run is not sandboxed. The program is then held to its list of allowed commands, if it has one.
    policy: Policy | None = None

    @property
    def call_seconds(self) -> int:
        """How long the agent must be ready to wait for one MCP call."""
        return self.check_seconds + _COLLECTING_SECONDS

    @property
    def chosen_args(self) -> list[str]:
        return [*option("--model", self.model), *self.extra_args]

    def values_of(self, flag: str) -> list[str]:
        """What the profile's --agent-args give for a flag."""
        joined = [word.partition("=")[2] for word in self.extra_args if word.startswith(f"{flag}=")]
        return [*joined, *(word for before, word in pairwise(self.extra_args) if before == flag)]


@frozen
class Invocation:
    argv: list[str]
    environment: Mapping[str, str] = field(repr=False)
    # Whether the brief is sent to the program's standard input.
    reads_brief: bool = True
    # Notes to put on the task, by the kind of their event.
    notes: Mapping[str, str] = field(default_factory=dict)


@frozen
class Planner:
    """A program as a model, which is asked through its own sign-in. It has no tools, except to read one folder."""

    ask: Callable[["Question"], "Reply"]
    how_to_sign_in: str
    # A pattern for the secret variables that are its sign-in. It gets no other secret that the config does not name.
    login_variables: str
    # The variable in which it takes an `api_key` from the config.
    key_variable: str = ""
    # The keys that it would prefer to its sign-in. While it is the planner, a worker gets them only by asking.
    preferred_keys: tuple[str, ...] = ()
    # The settings of a model that it has no way to take.
    refuses: tuple[str, ...] = ("base_url", "extra_body")
    # Whether it can be asked again without the schema, if its provider refuses that.
    can_drop_schema: bool = False
    # Lists the tool calls in its output. Only a program that can be held to reading `Question.repository` has this.
    tool_calls: Callable[["Finished"], list[str]] | None = None
    # In a config written for Hermes, its name may be a provider's alias. This tells which is meant.
    is_meant: Callable[["Mention"], bool] = lambda mention: True
    # Completes the start of its command line and its environment, or raises ConfigError.
    prepare: Callable[[Invocation, "Asker"], Invocation] = lambda invocation, asker: invocation


@frozen
class Mention:
    """A section of the config whose `provider` is the program's name."""

    model: str
    has_key: bool
    # Whether Hermes reads that config with Triago's plugin installed.
    is_attached: bool


@frozen
class Asker:
    home: Path
    # The folder of the profile whose settings chose the model.
    folder: Path
    # Triago's own environment, with nothing withheld.
    environ: Mapping[str, str] = field(repr=False)


@frozen
class Finished:
    status: int
    out: str
    err: str

    @property
    def records(self) -> list[Record]:
        """The lines of its output that are JSON objects."""
        found = []
        # Not splitlines(), which would also split at a separator character inside a JSON string.
        for line in self.out.split("\n"):
            with suppress(ValueError):
                found += [json.loads(line)] if line.startswith("{") else []
        return found

    @property
    def last_words(self) -> str:
        lines = (self.err.strip() or self.out.strip()).splitlines()
        return f"it exited with status {self.status}: {' '.join(lines[-3:])[-500:] or '(it printed nothing)'}"


@frozen
class Question:
    system: str
    text: str
    schema_name: str
    schema: dict[str, Any]
    sends_schema: bool
    model: str
    # The provider that the program is to sign in to, if not its usual one.
    provider: str
    effort: str
    max_tokens: int | None
    extra_body: Mapping[str, Any]
    environ: Mapping[str, str] = field(repr=False)
    # A private folder for what the program must be given as a file.
    files: Path
    # Runs the program with these arguments, this standard input and these further variables.
    run: Callable[[list[str], str, Mapping[str, str]], Finished]
    # The folder that it runs in and may read, and in how many turns. With none, it runs in an empty folder.
    repository: Path | None = None
    turns: int = 1

    def saved(self, name: str, text: str) -> str:
        """Write a file for the program, and return the argument that names it."""
        (self.files / name).write_text(text, encoding="utf-8")
        return str(self.files / name)


@frozen
class Reply:
    text: str
    truncated: bool
    # `billed_usd` is 0 on a subscription, and None if it is not known who pays.
    usage: CallUsage
    # PROVIDER:NAME, if the call is billed and the program may have named no price.
    priced_as: str = ""


class CannotConfine(Exception):
    """This installation of a program cannot be held to reading one folder. Nothing was sent, and the text says why."""


@dataclass(eq=False)
class NoReply(Exception):
    # The program's own words.
    said: str
    http_status: int | None = None
    usage: CallUsage | None = None
    is_refusal: bool = False
    remedies: tuple[Remedy, ...] = ()


def wants_sandbox(profile: Profile) -> bool:
    """Whether the profile asks for the sandbox, or runs a program that has it by default."""
    confinement = confinement_of(profile)
    return confinement is not None and (confinement.by_default if profile.sandbox is None else profile.sandbox)


def confinement_of(profile: Profile) -> Confinement | None:
    program = agents.in_lane(agents.COMMAND if profile.command else profile.agent or agents.HOST)
    return program.confinement if program else None


def start_of_run(lane: str, environ: Mapping[str, str], workspace: Path, resume: str | None = None) -> dict[str, Any]:
    """Call this before the agent starts, with the environment that it will have. The result is JSON, with no secret.

    It says where the agent keeps its conversations, and what the one to resume has used so far.
    """
    return (agents.in_lane(lane) or agents.named(agents.COMMAND)).reader.start_of_run(environ, str(workspace), resume)


def reader_for(lane: str, start: Mapping[str, Any] | None = None) -> Reader:
    """A reader for one run. Without `start`, it knows only the output, and takes the conversation to be new.

    A log writer imports this at its worker's first output, which may come after an upgrade. So it must not move.
    """
    return (agents.in_lane(lane) or agents.named(agents.COMMAND)).reader(start)


def option(flag: str, value: str | None) -> list[str]:
    return [flag, value] if value else []


def user_folder(environ: Mapping[str, str], variable: str, default: str) -> Path:
    """The folder that a variable names, or else its default under the person's home folder."""
    return Path(environ.get(variable) or Path(environ.get("HOME") or Path.home(), default))


def with_added_folders(policy: Policy, job: Job) -> Policy:
    """For a program whose --add-dir lets it write in another folder."""
    named = [Path(os.path.normpath(job.workspace / name)) for name in job.values_of("--add-dir")]
    # One in the task's folder is writable already, and may have become a link.
    added = [path.resolve() for path in named if not path.is_relative_to(job.workspace)]
    return replace(policy, writable=(*policy.writable, *added))


def has_flag(args: Sequence[str], *flags: str) -> bool:
    return any(word.partition("=")[0] in flags for word in args)


_TOKEN = re.compile(
    r"""'[^']*' | \\. | (?<!\S)\#[^\n]* | \$\{[^}]*\} | \$\( | [<>]& | &> | >\| | && | \|\| | \|& | .""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED_TOKEN = re.compile(r"\\.|\$\(|.", re.DOTALL)
_PIPES = ("|", "|&")
_SEPARATORS = ("&&", "||", ";", "&", "\n", "(", ")", *_PIPES)
_KEYWORDS = re.compile(r"^(?:(?:if|then|elif|else|fi|while|until|do|done|esac|[!{}])(?:\s+|$))+")
_LOOP_HEAD = re.compile(r"(?:for|case)\s")
_LAST_REDIRECTIONS = re.compile(r"""(?:\s+(?:\d*[<>]&[\d-]|(?:\d*|&)(?:>>?|<)\s*[^\s'"]+))+$""")


class Command(NamedTuple):
    # As the check has it, with its variables and quotes.
    text: str
    # False after a pipe. With added arguments, the `sh` of `generate | sh` would run anything.
    takes_arguments: bool


def commands_in(checks: Iterable[str]) -> list[Command]:
    found = []
    for check in checks:
        for text, takes_arguments in _split(check, 0, None)[0]:
            found += [Command(form, takes_arguments) for form in _forms(text)]
    return list(dict.fromkeys(found))


def _forms(text: str) -> Iterator[str]:
    """Claude Code matches a command without its redirections, and OpenCode with them."""
    text = _KEYWORDS.sub("", text.strip())
    if text and not _LOOP_HEAD.match(text):
        yield text
        yield _LAST_REDIRECTIONS.sub("", text)


def _split(script: str, at: int, closer: str | None) -> tuple[list[Command], int]:
    """The commands from `at` up to `closer`, with those that they substitute, and the position after it."""
    found: list[Command] = []
    text, is_piped, is_quoted, depth = "", False, False, 0
    while match := (_QUOTED_TOKEN if is_quoted else _TOKEN).match(script, at):
        token, at = match[0], match.end()
        if token == closer and not (depth or is_quoted):
            break
        if token in ("$(", "`"):
            inner, at = _split(script, at, "`" if token == "`" else ")")
            found += inner
            text += script[match.start() : at]
        elif token in _SEPARATORS and not is_quoted:
            depth += (token == "(") - (token == ")")
            found.append(Command(text, not is_piped))
            # A pipe's command may follow on the next line, or inside parentheses.
            text, is_piped = "", token in _PIPES or (is_piped and not text.strip())
        elif is_quoted or not (token.startswith("#") and not text[-1:].strip()):
            is_quoted ^= token == '"'
            text += token
    return [*found, Command(text, not is_piped)], at
