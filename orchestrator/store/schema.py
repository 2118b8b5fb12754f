"""A board's tables: Hermes's core tables, and the numbered migrations that add Triago's.

Another program may write the core tables at any time, so Triago's tables have no foreign key to them, and Triago puts
no constraint or trigger on them.

The statements here serve both stores, and `postgres/schema.py` translates them. An INSERT, UPDATE or DELETE among them
is a backfill: it fills Triago's tables from what earlier releases left. Backfills also run when an older board is only
read, and when an older export is restored. They read JSON with `payload_text(column, 'key')` and
`payload_int(column, 'key')`, which give NULL for whatever is missing or malformed.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from orchestrator.store.database import Database, from_column, to_column

SERIAL = "INTEGER PRIMARY KEY AUTOINCREMENT"
_COUNTER = "INTEGER NOT NULL DEFAULT 0"


def _columns(kind: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), kind)


# In Hermes's order of columns.
CORE_TABLES: dict[str, dict[str, str]] = {
    "tasks": {
        "id": "TEXT PRIMARY KEY",
        "title": "TEXT NOT NULL",
        **_columns("TEXT", "body assignee"),
        "status": "TEXT NOT NULL",
        "priority": "INTEGER DEFAULT 0",
        "created_by": "TEXT",
        "created_at": "INTEGER NOT NULL",
        **_columns("INTEGER", "started_at completed_at"),
        "workspace_kind": "TEXT NOT NULL DEFAULT 'scratch'",
        **_columns("TEXT", "workspace_path branch_name project_id claim_lock"),
        "claim_expires": "INTEGER",
        **_columns("TEXT", "tenant result idempotency_key"),
        "consecutive_failures": _COUNTER,
        "worker_pid": "INTEGER",
        "last_failure_error": "TEXT",
        **_columns("INTEGER", "max_runtime_seconds last_heartbeat_at current_run_id"),
        **_columns("TEXT", "workflow_template_id current_step_key skills model_override"),
        "max_retries": "INTEGER",
        "goal_mode": _COUNTER,
        "goal_max_turns": "INTEGER",
        **_columns("TEXT", "session_id block_kind"),
        "block_recurrences": _COUNTER,
    },
    "task_links": _columns("TEXT NOT NULL", "parent_id child_id"),
    "task_comments": {
        "id": SERIAL,
        **_columns("TEXT NOT NULL", "task_id author body"),
        "created_at": "INTEGER NOT NULL",
    },
    "task_events": {
        "id": SERIAL,
        "task_id": "TEXT NOT NULL",
        "run_id": "INTEGER",
        "kind": "TEXT NOT NULL",
        "payload": "TEXT",
        "created_at": "INTEGER NOT NULL",
    },
    "task_runs": {
        "id": SERIAL,
        "task_id": "TEXT NOT NULL",
        **_columns("TEXT", "profile step_key"),
        "status": "TEXT NOT NULL",
        "claim_lock": "TEXT",
        **_columns("INTEGER", "claim_expires worker_pid max_runtime_seconds last_heartbeat_at"),
        "started_at": "INTEGER NOT NULL",
        "ended_at": "INTEGER",
        **_columns("TEXT", "outcome summary metadata error"),
    },
    "task_attachments": {
        "id": SERIAL,
        **_columns("TEXT NOT NULL", "task_id filename stored_path"),
        "content_type": "TEXT",
        "size": _COUNTER,
        "uploaded_by": "TEXT",
        "created_at": "INTEGER NOT NULL",
    },
    "kanban_notify_subs": {
        **_columns("TEXT NOT NULL", "task_id platform chat_id"),
        "thread_id": "TEXT NOT NULL DEFAULT ''",
        **_columns("TEXT", "user_id notifier_profile"),
        "created_at": "INTEGER NOT NULL",
        "last_event_id": _COUNTER,
    },
}
_JOINT_KEYS = {"task_links": "parent_id, child_id", "kanban_notify_subs": "task_id, platform, chat_id, thread_id"}

# These have Hermes's names, so that neither program builds a second copy.
CORE_INDEXES = {
    "idx_tasks_assignee_status": "tasks (assignee, status)",
    "idx_tasks_status": "tasks (status)",
    "idx_tasks_tenant": "tasks (tenant)",
    "idx_tasks_idempotency": "tasks (idempotency_key)",
    "idx_links_child": "task_links (child_id)",
    "idx_comments_task": "task_comments (task_id, created_at)",
    "idx_events_task": "task_events (task_id, created_at)",
    "idx_runs_task": "task_runs (task_id, started_at)",
    "idx_runs_status": "task_runs (status)",
}


def core_table(name: str) -> str:
    parts = [f"{column} {kind}" for column, kind in CORE_TABLES[name].items()]
    if name in _JOINT_KEYS:
        parts.append(f"PRIMARY KEY ({_JOINT_KEYS[name]})")
    return f"CREATE TABLE {name} ({', '.join(parts)})"


_CHECKED = "('check_passed', 'check_skipped', 'check_not_needed')"
_TRACKERS_COLUMNS = ("author", "user", "report", "creat", "request", "submit", "email", "time", "url", "issue", "team")
_RUNS_BEFORE = "(SELECT COUNT(DISTINCT run_id) FROM task_events WHERE task_id = e.task_id AND id < e.id)"


def _is_last(kinds: str) -> str:
    """The condition that no event of these kinds follows the event `e` on its task."""
    return f"NOT EXISTS (SELECT 1 FROM task_events WHERE task_id = e.task_id AND id > e.id AND kind IN ({kinds}))"


def _progress(column: str, value: str, kind: str, *ended_by: str) -> str:
    """Fills a column from each task's last event of this kind, unless one of `ended_by` follows it."""
    return f"""INSERT INTO triago_progress (task_id, {column}) SELECT task_id, {value} FROM task_events e
        WHERE kind = '{kind}' AND task_id IS NOT NULL AND {_is_last(", ".join(map(repr, [kind, *ended_by])))}
        ON CONFLICT (task_id) DO UPDATE SET {column} = excluded.{column}"""


