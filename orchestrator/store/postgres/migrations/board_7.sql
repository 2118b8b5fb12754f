-- The full-text index, which store/search_index.py derives from the tasks. SQLite keeps it in a file of its own.
CREATE TABLE triago_search (
    rowid BIGINT PRIMARY KEY,
    text TEXT COLLATE "C" NOT NULL,
    words TSVECTOR NOT NULL
);
-- With fastupdate, every word of a search would scan the list of recent changes.
CREATE INDEX triago_search_index ON triago_search USING GIN (words) WITH (fastupdate = off);
CREATE TABLE triago_search_cards (
    card BIGINT PRIMARY KEY,
    digest BIGINT NOT NULL,
    words BIGINT NOT NULL
);
CREATE TABLE triago_search_words (
    word TEXT COLLATE "C" PRIMARY KEY,
    stem TEXT COLLATE "C" NOT NULL,
    cards BIGINT NOT NULL
);
CREATE INDEX triago_search_stems ON triago_search_words (stem);
CREATE TABLE triago_search_position (
    id BIGINT PRIMARY KEY,
    position TEXT COLLATE "C" NOT NULL
);
