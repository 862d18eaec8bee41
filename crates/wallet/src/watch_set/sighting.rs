//! Picking our transactions out of a proven block.

use std::collections::BTreeSet;

use bitcoin::{OutPoint, Script, ScriptBuf, Txid};

use super::{Generation, Group, WatchSet, Watched};
use crate::proof::{Leaf, ProvenTransaction, Sieve};
use crate::{ProvenBlock, ScanId, StoreError};

/// A proven transaction that concerns a scan's watches.
#[derive(Clone, Debug)]
pub struct Match {
    pub(crate) proven: ProvenTransaction,
    pub(crate) vouts: Vec<u32>,
    cause: Cause,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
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

impl WatchSet {
    /// Picks out what concerns `scan` in `block`, learning its coins and growing the look-ahead.
    pub fn sight(&mut self, scan: ScanId, block: &ProvenBlock) -> Result<Sighting, StoreError> {
        let mut sighting = Sighting::default();
        // Growth in mid-block may bring in scripts that earlier outputs pay.
        loop {
            let generation = self.generation;
            let mut from = 0;
            while let Some(leaf) = self.next_candidate(scan, block, from) {
                from = leaf.position + 1;
                self.sight_leaf(scan, block, leaf, &mut sighting)?;
            }
            if self.generation == generation {
                return Ok(sighting);
            }
            sighting.matches.clear();
        }
    }

    fn next_candidate(&self, scan: ScanId, block: &ProvenBlock, from: u32) -> Option<Leaf> {
        let group = self.groups.get(&scan)?;
        block.next_leaf(from, &Wanted { group, unconfirmed: &self.unconfirmed })
    }

    fn sight_leaf(
        &mut self,
        scan: ScanId,
        block: &ProvenBlock,
        leaf: Leaf,
        sighting: &mut Sighting,
    ) -> Result<(), StoreError> {
        let Some((vouts, cause)) = self.relevance(scan, &leaf.transaction) else { return Ok(()) };
        let height = block.id().height;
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
        Ok(())
    }
}

/// Everything through which a transaction can concern one scan.
struct Wanted<'a> {
    group: &'a Group,
    unconfirmed: &'a BTreeSet<OutPoint>,
}

impl Sieve for Wanted<'_> {
    fn wants_payment_to(&self, script: &Script) -> bool {
        self.group.scripts.contains_key(script)
    }

    fn wants_spend_of(&self, outpoint: OutPoint) -> bool {
        self.group.coins.contains_key(&outpoint) || self.unconfirmed.contains(&outpoint)
    }
}
