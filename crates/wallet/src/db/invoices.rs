//! The stored invoices, and the transactions that pay them.

use bitcoin::{Address, Amount, Script, ScriptBuf, Txid};
use rusqlite::Params;
use rusqlite::types::FromSqlError;

use super::proofs::read_inclusion;
use super::row_id;
use super::sql::{Columns, Json, Sql, Wire};
use crate::invoices::credit::{Credit, Standing};
use crate::invoices::stored::{Progress, StoredInvoice};
use crate::{
    Invoice, InvoiceError, InvoiceKey, InvoicePage, InvoiceStatus, PaymentLoss, Result, Store,
    TxStatus, WatchId,
};

row_id! {
    /// An invoice's place among the others, by age.
    pub(crate) InvoiceRow
}

/// A stored transaction that pays an invoice's address.
pub(crate) struct Paying {
    pub(crate) txid: Txid,
    pub(crate) value: Amount,
    pub(crate) height: Option<u32>,
    pub(crate) block_time: Option<u32>,
    /// When it first came, if that was before its block.
    pub(crate) first_seen: Option<u64>,
    /// The next payment to the address that shares an input with it, or else what replaced it.
    pub(crate) heir: Option<Txid>,
    /// It spends a coin of the invoice's own watch, of the wallet, or of an older watch.
    pub(crate) is_ours: bool,
    /// Its inputs show such a coin, which no scan has found. A peer's word for that is not taken.
    spends_unknown: bool,
    status: TxStatus,
    is_settled: bool,
}

impl Paying {
    pub(crate) fn standing(&self) -> Standing {
        match self.height {
            _ if self.status.is_lost() || self.spends_unknown => Standing::Void,
            Some(height) if self.is_settled => Standing::Settled(height),
            Some(height) => Standing::Confirmed(height),
            None => Standing::Pending,
        }
    }
}

/// Every stored transaction that pays `invoice`, whatever its status, oldest first.
pub(crate) fn paying(store: &Store, invoice: &StoredInvoice) -> Result<Vec<Paying>> {
    let is_ours = "EXISTS (SELECT 1 FROM scripts s WHERE s.script = coin.script AND (s.watch <= ?2
                       OR s.watch IN (SELECT watch FROM accounts)
                       OR s.watch IN (SELECT watch FROM scripts WHERE script = ?1)))";
    let sql = format!(
        "SELECT t.txid, sum(o.value_sat), place, (SELECT header FROM proofs WHERE id = proof),
             coalesce((SELECT txid FROM transactions WHERE id = (
                 SELECT min((SELECT spender FROM inputs rival
                     WHERE rival.txid = i.txid AND rival.vout = i.vout AND rival.spender > t.id
                       AND EXISTS (SELECT 1 FROM outputs WHERE tx = rival.spender AND +script = ?1)
                     ORDER BY spender LIMIT 1))
                 FROM inputs i WHERE i.spender = t.id)), replaced_by),
             EXISTS (SELECT 1 FROM inputs i CROSS JOIN transactions parent ON parent.txid = i.txid
                 CROSS JOIN outputs coin ON coin.tx = parent.id AND coin.vout = i.vout
                 WHERE i.spender = t.id AND {is_ours}),
             (is_local OR proof IS NOT NULL)
                 AND EXISTS (SELECT 1 FROM unknown_coins coin WHERE spender = t.id AND {is_ours}),
             status, is_settled, first_seen
         FROM outputs o INDEXED BY outputs_by_script CROSS JOIN transactions t ON t.id = o.tx
         WHERE o.script = ?1 GROUP BY t.id ORDER BY t.id"
    );
    let script = invoice.address.script_pubkey();
    store.all(&sql, (script.as_bytes(), invoice.newest_watch), |row| {
        let inclusion = read_inclusion(row, 2, 3)?;
        Ok(Paying {
            txid: row.wire(0)?,
            value: row.amount(1)?,
            height: inclusion.map(|it| it.block.height),
            block_time: inclusion.map(|it| it.time),
            first_seen: row.get::<_, Option<i64>>(9)?.map(i64::cast_unsigned),
            heir: row.optional_wire(4)?,
            is_ours: row.get(5)?,
            spends_unknown: row.get(6)?,
            status: row.get(7)?,
            is_settled: row.get(8)?,
        })
    })
}

pub(crate) fn exist(store: &Store) -> Result<bool> {
    store.value("SELECT EXISTS (SELECT 1 FROM invoices)", [])
}

pub(crate) fn paid_by(store: &Store, txid: Txid) -> Result<Vec<InvoiceRow>> {
    let sql = "SELECT number FROM transactions t CROSS JOIN outputs o ON o.tx = t.id
               CROSS JOIN invoices i ON i.script = o.script WHERE t.txid = ?";
    store.values(sql, [Wire(txid)])
}

