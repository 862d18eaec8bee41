//! The list of our transactions.

use bitcoin::{BlockHash, SignedAmount, Txid};
use serde::Serialize;

use super::proofs::read_inclusion;
use super::scope::{NETS, outputs_in};
use super::sql::{Columns, Sql, Wire, json_array};
use super::{funds, payments, transactions};
use crate::events::address_of;
use crate::ledger::confirmations;
use crate::{EventOutput, Result, Scope, Store, TxStatus};

/// One of our transactions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HistoryEntry {
    /// Its id.
    pub txid: Txid,
    /// Where it stands.
    pub status: TxStatus,
    /// The height of its block, if confirmed.
    pub height: Option<u32>,
    /// Zero unless confirmed.
    pub confirmations: u32,
    /// What it pays to the watches in question, less what it spends of theirs.
    #[serde(rename = "net_sat", with = "bitcoin::amount::serde::as_sat")]
    pub net: SignedAmount,
    /// The hash of its block, if confirmed.
    pub block_hash: Option<BlockHash>,
    /// Its block's timestamp, or else when it was seen, in Unix seconds.
    pub time: Option<u64>,
    /// The label of what it pays us, if all of that has one label. Change counts only if there is nothing else.
    pub label: Option<String>,
    /// Its outputs that pay the watches in question.
    pub outputs: Vec<EventOutput>,
    /// The rival that displaced it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<Txid>,
    /// Whether it was made here, and no peer has shown it.
    pub queued: bool,
    /// For a queued replacement, what stays pending in its place. Until it is taken it moves no money.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<Txid>,
}

/// One amount of a [`HistoryEntry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryPart<'a> {
    /// An output that pays us.
    Received(&'a EventOutput),
    /// What it spends of ours, less the change.
    Spent(SignedAmount),
}

impl HistoryEntry {
    fn of_offer(txid: Txid, replaces: Vec<Txid>) -> Self {
        Self {
            txid,
            status: TxStatus::Pending,
            height: None,
            confirmations: 0,
            net: SignedAmount::ZERO,
            block_hash: None,
            time: None,
            label: None,
            outputs: Vec::new(),
            replaced_by: None,
            queued: true,
            replaces,
        }
    }

    /// Its amounts, which add up to `net`.
    pub fn parts(&self) -> Vec<HistoryPart<'_>> {
        let total = |outputs: &[&EventOutput]| {
            let values = outputs.iter().map(|output| output.value.to_sat().cast_signed());
            values.fold(0, i64::saturating_add)
        };
        let mut received: Vec<_> = self.outputs.iter().collect();
        let spends = total(&received) != self.net.to_sat() || received.is_empty();
        received.retain(|output| !(spends && output.change));
        let rest = SignedAmount::from_sat(self.net.to_sat().saturating_sub(total(&received)));
        let spent = spends.then_some(HistoryPart::Spent(rest));
        received.into_iter().map(HistoryPart::Received).chain(spent).collect()
    }
}

fn common_label(outputs: &[EventOutput]) -> Option<String> {
    let is_all_change = outputs.iter().all(|output| output.change);
    let mut labels = outputs.iter().filter(|it| is_all_change || !it.change).map(|it| &it.label);
    let first = labels.next()?;
    labels.all(|label| label == first).then(|| first.clone())?
}

/// A part of the history. The default is all of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page {
    /// Start after this transaction, the last of the page before. An unknown one gives an empty page.
    pub after: Option<Txid>,
    /// The most entries to return.
    pub limit: Option<u32>,
}

pub(crate) fn history(store: &Store, scope: &Scope, page: Page) -> Result<Vec<HistoryEntry>> {
    store.snapshot(|| {
        let mut entries = offered_history(store, scope)?;
        let place = entries.iter().position(|entry| Some(entry.txid) == page.after);
        entries.drain(..page.after.map_or(0, |_| place.map_or(entries.len(), |it| it + 1)));
        let after = page.after.filter(|_| place.is_none());
        entries.extend(recorded_history(store, scope, Page { after, ..page })?);
        entries.truncate(page.limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(entries)
    })
}

/// The replacements that wait for the network, newest first.
fn offered_history(store: &Store, scope: &Scope) -> Result<Vec<HistoryEntry>> {
    let holds = "SELECT EXISTS (SELECT 1 FROM scripts
                 WHERE script = ? AND +watch IN (SELECT value FROM json_each(?)))";
    let mut entries = Vec::new();
    for offer in funds::offers(store)?.iter().rev() {
        let (mut is_in_scope, mut replaces) = (matches!(scope, Scope::All), Vec::new());
        for coin in offer.inputs() {
            let rivals = transactions::spenders(store, coin)?.into_iter();
            replaces.extend(rivals.filter(|it| it.status == TxStatus::Pending).map(|it| it.txid));
            if let (Scope::Watches(watches), Some(spent)) = (scope, payments::output(store, coin)?)
            {
                let parameters = (spent.script_pubkey.as_bytes(), json_array(watches));
                is_in_scope |= store.value::<bool>(holds, parameters)?;
            }
        }
        replaces.sort();
        replaces.dedup();
        entries.extend(is_in_scope.then(|| HistoryEntry::of_offer(offer.txid, replaces)));
    }
    Ok(entries)
}

