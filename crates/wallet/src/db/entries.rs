//! Reading what one transaction means for some watches: its amounts, fee, recipients and labels.

use std::collections::HashSet;

use bitcoin::{Amount, OutPoint, SignedAmount, Transaction, TxOut, Txid};
use rusqlite::Row;

use super::labels::{self, Key, label_of};
use super::proofs::read_inclusion;
use super::sql::{Columns, Sql, Wire};
use super::{funds, payments, transactions};
use crate::events::address_of;
use crate::ledger::{confirmations, spent_by};
use crate::proof::Inclusion;
use crate::{
    EventOutput, HistoryEntry, Payout, Result, Scope, Store, TxDetails, TxInput, TxStatus, WatchId,
};

/// What a row of `transactions` says by itself.
pub(super) struct StoredRow {
    id: i64,
    txid: Txid,
    status: TxStatus,
    inclusion: Option<Inclusion>,
    time: u64,
    first_seen: Option<u64>,
    replaced_by: Option<Txid>,
    is_queued: bool,
    vsize: Option<u32>,
    label: Option<String>,
    /// Whether it spends anything that is stored.
    has_known_input: bool,
}

impl StoredRow {
    pub(super) const SELECT: &str = concat!(
        "SELECT t.id, t.txid, t.status, t.place, (SELECT header FROM proofs WHERE id = t.proof), t.time,
             t.first_seen, t.replaced_by, t.status = 'pending' AND t.is_local AND NOT t.is_accepted, t.vsize, ",
        label_of!(tx "t.txid"),
        ", EXISTS (SELECT 1 FROM inputs i CROSS JOIN transactions p ON p.txid = i.txid WHERE i.spender = t.id)
         FROM transactions t"
    );

    pub(super) fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            txid: row.wire(1)?,
            status: row.get(2)?,
            inclusion: read_inclusion(row, 3, 4)?,
            time: row.unsigned(5)?,
            first_seen: row.get::<_, Option<i64>>(6)?.map(i64::cast_unsigned),
            replaced_by: row.optional_wire(7)?,
            is_queued: row.get(8)?,
            vsize: row.get(9)?,
            label: row.get(10)?,
            has_known_input: row.get(11)?,
        })
    }
}

pub(super) struct EntryReader<'a> {
    store: &'a Store,
    /// None for every watch.
    watches: Option<HashSet<WatchId>>,
    tip_height: u32,
}

impl<'a> EntryReader<'a> {
    pub(super) fn new(store: &'a Store, scope: &Scope) -> Result<Self> {
        let watches = match scope {
            Scope::All => None,
            Scope::Watches(watches) => Some(watches.iter().copied().collect()),
        };
        Ok(Self { store, watches, tip_height: store.tip_height()? })
    }

    pub(super) fn entry(&self, row: StoredRow) -> Result<HistoryEntry> {
        // Most payments to us spend nothing that we know, and need not be decoded.
        if row.has_known_input { Ok(self.details(row)?.entry) } else { self.receipt(row) }
    }

    pub(super) fn details(&self, row: StoredRow) -> Result<TxDetails> {
        let sql = "SELECT raw FROM transactions WHERE id = ?";
        let Wire(raw) = self.store.value(sql, [row.id])?;
        let vsize = row.vsize;
        let mut details = self.with_spending(self.receipt(row)?, raw, vsize)?;
        let spent =
            details.inputs.iter().filter(|input| input.mine).filter_map(|input| input.value);
        let net = details.entry.net.to_sat().saturating_sub(total(spent));
        details.entry.net = SignedAmount::from_sat(net);
        Ok(details)
    }

