-- Without this, a task's last event is found by reading the whole log backwards.
CREATE INDEX triago_events_task ON task_events (task_id, id);

-- Workers' output, so that every host can read it. SQLite boards keep it in files.
CREATE TABLE triago_logs (
    task_id TEXT COLLATE "C" NOT NULL,
    run_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    piece BYTEA NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (task_id, run_id, position)
);
