//! Picking our transactions out of a proven block.

use std::collections::BTreeSet;

use bitcoin::{OutPoint, Script, ScriptBuf, Txid};

use super::{Generation, Group, WatchSet, Watched};
use crate::proof::{Leaf, ProvenTransaction, Sieve};
use crate::{ProvenBlock, ScanId, StoreError};

/// The most that one transaction adds to its block's proof.
const PROOF_SHARE_BYTES: usize = 16 * 32;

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
        2 * self.proven.transaction.base_size() + PROOF_SHARE_BYTES + size_of::<Self>()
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
    /// Coins that are due from this block on. They are not repeated as [`SetChange`](super::SetChange)s.
    pub coins: Vec<NewCoin>,
    /// Filters older than this lack scripts that are due from this block on.
    pub due: Generation,
}

impl WatchSet {
    /// Picks out what concerns `scan` in `block`, learning its coins and growing the look-ahead.
    pub fn sight(&mut self, scan: ScanId, block: &ProvenBlock) -> Result<Sighting, StoreError> {
        let mut sighting = Sighting::default();
        // Growth in mid-block may bring in scripts that earlier outputs pay.
        let (leaves, reasons): (Vec<_>, Vec<_>) = loop {
            let generation = self.generation;
            let (mut found, mut from) = (Vec::new(), 0);
            while let Some(leaf) = self.next_candidate(scan, block, from) {
                from = leaf.position + 1;
                if let Some((vouts, cause)) = self.relevance(scan, &leaf.transaction) {
                    self.learn_outputs(scan, block.id().height, &leaf, &vouts, &mut sighting)?;
                    found.push((leaf, (vouts, cause)));
                }
            }
            if self.generation == generation {
                break found.into_iter().unzip();
            }
        };
        let proven = block.prove(leaves).into_iter().zip(reasons);
        sighting.matches =
            proven.map(|(proven, (vouts, cause))| Match { proven, vouts, cause }).collect();
        Ok(sighting)
    }

    fn next_candidate(&self, scan: ScanId, block: &ProvenBlock, from: u32) -> Option<Leaf> {
        let group = self.groups.get(&scan)?;
        block.next_leaf(from, &Wanted { group, unconfirmed: &self.unconfirmed })
    }

    fn learn_outputs(
        &mut self,
        scan: ScanId,
        height: u32,
        leaf: &Leaf,
        vouts: &[u32],
        sighting: &mut Sighting,
    ) -> Result<(), StoreError> {
        for &vout in vouts {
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
