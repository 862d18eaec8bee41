//! A naive ledger: it keeps a status for each transaction, and works out all else afresh.

use std::collections::{BTreeMap, BTreeSet};

use bitcoin::{Amount, OutPoint, ScriptBuf, SignedAmount, Transaction, TxOut, Txid};
use bloomlight_wallet::TxStatus::{self, Confirmed, Dropped, Pending, Replaced};
use bloomlight_wallet::{Balance, EventKind};

use crate::rig::DEPTH;

#[derive(Clone)]
struct Entry {
    transaction: Transaction,
    status: TxStatus,
    height: Option<u32>,
    replaced_by: Option<Txid>,
    is_local: bool,
    is_settled: bool,
}

/// A transaction's status, height, amount and rival.
pub(crate) type Line = (TxStatus, Option<u32>, i64, Option<Txid>);

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) scripts: Vec<ScriptBuf>,
    /// The events that are due, in no particular order.
    pub(crate) events: Vec<(EventKind, Txid, i64)>,
    entries: BTreeMap<Txid, Entry>,
    tip: u32,
}

pub(crate) fn inputs(transaction: &Transaction) -> impl Iterator<Item = OutPoint> {
    transaction.input.iter().map(|input| input.previous_output).filter(|input| !input.is_null())
}

fn conflict(a: &Transaction, b: &Transaction) -> bool {
    a != b && inputs(a).any(|input| inputs(b).any(|other| other == input))
}

impl Model {
    /// What `transaction` does to `scripts`, if it touches them.
    fn net(&self, transaction: &Transaction, scripts: &[ScriptBuf]) -> Option<i64> {
        let value = |output: &TxOut| {
            scripts.contains(&output.script_pubkey).then(|| output.value.to_sat().cast_signed())
        };
        let spent = inputs(transaction).filter_map(|OutPoint { txid, vout }| {
            value(&self.entries.get(&txid)?.transaction.output[vout as usize])
        });
        let paid = transaction.output.iter().filter_map(value);
        paid.chain(spent.map(|sat| -sat)).reduce(|a, b| a + b)
    }

    fn affects_wallet(&self, transaction: &Transaction) -> bool {
        self.net(transaction, &self.scripts).is_some()
    }

    fn select(&self, wanted: impl Fn(&Entry) -> bool) -> BTreeSet<Txid> {
        self.entries.iter().filter(|(_, entry)| wanted(entry)).map(|(txid, _)| *txid).collect()
    }

    /// Those of `roots` and their descendants that a path of such `statuses` leads to.
    fn family(&self, roots: impl Fn(&Entry) -> bool, statuses: &[TxStatus]) -> BTreeSet<Txid> {
        self.lineage(roots, statuses, |_| true)
    }

    /// What is dropped with `roots`. A foreign parent may have been mined, so it takes no child along.
    fn forgotten(&self, roots: impl Fn(&Entry) -> bool) -> BTreeSet<Txid> {
        self.lineage(roots, &[Pending], |parent| {
            self.affects_wallet(&self.entries[&parent].transaction)
        })
    }

    fn lineage(
        &self,
        roots: impl Fn(&Entry) -> bool,
        statuses: &[TxStatus],
        passes_on: impl Fn(Txid) -> bool,
    ) -> BTreeSet<Txid> {
        let mut family = BTreeSet::new();
        loop {
            let grown = self.select(|entry| {
                let is_child = inputs(&entry.transaction)
                    .any(|input| family.contains(&input.txid) && passes_on(input.txid));
                statuses.contains(&entry.status) && (is_child || roots(entry))
            });
            if grown == family {
                return family;
            }
            family = grown;
        }
    }

