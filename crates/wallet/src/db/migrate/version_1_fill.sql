-- Fills the tables that are new in version 2, once they have been made.

INSERT INTO unreported
    SELECT txid FROM transactions WHERE is_local AND status != 'confirmed' AND NOT is_accepted;

INSERT INTO approvals (txid, height)
    SELECT txid, tip_height FROM transactions, wallet WHERE is_local AND status = 'pending'
    UNION SELECT txid, tip_height FROM payments, wallet WHERE exported IS NOT NULL;

INSERT INTO labels (kind, ref, label) SELECT 'addr', script, label FROM handed_out WHERE label IS NOT NULL;
ALTER TABLE handed_out DROP COLUMN label;
