-- From version 1 to version 2. What each column means is in schema.sql.

ALTER TABLE wallet DROP COLUMN filter_bytes;
ALTER TABLE wallet RENAME COLUMN trail TO locator;
ALTER TABLE wallet RENAME COLUMN reshuffles TO reload_count;

ALTER TABLE scans DROP COLUMN lookout;
ALTER TABLE scans ADD COLUMN start_height INTEGER NOT NULL DEFAULT 0;
ALTER TABLE scans ADD COLUMN live_from INTEGER;
UPDATE scans SET start_height = coalesce(height, 0);
-- Scans without watches only served to go live, and a node starts those again.
DELETE FROM scans WHERE id NOT IN (SELECT scan FROM watches);

DROP INDEX watches_by_scan;
DROP INDEX watches_by_added_height;
ALTER TABLE watches ADD COLUMN history_height INTEGER NOT NULL DEFAULT 0;
ALTER TABLE watches ADD COLUMN history_time INTEGER;
ALTER TABLE watches ADD COLUMN is_dated INTEGER NOT NULL DEFAULT 0;
ALTER TABLE watches ADD COLUMN first_height INTEGER NOT NULL DEFAULT 0;
ALTER TABLE watches ADD COLUMN resume_height INTEGER NOT NULL DEFAULT 0;
ALTER TABLE watches ADD COLUMN is_live INTEGER NOT NULL DEFAULT 0;
ALTER TABLE watches ADD COLUMN is_partial INTEGER NOT NULL DEFAULT 0;
ALTER TABLE watches ADD COLUMN is_provisional INTEGER NOT NULL DEFAULT 0;
UPDATE watches SET
    history_height = coalesce(added_height, 0),
    is_dated = added_height IS NOT NULL,
    is_partial = EXISTS (
        SELECT 1 FROM settings WHERE name = 'short history of ' || target AND value = 'true');
UPDATE watches SET is_provisional = is_partial;
DELETE FROM settings WHERE name LIKE 'short history of %';
ALTER TABLE watches DROP COLUMN added_height;
CREATE INDEX watches_by_scan ON watches (scan, is_live);
CREATE INDEX watches_undated ON watches (id) WHERE NOT is_dated;

ALTER TABLE branches ADD COLUMN wide_gap INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD COLUMN restore_gap INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD COLUMN file_id TEXT;

ALTER TABLE transactions RENAME COLUMN is_ours TO affects_wallet;
ALTER TABLE transactions RENAME COLUMN is_own TO is_local;
ALTER TABLE transactions ADD COLUMN presence TEXT;
ALTER TABLE transactions ADD COLUMN slots INTEGER NOT NULL DEFAULT 1;
ALTER TABLE transactions ADD COLUMN fee_sat INTEGER;
ALTER TABLE transactions ADD COLUMN vsize INTEGER;
DROP INDEX own_transactions_lost;
CREATE INDEX local_transactions_pending ON transactions (id) WHERE is_local AND status = 'pending';

CREATE TABLE changed (
    id   INTEGER PRIMARY KEY,
    txid BLOB NOT NULL
) STRICT;
CREATE TRIGGER note_update
    AFTER UPDATE OF status, is_local, is_accepted, net_sat, seen_height, presence, fee_sat ON transactions
    BEGIN INSERT INTO changed (txid) VALUES (new.txid); END;
CREATE TRIGGER note_deletion AFTER DELETE ON transactions
    BEGIN INSERT INTO changed (txid) VALUES (old.txid); END;
CREATE TRIGGER trim_changed AFTER INSERT ON changed
    BEGIN DELETE FROM changed WHERE id <= new.id - 10000; END;

ALTER TABLE accounts ADD COLUMN made_in TEXT;
ALTER TABLE payments ADD COLUMN consent TEXT;

CREATE TABLE unrecorded (
    txid       BLOB PRIMARY KEY,
    raw        BLOB NOT NULL,
    fee_sat    INTEGER,
    vsize      INTEGER,
    is_offered INTEGER NOT NULL
) STRICT;

CREATE TABLE unreported (txid BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;
INSERT INTO unreported
    SELECT txid FROM transactions WHERE is_local AND status != 'confirmed' AND NOT is_accepted;

CREATE TABLE approvals (
    txid   BLOB PRIMARY KEY,
    height INTEGER NOT NULL,
    twins  TEXT NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO approvals
    SELECT txid, tip_height, '[]' FROM transactions, wallet WHERE is_local AND status = 'pending'
    UNION SELECT txid, tip_height, '[]' FROM payments, wallet WHERE exported IS NOT NULL;

CREATE TABLE unknown_coins (
    spender INTEGER NOT NULL,
    txid    BLOB NOT NULL,
    vout    INTEGER NOT NULL,
    script  BLOB NOT NULL,
    PRIMARY KEY (spender, txid, vout)
) STRICT, WITHOUT ROWID;

ALTER TABLE events RENAME TO old_events;
CREATE TABLE events (
    id     INTEGER PRIMARY KEY,
    number INTEGER NOT NULL,
    body   TEXT NOT NULL
) STRICT;
