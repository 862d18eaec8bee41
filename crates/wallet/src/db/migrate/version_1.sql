-- From version 1 to version 2. What each column means is in schema.sql.

ALTER TABLE wallet DROP COLUMN filter_bytes;

ALTER TABLE events RENAME TO old_events;
CREATE TABLE events (
    id     INTEGER PRIMARY KEY,
    number INTEGER NOT NULL,
    body   TEXT NOT NULL
) STRICT;
