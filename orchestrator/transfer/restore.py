"""Putting an export's tasks on a board, each with its rows in every table. A task already there stays as it is."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.board.claims import requeue
from orchestrator.board.holds import hold
from orchestrator.board.readiness import settle
from orchestrator.domain import Status
from orchestrator.store.store import Store, writing
from orchestrator.store.tables import TABLES, Row
from orchestrator.transfer.document import Export, unclaimed
from orchestrator.transfer.item import Added, Options, Report
from orchestrator.transfer.linking import add_links, addable
from orchestrator.transfer.renumbering import JSON_COLUMNS, REFERENCES, Renumbering

# These say nothing about a row of the file: a cursor may rest on any event, and a task is written before its runs.
_UNCHECKED_REFERENCES = ("last_event_id", "current_run_id")


class Restoration:
    def __init__(self, export: Export, options: Options) -> None:
        self._tables, self._options = export.tables, options
        # Against a board in memory, so that a bad file creates none.
        with writing(None) as blank:
            export.check_against(blank)

    def write(self, store: Store, report: Report) -> None:
        ids = Renumbering(store, self._tables["tasks"])
        for table in TABLES:
            for row in self._tables[table]:
                ids.apply(table, unclaimed(table, row))
        known = ids.new | ids.present
        links = [(row["parent_id"], row["child_id"]) for row in self._tables["task_links"]]
        links = addable(store, [link for link in links if known.issuperset(link)], ids.new, report)
        self._copy(store, ids)
        add_links(store, links, ids.new, report)
        self._checks(store, known, report)
        self._keep_unknown_columns(store, ids, report)
        # The board's own tasks may have finished, or been reopened, since the export.
        to_settle = {waiter for prerequisite, waiter in links if prerequisite in ids.present}
        for row in self._tables["tasks"]:
            if row["id"] in ids.new:
                self._arrive(store, row["id"], row["id"] in to_settle, report)
        report.already_there = len(ids.present)
        for old, new in ids.renamed.items():
            if new in ids.new:
                report.notes.append(f"{old} is now {new}, since another task on this board has its id.")

    def _copy(self, store: Store, ids: Renumbering) -> None:
        tables = store.imports.tables
        rows = {table: list(self._wanted(store, table, ids)) for table in TABLES}
        numbers = {table: {row["id"] for row in rows[table]} for table in set(REFERENCES.values())}
        for table in TABLES:
            columns = tables.columns(table)
            references = [name for name in REFERENCES if name in columns and name not in _UNCHECKED_REFERENCES]
            for row in rows[table]:
                lost = [name for name in references if row.get(name) not in numbers[REFERENCES[name]]]
                # Such as the mark on a comment that was not copied.
                if any(columns[name].not_null for name in lost):
                    continue
                if table == "tasks" and self._options.tenant:
                    row["tenant"] = self._options.tenant
                tables.insert(table, row | dict.fromkeys(lost))

    def _wanted(self, store: Store, table: str, ids: Renumbering) -> Iterator[Row]:
        if table in ("task_links", "triago_checks"):
            return
        tables, ownerless = store.imports.tables, []
        owner = "id" if table == "tasks" else "task_id"
        for row in self._tables[table]:
            if row.get(owner) in ids.new:
                yield row
            elif row.get(owner) is None or not store.tasks.find(row[owner]):
                ownerless.append(row)
        if not ownerless or not tables.is_numbered(table):
            yield from (row for row in ownerless if row.get(owner) is None)
            return
        # Such as a model call about a profile. Only its content tells whether it is here already.
        names = (tables.columns(table).keys() & ownerless[0].keys()) - {"id", *REFERENCES, *JSON_COLUMNS}
        here = Counter(tuple(row[name] for name in names) for row in tables.rows(table))
        for row in ownerless:
            here[content := tuple(row.get(name) for name in names)] -= 1
            if here[content] < 0:
                yield row

    def _checks(self, store: Store, known: set[str], report: Report) -> None:
        """Also for tasks that are here already, so that importing again with the flag mends an import without."""
        for row in self._tables["triago_checks"]:
            if row["task_id"] not in known or store.checks.of(row["task_id"]):
                continue
            if self._options.with_checks:
                store.imports.tables.insert("triago_checks", row)
                store.events.add(row["task_id"], "edited", {"fields": ["check"]})
                report.checks_restored += 1
            else:
                report.checks_left_out += 1

    def _keep_unknown_columns(self, store: Store, ids: Renumbering, report: Report) -> None:
        """A newer Hermes may have added columns to the exported board that this one lacks."""
        kept: set[str] = set()
        for table in TABLES:
            columns = store.imports.tables.columns(table)
            for row in self._tables[table]:
                task_id = row.get("id" if table == "tasks" else "task_id")
                if task_id in ids.new and (unknown := sorted(n for n in row.keys() - columns.keys() if row[n])):
                    text = "\n".join(f"{table}.{name}: {row[name]}" for name in unknown)
                    store.comments.add(task_id, "import", text, is_note=True)
                    kept.update(f"{table}.{name}" for name in unknown)
        if kept:
            report.notes.append(f"Kept as comments, since this board has no such columns: {', '.join(sorted(kept))}.")

    def _arrive(self, store: Store, task_id: str, to_settle: bool, report: Report) -> None:
        task = store.tasks.get(task_id)
        if task.status == Status.RUNNING:
            task = requeue(store, task, "reclaimed", "reclaimed", {"imported": True}, "it was exported while running")
            report.notes.append(f"{task_id} was running, and is {task.status} here, since its worker stayed behind.")
        elif to_settle:
            task = settle(store, task)
        if task.status == Status.TRIAGE:
            store.imports.add(task_id, f"triago:{task_id}")
        if not task.closed and not self._options.plan:
            hold(store, task_id, self._options.author)
        report.held += not task.closed and store.holds.has(task_id)
        report.tasks.append(Added(task_id, task.title, task.status))