    /// The replacements that wait for the network, newest first. Until then they move no money.
    pub(super) fn offers(&self) -> Result<Vec<TxDetails>> {
        let mut offers = Vec::new();
        for offer in funds::offers(self.store)?.into_iter().rev() {
            let rivals = transactions::spenders(self.store, offer.inputs())?.into_iter();
            let replaces = rivals.filter(|it| it.status == TxStatus::Pending).map(|it| it.txid);
            let entry = HistoryEntry {
                queued: true,
                replaces: replaces.collect(),
                own_label: labels::get(self.store, &Key::of_transaction(offer.txid))?,
                ..blank(offer.txid)
            };
            let vsize = offer.cost.map(|cost| cost.vsize as u32);
            let mut details = self.with_spending(entry, offer.transaction, vsize)?;
            details.entry.is_self_funded = false;
            if self.watches.is_none() || details.inputs.iter().any(|input| input.mine) {
                offers.push(details);
            }
        }
        Ok(offers)
    }

    /// The entry as if the transaction spent nothing that we know.
    fn receipt(&self, row: StoredRow) -> Result<HistoryEntry> {
        let block = row.inclusion.map(|inclusion| inclusion.block);
        let outputs = self.outputs(&row)?;
        let entry = HistoryEntry {
            status: row.status,
            height: block.map(|block| block.height),
            confirmations: block.map_or(0, |block| confirmations(block.height, self.tip_height)),
            net: SignedAmount::from_sat(total(outputs.iter().map(|output| output.value))),
            block_hash: block.map(|block| block.hash),
            time: Some(row.time),
            first_seen: row.first_seen,
            outputs,
            replaced_by: row.replaced_by,
            queued: row.is_queued,
            own_label: row.label,
            ..blank(row.txid)
        };
        Ok(HistoryEntry { label: entry.summary_label(), ..entry })
    }

    /// Adds what the inputs tell: the fee, and whom we paid.
    fn with_spending(
        &self,
        mut entry: HistoryEntry,
        raw: Transaction,
        vsize: Option<u32>,
    ) -> Result<TxDetails> {
        let inputs = spent_by(&raw).map(|coin| self.input(coin)).collect::<Result<Vec<_>>>()?;
        // A peer can invent an unconfirmed transaction that pays out more than it has.
        let sum = |sum: Amount, value: Option<Amount>| sum.checked_add(value?);
        let spent = inputs.iter().map(|input| input.value).try_fold(Amount::ZERO, sum);
        let paid = raw.output.iter().map(|output| Some(output.value)).try_fold(Amount::ZERO, sum);
        let fee = spent.zip(paid).and_then(|(spent, paid)| spent.checked_sub(paid));
        entry.fee = fee.filter(|_| !inputs.is_empty());
        entry.is_self_funded = inputs.iter().all(|input| input.mine);
        if inputs.iter().any(|input| input.mine) {
            entry.recipients = self.recipients(&entry, &raw)?;
        }
        entry.label = entry.summary_label();
        Ok(TxDetails { entry, inputs, vsize, raw })
    }

    fn input(&self, coin: OutPoint) -> Result<TxInput> {
        let sql = "SELECT s.watch, o.value_sat, o.script FROM transactions p CROSS JOIN outputs o ON o.tx = p.id
                   CROSS JOIN scripts s ON s.script = o.script WHERE p.txid = ? AND o.vout = ?";
        let holders = self.store.all(sql, (Wire(coin.txid), coin.vout), |row| {
            Ok((row.get(0)?, TxOut { value: row.amount(1)?, script_pubkey: row.script(2)? }))
        })?;
        let ours =
            holders.into_iter().find(|(watch, _)| self.has(*watch)).map(|(_, output)| output);
        let mine = ours.is_some();
        let spent = if mine { ours } else { payments::output(self.store, coin)? };
        let address =
            spent.as_ref().and_then(|it| address_of(&it.script_pubkey, self.store.network()));
        Ok(TxInput {
            txid: coin.txid,
            vout: coin.vout,
            address,
            value: spent.map(|it| it.value),
            mine,
        })
    }