def _note_has(*words: str) -> str:
    """The condition that an import's note on the card `i` lists a column whose name starts with one of these words."""
    listed = " OR ".join(f"LOWER(body) LIKE '%- {word}%'" for word in words)
    return f"EXISTS (SELECT 1 FROM task_comments WHERE task_id = i.task_id AND author = 'import' AND ({listed}))"


# Append only: a released migration never changes.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE triago_migrations (version INTEGER PRIMARY KEY)",
        f"""CREATE TABLE triago_plans (
            id {SERIAL},
            task_id TEXT NOT NULL,
            verb TEXT NOT NULL,
            state TEXT NOT NULL,
            basis TEXT NOT NULL,
            content TEXT NOT NULL,
            model TEXT NOT NULL,
            author TEXT NOT NULL,
            created_at INTEGER NOT NULL)""",
        "CREATE INDEX triago_plans_task ON triago_plans (task_id)",
        "CREATE UNIQUE INDEX triago_one_live_plan ON triago_plans (task_id) WHERE state = 'live'",
        """CREATE TABLE triago_parts (
            task_id TEXT PRIMARY KEY,
            root_id TEXT NOT NULL,
            plan_id INTEGER,
            plan_key TEXT,
            position INTEGER NOT NULL)""",
        "CREATE INDEX triago_parts_root ON triago_parts (root_id, position)",
        f"""CREATE TABLE triago_revisions (
            id {SERIAL},
            task_id TEXT NOT NULL,
            plan_id INTEGER,
            title TEXT NOT NULL,
            body TEXT,
            assignee TEXT,
            created_at INTEGER NOT NULL)""",
        "CREATE INDEX triago_revisions_task ON triago_revisions (task_id)",
        """CREATE TABLE triago_leases (
            task_id TEXT PRIMARY KEY,
            token TEXT NOT NULL,
            host TEXT NOT NULL,
            pid INTEGER NOT NULL,
            fingerprint TEXT NOT NULL,
            expires_at INTEGER NOT NULL)""",
        f"""CREATE TABLE triago_calls (
            id {SERIAL},
            task_id TEXT,
            profile TEXT,
            purpose TEXT NOT NULL,
            model TEXT NOT NULL,
            outcome TEXT NOT NULL,
            error TEXT,
            input_tokens INTEGER,
            cached_tokens INTEGER,
            output_tokens INTEGER,
            milliseconds INTEGER,
            created_at INTEGER NOT NULL,
            request TEXT NOT NULL,
            reply TEXT)""",
        "CREATE INDEX triago_calls_task ON triago_calls (task_id)",
        """CREATE TABLE triago_formats (
            endpoint TEXT NOT NULL,
            model TEXT NOT NULL,
            format TEXT NOT NULL,
            PRIMARY KEY (endpoint, model))""",
        "CREATE TABLE triago_tags (task_id TEXT NOT NULL, tag TEXT NOT NULL, PRIMARY KEY (task_id, tag))",
        "CREATE INDEX triago_tags_tag ON triago_tags (tag)",
        "CREATE TABLE triago_notes (comment_id INTEGER PRIMARY KEY)",
    ),
    (
        "CREATE INDEX triago_queue ON tasks (status, assignee, priority DESC, created_at)",
        "CREATE TABLE triago_holds (task_id TEXT PRIMARY KEY)",
        """CREATE TABLE triago_workers (
            run_id INTEGER PRIMARY KEY,
            task_id TEXT NOT NULL,
            profile TEXT NOT NULL,
            pid INTEGER NOT NULL,
            fingerprint TEXT NOT NULL,
            folder TEXT NOT NULL,
            lane TEXT NOT NULL,
            stop_reason TEXT,
            stop_sent_at DOUBLE PRECISION,
            killed INTEGER NOT NULL)""",
        "CREATE TABLE triago_workspaces (task_id TEXT PRIMARY KEY, path TEXT, repository TEXT, branch TEXT)",
        """CREATE TABLE triago_setbacks (
            task_id TEXT PRIMARY KEY,
            basis TEXT NOT NULL,
            failures INTEGER NOT NULL,
            last_at INTEGER NOT NULL,
            next_at INTEGER,
            reason TEXT NOT NULL)""",
    ),
    (
        "ALTER TABLE triago_plans ADD COLUMN waits_because TEXT",
        "ALTER TABLE triago_plans ADD COLUMN replaced TEXT",
        "ALTER TABLE triago_calls ADD COLUMN automatic INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX triago_calls_time ON triago_calls (created_at)",
        "CREATE TABLE triago_checks (task_id TEXT PRIMARY KEY, command TEXT NOT NULL)",
        "CREATE TABLE triago_imports (task_id TEXT PRIMARY KEY, origin TEXT NOT NULL)",
        "CREATE INDEX triago_imports_origin ON triago_imports (origin)",
    ),
    (
        "CREATE INDEX triago_column ON tasks (status, priority DESC, created_at)",
        # Partial, since every index that a write touches is another page to sync.
        "CREATE INDEX triago_newest ON tasks (status, priority, created_at) WHERE status = 'triage'",
        "CREATE INDEX triago_finished ON tasks (status, completed_at) WHERE status = 'done' OR status = 'archived'",
        "CREATE INDEX triago_plans_waiting ON triago_plans (id) WHERE state = 'waiting'",
        "CREATE TABLE triago_graces (task_id TEXT PRIMARY KEY, ends_at INTEGER NOT NULL)",
    ),
    (
        "CREATE TABLE triago_shelf (task_id TEXT PRIMARY KEY, status TEXT NOT NULL, ends_at INTEGER)",
        "CREATE INDEX triago_shelf_end ON triago_shelf (ends_at)",
        """CREATE TABLE triago_followed (
            task_id TEXT NOT NULL,
            platform TEXT NOT NULL,
            chat_id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            event_id INTEGER NOT NULL,
            PRIMARY KEY (task_id, platform, chat_id, thread_id))""",
        f"""CREATE TABLE triago_outbox (
            id {SERIAL},
            task_id TEXT NOT NULL,
            platform TEXT NOT NULL,
            chat_id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            notifier_profile TEXT,
            text TEXT NOT NULL,
            created_at INTEGER NOT NULL,
            attempts {_COUNTER},
            next_at {_COUNTER},
            error TEXT)""",
    ),
    (
        "ALTER TABLE triago_workers ADD COLUMN station TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN host TEXT",
    ),
    (
        "ALTER TABLE triago_workspaces ADD COLUMN state TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN base_branch TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN base_commit TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN head_commit TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN author TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN left_out TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN base_to_merge TEXT",
        """CREATE TABLE triago_usage (
            run_id INTEGER NOT NULL PRIMARY KEY,
            task_id TEXT NOT NULL,
            profile TEXT NOT NULL,
            lane TEXT NOT NULL,
            created_at INTEGER NOT NULL,
            model TEXT,
            conversation TEXT,
            input_tokens INTEGER,
            cached_tokens INTEGER,
            output_tokens INTEGER,
            usd DOUBLE PRECISION,
            billing TEXT,
            restored INTEGER NOT NULL DEFAULT 0,
            root_id TEXT)""",
        "CREATE INDEX triago_usage_root ON triago_usage (root_id)",
        "CREATE INDEX triago_usage_task ON triago_usage (task_id)",
        "CREATE INDEX triago_usage_time ON triago_usage (created_at)",
        "CREATE TABLE triago_budgets (task_id TEXT PRIMARY KEY, usd DOUBLE PRECISION NOT NULL)",
        """CREATE TABLE triago_project (
            repository TEXT PRIMARY KEY,
            base_branch TEXT NOT NULL,
            setup_command TEXT NOT NULL,
            check_command TEXT NOT NULL)""",
        """CREATE TABLE triago_references (
            task_id TEXT NOT NULL,
            name TEXT NOT NULL,
            relation TEXT NOT NULL,
            PRIMARY KEY (task_id, name, relation))""",
        "CREATE INDEX triago_references_name ON triago_references (name)",
        f"""CREATE TABLE triago_assessments (
            id {SERIAL},
            task_id TEXT NOT NULL,
            state TEXT NOT NULL,
            basis TEXT NOT NULL,
            verdict TEXT,
            payload TEXT NOT NULL,
            model TEXT,
            author TEXT NOT NULL,
            created_at INTEGER NOT NULL,
            replaced TEXT)""",
        "CREATE INDEX triago_assessments_task ON triago_assessments (task_id)",
        "CREATE INDEX triago_assessments_open ON triago_assessments (verdict, task_id) WHERE state = 'suggested'",
        "CREATE INDEX triago_workspaces_branch ON triago_workspaces (branch)",
        "ALTER TABLE triago_holds ADD COLUMN cause TEXT",
        "CREATE INDEX triago_holds_cause ON triago_holds (cause) WHERE cause IS NOT NULL",
        "CREATE TABLE triago_restored_calls (call_id INTEGER PRIMARY KEY, task_id TEXT)",
        "ALTER TABLE triago_calls ADD COLUMN billed_usd DOUBLE PRECISION",
        # Holds all that adding up calls needs, so that SQLite does not read past each call's prompt. PostgreSQL stores
        # long text apart from its row, and keeps the narrow index.
        "DROP INDEX triago_calls_time",
        """CREATE INDEX triago_calls_time ON triago_calls (created_at, id, automatic, model, outcome,
            input_tokens, cached_tokens, output_tokens, billed_usd, task_id, profile, purpose)""",
    ),
    (
        "ALTER TABLE triago_workspaces ADD COLUMN red_base TEXT",
        "CREATE INDEX triago_workspaces_head ON triago_workspaces (head_commit) WHERE head_commit IS NOT NULL",
        "CREATE TABLE triago_tips (commit_id TEXT PRIMARY KEY, task_id TEXT NOT NULL, withdraws TEXT, restores TEXT)",
        """CREATE TABLE triago_landings (
            task_id TEXT NOT NULL,
            tip TEXT NOT NULL,
            state TEXT NOT NULL,
            start TEXT,
            base_branch TEXT,
            onto TEXT,
            landed_at TEXT,
            how TEXT,
            fault TEXT,
            pushed TEXT,
            PRIMARY KEY (task_id, tip))""",
    ),
    (
        # Before format 8, a merge left only an event.
        """INSERT INTO triago_landings (task_id, tip, state, base_branch, landed_at, how)
            SELECT task_id, payload_text(payload, 'tip'), 'merged', payload_text(payload, 'into'),
                   payload_text(payload, 'commit'), 'found'
            FROM task_events WHERE kind = 'merged' AND task_id IS NOT NULL AND payload_text(payload, 'tip') IS NOT NULL
            ORDER BY id DESC ON CONFLICT DO NOTHING""",
        """CREATE TABLE triago_planning (
            task_id TEXT PRIMARY KEY,
            wants_preview INTEGER,
            questions TEXT,
            failure TEXT,
            remedies TEXT,
            failed_verb TEXT,
            ended_at INTEGER)""",
        "CREATE INDEX triago_planning_failed ON triago_planning (ended_at) WHERE failure IS NOT NULL",
        """INSERT INTO triago_planning (task_id, failure, failed_verb, ended_at)
            SELECT task_id, COALESCE(payload_text(payload, 'reason'), ''), REPLACE(kind, '_failed', ''), created_at
            FROM task_events e WHERE kind IN ('decompose_failed', 'specify_failed', 'replan_failed')
            AND task_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM task_events WHERE task_id = e.task_id AND id > e.id
                AND kind IN ('specified', 'decomposed', 'replanned', 'proposed', 'questions_asked', 'retried', 'held',
                             'edited', 'status'))
            ORDER BY id DESC ON CONFLICT DO NOTHING""",
        """INSERT INTO triago_planning (task_id, wants_preview)
            SELECT DISTINCT task_id, 1 FROM task_events e WHERE kind = 'preview_requested' AND task_id IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM task_events WHERE task_id = e.task_id AND id > e.id
                AND kind IN ('preview_declined', 'specified', 'decomposed'))
            ON CONFLICT (task_id) DO UPDATE SET wants_preview = 1""",
        """INSERT INTO triago_planning (task_id, questions)
            SELECT task_id, payload_text(payload, 'questions') FROM task_events WHERE id IN (
                SELECT MAX(id) FROM task_events WHERE kind = 'questions_asked' AND task_id IS NOT NULL GROUP BY task_id)
            ON CONFLICT (task_id) DO UPDATE SET questions = excluded.questions""",
        "ALTER TABLE triago_assessments ADD COLUMN is_overtaken INTEGER",
        """UPDATE triago_assessments SET is_overtaken = 1 WHERE EXISTS (
            SELECT 1 FROM task_events e WHERE e.task_id = triago_assessments.task_id
            AND kind IN ('specified', 'decomposed', 'proposed') AND e.id > payload_int(replaced, 'event_id'))""",
        """CREATE TABLE triago_cards (
            task_id TEXT PRIMARY KEY,
            by_task TEXT,
            outside_run INTEGER NOT NULL DEFAULT 0,
            has_priority INTEGER NOT NULL DEFAULT 0,
            document TEXT,
            imported TEXT,
            tracker_id TEXT,
            tracker_key TEXT,
            archived_from TEXT,
            is_plan_refused INTEGER NOT NULL DEFAULT 0,
            may_have_network INTEGER NOT NULL DEFAULT 0,
            is_released INTEGER NOT NULL DEFAULT 0,
            forgiven_runs INTEGER)""",
        """INSERT INTO triago_cards
                (task_id, by_task, outside_run, has_priority, document, imported, tracker_id, tracker_key)
            SELECT task_id, payload_text(payload, 'by_task'),
                   CASE WHEN payload_text(payload, 'outside_run') = 'true' THEN 1 ELSE 0 END,
                   CASE WHEN payload_text(payload, 'has_priority') = 'true' THEN 1 ELSE 0 END,
                   payload_text(payload, 'document'), payload_text(payload, 'imported'),
                   payload_text(payload, 'tracker_id'), payload_text(payload, 'tracker_key')
            FROM task_events WHERE kind = 'created' AND task_id IS NOT NULL AND (
                payload LIKE '%"imported"%' OR payload LIKE '%"by_task"%' OR payload LIKE '%"outside_run"%'
                OR payload LIKE '%"has_priority"%' OR payload LIKE '%"document"%')
            ORDER BY id DESC ON CONFLICT DO NOTHING""",
        """INSERT INTO triago_cards (task_id, archived_from)
            SELECT t.id, COALESCE(payload_text(e.payload, 'was'), '') FROM tasks t JOIN task_events e
            ON e.id = (SELECT MAX(id) FROM task_events WHERE task_id = t.id AND kind = 'archived')
            WHERE t.status = 'archived' AND t.completed_at IS NULL AND e.id > (
                SELECT MAX(id) FROM task_events WHERE kind = 'archived' AND task_id = COALESCE(
                    (SELECT root_id FROM triago_parts WHERE task_id = t.id),
                    (SELECT MAX(payload_text(payload, 'from_decompose_of')) FROM task_events
                     WHERE task_id = t.id AND kind = 'created')))
            ON CONFLICT (task_id) DO UPDATE SET archived_from = excluded.archived_from""",
        """INSERT INTO triago_cards (task_id, outside_run, is_plan_refused)
            SELECT task_id, MAX(CASE WHEN kind = 'released' THEN 1 ELSE 0 END),
                   CASE WHEN MAX(id) = MAX(CASE WHEN kind = 'released' THEN id END) THEN 0 ELSE 1 END
            FROM task_events WHERE kind IN ('released', 'rejected', 'undone') AND task_id IS NOT NULL GROUP BY task_id
            ON CONFLICT (task_id) DO UPDATE SET is_plan_refused = excluded.is_plan_refused,
                outside_run = CASE WHEN excluded.outside_run = 1 THEN 1 ELSE triago_cards.outside_run END""",
        """INSERT INTO triago_cards (task_id, forgiven_runs)
            SELECT task_id, MAX((SELECT COUNT(*) FROM task_runs r WHERE r.task_id = e.task_id AND r.id <= (
                SELECT MAX(run_id) FROM task_events WHERE task_id = e.task_id AND id < e.id)))
            FROM task_events e WHERE kind = 'released' AND task_id IS NOT NULL
            AND payload_text(payload, 'cause') = 'limit' GROUP BY task_id
            ON CONFLICT (task_id) DO UPDATE SET forgiven_runs = excluded.forgiven_runs""",
        """CREATE TABLE triago_descents (
            task_id TEXT PRIMARY KEY,
            request_id TEXT NOT NULL,
            by_task TEXT NOT NULL,
            generation INTEGER NOT NULL,
            number INTEGER NOT NULL)""",
        "CREATE INDEX triago_descents_request ON triago_descents (request_id, number)",
        # A descent left one event on the request and one on the card. `gc` may have deleted either.
        """INSERT INTO triago_descents
            SELECT payload_text(payload, 'task'), task_id, COALESCE(payload_text(payload, 'by_task'), ''), 1,
                   COALESCE(payload_int(payload, 'number'), 0)
            FROM task_events WHERE kind = 'descendant_added' AND task_id IS NOT NULL
            AND payload_text(payload, 'task') IS NOT NULL ON CONFLICT DO NOTHING""",
        """INSERT INTO triago_descents
            SELECT task_id, payload_text(payload, 'request'), COALESCE(payload_text(payload, 'by_task'), ''),
                   COALESCE(payload_int(payload, 'generation'), 1), 0
            FROM task_events WHERE task_id IS NOT NULL AND payload_text(payload, 'request') IS NOT NULL
            AND id IN (SELECT MAX(id) FROM task_events WHERE kind = 'descended' GROUP BY task_id)
            ON CONFLICT (task_id) DO UPDATE SET generation = excluded.generation""",
        "ALTER TABLE triago_holds ADD COLUMN reason TEXT",
        "ALTER TABLE triago_holds ADD COLUMN since INTEGER",
        "ALTER TABLE triago_holds ADD COLUMN budget_of TEXT",
        """UPDATE triago_holds SET (reason, since) = (
            SELECT payload_text(e.payload, 'reason'), e.created_at FROM task_events e
            WHERE e.task_id = triago_holds.task_id AND e.kind = 'held' ORDER BY e.id DESC LIMIT 1)
            WHERE since IS NULL""",
        # A budget's hold was known only by its reason, which also held a command.
        """UPDATE triago_holds SET budget_of = (SELECT MAX(id) FROM tasks t
                WHERE substr(triago_holds.reason, 33, length(t.id) + 2) = t.id || ', ')
            WHERE cause = 'limit' AND budget_of IS NULL
            AND substr(reason, 1, 32) = 'agents have spent the budget of '""",
        """UPDATE triago_holds
            SET reason = replace(reason, '. To go on: triago edit ' || budget_of || ' --budget USD', '')
            WHERE budget_of IS NOT NULL""",
        "ALTER TABLE triago_workers ADD COLUMN stop_words TEXT",
        f"""CREATE TABLE triago_pulls (
            task_id TEXT PRIMARY KEY,
            url TEXT NOT NULL,
            state TEXT NOT NULL,
            since INTEGER,
            head TEXT,
            checks TEXT,
            checks_since INTEGER,
            rounds {_COUNTER},
            forgiven_rounds {_COUNTER},
            round_from TEXT,
            heard_outsider {_COUNTER},
            is_settled {_COUNTER},
            is_draft {_COUNTER},
            reason TEXT NOT NULL DEFAULT '')""",
        "CREATE INDEX triago_pulls_state ON triago_pulls (state)",
        """INSERT INTO triago_pulls (task_id, url, state, since)
            SELECT task_id, SUBSTR(body, 21), 'open', created_at FROM task_comments
            WHERE task_id IS NOT NULL AND id IN (
                SELECT MAX(id) FROM triago_notes JOIN task_comments ON id = comment_id
                WHERE SUBSTR(body, 1, 20) = 'Its pull request is ' GROUP BY task_id)
            ON CONFLICT DO NOTHING""",
        f"""CREATE TABLE triago_feedback (
            task_id TEXT NOT NULL,
            kind TEXT NOT NULL,
            item TEXT NOT NULL,
            round_number INTEGER NOT NULL,
            thread TEXT,
            is_answered {_COUNTER},
            PRIMARY KEY (task_id, kind, item))""",
        f"""CREATE TABLE triago_runs (
            run_id INTEGER NOT NULL PRIMARY KEY,
            task_id TEXT NOT NULL,
            phase TEXT,
            check_is_writing {_COUNTER},
            is_collected {_COUNTER},
            commit_id TEXT,
            refusal TEXT,
            refusal_counts {_COUNTER},
            was_warned {_COUNTER},
            is_checked {_COUNTER},
            skips_check {_COUNTER},
            owes_verdict {_COUNTER},
            limit_is_guessed {_COUNTER},
            is_listening {_COUNTER},
            waited_seconds {_COUNTER},
            failed_checks {_COUNTER},
            returned_as TEXT,
            returned_because TEXT)""",
        """CREATE TABLE triago_deliveries (
            run_id INTEGER NOT NULL,
            comment_id INTEGER NOT NULL,
            task_id TEXT NOT NULL,
            sent_at INTEGER NOT NULL,
            shown_at INTEGER,
            PRIMARY KEY (run_id, comment_id))""",
        "CREATE INDEX triago_deliveries_comment ON triago_deliveries (comment_id)",
        f"""INSERT INTO triago_runs (run_id, task_id, is_collected, commit_id, refusal, refusal_counts, was_warned,
                                    is_checked, skips_check, owes_verdict)
            SELECT r.id, r.task_id, COUNT(CASE WHEN e.kind = 'work_collected' THEN 1 END),
                MAX(payload_text(e.payload, 'commit')), MAX(payload_text(e.payload, 'error')),
                COUNT(CASE WHEN payload_text(e.payload, 'counts') = 'true' THEN 1 END),
                COUNT(CASE WHEN payload_text(e.payload, 'counts') = 'true' THEN 1 END),
                COUNT(CASE WHEN e.kind IN {_CHECKED} THEN 1 END),
                COUNT(CASE WHEN payload_text(e.payload, 'skip_check') = 'true' THEN 1 END),
                COUNT(CASE WHEN e.kind = 'verdict_refused' THEN 1 END)
            FROM task_events e JOIN task_runs r ON r.id = e.run_id
            WHERE r.task_id IS NOT NULL AND (e.kind IN ('check_pending', 'verdict_refused')
                OR e.kind IN {_CHECKED} AND {_is_last("'work_collected'")}
                OR e.kind IN ('work_collected', 'work_refused') AND {_is_last("'work_collected', 'work_refused'")})
            GROUP BY r.id, r.task_id ON CONFLICT DO NOTHING""",
        """INSERT INTO triago_runs (run_id, task_id, limit_is_guessed)
            SELECT DISTINCT r.id, r.task_id, 1 FROM task_events e JOIN task_runs r ON r.id = e.run_id
            WHERE e.kind = 'rate_limited' AND r.task_id IS NOT NULL AND payload_text(e.payload, 'free_run') = 'false'
            ON CONFLICT (run_id) DO UPDATE SET limit_is_guessed = 1""",
        f"""CREATE TABLE triago_progress (
            task_id TEXT PRIMARY KEY,
            retried_at {_COUNTER},
            retried_after INTEGER,
            renewed_after {_COUNTER},
            needed_approval {_COUNTER},
            check_skipped {_COUNTER},
            has_sandboxed_work {_COUNTER},
            conflict TEXT,
            accepted_basis TEXT,
            sent_back_at TEXT,
            lacks_work_of TEXT)""",
        _progress("retried_at", "created_at", "retried"),
        _progress("retried_after", _RUNS_BEFORE, "retried"),
        _progress("renewed_after", _RUNS_BEFORE, "review_renewed"),
        _progress("check_skipped", "1", "check_skipped", "check_passed", "check_not_needed"),
        _progress("conflict", "payload_text(payload, 'comment')", "merge_conflict", "work_collected", "completed"),
        _progress("lacks_work_of", "payload_text(payload, 'parent')", "branch_behind", "completed"),
        """INSERT INTO triago_progress (task_id, needed_approval) SELECT DISTINCT task_id, 1 FROM task_events
            WHERE kind = 'held' AND task_id IS NOT NULL AND payload_text(payload, 'cause') = 'approval'
            ON CONFLICT (task_id) DO UPDATE SET needed_approval = 1""",
        f"""CREATE TABLE triago_check_results (
            id {SERIAL},
            task_id TEXT NOT NULL,
            run_id INTEGER,
            command TEXT,
            problem TEXT,
            output TEXT,
            tree TEXT)""",
        "CREATE INDEX triago_check_results_task ON triago_check_results (task_id)",
        """INSERT INTO triago_check_results (task_id, run_id, command, problem, output, tree)
            SELECT task_id, run_id, payload_text(payload, 'command'), payload_text(payload, 'problem'),
                   payload_text(payload, 'output'), payload_text(payload, 'tree')
            FROM task_events WHERE kind = 'check_ran' AND task_id IS NOT NULL ORDER BY id""",
        # Format 6 stored a branch once it had made the worktree, and cleared the path when `gc` removed that.
        """UPDATE triago_workspaces SET state = CASE WHEN path IS NULL THEN 'removed' ELSE 'made' END
            WHERE state IS NULL AND branch IS NOT NULL AND repository IS NOT NULL""",
        f"""CREATE TABLE triago_takeovers (
            task_id TEXT PRIMARY KEY,
            since INTEGER NOT NULL,
            by_agent {_COUNTER},
            folder TEXT,
            snapshot TEXT)""",
        "ALTER TABLE triago_workspaces ADD COLUMN edited_by TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN pushed_to_merge TEXT",
        f"ALTER TABLE triago_project ADD COLUMN checks_overlap {_COUNTER}",
        # It replaces triago_formats, whose rows were for every schema and for ever. A run of an older release may
        # still read that table, so it stays.
        """CREATE TABLE triago_fallbacks (
            endpoint TEXT NOT NULL,
            model TEXT NOT NULL,
            schema_name TEXT NOT NULL,
            format TEXT NOT NULL,
            ends_at INTEGER NOT NULL,
            PRIMARY KEY (endpoint, model, schema_name))""",
        "ALTER TABLE triago_cards ADD COLUMN title_author TEXT",
        "ALTER TABLE triago_cards ADD COLUMN title_role TEXT",
        "ALTER TABLE triago_cards ADD COLUMN body_author TEXT",
        "ALTER TABLE triago_cards ADD COLUMN body_role TEXT",
        "ALTER TABLE triago_revisions ADD COLUMN author TEXT",
        "ALTER TABLE triago_revisions ADD COLUMN role TEXT",
        "ALTER TABLE triago_runs ADD COLUMN reads_outsiders INTEGER",
        "CREATE TABLE triago_comment_roles (comment_id INTEGER PRIMARY KEY, role TEXT NOT NULL)",
        # An imported card is an outsider's, unless its file is known to be of the person's own kind. An origin that
        # begins `triago:` is a card that an export restored.
        f"""INSERT INTO triago_cards (task_id, title_role, body_role)
            SELECT i.task_id, 'outsider', 'outsider' FROM triago_imports i
            LEFT JOIN triago_cards c ON c.task_id = i.task_id
            WHERE i.task_id IS NOT NULL AND SUBSTR(origin, 1, 7) <> 'triago:'
            AND COALESCE(imported, '') NOT IN ('list', 'speckit', 'kiro', 'backlog-md', 'taskmaster', 'beads')
            AND (imported IS NULL OR imported <> 'csv' OR tracker_key IS NOT NULL OR {_note_has(*_TRACKERS_COLUMNS)})
            ON CONFLICT (task_id) DO UPDATE SET title_role = 'outsider', body_role = 'outsider'""",
        # A comment that was written on the board left an event at that moment. An imported one left none.
        """INSERT INTO triago_comment_roles SELECT c.id, 'outsider' FROM task_comments c
            JOIN triago_cards k ON k.task_id = c.task_id WHERE k.body_role = 'outsider'
            AND (c.author = 'import' OR NOT EXISTS (SELECT 1 FROM triago_notes WHERE comment_id = c.id))
            AND NOT EXISTS (SELECT 1 FROM task_events e WHERE e.task_id = c.task_id
                AND e.created_at BETWEEN c.created_at AND c.created_at + 1 AND (
                    kind = 'commented' AND payload_text(payload, 'author') = c.author
                        AND payload_int(payload, 'len') = LENGTH(c.body)
                    OR kind = 'changes_requested' AND payload_text(payload, 'comment') = c.body
                    OR kind = 'questions_asked' AND c.author = 'planner'))
            ON CONFLICT DO NOTHING""",
        """UPDATE triago_revisions SET role = 'outsider'
            WHERE task_id IN (SELECT task_id FROM triago_cards WHERE body_role = 'outsider')""",
        """UPDATE triago_cards SET title_role = 'derived', body_role = 'derived' WHERE body_role = 'outsider'
            AND task_id IN (SELECT task_id FROM triago_revisions) AND NOT EXISTS (
                SELECT 1 FROM triago_revisions r JOIN tasks t ON t.id = r.task_id
                WHERE t.id = triago_cards.task_id AND COALESCE(t.body, '') = COALESCE(r.body, ''))""",
        # The tasks that a plan or a worker made from those cards, at any depth.
        """INSERT INTO triago_cards (task_id, title_role, body_role)
            WITH RECURSIVE made (id, source) AS (
                SELECT task_id, root_id FROM triago_parts WHERE plan_id IS NOT NULL
                UNION SELECT task_id, by_task FROM triago_cards WHERE by_task IS NOT NULL
                UNION SELECT task_id, by_task FROM triago_descents
            ), marked (id) AS (
                SELECT task_id FROM triago_cards WHERE body_role IS NOT NULL
                UNION SELECT made.id FROM made JOIN marked ON made.source = marked.id)
            SELECT id, 'derived', 'derived' FROM marked WHERE id IS NOT NULL ON CONFLICT (task_id) DO UPDATE SET
                title_role = COALESCE(triago_cards.title_role, 'derived'),
                body_role = COALESCE(triago_cards.body_role, 'derived')""",
        """UPDATE triago_revisions SET role = 'derived'
            WHERE role IS NULL AND task_id IN (SELECT task_id FROM triago_cards WHERE body_role = 'derived')""",
        f"""CREATE TABLE triago_investigations (
            id {SERIAL},
            task_id TEXT NOT NULL,
            basis TEXT NOT NULL,
            base_commit TEXT NOT NULL,
            profile TEXT NOT NULL,
            author TEXT NOT NULL,
            created_at INTEGER NOT NULL,
            is_derived {_COUNTER},
            by_task TEXT,
            outcome TEXT,
            doubt TEXT,
            reason TEXT NOT NULL DEFAULT '',
            tried TEXT NOT NULL DEFAULT '',
            output TEXT NOT NULL DEFAULT '',
            given_commit TEXT,
            tests TEXT,
            suspects TEXT,
            questions TEXT,
            left_out TEXT)""",
        "CREATE INDEX triago_investigations_task ON triago_investigations (task_id)",
        "CREATE INDEX triago_investigations_run ON triago_investigations (by_task)",
        f"""CREATE TABLE triago_editions (
            id {SERIAL},
            task_id TEXT NOT NULL,
            name TEXT NOT NULL,
            text TEXT NOT NULL,
            source TEXT,
            built_on TEXT,
            difference TEXT,
            is_unplanned INTEGER NOT NULL DEFAULT 0)""",
        "CREATE INDEX triago_editions_by_task ON triago_editions (task_id)",
        # A card has a revision only if a plan of one task has replaced its body.
        """INSERT INTO triago_editions (task_id, name, text)
            SELECT t.id, c.document,
                COALESCE((SELECT body FROM triago_revisions WHERE task_id = t.id ORDER BY id LIMIT 1), t.body, '')
            FROM triago_cards c JOIN tasks t ON t.id = c.task_id WHERE c.document IS NOT NULL
            ORDER BY t.created_at""",
        """CREATE TABLE triago_proofs (
            task_id TEXT NOT NULL,
            tip TEXT NOT NULL,
            start TEXT NOT NULL,
            content TEXT,
            PRIMARY KEY (task_id, tip))""",
        """CREATE TABLE triago_tree_checks (
            task_id TEXT NOT NULL,
            tree TEXT NOT NULL,
            setup_command TEXT NOT NULL,
            check_command TEXT NOT NULL,
            passed TEXT NOT NULL,
            reason TEXT NOT NULL,
            output TEXT NOT NULL,
            PRIMARY KEY (task_id, tree))""",
        "CREATE INDEX triago_tree_checks_tree ON triago_tree_checks (tree)",
        "ALTER TABLE triago_project ADD COLUMN land TEXT",
        "ALTER TABLE triago_project ADD COLUMN tracker TEXT",
        "ALTER TABLE triago_project ADD COLUMN tracked TEXT",
        "ALTER TABLE triago_project ADD COLUMN trusted TEXT",
        f"ALTER TABLE triago_cards ADD COLUMN is_vouched_for {_COUNTER}",
        f"""CREATE TABLE triago_sources (
            task_id TEXT PRIMARY KEY,
            title TEXT,
            body TEXT,
            tags TEXT NOT NULL DEFAULT '[]',
            priority {_COUNTER},
            state TEXT NOT NULL DEFAULT 'open',
            has_closed_card {_COUNTER},
            repository TEXT,
            number INTEGER,
            reporter TEXT,
            updated_at {_COUNTER},
            labelled_at {_COUNTER},
            awaits_assessment {_COUNTER},
            paid_turns {_COUNTER},
            late_change TEXT,
            late_after_runs {_COUNTER})""",
        "CREATE INDEX triago_sources_issue ON triago_sources (repository, number) WHERE number IS NOT NULL",
        "CREATE INDEX triago_sources_waiting ON triago_sources (number) WHERE awaits_assessment = 1",
        "CREATE TABLE triago_posts (task_id TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (task_id, name))",
        f"""CREATE TABLE triago_followings (
            repository TEXT PRIMARY KEY,
            set_up_after INTEGER NOT NULL,
            cursor TEXT,
            has_comments {_COUNTER},
            swept_at {_COUNTER})""",
        f"""CREATE TABLE triago_merge_queue (
            task_id TEXT PRIMARY KEY,
            position INTEGER NOT NULL,
            rounds {_COUNTER},
            refusal TEXT,
            basis TEXT,
            retry_at INTEGER,
            delays {_COUNTER},
            told TEXT)""",
        """CREATE TABLE triago_board_subs (
            platform TEXT NOT NULL,
            chat_id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            user_id TEXT,
            notifier_profile TEXT,
            created_at INTEGER NOT NULL,
            PRIMARY KEY (platform, chat_id, thread_id))""",
        "ALTER TABLE triago_landings ADD COLUMN failed_command TEXT",
        "ALTER TABLE triago_check_results ADD COLUMN version TEXT",
        "ALTER TABLE triago_proofs ADD COLUMN check_command TEXT",
        "ALTER TABLE triago_workspaces ADD COLUMN base_from TEXT",
        """UPDATE triago_workspaces SET base_from = 'project' WHERE EXISTS (SELECT 1 FROM triago_project p
            WHERE p.repository = triago_workspaces.repository AND p.base_branch = triago_workspaces.base_branch)""",
        """CREATE TABLE triago_jobs (
            subject TEXT PRIMARY KEY,
            job_id TEXT NOT NULL,
            kind TEXT NOT NULL,
            request TEXT NOT NULL,
            started_at INTEGER NOT NULL,
            state TEXT NOT NULL,
            ended_at INTEGER,
            answer TEXT,
            failure TEXT,
            details TEXT,
            basis TEXT)""",
        "CREATE INDEX triago_tags_lowered ON triago_tags (LOWER(tag))",
        """CREATE TABLE triago_told (
            platform TEXT NOT NULL,
            chat_id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            items TEXT NOT NULL,
            told_at INTEGER NOT NULL,
            pause INTEGER NOT NULL,
            PRIMARY KEY (platform, chat_id, thread_id))""",
        "ALTER TABLE triago_calls ADD COLUMN cost_usd DOUBLE PRECISION",
        "ALTER TABLE triago_calls ADD COLUMN cache_write_tokens INTEGER",
        f"ALTER TABLE triago_calls ADD COLUMN is_priced {_COUNTER}",
        "DROP INDEX triago_calls_time",
        """CREATE INDEX triago_calls_time ON triago_calls (created_at, id, automatic, model, outcome, input_tokens,
            cached_tokens, output_tokens, billed_usd, cost_usd, is_priced, task_id, profile, purpose)""",
    ),
)
VERSION = len(MIGRATIONS)
_BACKFILL = re.compile(r"(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")


