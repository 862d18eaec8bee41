//! Invoices against a recomputation from everything that has happened, over seeded random histories.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use bitcoin::{Amount, OutPoint, Transaction, Txid};
use bloomlight_wallet::{
    Invoice, InvoicePage, InvoicePayment, InvoiceRequest, InvoiceStatus, Page, PendingUpdate,
    Scope, TxStatus,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::invoices::open_shop;
use crate::model::inputs;
use crate::rig::{DEPTH, Rig, STRANGER, foreign, output, pay_scripts, script};

const SEEDS: u64 = 20;
const STEPS: u32 = 90;
const HALF: u64 = 5_000;

/// What the model remembers of a transaction that the ledger has had.
#[derive(Default)]
struct Sighting {
    /// Its turn among them.
    rank: usize,
    /// When it came, and the timestamp of each block that it has been in.
    times: Vec<u64>,
    /// Each set of transactions that has been replaced by it at one time.
    displaced: BTreeSet<Vec<Txid>>,
    is_settled: bool,
}

struct World {
    rig: Rig,
    random: StdRng,
    /// As they were made.
    invoices: Vec<Invoice>,
    /// Every transaction made so far, parents first.
    made: Vec<(Txid, Transaction)>,
    sightings: BTreeMap<Txid, Sighting>,
    /// What a consumer of the events believes.
    told: BTreeMap<String, Invoice>,
}

/// A new block changes these without an event.
fn without_confirmations(mut invoice: Invoice) -> Invoice {
    invoice.payments.iter_mut().for_each(|payment| payment.confirmations = 0);
    invoice
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rig = Rig::new();
        open_shop(&mut rig);
        let (random, sightings, told) = (StdRng::seed_from_u64(seed), [].into(), [].into());
        let mut world = Self { rig, random, invoices: vec![], made: vec![], sightings, told };
        world.create();
        world
    }

    fn create(&mut self) {
        let expires = Some(Duration::from_secs(self.random.random_range(1..3_000)));
        let amount = Amount::from_sat(2 * HALF);
        let request = InvoiceRequest { amount, expires, ..InvoiceRequest::default() };
        self.invoices
            .push(self.rig.change(|store, now| store.create_invoice(&request, now)).unwrap());
    }

    fn recent(&mut self) -> Option<Transaction> {
        let recent = &self.made[self.made.len().saturating_sub(5)..];
        recent.choose(&mut self.random).map(|made| made.1.clone())
    }

    /// An earlier transaction, its fee bump, a rival, a move of our own coin, or a new payment.
    fn transaction(&mut self) -> Transaction {
        let recent = &self.invoices[self.invoices.len().saturating_sub(3)..];
        let mut payees = Vec::from_iter(recent.iter().map(|it| it.address.script_pubkey()));
        payees.push(script(STRANGER));
        let random = &mut self.random;
        let paid =
            Vec::from_iter((0..random.random_range(1..4)).map(|_| {
                (payees.choose(random).unwrap().clone(), HALF * random.random_range(1..4))
            }));
        let mut new = match (self.recent(), self.random.random_range(0..10)) {
            (Some(earlier), 0..2) => return earlier,
            (Some(earlier), 2..4) => earlier,
            (Some(rival), 4..6) => pay_scripts(&Vec::from_iter(inputs(&rival)), paid),
            (Some(parent), 6) => pay_scripts(&[output(&parent, 0)], paid),
            _ => pay_scripts(&[foreign(self.random.random())], paid),
        };
        new.input[0].sequence.0 = self.random.random();
        self.made.push((new.compute_txid(), new.clone()));
        new
    }

    fn mine(&mut self) {
        let chain = || self.rig.chain.iter().flat_map(|block| &block.txdata);
        let mut mined: BTreeSet<_> = chain().map(Transaction::compute_txid).collect();
        let mut spent: BTreeSet<_> = chain().flat_map(inputs).collect();
        let mut block = Vec::new();
        for (txid, transaction) in &self.made {
            let exists = |id| mined.contains(&id) || self.made.iter().all(|made| made.0 != id);
            let is_free = |coin: OutPoint| !spent.contains(&coin) && exists(coin.txid);
            if self.random.random_bool(0.4) && inputs(transaction).all(is_free) {
                mined.insert(*txid);
                spent.extend(inputs(transaction));
                block.push(transaction);
            }
        }
        self.rig.mine(&block);
    }

    fn step(&mut self) {
        self.rig.now += self.random.random_range(0..300);
        match self.random.random_range(0..100) {
            0..12 => self.create(),
            12..50 => {
                let relayed = self.transaction();
                self.rig.relay(&relayed);
            }
            50..58 => drop(self.transaction()),
            58..64 => {
                let dropped = self.transaction().compute_txid();
                self.rig.update(dropped, PendingUpdate::Dropped);
            }
            64..91 => self.mine(),
            91..95 => {
                let fork = self.rig.tip().saturating_sub(self.random.random_range(1..8));
                self.rig.reorg(fork);
            }
            95 => {
                self.rig.rescan();
                self.rig.catch_up();
            }
            _ => self.rig.restart(),
        }
        self.rig.syncer.expire_invoices(self.rig.now).unwrap();
    }

    fn note_sightings(&mut self) {
        let history = self.rig.store().history(&Scope::All, Page::default()).unwrap();
        for (txid, _) in &self.made {
            let Some(entry) = history.iter().find(|entry| entry.txid == *txid) else { continue };
            let (rank, times) = (self.sightings.len(), vec![self.rig.now]);
            let first = Sighting { rank, times, ..Sighting::default() };
            let sighting = self.sightings.entry(*txid).or_insert(first);
            let block = entry.height.map(|height| &self.rig.chain[height as usize]);
            sighting.times.extend(block.map(|block| u64::from(block.header.time)));
            let losers = history.iter().filter(|loser| loser.replaced_by == Some(*txid));
            sighting.displaced.insert(losers.map(|loser| loser.txid).collect());
            sighting.is_settled =
                block.is_some() && (sighting.is_settled || entry.confirmations >= DEPTH);
        }
    }

    /// What somebody else pays to `invoice` in this transaction.
    fn value(&self, invoice: &Invoice, txid: Txid) -> u64 {
        let find = |txid| self.made.iter().find(|made| made.0 == txid).map(|made| &made.1);
        let is_ours = |coin: OutPoint| {
            let parent = find(coin.txid).filter(|_| self.sightings.contains_key(&coin.txid));
            parent.is_some_and(|it| it.output[coin.vout as usize].script_pubkey != script(STRANGER))
        };
        let transaction = find(txid).filter(|it| !inputs(it).any(is_ours));
        let outputs = transaction.into_iter().flat_map(|it| &it.output);
        let paid = outputs.filter(|it| invoice.address.matches_script_pubkey(&it.script_pubkey));
        paid.map(|it| it.value.to_sat()).sum()
    }

    fn first_seen(&self, invoice: &Invoice, txid: Txid) -> u64 {
        invoice.created_at.max(*self.sightings[&txid].times.iter().min().unwrap())
    }

    fn timely(&self, invoice: &Invoice, txid: Txid) -> u64 {
        let (value, Sighting { rank, displaced, .. }) =
            (self.value(invoice, txid), &self.sightings[&txid]);
        if self.first_seen(invoice, txid) <= invoice.expires_at {
            return value;
        }
        let sums = displaced.iter().map(|losers| {
            let older = losers.iter().filter(|loser| self.sightings[*loser].rank < *rank);
            older.map(|loser| self.timely(invoice, *loser)).sum()
        });
        value.min(sums.max().unwrap_or(0))
    }

    fn recompute(&self, invoice: &Invoice, heights: &BTreeMap<Txid, u32>) -> Invoice {
        let (mut payments, mut timely, mut settled) = (Vec::new(), 0, 0);
        for (&txid, sighting) in &self.sightings {
            let (value, height) = (self.value(invoice, txid), heights.get(&txid).copied());
            let is_pending = || self.rig.store().status(txid).unwrap() == Some(TxStatus::Pending);
            if value == 0 || height.is_none() && !is_pending() {
                continue;
            }
            let part = self.timely(invoice, txid);
            (timely, settled) = (timely + part, settled + part * u64::from(sighting.is_settled));
            payments.push(InvoicePayment {
                txid,
                value: Amount::from_sat(value),
                height,
                confirmations: height.map_or(0, |height| self.rig.tip() + 1 - height),
                settled: sighting.is_settled,
                first_seen: self.first_seen(invoice, txid),
                late: part < value,
            });
        }
        let status = match invoice.amount.to_sat() {
            price if settled >= price => InvoiceStatus::Settled,
            price if timely >= price => InvoiceStatus::Processing,
            _ if self.rig.now > invoice.expires_at => InvoiceStatus::Expired,
            _ => InvoiceStatus::New,
        };
        let sum = |is_mined| {
            payments.iter().filter(|it| it.height.is_some() == is_mined).map(|it| it.value).sum()
        };
        let late = status == InvoiceStatus::Expired && payments.iter().any(|it| it.late);
        Invoice {
            received: sum(true),
            pending: sum(false),
            status,
            late,
            payments,
            ..invoice.clone()
        }
    }

    /// Returns the changes of status that the events told of.
    fn check(&mut self) -> Vec<(InvoiceStatus, InvoiceStatus, bool)> {
        let mut changes = Vec::new();
        for invoice in self.rig.news().into_iter().filter_map(|event| event.invoice) {
            let now = without_confirmations(*invoice);
            if let Some(before) = self.told.insert(now.id.clone(), now.clone()) {
                assert_ne!(before, now, "an event told nothing new");
                changes.push((before.status, now.status, now.late));
            }
        }
        self.note_sightings();
        let blocks = (0..).zip(&self.rig.chain);
        let heights = blocks
            .flat_map(|(height, block)| {
                block.txdata.iter().map(move |it| (it.compute_txid(), height))
            })
            .collect();
        let list =
            |status| self.rig.store().invoices(&InvoicePage { status, ..Default::default() });
        let mut stored = list(None).unwrap();
        let expired = stored.iter().filter(|it| it.status == InvoiceStatus::Expired);
        assert!(expired.eq(&list(Some(InvoiceStatus::Expired)).unwrap()));
        assert_eq!(stored.len(), self.invoices.len());
        for (stored, made) in stored.iter_mut().rev().zip(&self.invoices) {
            assert_eq!(self.told[&made.id], without_confirmations(stored.clone()));
            stored.payments.sort_by_key(|payment| payment.txid);
            assert_eq!(*stored, self.recompute(made, &heights));
        }
        changes
    }
}

#[test]
fn invoices_agree_with_a_model_that_recomputes_everything() {
    use InvoiceStatus::*;
    let mut changes = HashSet::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..STEPS {
            world.step();
            changes.extend(world.check());
        }
    }
    for change in [
        (New, Processing, false),
        (New, Expired, false),
        (Processing, New, false),
        (Processing, Settled, false),
        (Processing, Expired, false),
        (Settled, Processing, false),
        (Expired, Processing, false),
        (Expired, Expired, true),
    ] {
        assert!(changes.contains(&change), "no history brought about {change:?}");
    }
}
