"""Fills the generated blocks of the pages in docs/ from the code.

A block lies between `<!-- generated: NAME -->` and `<!-- end -->`, and `BLOCKS[NAME]` makes its text. The words come
from help texts, from docstrings, and from the comment above a field or a state.
"""

import argparse
import dataclasses
import inspect
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Literal, get_args, get_origin

from orchestrator import config, limits
from orchestrator.backlog import importing, item, records
from orchestrator.board.waits import RULES
from orchestrator.chat import slash
from orchestrator.cli import main, relayed
from orchestrator.domain.landing import LANDING_MOVES, LandingState
from orchestrator.domain.plan import PLAN_MOVES, PlanState
from orchestrator.domain.pull import PULL_REQUEST_MOVES, PullRequestState
from orchestrator.domain.run import OUTCOMES, RUN_MOVES, RunOutcome, RunPhase
from orchestrator.domain.task import TRANSITIONS, Move, Status
from orchestrator.domain.wait import Ender
from orchestrator.home import Home
from orchestrator.mcp import server
from orchestrator.operations import assessing
from orchestrator.providers import PROVIDERS
from orchestrator.web import access, app
from orchestrator.web.routes import board
from profiles.profile import Profile

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
ENDERS = {Ender.PERSON: "a person", Ender.TIME: "time", Ender.WORK: "other work"}


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in lines)


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def names(fields, required):
    return ", ".join(f"`{name}`" + " (required)" * (name in required) for name in fields)


def one_line(text):
    return " ".join(text.split())


def comments(cls):
    """The comment above each of a class's fields or members, by the name that users see."""
    found = re.findall(r'((?:    # .*\n)+)    (\w+)(?:: | = "(.*)")', inspect.getsource(cls))
    return {value or name: one_line(comment.replace("# ", "")) for comment, name, value in found}


def explained(cls, members):
    meanings = comments(cls)
    assert not (missing := [name for name in members if name not in meanings]), (
        f"explain {missing} of {cls} in a comment"
    )
    return meanings


def verbs(parser=None):
    """Each verb's parser, by its whole name, such as `profile set`. An alias is left out."""
    parser = parser or main.build_parser()
    group = next((action for action in parser._actions if isinstance(action, argparse._SubParsersAction)), None)
    if not group:
        return {parser.prog.removeprefix("triago "): parser}
    return {name: verb for child in group.choices.values() for name, verb in verbs(child).items()}


def commands():
    # argparse's own help is not used, because it varies with Python's version.
    def arguments(parser):
        for action in parser._actions:
            if action.dest != "help" and action.help != argparse.SUPPRESS:
                value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
                written = f"{', '.join(action.option_strings)} {value}".strip() + "..." * (action.nargs in ("+", "*"))
                choices = [one for one in action.choices or () if one not in (action.help or "").split(", ")]
                listed = len(choices) > 1 and f"one of {', '.join(action.choices)}"
                yield f"`{written}`", "; ".join(filter(None, [action.help, listed]))

    def section(name, parser):
        rows = list(arguments(parser))
        heading = f"## triago {name}\n\n{parser.description[0].upper()}{parser.description[1:]}."
        return f"{heading}\n\n{table(['Argument', 'Meaning'], rows)}" if rows else heading

    return "\n\n".join(section(name, parser) for name, parser in verbs().items())


