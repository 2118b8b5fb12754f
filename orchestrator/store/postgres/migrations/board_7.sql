-- Records each worktree's state, base and last commit.
ALTER TABLE triago_workspaces
    ADD COLUMN IF NOT EXISTS state TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS base_branch TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS base_commit TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS head_commit TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS author TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS left_out TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS base_to_merge TEXT COLLATE "C";
CREATE INDEX triago_workspaces_branch ON triago_workspaces (branch);

-- What a call was billed, where its provider or agent says so.
ALTER TABLE triago_calls ADD COLUMN IF NOT EXISTS billed_usd DOUBLE PRECISION;

-- Marks the calls that a restore copied. `task_id` is the id that the call's task had in the export.
CREATE TABLE triago_restored_calls (
    call_id BIGINT PRIMARY KEY,
    task_id TEXT COLLATE "C"
);

-- The ids that an imported card has in its tracker, and those that it refers to.
CREATE TABLE triago_references (
    task_id TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    relation TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (task_id, name, relation)
);
CREATE INDEX triago_references_name ON triago_references (name);

-- Records what put a task on hold, unless it is a person's plain hold.
ALTER TABLE triago_holds ADD COLUMN IF NOT EXISTS cause TEXT COLLATE "C";
CREATE INDEX triago_holds_cause ON triago_holds (cause) WHERE cause IS NOT NULL;

-- The repository that the board belongs to. It has one row at most.
CREATE TABLE triago_project (
    repository TEXT COLLATE "C" PRIMARY KEY,
    base_branch TEXT COLLATE "C" NOT NULL,
    setup_command TEXT COLLATE "C" NOT NULL,
    check_command TEXT COLLATE "C" NOT NULL
);

-- What the worker of each run has used, and the limits that people have put on that.
CREATE TABLE triago_usage (
    run_id BIGINT PRIMARY KEY,
    task_id TEXT COLLATE "C" NOT NULL,
    profile TEXT COLLATE "C" NOT NULL,
    lane TEXT COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    model TEXT COLLATE "C",
    conversation TEXT COLLATE "C",
    input_tokens BIGINT,
    cached_tokens BIGINT,
    output_tokens BIGINT,
    usd DOUBLE PRECISION,
    billing TEXT COLLATE "C",
    restored BIGINT NOT NULL DEFAULT 0,
    root_id TEXT COLLATE "C"
);
CREATE INDEX triago_usage_root ON triago_usage (root_id);
CREATE INDEX triago_usage_task ON triago_usage (task_id);
CREATE INDEX triago_usage_time ON triago_usage (created_at);

CREATE TABLE triago_budgets (
    task_id TEXT COLLATE "C" PRIMARY KEY,
    usd DOUBLE PRECISION NOT NULL
);