fn recorded_history(store: &Store, scope: &Scope, page: Page) -> Result<Vec<HistoryEntry>> {
    let (mine, watches) = outputs_in(scope);
    let (watches, tip_height) = (watches.as_deref(), store.tip_height()?);
    let (net, source) = match scope {
        Scope::All => ("net_sat", "transactions t WHERE affects_wallet"),
        Scope::Watches(_) => ("net", "nets CROSS JOIN transactions t WHERE t.id = nets.tx"),
    };
    let sql = format!(
        "{mine} {NETS} SELECT txid, status, place, (SELECT header FROM proofs WHERE id = proof), {net},
             seen_at, replaced_by, t.id, status = 'pending' AND is_local AND NOT is_accepted
         FROM {source} AND (place, position, t.id) < (?2, ?3, ?4)
         ORDER BY place DESC, position DESC, t.id DESC LIMIT ?5"
    );
    let start = match page.after {
        None => Some((i64::MAX, 0, 0)),
        Some(txid) => {
            let sql = "SELECT place, position, id FROM transactions WHERE txid = ?";
            store.first(sql, [Wire(txid)], |row| <(i64, i64, i64)>::try_from(row))?
        }
    };
    let Some((place, position, id)) = start else { return Ok(Vec::new()) };
    let limit = page.limit.map_or(-1, i64::from);
    let entries = store.all(&sql, (watches, place, position, id, limit), |row| {
        let inclusion = read_inclusion(row, 2, 3)?;
        let block = inclusion.map(|inclusion| inclusion.block);
        let seen_at = row.get::<_, Option<i64>>(5)?.map(i64::cast_unsigned);
        let entry = HistoryEntry {
            txid: row.wire(0)?,
            status: row.get(1)?,
            height: block.map(|block| block.height),
            confirmations: block.map_or(0, |block| confirmations(block.height, tip_height)),
            net: SignedAmount::from_sat(row.get(4)?),
            block_hash: block.map(|block| block.hash),
            time: inclusion.map(|inclusion| inclusion.time.into()).or(seen_at),
            label: None,
            outputs: Vec::new(),
            replaced_by: row.optional_wire(6)?,
            queued: row.get(8)?,
            replaces: Vec::new(),
        };
        Ok((row.get(7)?, entry))
    })?;
    let with_outputs = |(id, entry)| {
        let outputs = outputs_of(store, id, watches)?;
        Ok(HistoryEntry { label: common_label(&outputs), outputs, ..entry })
    };
    entries.into_iter().map(with_outputs).collect()
}

/// The outputs of a transaction that pay `watches`, or any, each under the oldest that holds it.
fn outputs_of(store: &Store, id: i64, watches: Option<&str>) -> Result<Vec<EventOutput>> {
    let sql = "SELECT o.vout, o.script, value_sat, w.id, coalesce(h.label, w.label), coalesce(is_change, 0)
                   OR EXISTS (SELECT 1 FROM unknown_coins WHERE spender = ?1 AND script = o.script)
                   OR (value_sat <= (SELECT total(coin.value_sat) FROM inputs i
                       CROSS JOIN transactions p ON p.txid = i.txid
                       CROSS JOIN outputs coin ON coin.tx = p.id AND coin.vout = i.vout
                       WHERE spender = ?1 AND +coin.script = o.script HAVING count(*) > 0)) IS TRUE
               FROM outputs o CROSS JOIN scripts s ON s.id = (
                   SELECT id FROM scripts WHERE script = o.script
                       AND (?2 IS NULL OR +watch IN (SELECT value FROM json_each(?2))) ORDER BY id)
               JOIN watches w ON w.id = s.watch LEFT JOIN branches b ON b.id = s.branch
               LEFT JOIN handed_out h ON h.script = o.script
               WHERE o.tx = ?1 ORDER BY o.vout";
    store.all(sql, (id, watches), |row| {
        Ok(EventOutput {
            vout: row.get(0)?,
            address: address_of(&row.script(1)?, store.network()),
            value: row.amount(2)?,
            watch: row.get(3)?,
            label: row.get(4)?,
            change: row.get(5)?,
        })
    })
}
