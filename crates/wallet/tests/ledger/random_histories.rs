//! The ledger against the naive model, over seeded random histories.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bitcoin::{OutPoint, ScriptBuf, Transaction, Txid};
use bloomlight_wallet::{
    AddOptions, EventKind, Page, PendingUpdate, Receipt, Revision, Scope, TxStatus, WatchId,
};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::model::{Line, Model, inputs};
use crate::rig::{Rig, STRANGER, address, coinbase, foreign, outline, pay, script};

const SEEDS: u64 = 25;
const STEPS: u32 = 100;
const WATCHED: [u8; 3] = [1, 2, 3];
/// Paid all along, but watched only at the end.
const LATE: u8 = 4;

struct World {
    rig: Rig,
    model: Model,
    random: StdRng,
    watches: Vec<WatchId>,
    /// Every transaction made so far, parents first.
    made: Vec<(Txid, Transaction)>,
    kinds: HashSet<EventKind>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rig = if seed.is_multiple_of(20) { Rig::on_disk() } else { Rig::new() };
        let mut model = Model::default();
        model.scripts = WATCHED.map(script).into();
        let add = |script| rig.add_one(&address(script), &AddOptions::default());
        let watches = model.scripts.iter().map(add).collect();
        rig.catch_up();
        let random = StdRng::seed_from_u64(seed);
        Self { rig, model, random, watches, made: Vec::new(), kinds: HashSet::new() }
    }

    fn payee(&mut self) -> (u8, u64) {
        let owner = *[1, 2, 3, LATE, STRANGER, STRANGER].choose(&mut self.random).unwrap();
        (owner, self.random.random_range(1..100_000_000))
    }

    /// Mostly a recent one, so that conflicts and chains are common.
    fn earlier(&mut self) -> Option<(Txid, Transaction)> {
        let reach = if self.random.random_bool(0.8) { 8 } else { usize::MAX };
        self.made[self.made.len().saturating_sub(reach)..].choose(&mut self.random).cloned()
    }

    fn outpoint(&mut self) -> OutPoint {
        let fresh = foreign(self.random.random());
        match (self.earlier(), self.random.random_range(0..10)) {
            (Some((txid, parent)), 0..4) => {
                OutPoint { txid, vout: self.random.random_range(0..parent.output.len() as u32) }
            }
            (Some((_, rival)), 4..6) => inputs(&rival).last().unwrap_or(fresh),
            _ => fresh,
        }
    }

    fn keep(&mut self, transaction: Transaction) -> Transaction {
        self.made.push((transaction.compute_txid(), transaction.clone()));
        transaction
    }

    fn invent(&mut self) -> Transaction {
        let spent: BTreeSet<_> =
            (0..self.random.random_range(1..3)).map(|_| self.outpoint()).collect();
        let paid: Vec<_> = (0..self.random.random_range(1..4)).map(|_| self.payee()).collect();
        self.keep(pay(&Vec::from_iter(spent), &paid))
    }

    fn old_or_new(&mut self) -> Transaction {
        let old = self.earlier().filter(|_| self.random.random_bool(0.4));
        old.map_or_else(|| self.invent(), |(_, transaction)| transaction)
    }

    /// Mines a random choice of the transactions that the chain has room for.
    fn mine(&mut self) {
        let (owner, sat) = self.payee();
        let tag = self.random.random();
        let mut block = vec![self.keep(coinbase(tag, owner, sat))];
        let chain = || self.rig.chain.iter().flat_map(|block| &block.txdata);
        let mut mined: BTreeSet<_> = chain().map(Transaction::compute_txid).collect();
        let mut spent: BTreeSet<_> = chain().flat_map(inputs).collect();
        let mut candidates: Vec<_> = self.made.iter().chain(&self.made).collect();
        candidates.shuffle(&mut self.random);
        for (txid, transaction) in candidates {
            let exists =
                |parent| mined.contains(&parent) || self.made.iter().all(|made| made.0 != parent);
            if self.random.random_bool(0.25)
                && !transaction.is_coinbase()
                && inputs(transaction).all(|input| !spent.contains(&input) && exists(input.txid))
            {
                mined.insert(*txid);
                spent.extend(inputs(transaction));
                block.push(transaction.clone());
            }
        }
        let block: Vec<_> = block.iter().collect();
        self.rig.mine(&block);
        self.model.mine(&block);
    }

    fn reorg(&mut self) {
        let fork = self.rig.tip().saturating_sub(self.random.random_range(1..9));
        self.rig.reorg(fork);
        self.model.reorg(fork);
    }

    fn step(&mut self) {
        match self.random.random_range(0..100) {
            0..40 => {
                let relayed = self.old_or_new();
                assert_eq!(self.rig.relay(&relayed), self.model.offer(&relayed, false));
            }
            40..50 => {
                let own = self.old_or_new();
                if !own.is_coinbase() {
                    assert_eq!(self.rig.send(&own), self.model.send(&own));
                }
            }
            50..60 => drop(self.invent()),
            60..68 => {
                let dropped = self.old_or_new();
                self.rig.update(dropped.compute_txid(), PendingUpdate::Dropped);
                self.model.drop_transaction(&dropped);
            }
            68..88 => self.mine(),
            88..92 => self.reorg(),
            // Brings recent coinbases to the edge of maturity.
            92 if self.rig.tip() < 95 => {
                self.rig.mine_empty(95);
                (0..95).for_each(|_| self.model.mine(&[]));
            }
            93 => {
                self.rig.rescan();
                self.rig.catch_up();
                for (height, block) in (0..).zip(&self.rig.chain) {
                    self.model.scan(height, &Vec::from_iter(&block.txdata));
                }
            }
            _ => self.rig.restart(),
        }
    }

    fn history(&self, scope: &Scope) -> BTreeMap<Txid, Line> {
        let entries = self.rig.store().history(scope, Page::default()).unwrap();
        let lines: BTreeMap<_, _> = entries
            .iter()
            .map(|entry| {
                (entry.txid, (entry.status, entry.height, entry.net.to_sat(), entry.replaced_by))
            })
            .collect();
        assert_eq!(lines.len(), entries.len());
        for entry in &entries {
            let parts = entry.parts().into_iter().map(|part| part.amount.to_sat());
            assert_eq!(parts.sum::<i64>(), entry.net.to_sat());
        }
        if let Some((last, rest)) = entries[entries.len() / 2..].split_first() {
            let page = Page { after: Some(last.txid), limit: Some(2) };
            assert_eq!(self.rig.store().history(scope, page).unwrap(), rest[..rest.len().min(2)]);
        }
        lines
    }

    fn compare(&self, scope: &Scope, scripts: &[ScriptBuf]) {
        assert_eq!(self.history(scope), self.model.history(scripts));
        assert_eq!(self.rig.store().balance(scope).unwrap(), self.model.balance(scripts));
        let coins = self.rig.store().coins(scope).unwrap().into_iter();
        let mut coins: Vec<_> = coins
            .map(|coin| {
                (
                    OutPoint::new(coin.txid, coin.vout),
                    coin.value.to_sat(),
                    coin.height,
                    coin.immature,
                )
            })
            .collect();
        coins.sort();
        assert_eq!(coins, Vec::from_iter(self.model.coins(scripts)));
    }

    fn receipts(&self) -> (Revision, Vec<Receipt>) {
        let store = self.rig.store();
        (store.revision().unwrap(), store.receipts(&script(WATCHED[0])).unwrap())
    }

    fn check(&mut self) {
        let mut events = [outline(&self.rig.news()), std::mem::take(&mut self.model.events)];
        for list in &mut events {
            list.sort_by_key(|&(kind, txid, sat)| (txid, kind as u8, sat));
        }
        assert_eq!(events[0], events[1]);
        self.kinds.extend(events[0].iter().map(|event| event.0));

        self.compare(&Scope::All, &self.model.scripts);
        let first = self.random.random_range(0..WATCHED.len());
        let some = first..=self.random.random_range(first..WATCHED.len());
        self.compare(&Scope::Watches(self.watches[some.clone()].into()), &self.model.scripts[some]);
    }

    /// Compares with a wallet that watched `owners` all along and saw nothing but the final chain.
    fn check_against_chain(&self, owners: &[u8]) {
        let mut model = Model::default();
        model.scripts = owners.iter().copied().map(script).collect();
        self.rig.chain[1..].iter().for_each(|block| model.mine(&Vec::from_iter(&block.txdata)));

        let mut history = self.history(&Scope::All);
        assert_eq!(history, self.history(&Scope::Watches(self.watches.clone())));
        history.retain(|_, line| line.0 == TxStatus::Confirmed);
        assert_eq!(history, model.history(&model.scripts));
        let ((confirmed, _, immature), due) = (self.rig.balance(), model.balance(&model.scripts));
        assert_eq!((confirmed, immature), (due.confirmed.to_sat(), due.immature.to_sat()));
    }

    /// Scans for a late watch amid blocks, reorgs and restarts, and then removes an old one.
    fn change_watches(&mut self) {
        self.watches.push(self.rig.add_one(&address(&script(LATE)), &AddOptions::default()));
        for _ in 0..6 {
            self.rig.scan_to(self.random.random_range(0..=self.rig.tip()));
            match self.random.random_range(0..3) {
                0 => self.mine(),
                1 => self.reorg(),
                _ => self.rig.restart(),
            }
        }
        self.rig.catch_up();
        self.check_against_chain(&[1, 2, 3, LATE]);
        self.rig.remove(self.watches.remove(0));
        self.mine();
        self.check_against_chain(&[2, 3, LATE]);
    }
}

#[test]
fn the_ledger_agrees_with_a_model_that_recomputes_everything() {
    let mut kinds = HashSet::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..STEPS {
            let before = world.receipts();
            world.step();
            let after = world.receipts();
            assert!(before.0 != after.0 || before.1 == after.1, "the revision hid a change");
            world.check();
        }
        world.check_against_chain(&WATCHED);
        world.change_watches();
        kinds.extend(world.kinds);
    }
    assert_eq!(kinds.len(), 6, "the histories must bring about every kind of event");
}