/// Those with a payment in a block above `height`, which the ledger may lack if its watch was removed.
pub(crate) fn paid_above(store: &Store, height: u32) -> Result<Vec<InvoiceRow>> {
    store.values("SELECT number FROM invoices WHERE paid_height > ?", [height])
}

pub(crate) fn is_of_watch(store: &Store, script: &Script, watch: WatchId) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM scripts WHERE script = ? AND +watch = ?)";
    store.value(sql, (script.as_bytes(), watch))
}

/// Whether every block up to the height `?2` that could pay the invoice `i` has been scanned for it,
/// or null if no watch holds its address.
///
/// Its watch's own scan may be far behind, as in a rescan, if the scans above have bridged the rest.
/// What was scanned before a rescan does not count for an imported invoice, whose address may be new to it.
const IS_SCANNED: &str = "(
    SELECT max(max(coalesce(height, 0), first_height - 1, coalesce(max(resume_height, created_height), 0)) >= iif(
        is_live AND live_from IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM scans bridge
            WHERE bridge.id != own.id AND bridge.height BETWEEN own.live_from - 1 AND ?2 - 1),
        live_from - 1, ?2))
    FROM scripts s JOIN watches w ON w.id = s.watch JOIN scans own ON own.id = w.scan
    WHERE s.script = i.script)";

/// Those whose deadline is before `now`, unless a block that could pay one has yet to be scanned for it.
pub(crate) fn newly_overdue(store: &Store, now: u64, tip_height: u32) -> Result<Vec<InvoiceRow>> {
    let sql = format!(
        "SELECT number FROM invoices i INDEXED BY invoices_open
         WHERE NOT is_overdue AND expires_at < ?1 AND coalesce({IS_SCANNED}, TRUE)"
    );
    store.values(&sql, (now.cast_signed(), tip_height))
}

pub(crate) fn is_searched_for(store: &Store, id: &str) -> Result<bool> {
    let sql = format!(
        "SELECT EXISTS (SELECT 1 FROM invoices i WHERE id = ?1 AND NOT has_logged AND {IS_SCANNED})"
    );
    store.snapshot(|| store.value(&sql, (id, store.tip_height()?)))
}

pub(crate) fn insert(store: &Store, invoice: &StoredInvoice) -> Result<()> {
    let StoredInvoice { id, token, order, label, created_height, newest_watch, .. } = invoice;
    let [amount_sat, created_at, expires_at] =
        [invoice.amount.to_sat(), invoice.created_at, invoice.expires_at].map(u64::cast_signed);
    let script = invoice.address.script_pubkey().into_bytes();
    let row = store.value(
        "INSERT INTO invoices (id, token, order_id, label, script, amount_sat, created_at, expires_at, created_height, newest_watch)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
        (id, token, order, label, script, amount_sat, created_at, expires_at, created_height, newest_watch),
    )?;
    save_progress(store, row, invoice)
}

/// The invoice with this id and address.
pub(crate) fn same_as(store: &Store, id: &str, script: &Script) -> Result<Option<InvoiceRow>> {
    let sql = "SELECT number FROM invoices WHERE id = ? AND script = ?";
    store.first(sql, (id, script.as_bytes()), |row| row.get(0))
}

/// Whether a stored invoice has something of `invoice` that no two may share.
pub(crate) fn clashes(store: &Store, invoice: &StoredInvoice) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM invoices WHERE id = ? OR token = ? OR order_id = ? OR script = ?)";
    let StoredInvoice { id, token, order, address, .. } = invoice;
    store.value(sql, (id, token, order, address.script_pubkey().as_bytes()))
}

/// The newest of the watches that were added by `time`.
pub(crate) fn newest_watch_at(store: &Store, time: u64) -> Result<WatchId> {
    let sql = "SELECT coalesce((SELECT id FROM watches WHERE added_at <= ? ORDER BY id DESC), 0)";
    store.value(sql, [time.cast_signed()])
}

/// Those with a payment that only an imported log shows, and their addresses, if those are watched.
pub(crate) fn with_logged_payments(store: &Store) -> Result<Vec<(InvoiceRow, ScriptBuf)>> {
    let sql = "SELECT number, script FROM invoices i
               WHERE has_logged AND EXISTS (SELECT 1 FROM scripts WHERE script = i.script)";
    store.all(sql, [], |row| Ok((row.get(0)?, row.script(1)?)))
}

/// How many could still be paid or settle, but have an address that no watch holds.
pub(crate) fn count_stranded(store: &Store) -> Result<u32> {
    let sql = "SELECT count(*) FROM invoices i WHERE status IN ('new', 'processing')
               AND NOT EXISTS (SELECT 1 FROM scripts WHERE script = i.script)";
    store.value(sql, [])
}

