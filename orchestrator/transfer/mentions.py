"""Finds the links that a text states, such as "Blocked by #6 and #7" or "Duplicate of #2"."""

import re
from collections.abc import Iterator

from orchestrator.transfer.item import BLOCKS, WAITS_FOR, Item, Reference
from specifier.markdown import without_code

DUPLICATES = "duplicates"
_ID = (
    r"https?://[^\s,)]{1,200}/(?:issues|pull)/\d+|(?:[\w.-]{1,100}/[\w.-]{1,100})?#\d+|t_[0-9a-f]{8,}"
    r"|[a-z]\w{0,20}-\w+(?:\.\d+)*"
)
_STATEMENT = re.compile(
    r"\b(?:(?P<blocks>blocks|blocking)|(?P<duplicates>duplicates|dup(?:e|licate)? of)"
    r"|blocked[ -](?:by|on)|depends[ -]on|dependent on|wait(?:s|ing) (?:for|on))"
    rf"[\s*_:-]{{1,12}}(?:\[[ x]\] )?(?:issues? )?(?P<ids>(?:{_ID})(?:(?:[\s,&*-]|and\b){{1,12}}(?:{_ID}))*)",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?:\b(?:not|no longer|never|was|were|previously|if|nothing)|n['\u2019]t)\b(?: \w+)? $", re.I)
_ENDS_AS_QUESTION = re.compile(r"[^.!?,;(\n]{0,40}\?")
_STRUCK = re.compile(r"~~[^~]*~~")
_ISSUE_URL = re.compile(r"(https?://\S+)/([^/]+/[^/]+)/(?:issues|pull)/\d+")
_JIRA_KEY = re.compile(r"[A-Z][A-Z0-9]+-\d+")


def mentions(item: Item) -> Iterator[Reference]:
    """The dependencies that an item states."""
    for relation, written in statements(f"{item.title}.\n{item.body()}"):
        if relation != DUPLICATES and (name := _name(item, written)):
            yield Reference(relation, name)


def statements(text: str) -> Iterator[Reference]:
    """Each relation that the text states, with its other end as written. Code, questions and denials do not count."""
    if not _STATEMENT.search(text):
        return
    text = without_struck(without_code(text) if "`" in text else text)
    for statement in _STATEMENT.finditer(text):
        if not (is_denied(statement) or _ENDS_AS_QUESTION.match(text, statement.end())):
            relation = BLOCKS if statement["blocks"] else DUPLICATES if statement["duplicates"] else WAITS_FOR
            yield from (Reference(relation, written) for written in re.findall(_ID, statement["ids"], re.IGNORECASE))


def ids_in(text: str) -> Iterator[str]:
    """Whatever looks like a card's or an issue's id, in any language."""
    found = (match[0] for match in re.finditer(_ID, text, re.IGNORECASE))
    return (one for one in found if "#" in one or "://" in one or one.startswith("t_") or _JIRA_KEY.fullmatch(one))


def without_struck(text: str) -> str:
    return _STRUCK.sub(" ", text)


def is_denied(statement: re.Match[str]) -> bool:
    """Whether words such as "no longer" come just before it."""
    return bool(_DENIAL.search(statement.string[max(0, statement.start() - 40) : statement.start()]))


def _name(item: Item, written: str) -> str | None:
    """None for a hyphenated word that does not look like the item's own id."""
    repository, is_number, number = written.partition("#")
    if is_number and (url := _ISSUE_URL.fullmatch(item.unique_key or "")):
        return f"{url[1]}/{repository or url[2]}/issues/{number}"
    if is_number or "://" in written or (_JIRA_KEY.fullmatch(written) and _JIRA_KEY.fullmatch(item.label)):
        return written
    return written if item.label.casefold().startswith(written.partition("-")[0].casefold() + "-") else None
