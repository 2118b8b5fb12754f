"""What a pull request says: its title, its description and the repository's template."""

import re
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from pathlib import PurePosixPath

from orchestrator.board import checks, details, reviews
from orchestrator.board.bounds import AgentSpending, usage_of_plan
from orchestrator.board.outsiders import title_for_git
from orchestrator.domain.task import Revision, Task
from orchestrator.landing.checked import checks_on_parts
from orchestrator.landing.finished import FinishedWork
from orchestrator.llm.ledger import spending
from orchestrator.secrecy.gate import Gate
from orchestrator.store.store import Store
from orchestrator.workspaces.git import Git
from orchestrator.workspaces.tracked import objects

# GitLab takes 255 characters, with its "Draft: ".
_TITLE_CHARACTERS = 240
# GitHub takes 65,536 characters. git takes 65,000 bytes in a push option, and a character may have four.
_ROOM, ROOM_IN_PUSH_OPTION = 48_000, 11_000
# The words that close an issue on GitHub or on GitLab, where a reference to one follows.
_CLOSING = re.compile(
    r"""(?<![a-z0-9])(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?)
    [*_]{0,3}(?:[\s:][\s:*_]*+(?:issues?\s++)?|(?=\#))
    (?=[\[<]?(?:[\w./-]{0,300}\#|GH-|https?://\S{1,300}/(?:issues|pull|work_items)/)\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_OWN_PART = re.compile(r"<!-- triago ([0-9a-f]{8}) -->(.*)<!-- /triago -->", re.DOTALL)
_GITHUB_FOLDERS = (".github", "", "docs")
_GITHUB_TEMPLATE = "pull_request_template"
_GITLAB_TEMPLATE = ".gitlab/merge_request_templates/default.md"


def closing_nothing(text: str) -> str:
    """Makes "Fixes #7" into "Fixes ref. #7", which still links to the issue.

    Code blocks count too, since a squash may make a description into a commit's message.
    """
    return _CLOSING.sub(lambda found: f"{found[0]}{'' if found[0][-1].isspace() else ' '}ref. ", text)


def title_of(store: Store, task: Task, gate: Gate) -> str:
    title = title_for_git(store, replace(task, title=gate.mask_title(task.title)))
    return " ".join(closing_nothing(title).split())[:_TITLE_CHARACTERS]


def body_of(own: str, template: str, room: int = _ROOM) -> str:
    """The template comes last and as it is, for a person to fill in."""
    marked = f"<!-- triago {_digest(own)} -->\n\n{own.strip()}\n\n<!-- /triago -->"
    return f"{marked}\n\n{closing_nothing(template).strip()[: room // 4]}".strip() + "\n"


def updated(body: str, own: str) -> str:
    """A description with Triago's part brought up to date, unless someone has edited that part."""
    if not (found := _OWN_PART.search(body)) or _digest(found[2]) != found[1]:
        return body
    return body[: found.start()] + body_of(own, "").strip() + body[found.end() :]


def _digest(text: str) -> str:
    # A browser changes the ends of lines when any part of the description is edited.
    return sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:8]


def template_at(git: Git, commit: str, *, is_gitlab: bool = False) -> str | None:
    """None if the commit has no template, or several of which none is the default."""
    files = {}
    for entry in git.names("ls-tree", "-r", "-z", commit):
        facts, _, path = entry.partition("\t")
        if "_request_template" in path.lower() and facts.startswith("100"):
            files[path.lower()] = facts.split()[2]
    texts = [path for path in map(PurePosixPath, files) if path.suffix in (".md", ".markdown", ".txt", "")]
    places = [PurePosixPath(folder, _GITHUB_TEMPLATE) for folder in _GITHUB_FOLDERS]
    single = [path for place in places for path in texts if path.with_suffix("") == place]
    several = [path for place in places for path in texts if path.parent == place]
    default = several if len(several) == 1 else [path for path in several if path.stem in ("default", _GITHUB_TEMPLATE)]
    names = [_GITLAB_TEMPLATE] if is_gitlab else map(str, [*single, *default])
    blobs = [files[name] for name in names if name in files][:1]
    return next((content.decode("utf-8-sig", errors="replace") for _, content in objects(git, blobs)), None)


def for_gitlab(own: str) -> str:
    """GitLab runs a line such as /merge as a command, and may be misled about where a code block ends."""
    return re.sub(r"(?m)^/", " /", own.replace("\r", ""))


def merge_request_options(title: str, body: str, base: str, *, draft: bool) -> list[str]:
    """git allows no line break in a push option. GitLab makes one of every \\n, so a text's own is kept apart."""
    lines = body.replace("\\n", "\\\N{WORD JOINER}n").replace("\r", "").split("\n")
    options = ["create", f"target={base}", f"title={title}", "description=" + "\\n".join(lines), *["draft"] * draft]
    return [f"merge_request.{one}".replace("\0", "") for one in options]


def description(work: FinishedWork, mask: Callable[[str], str], room: int = _ROOM) -> str:
    """Markdown. What people and models wrote is in code blocks, so that it mentions nobody. It closes no issue."""
    store, task, proof = work.results.store, work.task, work.proof
    parts = store.parts.descendants(task.id)
    family, originals = [*parts, task], details.originals(store, task)
    request = str(originals[0] if originals else Revision(task.title, task.body))
    ran = [f"{task.title}: {one}" for one in work.checks]
    ran += [f"{part.title}, by itself: {one}" for part, one in checks_on_parts(work.results, parts)]
    ran += [f"{one.title}: a person skipped its check" for one in family if checks.was_skipped(store, one)]
    rest = {
        "Result": (store.runs.latest_summary(task.id) or task.result or "", room // 12),
        "Plan": ("\n".join(_step(store, one) for one in parts if one.finished), room // 4),
        "Proof": (proof.line if proof else "", room // 12),
        "Checks": ("\n".join(ran) or "No check was run.", room // 4),
    }
    ending = [f"## {name}\n\n{code_block(mask(text), most)}" for name, (text, most) in rest.items() if text]
    ending += [f"## Cost\n\n{_cost(store, family)}", f"Triago task `{task.id}`"]
    return "\n\n".join([f"## Request\n\n{code_block(mask(request), room // 4)}", *ending]) + "\n"


def _step(store: Store, task: Task) -> str:
    verdict = reviews.last_verdict(store, task)
    return f"- {task.title} ({task.assignee or 'by hand'}{f', verdict: {verdict}' if verdict else ''})"


def _cost(store: Store, family: list[Task]) -> str:
    spent = spending([call for task in family for call in store.calls.of(task.id)])
    amount = "unknown" if spent.cost_usd is None else f"${spent.cost_usd:,.4f}"
    unpriced = f", and {spent.unpriced_calls} with no known price" if spent.cost_usd and spent.unpriced_calls else ""
    agents = AgentSpending.of(usage_of_plan(store, family[-1].id))
    return f"Agents: {agents}.\n\nPlanning and judging: {amount}{unpriced}. Model calls: {spent.calls}."


def code_block(text: str, most: int) -> str:
    if len(text := closing_nothing(text)) > most:
        text = f"{text[:most]}\n[{len(text) - most:,} more characters are on the card]"
    # Longer runs are broken up, so that a short fence is enough whatever the text.
    return "``````text\n" + re.sub("`{5}(?=`)", "````` ", text.strip()) + "\n``````"
