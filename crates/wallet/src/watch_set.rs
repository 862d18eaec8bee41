//! What to look for, in memory: the scripts and coins of each scan.
//!
//! The set runs ahead of the ledger. It learns coins and grows its look-ahead as soon as a proof
//! shows them, in any order, and lets go of a coin only when its spend is applied in order.

mod load;

use std::collections::{BTreeMap, BTreeSet};

use bitcoin::{Amount, OutPoint, Script, ScriptBuf, Transaction, Txid};
use rustc_hash::FxHashMap;

pub use self::load::Refresh;
use crate::lookahead::{BranchId, Lookahead};
use crate::proof::ProvenTransaction;
use crate::{Ledger, Pending, ProvenBlock, Relayed, ScanId, StoreError};

/// How far unconfirmed payments, which a peer can invent, may move a look-ahead.
const MAX_UNPROVEN_GROWTH: u32 = 1_000;

/// Counts the times that scripts were added. A filter built at one generation holds all earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(u32);

/// A change that the Bloom filter must follow.
#[derive(Debug, PartialEq, Eq)]
pub enum SetChange {
    /// A script is now watched.
    Script(ScriptBuf),
    /// An outpoint is now watched.
    Outpoint(OutPoint),
    /// An outpoint is of no more interest.
    Release(OutPoint),
}

/// A proven transaction that concerns a scan's watches.
#[derive(Clone, Debug)]
pub struct Match {
    pub(crate) proven: ProvenTransaction,
    pub(crate) vouts: Vec<u32>,
    cause: Cause,
}

#[derive(Clone, Copy, Debug)]
enum Cause {
    Pays(u32, Generation),
    Spends(OutPoint),
    Contests,
}

/// The element through which a filter was bound to match a transaction.
#[derive(Clone, Copy, Debug)]
pub enum Evidence<'a> {
    /// It pays this script, which has been watched since that generation.
    Script(&'a Script, Generation),
    /// It spends this coin.
    Coin(OutPoint),
}

impl Match {
    /// The transaction's id.
    pub fn txid(&self) -> Txid {
        self.proven.txid
    }

    /// Its index in its block.
    pub fn position(&self) -> u32 {
        self.proven.position
    }

    /// Roughly how much memory it takes.
    pub fn size(&self) -> usize {
        2 * self.proven.transaction.base_size() + self.proven.proof().len() + size_of::<Self>()
    }

    /// Why an honest peer could not have left it out, if that is certain.
    pub fn evidence(&self) -> Option<Evidence<'_>> {
        match self.cause {
            Cause::Pays(vout, since) => Some(Evidence::Script(
                &self.proven.transaction.output[vout as usize].script_pubkey,
                since,
            )),
            Cause::Spends(coin) => Some(Evidence::Coin(coin)),
            Cause::Contests => None,
        }
    }
}

/// A coin that its scan had not known.
#[derive(Debug)]
pub struct NewCoin {
    /// The coin.
    pub outpoint: OutPoint,
    /// The script that it pays.
    pub script: ScriptBuf,
    /// Since when that script has been watched.
    pub generation: Generation,
}

/// What one answer about one block revealed.
#[derive(Debug, Default)]
pub struct Sighting {
    /// The transactions that concern the scan.
    pub matches: Vec<Match>,
    /// Coins that are due from this block on. They are not repeated as [`SetChange`]s.
    pub coins: Vec<NewCoin>,
    /// Filters older than this lack scripts that are due from this block on.
    pub due: Generation,
}

#[derive(Clone, Debug, Default)]
struct Watched {
    since: Generation,
    /// Its indexes in descriptor branches.
    children: Vec<(BranchId, u32)>,
}

/// The watches of one scan.
#[derive(Debug, Default)]
struct Group {
    scripts: FxHashMap<ScriptBuf, Watched>,
    /// Each coin with the height from which it is due.
    coins: FxHashMap<OutPoint, u32>,
    branches: BTreeSet<BranchId>,
}

#[derive(Debug)]
struct Growing {
    lookahead: Lookahead,

    /// How many scripts had been derived at each generation.
    extents: Vec<(u32, Generation)>,
}

/// The scripts and outpoints to look for.
#[derive(Debug, Default)]
pub struct WatchSet {
    groups: BTreeMap<ScanId, Group>,
    branches: BTreeMap<BranchId, Growing>,
    /// Branches whose use has grown since the last save, with the scripts that were derived.
    unsaved: BTreeMap<BranchId, Vec<(u32, ScriptBuf)>>,
    /// The inputs of pending transactions, and their outputs to us.
    unconfirmed: BTreeSet<OutPoint>,
    generation: Generation,
    changes: Vec<SetChange>,
    loaded: load::Progress,
}

impl WatchSet {
    /// The present generation.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Takes the changes made since the last call.
    pub fn take_changes(&mut self) -> Vec<SetChange> {
        std::mem::take(&mut self.changes)
    }

    /// The scripts of one scan.
    pub fn scripts(&self, scan: ScanId) -> impl Iterator<Item = &Script> {
        self.groups
            .get(&scan)
            .into_iter()
            .flat_map(|group| group.scripts.keys().map(ScriptBuf::as_script))
    }

