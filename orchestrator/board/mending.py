"""Mends the values of a task that another program stored in a form that does not fit their columns."""

from orchestrator.domain.problem import UnknownTask
from orchestrator.store.malformed import MalformedValue, names_task
from orchestrator.store.store import Store


def mend(store: Store, task_id: str) -> list[str]:
    """Store each of the task's malformed values as it is shown, and return their names, such as `tasks.title`.

    The event keeps what was stored before, so nothing is lost.
    """
    with store.transaction():
        values = [one for one in store.malformed.all() if one.task_id == task_id or names_task(one, task_id)]
        own_ids = [one for one in values if one.table == "tasks" and names_task(one, task_id)]
        if not own_ids and not store.tasks.find(task_id):
            raise UnknownTask(task_id)
        # A task whose id is missing, or reads the same as another's, needs a new one. Its rows follow it.
        new_ids = {}
        for one in own_ids:
            is_free = task_id and not store.tasks.find(task_id)
            new_ids[one.stored] = task_id if is_free else store.tasks.unused_id()
            store.malformed.mend(one, new_ids[one.stored])
        for one in values:
            if one not in own_ids:
                new_id = new_ids.get(one.stored) if names_task(one, task_id) else None
                store.malformed.mend(one, new_id or one.replacement)
        fields = list(dict.fromkeys(f"{one.table}.{one.column}" for one in values))
        for mended_id in (new_ids.values() or [task_id]) if values else ():
            store.events.add(mended_id, "mended", {"fields": fields, "stored": list(map(_record, values))})
        return fields


def _record(value: MalformedValue) -> dict[str, object]:
    stored = {"hex": value.stored.hex()} if isinstance(value.stored, bytes) else {"text": str(value.stored)}
    return {"table": value.table, "row": value.row, "column": value.column} | ({} if value.stored is None else stored)
