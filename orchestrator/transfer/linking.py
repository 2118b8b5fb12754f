"""Writing an import's links, some of which may reach tasks that were on the board before."""

from collections.abc import Container

from orchestrator.board.dependencies import link
from orchestrator.domain import Status
from orchestrator.store.store import Store
from orchestrator.transfer.cycles import on_cycles
from orchestrator.transfer.item import Report

Link = tuple[str, str]


def addable(store: Store, links: list[Link], new: Container[str], report: Report) -> list[Link]:
    """Of links that have no cycle among themselves, those to add. One between old tasks may have been undone."""
    links = [pair for pair in links if pair[0] in new or pair[1] in new]
    if all(waiter in new for _, waiter in links):
        return links
    circular = {pair for pair in on_cycles(store.imports.links() + links) if pair[0] in new and pair[1] not in new}
    for prerequisite, waiter in sorted(circular):
        report.notes.append(f"Not linked: {waiter} waiting for {prerequisite} would close a cycle on the board.")
    return [pair for pair in links if pair not in circular]


def add_links(store: Store, links: list[Link], new: Container[str], report: Report) -> None:
    for prerequisite, waiter in links:
        if waiter in new:
            store.imports.link(prerequisite, waiter)
        elif store.tasks.get(waiter).status == Status.TRIAGE:
            store.imports.link(prerequisite, waiter)
            store.events.add(waiter, "linked", {"parent": prerequisite, "child": waiter})
        else:
            # It may have to leave `ready`, or have subtasks that must wait too.
            link(store, prerequisite, waiter)
    report.links = len(links)