    /// How many scripts one scan has.
    pub fn script_count(&self, scan: ScanId) -> usize {
        self.groups.get(&scan).map_or(0, |group| group.scripts.len())
    }

    /// Whether a pending transaction could meet a rival that pays none of our scripts.
    pub fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Picks out what concerns `scan` in `block`, learning its coins and growing the look-ahead.
    pub fn sight(&mut self, scan: ScanId, block: &ProvenBlock) -> Result<Sighting, StoreError> {
        let mut sighting = Sighting::default();
        // Growth in mid-block may bring in scripts that earlier outputs pay.
        loop {
            let generation = self.generation;
            self.sight_once(scan, block, &mut sighting)?;
            if self.generation == generation {
                return Ok(sighting);
            }
            sighting.matches.clear();
        }
    }

    fn sight_once(
        &mut self,
        scan: ScanId,
        block: &ProvenBlock,
        sighting: &mut Sighting,
    ) -> Result<(), StoreError> {
        let height = block.id().height;
        for leaf in block.leaves() {
            let Some((vouts, cause)) = self.relevance(scan, &leaf.transaction) else { continue };
            for &vout in &vouts {
                let script = &leaf.transaction.output[vout as usize].script_pubkey;
                let group = self.groups.entry(scan).or_default();
                let Watched { since, children } = group.scripts[script].clone();
                let outpoint = OutPoint { txid: leaf.txid, vout };
                if group.coins.get(&outpoint).is_none_or(|&due_from| due_from > height) {
                    group.coins.insert(outpoint, height);
                    sighting.coins.push(NewCoin {
                        outpoint,
                        script: script.clone(),
                        generation: since,
                    });
                }
                for (branch, child) in children {
                    sighting.due = sighting.due.max(self.use_child(branch, child)?);
                }
            }
            sighting.matches.push(Match { proven: block.prove(leaf), vouts, cause });
        }
        Ok(())
    }

    /// Lets go of the coins that `found` spends. Blocks must come here in order.
    pub fn apply(&mut self, scan: ScanId, found: &Match) {
        for outpoint in found.proven.transaction.input.iter().map(|input| input.previous_output) {
            if self.groups.get_mut(&scan).and_then(|group| group.coins.remove(&outpoint)).is_some()
            {
                self.release_if_unwanted(outpoint);
            }
        }
    }

    /// Whether an unconfirmed transaction pays `scan`, spends from it, or is kin to a pending one.
    pub fn concerns(&self, scan: ScanId, transaction: &Transaction) -> bool {
        self.unconfirmed_vouts(scan, transaction).is_some()
    }

    /// Looks out for the rivals and children of `relayed` at once, until the next [`Self::set_pending`].
    /// It also grows the look-ahead, as far as a peer's word may.
    pub fn expect_kin(&mut self, scan: ScanId, relayed: &Relayed) -> Result<(), StoreError> {
        let scripts = relayed
            .vouts
            .iter()
            .map(|&vout| &relayed.transaction.output[vout as usize].script_pubkey);
        let watched = scripts.filter_map(|script| self.groups.get(&scan)?.scripts.get(script));
        for (branch, child) in
            watched.flat_map(|watched| watched.children.clone()).collect::<Vec<_>>()
        {
            if let Some(Growing { lookahead, .. }) = self.branches.get_mut(&branch)
                && (lookahead.rumoured..lookahead.due().saturating_add(MAX_UNPROVEN_GROWTH))
                    .contains(&child)
            {
                lookahead.rumoured = child + 1;
                self.top_up(branch)?;
            }
        }
        let txid = relayed.transaction.compute_txid();
        let inputs = relayed.transaction.input.iter().map(|input| input.previous_output);
        for outpoint in inputs.chain(relayed.vouts.iter().map(|&vout| OutPoint { txid, vout })) {
            if self.unconfirmed.insert(outpoint) {
                self.changes.push(SetChange::Outpoint(outpoint));
            }
        }
        Ok(())
    }

    /// Returns an unconfirmed transaction for the ledger if it concerns `scan`.
    pub fn examine(&self, scan: ScanId, transaction: Transaction) -> Option<Relayed> {
        let vouts = self.unconfirmed_vouts(scan, &transaction)?;
        Some(Relayed { transaction, vouts })
    }

    /// Watches for the rivals and children of exactly these transactions.
    pub fn set_pending(&mut self, pending: &[Pending]) {
        let wanted: BTreeSet<_> =
            pending.iter().flat_map(|pending| pending.outpoints.iter().copied()).collect();
        self.changes.extend(wanted.difference(&self.unconfirmed).copied().map(SetChange::Outpoint));
        for outpoint in std::mem::replace(&mut self.unconfirmed, wanted) {
            self.release_if_unwanted(outpoint);
        }
    }

    /// Joins the watches of `from` to those of `into`.
    pub fn merge(&mut self, from: ScanId, into: ScanId) {
        let Some(mut from) = self.groups.remove(&from) else { return };
        let into = self.groups.entry(into).or_default();
        if from.scripts.len() > into.scripts.len() {
            std::mem::swap(&mut from, into);
        }
        for (script, watched) in from.scripts {
            into.watch(script, watched.since, &watched.children);
        }
        into.coins.extend(from.coins);
        into.branches.extend(from.branches);
    }

