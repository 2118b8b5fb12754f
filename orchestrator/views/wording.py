"""Rewords Triago's own messages for a page, where a button stands for each command and a title for each id."""

import re

from orchestrator.store.store import Store

_ID = r"t_[0-9a-f]{8}\b"
_SENTENCE_END = re.compile(r"(?<=[.!?]) +(?=[A-Z])")
# A command that acts on a card. One that sets Triago up has no button, so it stays.
_COMMAND = re.compile(rf"[:,]? *`?\btriago (?:--board \S+ )?[\w-]+ {_ID}.*")
_OUTCOME = re.compile(r", last as \w+(?=:)")


def plain(store: Store | None, message: str) -> str:
    """Only the first line is Triago's own. The rest is a program's output, and stays as it is."""
    first, newline, output = message.partition("\n")
    opening, *later = _SENTENCE_END.split(_OUTCOME.sub("", first))
    text = " ".join([_COMMAND.sub(".", opening), *(one for one in later if not _COMMAND.search(one))])
    if re.fullmatch(r"unknown task id.*", text):
        return "This board has no such card."
    return (with_titles(store, text) if store else text) + newline + output


def with_titles(store: Store, text: str) -> str:
    for task in filter(None, map(store.tasks.find, dict.fromkeys(re.findall(rf"\b{_ID}", text)))):
        title = f"“{task.title}”"
        text = text.replace(f"{task.title} ({task.id}, ", f"{title} (")
        for written in (f"{task.title} ({task.id})", f"{task.id} ({task.title})", task.id):
            text = text.replace(written, title)
    return text
