"""What Hermes after 0.19.0 writes to a board. It was read in Hermes's source, and no such Hermes is run."""

import json
import os

FINGERPRINT = "0b5c1e7a|1234567"
_COLUMNS = {
    "tasks": [
        "provider_override TEXT",
        "reasoning_effort TEXT",
        "completion_contract TEXT",
        "worker_started_at INTEGER",
    ],
    "task_runs": ["worker_started_at INTEGER"],
    "kanban_notify_subs": [
        "chat_type TEXT",
        "user_id_alt TEXT",
        "delivery_mode TEXT NOT NULL DEFAULT 'notify'",
        "delivery_metadata TEXT",
        "last_ping_event_id INTEGER NOT NULL DEFAULT 0",
    ],
}


def add_columns(triago):
    """On PostgreSQL they get the types that `migrate` gives them."""
    for table, columns in _COLUMNS.items():
        for column in columns:
            if os.environ.get("TRIAGO_DATABASE_URL"):
                column = column.replace("_at INTEGER", "_at TEXT").replace("INTEGER", "BIGINT")
            triago.sql(f"ALTER TABLE {table} ADD COLUMN {column}")


def request_review(triago, task_id, summary, reviewer=None):
    """End the running task's run as a worker's `kanban_request_review` does."""
    ((run, implementer),) = triago.sql("SELECT current_run_id, assignee FROM tasks WHERE id = ?", task_id)
    ((now,),) = triago.sql("SELECT started_at FROM task_runs WHERE id = ?", run)
    triago.sql(
        "UPDATE task_runs SET status = 'review', outcome = 'review_requested', summary = ?, ended_at = ? WHERE id = ?",
        *(summary, now, run),
    )
    triago.sql(
        """UPDATE tasks SET status = 'review', assignee = ?, claim_lock = NULL, claim_expires = NULL, worker_pid = NULL,
           current_run_id = NULL WHERE id = ?""",
        *(reviewer or implementer, task_id),
    )
    payload = {"summary": summary.partition("\n")[0], "implementer": implementer, "reviewer": reviewer}
    add_event(triago, task_id, "review_requested", payload, run, now)


def add_event(triago, task_id, kind, payload, run=None, now=1):
    sql = "INSERT INTO task_events (task_id, run_id, kind, payload, created_at) VALUES (?, ?, ?, ?, ?)"
    triago.sql(sql, task_id, run, kind, json.dumps(payload), now)