    fn recipients(&self, entry: &HistoryEntry, raw: &Transaction) -> Result<Vec<Payout>> {
        let labels = concat!(
            "SELECT coalesce(",
            label_of!(addr "?1"),
            ", (SELECT w.label FROM scripts s
                 CROSS JOIN watches w ON w.id = s.watch WHERE s.script = ?1 ORDER BY s.id)), ",
            label_of!(output "?2", "?3")
        );
        let (store, mut recipients) = (self.store, Vec::new());
        for (vout, output) in (0..).zip(&raw.output) {
            let script = &output.script_pubkey;
            let holders = "SELECT watch FROM scripts WHERE script = ?";
            let is_ours = match entry.time {
                Some(_) => entry.outputs.binary_search_by_key(&vout, |ours| ours.vout).is_ok(),
                // A queued replacement is not in the ledger yet, and nor are its outputs.
                None => {
                    store.values(holders, [script.as_bytes()])?.into_iter().any(|it| self.has(it))
                }
            };
            if !is_ours {
                let parameters = (script.as_bytes(), Wire(entry.txid), vout);
                recipients.extend(store.first(labels, parameters, |row| {
                    let address = address_of(script, store.network());
                    Ok(Payout {
                        vout,
                        address,
                        value: output.value,
                        label: row.get(0)?,
                        message: row.get(1)?,
                    })
                })?);
            }
        }
        Ok(recipients)
    }

    /// The outputs that pay the watches, each under the oldest that holds it.
    ///
    /// What counts as change must agree with `Share::returns_to`, which decides that for events.
    fn outputs(&self, row: &StoredRow) -> Result<Vec<EventOutput>> {
        let sql = concat!(
            "SELECT o.vout, o.script, value_sat, w.id, coalesce(",
            label_of!(output "?2", "o.vout"),
            ", ",
            label_of!(addr "o.script"),
            ", w.label),
                 coalesce(is_change, 0)
                 OR EXISTS (SELECT 1 FROM unknown_coins WHERE spender = ?1 AND script = o.script)
                 OR ?3 AND o.script IN (
                     SELECT script FROM (
                         SELECT script, value_sat AS gain FROM outputs WHERE tx = ?1
                         UNION ALL SELECT coin.script, -coin.value_sat FROM inputs i
                         CROSS JOIN transactions p ON p.txid = i.txid
                         CROSS JOIN outputs coin ON coin.tx = p.id AND coin.vout = i.vout WHERE spender = ?1)
                     GROUP BY +script HAVING min(gain) < 0 AND total(gain) <= 0)
             FROM outputs o CROSS JOIN scripts s ON s.script = o.script
             CROSS JOIN watches w ON w.id = s.watch LEFT JOIN branches b ON b.id = s.branch
             WHERE o.tx = ?1 ORDER BY o.vout, s.id"
        );
        let parameters = (row.id, Wire(row.txid), row.has_known_input);
        let mut outputs = self.store.all(sql, parameters, |row| {
            Ok(EventOutput {
                vout: row.get(0)?,
                address: address_of(&row.script(1)?, self.store.network()),
                value: row.amount(2)?,
                watch: row.get(3)?,
                label: row.get(4)?,
                change: row.get(5)?,
            })
        })?;
        outputs.retain(|output| output.watch.is_some_and(|watch| self.has(watch)));
        outputs.dedup_by_key(|output| output.vout);
        Ok(outputs)
    }

    fn has(&self, watch: WatchId) -> bool {
        self.watches.as_ref().is_none_or(|watches| watches.contains(&watch))
    }
}

/// It saturates, since a peer can invent any unconfirmed amount.
fn total(amounts: impl Iterator<Item = Amount>) -> i64 {
    amounts.map(|amount| amount.to_sat().cast_signed()).fold(0, i64::saturating_add)
}

/// A pending transaction of which nothing else is known.
fn blank(txid: Txid) -> HistoryEntry {
    HistoryEntry {
        txid,
        status: TxStatus::Pending,
        height: None,
        confirmations: 0,
        net: SignedAmount::ZERO,
        fee: None,
        block_hash: None,
        time: None,
        first_seen: None,
        label: None,
        outputs: Vec::new(),
        recipients: Vec::new(),
        replaced_by: None,
        queued: false,
        replaces: Vec::new(),
        own_label: None,
        is_self_funded: false,
    }
}