    /// Stores the growth of the look-ahead.
    pub fn save(&mut self, ledger: &mut Ledger<'_>) -> Result<(), StoreError> {
        let mut unsaved = std::mem::take(&mut self.unsaved).into_iter();
        unsaved.try_for_each(|(branch, scripts)| {
            ledger.save_lookahead(&self.branches[&branch].lookahead, &scripts)
        })
    }

    /// Like [`Self::relevance`], but the parent of a pending transaction counts too.
    fn unconfirmed_vouts(&self, scan: ScanId, transaction: &Transaction) -> Option<Vec<u32>> {
        self.relevance(scan, transaction).map(|(vouts, _)| vouts).or_else(|| {
            let txid = transaction.compute_txid();
            let mut spent =
                self.unconfirmed.range(OutPoint::new(txid, 0)..=OutPoint::new(txid, u32::MAX));
            (spent.next().is_some() && could_be_valid(transaction)).then(Vec::new)
        })
    }

    fn relevance(&self, scan: ScanId, transaction: &Transaction) -> Option<(Vec<u32>, Cause)> {
        let group = self.groups.get(&scan)?;
        let paid: Vec<_> = (0..)
            .zip(&transaction.output)
            .filter_map(|(vout, output)| {
                Some((vout, group.scripts.get(&output.script_pubkey)?.since))
            })
            .collect();
        let spent = || transaction.input.iter().map(|input| input.previous_output);
        let cause = (paid.first().map(|&(vout, since)| Cause::Pays(vout, since)))
            .or_else(|| {
                spent().find(|outpoint| group.coins.contains_key(outpoint)).map(Cause::Spends)
            })
            .or_else(|| {
                spent()
                    .any(|outpoint| self.unconfirmed.contains(&outpoint))
                    .then_some(Cause::Contests)
            })?;
        could_be_valid(transaction)
            .then(|| (paid.into_iter().map(|(vout, _)| vout).collect(), cause))
    }

    /// Marks an index as used, and returns the oldest generation that holds the look-ahead after it.
    fn use_child(&mut self, branch: BranchId, child: u32) -> Result<Generation, StoreError> {
        if let Some(growing) =
            self.branches.get_mut(&branch).filter(|growing| child >= growing.lookahead.used)
        {
            growing.lookahead.used = child + 1;
            self.top_up(branch)?;
        }
        let Some(Growing { lookahead, extents }) = self.branches.get(&branch) else {
            return Ok(Generation::default());
        };
        // Blocks are sighted in any order, so this is what this block asks for, not the branch as a whole.
        let due = child.saturating_add(1).saturating_add(lookahead.gap).min(lookahead.due());
        let extent = extents.iter().find(|(derived, _)| *derived >= due);
        Ok(extent.map_or(self.generation, |(_, generation)| *generation))
    }

    /// Derives and watches the scripts that a branch now lacks.
    fn top_up(&mut self, branch: BranchId) -> Result<(), StoreError> {
        let Some(Growing { lookahead, extents }) = self.branches.get_mut(&branch) else {
            return Ok(());
        };
        let scripts = lookahead.top_up()?;
        if !scripts.is_empty() {
            self.generation.0 += 1;
            extents.push((lookahead.derived, self.generation));
        }
        for group in self.groups.values_mut().filter(|group| group.branches.contains(&branch)) {
            for (child, script) in &scripts {
                group.watch(script.clone(), self.generation, &[(branch, *child)]);
            }
        }
        self.changes.extend(scripts.iter().map(|(_, script)| SetChange::Script(script.clone())));
        self.unsaved.entry(branch).or_default().extend(scripts);
        Ok(())
    }

    fn release_if_unwanted(&mut self, outpoint: OutPoint) {
        let is_coin = || self.groups.values().any(|group| group.coins.contains_key(&outpoint));
        if !self.unconfirmed.contains(&outpoint) && !is_coin() {
            self.changes.push(SetChange::Release(outpoint));
        }
    }
}

impl Group {
    fn watch(&mut self, script: ScriptBuf, since: Generation, children: &[(BranchId, u32)]) {
        let watched = self.scripts.entry(script).or_insert(Watched { since, children: Vec::new() });
        for child in children {
            if !watched.children.contains(child) {
                watched.children.push(*child);
            }
        }
    }
}

/// The consensus rules that need no other transaction, and that the ledger's sums rely on.
fn could_be_valid(transaction: &Transaction) -> bool {
    let total = transaction
        .output
        .iter()
        .try_fold(Amount::ZERO, |total, output| total.checked_add(output.value));
    let inputs: BTreeSet<_> = transaction.input.iter().map(|input| input.previous_output).collect();
    total.is_some_and(|total| total <= Amount::MAX_MONEY)
        && inputs.len() == transaction.input.len()
        && (transaction.is_coinbase() || !inputs.is_empty() && !inputs.contains(&OutPoint::null()))
}