def is_backfill(statement: str) -> bool:
    return bool(_BACKFILL.match(statement))


def backfills(version: int) -> list[str]:
    """The backfills that data of this format lacks. A board that Triago has never written to needs none."""
    return [one for step in MIGRATIONS[version:] for one in step if version > 0 and is_backfill(one)]


def filled_tables(statements: Iterable[str]) -> set[str]:
    return {match[1] for statement in statements if (match := _BACKFILL.match(statement))}


# A backfill may read several members of each row.
@lru_cache(maxsize=1)
def _parsed(stored: object) -> object:
    return from_column(stored.decode(errors="replace") if isinstance(stored, bytes) else str(stored))


def _member(stored: object, path: str) -> object:
    value = _parsed(stored)
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def payload_text(stored: object, path: str) -> str | None:
    """A string as it is, and any other value as JSON."""
    value = _member(stored, path)
    return value if isinstance(value, str) else to_column(value)


def payload_int(stored: object, path: str) -> int | None:
    value = _member(stored, path)
    return value if type(value) is int and abs(value) < 2**63 else None


def migrate(db: Database, version: int) -> None:
    """Bring a SQLite board from this format to the current one, inside the caller's transaction.

    The core tables must be up to date already: see `hermes_versions.upgrade_core_tables`.
    """
    for name, indexed in CORE_INDEXES.items():
        db.write(f"CREATE INDEX IF NOT EXISTS {name} ON {indexed}")
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        for statement in statements:
            if version or not is_backfill(statement):
                db.write(statement)
        db.insert("triago_migrations", version=number)