pub(crate) fn save_progress(store: &Store, row: InvoiceRow, invoice: &StoredInvoice) -> Result<()> {
    let Progress { is_overdue, credits, event_id } = &invoice.progress;
    let paid_height = credits.iter().filter_map(Credit::height).max();
    let has_logged = credits.iter().any(|credit| credit.standing == Standing::Logged);
    let sql = "UPDATE invoices SET is_overdue = ?, credits = ?, status = ?, paid_height = ?, has_logged = ?,
               event_id = ? WHERE number = ?";
    let (status, event_id) = (invoice.status().name(), event_id.cast_signed());
    store.run(sql, (is_overdue, Json(credits), status, paid_height, has_logged, event_id, row))
}

/// The blocks above `height` are gone, and those that replace them are newer than every invoice.
pub(crate) fn lower_created_heights(store: &Store, height: u32) -> Result<()> {
    store.run("UPDATE invoices SET created_height = ?1 WHERE created_height > ?1", [height])
}

fn select(store: &Store, clause: &str, params: impl Params) -> Result<Vec<StoredInvoice>> {
    let select = "SELECT id, token, order_id, label, script, amount_sat, created_at, expires_at,
                      created_height, is_overdue, credits, newest_watch, event_id FROM invoices WHERE ";
    store.all(&[select, clause].concat(), params, |row| {
        let address = Address::from_script(&row.script(4)?, store.network());
        let Json(credits) = row.get(10)?;
        Ok(StoredInvoice {
            id: row.get(0)?,
            token: row.get(1)?,
            order: row.get(2)?,
            label: row.get(3)?,
            address: address.map_err(FromSqlError::other)?,
            amount: row.amount(5)?,
            created_at: row.unsigned(6)?,
            expires_at: row.unsigned(7)?,
            created_height: row.get(8)?,
            newest_watch: row.get(11)?,
            progress: Progress { is_overdue: row.get(9)?, credits, event_id: row.unsigned(12)? },
        })
    })
}

fn select_shown(store: &Store, clause: &str, params: impl Params) -> Result<Vec<Invoice>> {
    store.snapshot(|| {
        let tip_height = store.tip_height()?;
        Ok(select(store, clause, params)?.iter().map(|it| it.shown(tip_height)).collect())
    })
}

pub(crate) fn at(store: &Store, row: InvoiceRow) -> Result<StoredInvoice> {
    Ok(select(store, "number = ?", [row])?.pop().ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}

pub(crate) fn find(store: &Store, key: &InvoiceKey) -> Result<Option<Invoice>> {
    let (clause, text) = match key {
        InvoiceKey::Id(id) => ("id = ?", id),
        InvoiceKey::Order(order) => ("order_id = ?", order),
        InvoiceKey::CheckoutToken(token) => ("token = ?", token),
    };
    Ok(select_shown(store, clause, [text])?.pop())
}

pub(crate) fn list(store: &Store, page: &InvoicePage) -> Result<Vec<Invoice>, InvoiceError> {
    let below = match &page.after {
        None => i64::MAX,
        Some(id) => store
            .first("SELECT number FROM invoices WHERE id = ?", [id], |row| row.get(0))?
            .ok_or(InvoiceError::UnknownInvoice)?,
    };
    let status = if page.status.is_some() { "status = ?1" } else { "?1 IS NULL" };
    let clause = format!("{status} AND number < ?2 ORDER BY number DESC LIMIT coalesce(?3, -1)");
    Ok(select_shown(store, &clause, (page.status.map(InvoiceStatus::name), below, page.limit))?)
}

pub(crate) fn loss(store: &Store, script: &Script) -> Result<Option<PaymentLoss>> {
    let invoice = select(store, "script = ?", [script.as_bytes()])?;
    if invoice.iter().flat_map(|it| &it.progress.credits).any(|it| it.standing == Standing::Unfound)
    {
        return Ok(Some(PaymentLoss::Dropped));
    }
    let sql = "SELECT max(status = 'dropped')
               FROM outputs o INDEXED BY outputs_by_script CROSS JOIN transactions t ON t.id = o.tx
               WHERE o.script = ?1 AND (status = 'dropped' OR status = 'replaced' AND NOT EXISTS (
                   SELECT 1 FROM transactions rival CROSS JOIN outputs paid ON paid.tx = rival.id
                   WHERE rival.txid = t.replaced_by AND +paid.script = ?1))";
    let is_dropped: Option<bool> = store.value(sql, [script.as_bytes()])?;
    Ok(is_dropped.map(|it| if it { PaymentLoss::Dropped } else { PaymentLoss::Cancelled }))
}