def default(value):
    return "" if value in (None, "", [], (), {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def settings(section):
    meanings = explained(section, section.model_fields)

    def row(name, field):
        kind = next(
            (one for one in (field.annotation, *get_args(field.annotation)) if get_origin(one) is Literal), None
        )
        keys = field.validation_alias.choices if field.validation_alias else [name]
        choices = f" One of {code(get_args(kind))}." if kind else ""
        return code(keys), default(field.get_default(call_default_factory=True)), meanings[name] + choices

    return table(["Key", "Default", "Meaning"], (row(*one) for one in section.model_fields.items()))


def profile_keys():
    fields = {one.name: one.default for one in dataclasses.fields(Profile) if one.name not in ("name", "problem")}
    meanings = explained(Profile, fields)
    return table(["Key", "Default", "Meaning"], ([f"`{key}`", default(fields[key]), meanings[key]] for key in fields))


def providers():
    rows = (
        [f"`{name}`", code(one.key_names), default(one.default_model), default(one.base_url), default(one.url_name)]
        for name, one in PROVIDERS.items()
    )
    return table(["Provider", "Key", "Default model", "Address", "Variable for the address"], rows)


def routes():
    schema = app.build_app(Home.locate(), None).openapi()

    def body_of(operation):
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        name = next((one["$ref"] for one in (body, *body.get("anyOf", ())) if "$ref" in one), "").rpartition("/")[2]
        return schema["components"]["schemas"].get(name, {})

    def section(method, path, operation):
        assert "description" in operation, f"give the route {method} {path} a docstring"
        body = body_of(operation)
        query = {one["name"]: one for one in operation.get("parameters", ()) if one["in"] == "query"}
        query.pop("board", None)
        required = {*body.get("required", ()), *(name for name, one in query.items() if one["required"])}
        places = {"Query": query, "Body": body.get("properties", {})}
        takes = " ".join(f"{place}: {names(fields, required)}." for place, fields in places.items() if fields)
        notes = "\n".join(
            f"- `{name}`: {one_line(field['description'])}"
            for fields in places.values()
            for name, field in fields.items()
            if "description" in field
        )
        heading = f"### `{method.upper()} {path.removeprefix(access.PREFIX)}`"
        return "\n\n".join(filter(None, [heading, operation["description"], takes, notes]))

    sections = [
        section(method, path, one) for path, methods in schema["paths"].items() for method, one in methods.items()
    ]
    sockets = [f"### `WS {route.path}`\n\n{inspect.getdoc(route.endpoint)}" for route in board.sockets.routes]
    return "\n\n".join(sections + sockets)


def tools(offered):
    def section(name):
        tool = getattr(server.Tools, f"kanban_{name}")
        _, *parameters = inspect.signature(tool).parameters.values()
        taken = names([one.name for one in parameters], {one.name for one in parameters if one.default is one.empty})
        kind = " It only reads." * (name in server._ONLY_READ) + " It is destructive." * (name in server._DESTRUCTIVE)
        return f"### kanban_{name}\n\n{inspect.getdoc(tool)}\n\nArguments: {taken or 'none'}.{kind}"

    return "\n\n".join(map(section, offered))


def mermaid(edges):
    return "\n".join(["```mermaid", "stateDiagram-v2", *(f"    {edge}" for edge in edges), "```"])


def diagram(states, moves):
    pairs = ((old, new) for old in states for new in states if new != old and new in moves.get(old, ()))
    return mermaid(f"{old} --> {new}" for old, new in pairs)


def states(heading, enum):
    return table([heading, "Meaning"], ([f"`{name}`", meaning] for name, meaning in explained(enum, enum).items()))


def task_diagram():
    labels = defaultdict(list)
    for move, (sources, target) in TRANSITIONS.items():
        for source in Status if move not in (Move.ARCHIVE, Move.UNDO) else ():
            if source in sources - {Status.SCHEDULED, Status.REVIEW, Status.ARCHIVED}:
                labels[source, target].append(move)
    return mermaid(f"{old} --> {new}: {', '.join(moves)}" for (old, new), moves in labels.items())


def task_moves():
    rows = ([move, code(one for one in Status if one in old), f"`{new}`"] for move, (old, new) in TRANSITIONS.items())
    return table(["Move", "From", "To"], rows)


def outcomes():
    def row(name, meaning):
        then = OUTCOMES[name]
        count = "a failure" if then.is_failure else "a success" if then.is_success else "free" if then.is_free else ""
        return f"`{name}`", meaning, f"`{TRANSITIONS[then.move][1]}`" if then.move else "where Hermes puts it", count

    rows = (row(*one) for one in explained(RunOutcome, RunOutcome).items())
    return table(["Outcome", "Meaning", "The task goes to", "Counts as"], rows)


def waits():
    kinds = dict.fromkeys(kind for rule in RULES for kind in rule.kinds)
    rows = ([f"`{kind}`", kind.meaning, ENDERS[kind.ended_by], kind.need or ""] for kind in kinds)
    return table(["Wait", "Meaning", "Ended by", "Group"], rows)


def columns():
    rows = ([f"`{field}`", ", ".join(records._COLUMNS[field].split()[:8])] for field in records._MAPPABLE)
    return table(["Field", "Some of the names that are recognised"], rows)


def input_limits():
    megabyte = 2**20
    rows = {
        "A title": f"{limits.MAX_TITLE_CHARACTERS} characters",
        "A body, comment, summary or document": f"{limits.MAX_TEXT_BYTES // megabyte} MB of UTF-8",
        "A name, such as a tag or a tenant": f"{limits.MAX_NAME_CHARACTERS} characters",
        "Metadata": f"{limits.MAX_METADATA_LEVELS} levels deep",
        "A plan": f"{limits.MAX_DEPTH} levels",
        "A set-up command, or a check whose task has no `--max-runtime`": f"{limits.COMMAND_SECONDS // 60} minutes",
        "A request to the API, including an imported file": f"{access.MAX_REQUEST_BYTES // megabyte} MB",
        "An import": f"{item.MAX_ROWS:,} items, and {importing.MAX_FILE_BYTES // 2**30} GB",
        "An imported list": f"{importing.MAX_LIST_LINES:,} lines",
        "A line of an imported list or table": f"{importing._MAX_LINE_CHARACTERS // megabyte} MB",
        "One `triage --all`": f"{assessing.MAX_CARDS:,} cards",
    }
    return table(["What", "At most"], rows.items())


BLOCKS = {
    "commands": commands,
    "chat-verbs": lambda: code(sorted(slash._ALLOWED_VERBS)),
    "sandboxed-verbs": lambda: code(sorted(relayed._VERBS)),
    "model-settings": lambda: settings(config.ModelSettings),
    "kanban-settings": lambda: settings(config.KanbanSettings),
    "sandbox-settings": lambda: settings(config.SandboxSettings),
    "page-settings": lambda: settings(config.PageSettings),
    "profile-keys": profile_keys,
    "providers": providers,
    "routes": routes,
    "worker-tools": lambda: tools(server._FOR_ALL),
    "manager-tools": lambda: tools(server._FOR_ORCHESTRATORS),
    "task-diagram": task_diagram,
    "task-moves": task_moves,
    "run-diagram": lambda: diagram(RunPhase, RUN_MOVES),
    "run-phases": lambda: states("Phase", RunPhase),
    "outcomes": outcomes,
    "plan-diagram": lambda: diagram(PlanState, PLAN_MOVES),
    "plan-states": lambda: states("State", PlanState),
    "landing-diagram": lambda: diagram(LandingState, LANDING_MOVES),
    "landing-states": lambda: states("State", LandingState),
    "pull-diagram": lambda: diagram(PullRequestState, PULL_REQUEST_MOVES),
    "pull-states": lambda: states("State", PullRequestState),
    "waits": waits,
    "columns": columns,
    "limits": input_limits,
}


def pages():
    return sorted((ROOT / "docs").rglob("*.md"))


def filled(text):
    return BLOCK.sub(lambda block: f"{block[1]}\n{BLOCKS[block[2]]()}\n\n{block[3]}", text)


if __name__ == "__main__":
    for page in pages():
        page.write_text(filled(page.read_text()))
