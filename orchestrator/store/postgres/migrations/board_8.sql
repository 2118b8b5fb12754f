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

-- Until this format, a merge left only an event. Patterns read it, since a cast fails on a payload that is not JSON.
INSERT INTO triago_landings (task_id, tip, state, base_branch, landed_at, how)
SELECT task_id, substring(payload FROM '"tip": *"([0-9a-f]+)"'), 'merged', substring(payload FROM '"into": *"([^"]+)"'),
       substring(payload FROM '"commit": *"([0-9a-f]+)"'), 'found'
FROM task_events WHERE kind = 'merged' AND payload ~ '"tip": *"[0-9a-f]+"' ORDER BY id DESC
ON CONFLICT DO NOTHING;
