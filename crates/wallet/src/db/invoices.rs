//! The stored invoices, and the transactions that pay them.

use bitcoin::{Address, Amount, Script, Txid};
use rusqlite::Params;
use rusqlite::types::FromSqlError;

use super::proofs::read_inclusion;
use super::row_id;
use super::sql::{Columns, Json, Sql, Wire};
use crate::invoices::credit::Standing;
use crate::invoices::stored::{Progress, StoredInvoice};
use crate::{
    Invoice, InvoiceError, InvoiceKey, InvoicePage, InvoiceStatus, Result, Store, TxStatus,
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
    pub(crate) replaced_by: Option<Txid>,
    /// It spends a watched coin.
    pub(crate) is_ours: bool,
    /// Its inputs look like ours. Until it is mined, that is a peer's word.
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

/// Every stored transaction that pays `script`, whatever its status, oldest first.
pub(crate) fn paying(store: &Store, script: &Script) -> Result<Vec<Paying>> {
    let sql =
        "SELECT t.txid, sum(o.value_sat), place, (SELECT header FROM proofs WHERE id = proof),
                   replaced_by, EXISTS (
                       SELECT 1 FROM inputs i CROSS JOIN transactions parent ON parent.txid = i.txid
                       CROSS JOIN outputs coin ON coin.tx = parent.id AND coin.vout = i.vout
                       WHERE i.spender = t.id),
                   EXISTS (SELECT 1 FROM unknown_coins WHERE spender = t.id), status, is_settled
               FROM outputs o INDEXED BY outputs_by_script CROSS JOIN transactions t ON t.id = o.tx
               WHERE o.script = ? GROUP BY t.id ORDER BY t.id";
    store.all(sql, [script.as_bytes()], |row| {
        let inclusion = read_inclusion(row, 2, 3)?;
        Ok(Paying {
            txid: row.wire(0)?,
            value: row.amount(1)?,
            height: inclusion.map(|it| it.block.height),
            block_time: inclusion.map(|it| it.time),
            replaced_by: row.optional_wire(4)?,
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

/// Those whose deadline is before `now`, unless a block that could pay one has yet to be scanned for it.
///
/// Its watch's own scan may be far behind, as in a rescan, if the scans above have bridged the rest.
pub(crate) fn newly_overdue(store: &Store, now: u64, tip_height: u32) -> Result<Vec<InvoiceRow>> {
    let sql = "SELECT number FROM invoices i INDEXED BY invoices_open
               WHERE NOT is_overdue AND expires_at < ?1 AND coalesce((
                   SELECT max(max(coalesce(height, 0), first_height - 1, resume_height, created_height) >= iif(
                       is_live AND live_from IS NOT NULL AND NOT EXISTS (
                           SELECT 1 FROM scans bridge
                           WHERE bridge.id != own.id AND bridge.height BETWEEN own.live_from - 1 AND ?2 - 1),
                       live_from - 1, ?2))
                   FROM scripts s JOIN watches w ON w.id = s.watch JOIN scans own ON own.id = w.scan
                   WHERE s.script = i.script), TRUE)";
    store.values(sql, (now.cast_signed(), tip_height))
}

pub(crate) fn insert(store: &Store, invoice: &StoredInvoice) -> Result<()> {
    let StoredInvoice { id, token, order, label, created_height, .. } = invoice;
    let [amount_sat, created_at, expires_at] =
        [invoice.amount.to_sat(), invoice.created_at, invoice.expires_at].map(u64::cast_signed);
    let script = invoice.address.script_pubkey().into_bytes();
    store.run(
        "INSERT INTO invoices (id, token, order_id, label, script, amount_sat, created_at, expires_at, created_height)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (id, token, order, label, script, amount_sat, created_at, expires_at, created_height),
    )
}

pub(crate) fn save_progress(store: &Store, row: InvoiceRow, invoice: &StoredInvoice) -> Result<()> {
    let Progress { is_overdue, credits } = &invoice.progress;
    let sql = "UPDATE invoices SET is_overdue = ?, credits = ?, status = ? WHERE number = ?";
    store.run(sql, (is_overdue, Json(credits), invoice.status().name(), row))
}

/// The blocks above `height` are gone, and those that replace them are newer than every invoice.
pub(crate) fn lower_created_heights(store: &Store, height: u32) -> Result<()> {
    store.run("UPDATE invoices SET created_height = ?1 WHERE created_height > ?1", [height])
}

fn select(store: &Store, clause: &str, params: impl Params) -> Result<Vec<StoredInvoice>> {
    let select = "SELECT id, token, order_id, label, script, amount_sat, created_at, expires_at,
                      created_height, is_overdue, credits FROM invoices WHERE ";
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
            progress: Progress { is_overdue: row.get(9)?, credits },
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
