-- Records each worktree's state, base and last commit.
ALTER TABLE triago_workspaces
    ADD COLUMN IF NOT EXISTS state TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS base_branch TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS base_commit TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS head_commit TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS author TEXT COLLATE "C",
    ADD COLUMN IF NOT EXISTS left_out TEXT COLLATE "C";
CREATE INDEX triago_workspaces_branch ON triago_workspaces (branch);