    /// Makes a change, and works out its events from the history before and after.
    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.history(&self.scripts);
        change(self);
        for (txid, (status, _, net, _)) in self.history(&self.scripts) {
            let (kind, sat) = match (before.get(&txid).map(|line| (line.0, line.2)), status) {
                (Some((Pending, old)), Pending) if old != net => (EventKind::Seen, net - old),
                (Some((old, _)), _) if old == status => continue,
                (Some((Confirmed, _)), Pending) => (EventKind::Reorged, net),
                (_, Pending) => (EventKind::Seen, net),
                (_, Confirmed) => (EventKind::Confirmed, net),
                (_, Replaced) => (EventKind::Replaced, net),
                (_, Dropped) => (EventKind::Dropped, net),
            };
            self.events.push((kind, txid, sat));
        }
    }

    fn fell(&mut self, falling: BTreeSet<Txid>, rival: Option<Txid>) {
        self.change(|model| {
            for txid in falling {
                let is_our_child = |entry: &Entry| {
                    model.affects_wallet(&entry.transaction)
                        && inputs(&entry.transaction).any(|input| input.txid == txid)
                };
                let is_remembered = rival.is_some() && model.entries.values().any(is_our_child);
                if is_remembered || model.affects_wallet(&model.entries[&txid].transaction) {
                    let entry = model.entries.get_mut(&txid).unwrap();
                    entry.status = if rival.is_some() { Replaced } else { Dropped };
                    entry.replaced_by = rival;
                } else {
                    model.entries.remove(&txid);
                }
            }
        });
    }

    fn admit(&mut self, transaction: &Transaction, height: Option<u32>) {
        let txid = transaction.compute_txid();
        let entry = Entry {
            transaction: transaction.clone(),
            status: if height.is_some() { Confirmed } else { Pending },
            height,
            replaced_by: None,
            is_local: self.entries.get(&txid).is_some_and(|entry| entry.is_local),
            is_settled: false,
        };
        self.change(|model| drop(model.entries.insert(txid, entry)));
    }

    pub(crate) fn set_tip(&mut self, tip: u32) {
        self.tip = tip;
        let is_deep = |height| height + DEPTH <= tip + 1;
        for txid in self.select(|entry| !entry.is_settled && entry.height.is_some_and(is_deep)) {
            self.entries.get_mut(&txid).unwrap().is_settled = true;
            let net = self.net(&self.entries[&txid].transaction, &self.scripts);
            self.events.extend(net.map(|net| (EventKind::Settled, txid, net)));
        }
    }

    pub(crate) fn mine(&mut self, transactions: &[&Transaction]) {
        self.set_tip(self.tip + 1);
        self.scan(self.tip, transactions);
    }

    /// A second scan can still find the rival of something that was relayed since the first.
    pub(crate) fn scan(&mut self, height: u32, transactions: &[&Transaction]) {
        let pending = self.entries.values().filter(|entry| entry.status == Pending);
        let contested: BTreeSet<_> = pending.flat_map(|entry| inputs(&entry.transaction)).collect();
        for &transaction in transactions {
            let txid = transaction.compute_txid();
            let is_rival = |entry: &Entry| conflict(&entry.transaction, transaction);
            let matters = inputs(transaction).any(|input| contested.contains(&input))
                && (self.entries.contains_key(&txid) || !self.select(is_rival).is_empty());
            if self.status(txid) != Some(Confirmed) && (matters || self.affects_wallet(transaction))
            {
                self.fell(self.family(is_rival, &[Pending, Dropped]), Some(txid));
                self.admit(transaction, Some(height));
            }
        }
    }

    pub(crate) fn reorg(&mut self, fork: u32) {
        self.change(|model| {
            for entry in model.entries.values_mut().filter(|entry| entry.height > Some(fork)) {
                (entry.status, entry.height, entry.is_settled) = (Pending, None, false);
            }
        });
        self.fell(self.forgotten(|entry| entry.transaction.is_coinbase()), None);
        self.set_tip(fork);
    }

    pub(crate) fn drop_transaction(&mut self, transaction: &Transaction) {
        self.fell(self.forgotten(|entry| entry.transaction == *transaction), None);
    }

    fn status(&self, txid: Txid) -> Option<TxStatus> {
        self.entries.get(&txid).map(|entry| entry.status)
    }

    /// Returns whether `transaction` became pending.
    pub(crate) fn offer(&mut self, transaction: &Transaction, is_local: bool) -> bool {
        let txid = transaction.compute_txid();
        let is_rival = |entry: &Entry| conflict(&entry.transaction, transaction);
        let falling = self.family(is_rival, &[Pending]);
        let is_lost = |parent| {
            falling.contains(&parent) || matches!(self.status(parent), Some(Replaced | Dropped))
        };
        let is_impossible = transaction.is_coinbase()
            || matches!(self.status(txid), Some(Pending | Confirmed))
            || self.entries.values().any(|entry| entry.status == Confirmed && is_rival(entry))
            || inputs(transaction).any(|input| is_lost(input.txid));
        let peer_is_heard = if falling.is_empty() {
            let is_child =
                |entry: &Entry| inputs(&entry.transaction).any(|input| input.txid == txid);
            let own_family = self.family(|entry| entry.is_local, &[Pending]);
            self.affects_wallet(transaction)
                || inputs(transaction).any(|input| own_family.contains(&input.txid))
                || self.entries.values().any(|entry| entry.status == Pending && is_child(entry))
        } else {
            (self.status(txid) != Some(Replaced) || self.entries[&txid].is_local)
                && !falling.iter().any(|txid| self.entries[txid].is_local)
        };
        if is_impossible || !(is_local || peer_is_heard) {
            return false;
        }
        let is_standing_rival = |entry: &Entry| entry.status == Pending && is_rival(entry);
        self.fell(self.family(is_standing_rival, &[Pending, Dropped]), Some(txid));
        self.admit(transaction, None);
        true
    }

    /// Returns whether `transaction` stands.
    pub(crate) fn send(&mut self, transaction: &Transaction) -> bool {
        self.offer(transaction, true);
        let entry = self.entries.get_mut(&transaction.compute_txid());
        let standing = entry.filter(|entry| matches!(entry.status, Pending | Confirmed));
        standing.map(|entry| entry.is_local = true).is_some()
    }

    pub(crate) fn history(&self, scripts: &[ScriptBuf]) -> BTreeMap<Txid, Line> {
        let line = |(txid, entry): (&Txid, &Entry)| {
            let net = self.net(&entry.transaction, scripts)?;
            Some((*txid, (entry.status, entry.height, net, entry.replaced_by)))
        };
        self.entries.iter().filter_map(line).collect()
    }

    fn is_immature(&self, entry: &Entry) -> bool {
        entry.transaction.is_coinbase()
            && entry.height.is_some_and(|height| self.tip < height + 100)
    }

    fn outputs<'a>(
        &'a self,
        scripts: &'a [ScriptBuf],
    ) -> impl Iterator<Item = (OutPoint, u64, &'a Entry)> {
        self.entries.iter().flat_map(move |(&txid, entry)| {
            (0..)
                .zip(&entry.transaction.output)
                .filter(|(_, output)| scripts.contains(&output.script_pubkey))
                .map(move |(vout, output)| (OutPoint { txid, vout }, output.value.to_sat(), entry))
        })
    }

    fn spent_by(&self, counts: impl Fn(&Entry) -> bool) -> BTreeSet<OutPoint> {
        let spenders = self.entries.values().filter(|entry| counts(entry));
        spenders.flat_map(|entry| inputs(&entry.transaction)).collect()
    }

    pub(crate) fn balance(&self, scripts: &[ScriptBuf]) -> Balance {
        let mut balance = Balance::default();
        let spent = self.spent_by(|spender| spender.status == Confirmed);
        for (outpoint, sat, entry) in self.outputs(scripts) {
            match (entry.status, spent.contains(&outpoint), self.is_immature(entry)) {
                (Confirmed, false, true) => balance.immature += Amount::from_sat(sat),
                (Confirmed, false, false) => balance.confirmed += Amount::from_sat(sat),
                _ => {}
            }
        }
        let pending = self.history(scripts).into_values().filter(|line| line.0 == Pending);
        Balance { pending: SignedAmount::from_sat(pending.map(|line| line.2).sum()), ..balance }
    }

    /// Each coin with its value, height and immaturity.
    pub(crate) fn coins(
        &self,
        scripts: &[ScriptBuf],
    ) -> BTreeSet<(OutPoint, u64, Option<u32>, bool)> {
        let surely_spent = self.spent_by(|entry| {
            entry.status == Confirmed || entry.status == Pending && entry.is_local
        });
        let said_spent = self.spent_by(|entry| entry.status == Pending);
        self.outputs(scripts)
            .filter(|(outpoint, _, entry)| match entry.status {
                Confirmed => !surely_spent.contains(outpoint),
                Pending => !said_spent.contains(outpoint),
                Replaced | Dropped => false,
            })
            .map(|(outpoint, sat, entry)| (outpoint, sat, entry.height, self.is_immature(entry)))
            .collect()
    }
}
