-- The schema `triago`, which holds what all the boards on a server have in common.
CREATE SCHEMA IF NOT EXISTS triago;

-- The format of this schema.
CREATE TABLE migrations (version INTEGER PRIMARY KEY);

-- Each board, and its format.
CREATE TABLE boards (slug TEXT PRIMARY KEY, version INTEGER NOT NULL);

-- Small files that every host must see, named by their path in the home.
CREATE TABLE documents (name TEXT PRIMARY KEY, text TEXT NOT NULL);

-- The runners: one row for each `triago worker`.
CREATE TABLE stations (
    name TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    engine_worker BIGINT,  -- its row in procrastinate_workers, which has its heartbeat
    places INTEGER NOT NULL,  -- how many runs it takes at once
    patience INTERVAL NOT NULL,
    offers TEXT NOT NULL,  -- JSON: its profiles
    folders TEXT NOT NULL,  -- JSON: its answers to folder_questions
    silent_since TIMESTAMPTZ
);

-- Folders that a dispatcher needs. Each runner answers whether its host has them.
CREATE TABLE folder_questions (folder TEXT PRIMARY KEY, asked_at TIMESTAMPTZ NOT NULL);
