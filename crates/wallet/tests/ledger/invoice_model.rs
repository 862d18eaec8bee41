//! Invoices against a recomputation from everything that has happened, over seeded random histories.
//!
//! The model has its own chain, clock and rivalries. It asks the wallet only which unconfirmed transactions it holds.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use bitcoin::{Amount, OutPoint, Transaction, Txid};
use bloomlight_wallet::{
    Invoice, InvoicePage, InvoicePayment, InvoiceRequest, InvoiceStatus, PendingUpdate, TxStatus,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::model::inputs;
use crate::rig::{DEPTH, Rig, STRANGER, foreign, output, pay_scripts, script};
use crate::shop::open_shop;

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

    /// The wallet is not told.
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
        let ahead = self.random.random_range(0..200);
        self.rig.mine_unseen(&block, self.rig.now as u32 + ahead);
    }

    /// Payments are made and mined, and deadlines pass, while nothing runs.
    fn stay_away(&mut self) {
        for _ in 0..self.random.random_range(1..8) {
            self.rig.now += self.random.random_range(0..600);
            self.transaction();
            self.mine();
        }
        self.rig.now += self.random.random_range(0..3_000);
        self.rig.restart();
        self.rig.come_back();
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
            64..87 => {
                self.mine();
                self.rig.come_back();
            }
            87..91 => self.stay_away(),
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
        self.rig.syncer.expire_invoices(self.rig.now, self.rig.now).unwrap();
    }

    fn note_sightings(&mut self, heights: &BTreeMap<Txid, u32>) {
        let mut made = Vec::from_iter(self.made.iter().map(|made| made.0));
        made.sort_by_key(|txid| heights.get(txid));
        for txid in made {
            let height = heights.get(&txid);
            if height.is_none() && !self.is_pending(txid) && !self.sightings.contains_key(&txid) {
                continue;
            }
            let (rank, times) = (self.sightings.len(), vec![self.rig.now]);
            let first = Sighting { rank, times, ..Sighting::default() };
            let sighting = self.sightings.entry(txid).or_insert(first);
            sighting
                .times
                .extend(height.map(|&it| u64::from(self.rig.chain[it as usize].header.time)));
            sighting.is_settled =
                height.is_some_and(|it| sighting.is_settled || self.rig.tip() + 1 - it >= DEPTH);
        }
    }

    fn is_pending(&self, txid: Txid) -> bool {
        self.rig.store().status(txid).unwrap() == Some(TxStatus::Pending)
    }

    fn find(&self, txid: Txid) -> Option<&Transaction> {
        self.made.iter().find(|made| made.0 == txid).map(|made| &made.1)
    }

    /// What this transaction pays to `invoice`.
    fn paid(&self, invoice: &Invoice, txid: Txid) -> u64 {
        let outputs = self.find(txid).into_iter().flat_map(|it| &it.output);
        let paid = outputs.filter(|it| invoice.address.matches_script_pubkey(&it.script_pubkey));
        paid.map(|it| it.value.to_sat()).sum()
    }

    fn is_ours(&self, txid: Txid) -> bool {
        inputs(self.find(txid).unwrap()).any(|coin| {
            let parent = self.find(coin.txid).filter(|_| self.sightings.contains_key(&coin.txid));
            parent.is_some_and(|it| it.output[coin.vout as usize].script_pubkey != script(STRANGER))
        })
    }

    fn first_seen(&self, txid: Txid) -> u64 {
        *self.sightings[&txid].times.iter().min().unwrap()
    }

    /// The most that this transaction, or an earlier one from the same coin, offered `invoice` in time.
    fn offered(&self, invoice: &Invoice, txid: Txid) -> u64 {
        let coin = |txid| self.find(txid).unwrap().input[0].previous_output;
        let offers = self.sightings.iter().filter(|(other, sighting)| {
            coin(**other) == coin(txid)
                && sighting.rank <= self.sightings[&txid].rank
                && self.first_seen(**other) <= invoice.expires_at
        });
        offers.map(|(other, _)| self.paid(invoice, *other)).max().unwrap_or(0)
    }

    fn recompute(&self, invoice: &Invoice, heights: &BTreeMap<Txid, u32>) -> Invoice {
        let (mut payments, mut timely, mut settled) = (Vec::new(), 0, 0);
        for (&txid, sighting) in &self.sightings {
            let (value, height) = (self.paid(invoice, txid), heights.get(&txid).copied());
            if value == 0 || self.is_ours(txid) || height.is_none() && !self.is_pending(txid) {
                continue;
            }
            let part = value.min(self.offered(invoice, txid));
            (timely, settled) = (timely + part, settled + part * u64::from(sighting.is_settled));
            payments.push(InvoicePayment {
                txid,
                value: Amount::from_sat(value),
                height,
                confirmations: height.map_or(0, |height| self.rig.tip() + 1 - height),
                settled: sighting.is_settled,
                first_seen: self.first_seen(txid),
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
            event_id: self.told[&invoice.id].event_id,
            ..invoice.clone()
        }
    }

    /// Returns the changes of status that the events told of.
    fn check(&mut self) -> Vec<(InvoiceStatus, InvoiceStatus, bool)> {
        let mut changes = Vec::new();
        for event in self.rig.news() {
            let Some(now) = event.invoice.map(|it| without_confirmations(*it)) else { continue };
            assert_eq!(now.event_id, event.id);
            if let Some(before) = self.told.insert(now.id.clone(), now.clone()) {
                assert_ne!(
                    Invoice { event_id: event.id, ..before.clone() },
                    now,
                    "an event told nothing new"
                );
                changes.push((before.status, now.status, now.late));
            }
        }
        let blocks = (0..).zip(&self.rig.chain);
        let heights = blocks
            .flat_map(|(height, block)| {
                block.txdata.iter().map(move |it| (it.compute_txid(), height))
            })
            .collect();
        self.note_sightings(&heights);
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
        (New, Expired, true),
        (New, Settled, false),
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
