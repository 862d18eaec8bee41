-- From version 1 to version 2. What each column means is in schema.sql.
-- New tables, indexes and triggers are made from that file afterwards.

ALTER TABLE wallet DROP COLUMN filter_bytes;
ALTER TABLE wallet RENAME COLUMN trail TO locator;
ALTER TABLE wallet RENAME COLUMN reshuffles TO reload_count;
ALTER TABLE wallet ADD COLUMN median_time INTEGER NOT NULL DEFAULT 0;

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
ALTER TABLE watches ADD COLUMN was_caught_up INTEGER NOT NULL DEFAULT 0;
UPDATE watches SET
    history_height = coalesce(added_height, 0),
    is_dated = added_height IS NOT NULL,
    is_partial = EXISTS (
        SELECT 1 FROM settings WHERE name = 'short history of ' || target AND value = 'true');
UPDATE watches SET is_provisional = is_partial;
DELETE FROM settings WHERE name LIKE 'short history of %';
ALTER TABLE watches DROP COLUMN added_height;

ALTER TABLE branches ADD COLUMN wide_gap INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD COLUMN restore_gap INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD COLUMN file_id TEXT;
ALTER TABLE branches ADD COLUMN paid INTEGER NOT NULL DEFAULT 0;
UPDATE branches SET paid = (
    SELECT coalesce(max(child) + 1, 0) FROM scripts s WHERE s.watch = branches.watch AND s.branch = branches.id
        AND EXISTS (SELECT 1 FROM outputs WHERE script = s.script AND height IS NOT NULL));

ALTER TABLE transactions RENAME COLUMN is_ours TO affects_wallet;
ALTER TABLE transactions RENAME COLUMN is_own TO is_local;
ALTER TABLE transactions ADD COLUMN presence TEXT;
ALTER TABLE transactions ADD COLUMN slots INTEGER NOT NULL DEFAULT 1;
ALTER TABLE transactions ADD COLUMN fee_sat INTEGER;
ALTER TABLE transactions ADD COLUMN vsize INTEGER;
ALTER TABLE transactions ADD COLUMN first_seen INTEGER;
ALTER TABLE transactions ADD COLUMN time INTEGER NOT NULL DEFAULT 0;
DROP INDEX transactions_by_place;
UPDATE transactions SET first_seen = seen_at, time = seen_at WHERE seen_at IS NOT NULL;
DROP INDEX own_transactions_lost;

ALTER TABLE accounts ADD COLUMN made_in TEXT;
ALTER TABLE accounts ADD COLUMN further TEXT;
ALTER TABLE payments ADD COLUMN consent TEXT;
ALTER TABLE payments ADD COLUMN signers TEXT;
ALTER TABLE payments ADD COLUMN asked_sat INTEGER;

ALTER TABLE events RENAME TO old_events;
