-- Version 2. Hashes are in wire order, amounts in satoshis, times in Unix seconds.

CREATE TABLE wallet (
    id            INTEGER PRIMARY KEY CHECK (id = 1),
    network       TEXT NOT NULL,
    -- A random name, for webhook ids and the filter's decoys.
    instance      TEXT NOT NULL,
    filter_tweak  INTEGER NOT NULL,
    -- The header tip that confirmations are counted from.
    tip_height    INTEGER NOT NULL DEFAULT 0,
    -- A locator for the highest block that anything here rests on. It finds
    -- the fork even when the headers were lost together with the branch.
    locator       BLOB NOT NULL DEFAULT x'',
    -- The sum of confirmed outputs without a confirmed spend.
    unspent_sat   INTEGER NOT NULL DEFAULT 0,
    -- Counts removals and rescans, after which a running node reloads its watches.
    reload_count  INTEGER NOT NULL DEFAULT 0,
    -- The median time of the tip, which timelocks go by.
    median_time   INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- A scan position, shared by the watches that have reached it.
CREATE TABLE scans (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Where to start, whichever is earlier; cleared once headers give a position.
    since_height INTEGER,
    since_time   INTEGER,
    height       INTEGER,
    hash         BLOB,
    -- The height at which it stood before its first block.
    start_height INTEGER NOT NULL DEFAULT 0,
    -- From this height on, the scans above this one also look for its watches.
    live_from    INTEGER
) STRICT;

CREATE TABLE watches (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    target          TEXT NOT NULL UNIQUE,
    label           TEXT,
    gap             INTEGER NOT NULL,
    birthday_height INTEGER,
    birthday_time   INTEGER,
    added_at        INTEGER NOT NULL,
    scan            INTEGER NOT NULL REFERENCES scans,
    -- Blocks up to this height, or stamped before this time, were mined before it was added.
    history_height  INTEGER NOT NULL DEFAULT 0,
    history_time    INTEGER,
    -- Whether a node has checked those, and the birthday, against the network.
    is_dated        INTEGER NOT NULL DEFAULT 0,
    -- Its scan skips it below this height, because another scan had got it that far.
    first_height    INTEGER NOT NULL DEFAULT 0,
    -- How far it had been scanned before its last rescan began.
    resume_height   INTEGER NOT NULL DEFAULT 0,
    -- Whether new blocks are scanned for it without waiting for its history.
    is_live         INTEGER NOT NULL DEFAULT 0,
    -- It may have history before its birthday, because a wait chose that birthday.
    is_partial      INTEGER NOT NULL DEFAULT 0,
    -- Only a wait has added it, so its birthday gives way to that of an ordinary add.
    is_provisional  INTEGER NOT NULL DEFAULT 0,
    -- Its used addresses have all been known, so it can give out more while a scan is behind.
    was_caught_up   INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX watches_by_scan ON watches (scan, is_live);
CREATE INDEX watches_undated ON watches (id) WHERE NOT is_dated;
CREATE INDEX watches_by_label ON watches (label) WHERE label IS NOT NULL;

CREATE TABLE branches (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    watch       INTEGER NOT NULL REFERENCES watches ON DELETE CASCADE,
    descriptor  TEXT NOT NULL,
    is_change   INTEGER NOT NULL,
    -- One past the highest index that was paid or handed out.
    used        INTEGER NOT NULL DEFAULT 0,
    derived     INTEGER NOT NULL DEFAULT 0,
    -- Its look-ahead, where that is wider than its watch's.
    wide_gap    INTEGER NOT NULL DEFAULT 0,
    -- The most unpaid addresses in a row that were ever handed out, which a restore must look past.
    restore_gap INTEGER NOT NULL DEFAULT 0,
    -- The file in which it was added or last gave an address. A mismatch shows a restored backup.
    file_id     TEXT,
    -- One past the highest index that was paid in a block.
    paid        INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX branches_by_watch ON branches (watch);

CREATE TABLE scripts (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    script BLOB NOT NULL,
    watch  INTEGER NOT NULL REFERENCES watches ON DELETE CASCADE,
    branch INTEGER,
    child  INTEGER
) STRICT;
CREATE INDEX scripts_by_script ON scripts (script, id, watch, branch);
CREATE INDEX scripts_by_watch ON scripts (watch, branch, child);

-- Our transactions, the foreign rivals that displaced one of them, and their unconfirmed parents.
CREATE TABLE transactions (
    id          INTEGER PRIMARY KEY,
    txid        BLOB NOT NULL UNIQUE,
    status      TEXT NOT NULL,
    -- The place in history: the height if confirmed, 4294967295 if pending,
    -- and otherwise the tip at which it was replaced or dropped.
    place       INTEGER NOT NULL,
    position    INTEGER NOT NULL DEFAULT 0,
    -- It pays us or spends from us.
    affects_wallet INTEGER NOT NULL,
    is_coinbase INTEGER NOT NULL,
    is_settled  INTEGER NOT NULL DEFAULT 0,
    -- Made here: it reserves its inputs, and is broadcast until it confirms.
    is_local    INTEGER NOT NULL DEFAULT 0,
    is_accepted INTEGER NOT NULL DEFAULT 0,
    net_sat     INTEGER NOT NULL,
    replaced_by BLOB,
    -- When it was last seen to be unconfirmed, and the peer that relayed it.
    seen_at     INTEGER,
    source      TEXT,
    -- The chain's height then, above which it or a rival may be mined.
    seen_height INTEGER,
    raw         BLOB NOT NULL,
    -- Its row in `proofs`, exactly when it is confirmed.
    proof       INTEGER,
    -- While it is pending: what peers have said of it, as JSON; see `Presence`.
    presence    TEXT,
    -- What it takes of its source's quota.
    slots       INTEGER NOT NULL DEFAULT 1,
    -- Known if it was unconfirmed with every parent stored, and its signatures are ours or verified.
    fee_sat     INTEGER,
    -- Known also without the fee, if a peer has relayed it.
    vsize       INTEGER,
    -- When it was first stored as unconfirmed, unless it was first found in a block.
    first_seen  INTEGER,
    -- Its block's timestamp, or else `seen_at`.
    time        INTEGER NOT NULL DEFAULT 0
) STRICT;
-- An id is written backwards, so these are its first four digits.
CREATE INDEX transactions_by_prefix ON transactions (substr(txid, 31));
-- The order of history. With `time` in it, what lies outside a period is passed over unread.
CREATE INDEX transactions_by_place ON transactions (place, position, id, time);
CREATE INDEX transactions_to_settle ON transactions (place) WHERE status = 'confirmed' AND NOT is_settled;
CREATE INDEX transactions_unconfirmed ON transactions (id) WHERE status != 'confirmed';
CREATE INDEX coinbases_by_place ON transactions (place) WHERE is_coinbase;
CREATE INDEX foreign_spends ON transactions (place) WHERE net_sat < 0 AND NOT is_local;
CREATE INDEX transactions_relayed ON transactions (seen_at) WHERE source IS NOT NULL;

-- The latest changes to `transactions`, so that a reader need not load all pending ones again.
-- `store_pending` notes its own insertions, since a trigger on those would slow every scan.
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

-- A header and a BIP37 partial Merkle tree, shared by the transactions that were found together.
CREATE TABLE proofs (
    id     INTEGER PRIMARY KEY,
    header BLOB NOT NULL,
    tree   BLOB NOT NULL
) STRICT;

-- Every input of every stored transaction; rivals share an outpoint.
CREATE TABLE inputs (
    txid    BLOB NOT NULL,
    vout    INTEGER NOT NULL,
    spender INTEGER NOT NULL,
    PRIMARY KEY (txid, vout, spender)
) STRICT, WITHOUT ROWID;
CREATE INDEX inputs_by_spender ON inputs (spender);

-- Coins that no scan has found, but whose spender shows that they paid a watched script.
CREATE TABLE unknown_coins (
    spender INTEGER NOT NULL,
    txid    BLOB NOT NULL,
    vout    INTEGER NOT NULL,
    script  BLOB NOT NULL,
    PRIMARY KEY (spender, txid, vout)
) STRICT, WITHOUT ROWID;
CREATE INDEX unknown_coins_by_script ON unknown_coins (script);

-- Outputs that pay a watched script. The heights are set by proofs alone.
CREATE TABLE outputs (
    tx           INTEGER NOT NULL,
    vout         INTEGER NOT NULL,
    value_sat    INTEGER NOT NULL,
    script       BLOB NOT NULL,
    height       INTEGER,
    spent_height INTEGER,
    PRIMARY KEY (tx, vout)
) STRICT, WITHOUT ROWID;
CREATE INDEX outputs_by_script ON outputs (script, spent_height);
CREATE INDEX outputs_by_spend ON outputs (spent_height);

-- The watches whose keys are in the seed file.
CREATE TABLE accounts (
    watch   INTEGER PRIMARY KEY REFERENCES watches ON DELETE CASCADE,
    -- It gives the wallet's addresses and takes its change.
    is_main INTEGER NOT NULL,
    -- Its keys were made here, so it has no history to wait for.
    is_new  INTEGER NOT NULL,
    -- The file in which those keys were made. A mismatch shows a restored backup.
    made_in TEXT,
    -- While it is not known to be used: the descriptors of the accounts after it, with spaces between.
    further TEXT
) STRICT;

-- Scripts given out as addresses or as change. They outlive their watch.
CREATE TABLE handed_out (script BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- BIP329's records. They refer to no other table, so no rescan, reorg or removal touches them.
CREATE TABLE labels (
    -- BIP329's `type`.
    kind      TEXT NOT NULL,
    -- A txid, the script of an address, or the text of any other reference.
    ref       BLOB NOT NULL,
    vout      INTEGER NOT NULL DEFAULT 0,
    -- An import may hold a record for each of several accounts. The first in this order is shown.
    origin    TEXT NOT NULL DEFAULT '',
    label     TEXT,
    spendable INTEGER,
    -- The further fields of an imported record, as a JSON object.
    rest      TEXT,
    PRIMARY KEY (kind, ref, vout, origin)
) STRICT, WITHOUT ROWID;

-- Payments built here, under the id that they have before signing.
CREATE TABLE payments (
    txid        BLOB PRIMARY KEY,
    change_vout INTEGER,
    sweep_vout  INTEGER,
    -- The unsigned transaction of a PSBT that could still be signed and confirm.
    exported    BLOB,
    -- The export no longer reserves its inputs.
    is_released INTEGER NOT NULL DEFAULT 0,
    -- The guards that the user waived for the export, as JSON; see `Consent`.
    consent     TEXT,
    -- Who was to sign, as JSON; see `Signers`.
    signers     TEXT,
    -- What the recipient at `sweep_vout` gets less the fee, unless that is all that is left.
    asked_sat   INTEGER
) STRICT;
CREATE INDEX payments_exported ON payments (is_released) WHERE exported IS NOT NULL;
CREATE INDEX local_transactions_pending ON transactions (id) WHERE is_local AND status = 'pending';

-- Transactions signed here that are not in `transactions`: replacements, which are offered until
-- the network takes them, and payments that were withdrawn or whose watch was removed.
CREATE TABLE unrecorded (
    txid       BLOB PRIMARY KEY,
    raw        BLOB NOT NULL,
    fee_sat    INTEGER,
    vsize      INTEGER,
    is_offered INTEGER NOT NULL
) STRICT;

-- Payments made here that the user has not been told went out, or has since given up.
CREATE TABLE unreported (txid BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The tip when the user last agreed to a payment, under its id before signing. One that may repeat
-- another has no row.
CREATE TABLE approvals (
    txid   BLOB PRIMARY KEY,
    height INTEGER NOT NULL,
    -- A transaction from elsewhere that paid the same, as of our last payment since.
    twin   BLOB
) STRICT, WITHOUT ROWID;

-- Invoices outlive their watch, and then stay as they last stood.
CREATE TABLE invoices (
    number         INTEGER PRIMARY KEY,
    id             TEXT NOT NULL UNIQUE,
    -- The secret in the path of its checkout page.
    token          TEXT NOT NULL UNIQUE,
    order_id       TEXT UNIQUE,
    label          TEXT,
    script         BLOB NOT NULL UNIQUE,
    amount_sat     INTEGER NOT NULL,
    created_at     INTEGER NOT NULL,
    expires_at     INTEGER NOT NULL,
    -- Blocks up to this height were mined before it was made. Unknown if it was imported.
    created_height INTEGER,
    -- The watches up to this one were ours when it was made.
    newest_watch   INTEGER NOT NULL,
    -- The event that told its last change.
    event_id       INTEGER NOT NULL DEFAULT 0,
    -- Whether the network has been followed past `expires_at`.
    is_overdue     INTEGER NOT NULL DEFAULT 0,
    -- The transactions that pay or paid its address, as JSON; see `Credit`.
    credits        TEXT NOT NULL DEFAULT '[]',
    -- These follow from those two, and are stored for their indexes.
    status         TEXT NOT NULL DEFAULT 'new',
    paid_height    INTEGER,
    has_logged     INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX invoices_open ON invoices (expires_at) WHERE NOT is_overdue;
CREATE INDEX invoices_logged ON invoices (number) WHERE has_logged;
CREATE INDEX invoices_by_status ON invoices (status);
CREATE INDEX invoices_by_height ON invoices (created_height);
CREATE INDEX invoices_by_payment ON invoices (paid_height) WHERE paid_height IS NOT NULL;

-- Append-only.
CREATE TABLE events (
    id     INTEGER PRIMARY KEY,
    -- Counts from 1 without gaps, which ids do not.
    number INTEGER NOT NULL,
    -- The event's public JSON, as it stood at the time.
    body   TEXT NOT NULL
) STRICT;
