-- The base commit on which a task found the project's check to fail.
ALTER TABLE triago_workspaces ADD COLUMN IF NOT EXISTS red_base TEXT COLLATE "C";
CREATE INDEX triago_workspaces_head ON triago_workspaces (head_commit) WHERE head_commit IS NOT NULL;

-- The commits that each task's branch has been at.
CREATE TABLE triago_tips (
    commit_id TEXT COLLATE "C" PRIMARY KEY,
    task_id TEXT COLLATE "C" NOT NULL,
    withdraws TEXT COLLATE "C",
    restores TEXT COLLATE "C"
);

-- What has become of each version of a task's finished work.
CREATE TABLE triago_landings (
    task_id TEXT COLLATE "C" NOT NULL,
    tip TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    start TEXT COLLATE "C",
    base_branch TEXT COLLATE "C",
    onto TEXT COLLATE "C",
    landed_at TEXT COLLATE "C",
    how TEXT COLLATE "C",
    fault TEXT COLLATE "C",
    pushed TEXT COLLATE "C",
    PRIMARY KEY (task_id, tip)
);
