//! Picking our transactions out of a proven block.

use bitcoin::{OutPoint, Script, ScriptBuf, Txid};

use super::{Generation, View, WatchSet};
use crate::proof::{Leaf, ProvenTransaction};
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
    /// It concerns a pending transaction, or a watch of another scan.
    Other,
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

    /// Takes over what an `earlier` sighting of the same transaction learned from its witnesses.
    pub fn inherit(&mut self, earlier: Self) {
        if earlier.proven.has_witnesses {
            self.proven.shown_coins = earlier.proven.shown_coins;
            self.proven.has_witnesses = true;
        }
    }

    /// Why an honest peer could not have left it out, if that is certain.
    pub fn evidence(&self) -> Option<Evidence<'_>> {
        match self.cause {
            Cause::Pays(vout, since) => Some(Evidence::Script(
                &self.proven.transaction.output[vout as usize].script_pubkey,
                since,
            )),
            Cause::Spends(coin) => Some(Evidence::Coin(coin)),
            Cause::Other => None,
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
    /// Whether only the block's witnesses can tell a payment in it from our own change.
    pub needs_witnesses: bool,
}

impl WatchSet {
    /// Picks out what concerns `scan` in `block`, learning its coins and growing the look-ahead.
    pub fn sight(&mut self, scan: ScanId, block: &ProvenBlock) -> Result<Sighting, StoreError> {
        let (height, mut sighting) = (block.id().height, Sighting::default());
        // Growth in mid-block may bring in scripts that earlier outputs pay.
        let (leaves, reasons): (Vec<_>, Vec<_>) = loop {
            let generation = self.generation;
            let (mut found, mut from) = (Vec::new(), 0);
            while let Some(leaf) = block.next_leaf(from, &View::of_scan(self, scan, height)) {
                from = leaf.position + 1;
                let view = View::of_scan(self, scan, height);
                if let Some((vouts, cause)) = view.relevance(&leaf.transaction) {
                    sighting.needs_witnesses |= view.could_be_change(&leaf.transaction, &vouts)
                        || self.pending.spends_unknown(leaf.txid);
                    self.learn_outputs(scan, height, &leaf, &vouts, &mut sighting)?;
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
            let watched: Vec<_> =
                View::of_scan(self, scan, height).watched(script).cloned().collect();
            let since = watched[0].since;
            let group = self.groups.entry(scan).or_default();
            let outpoint = OutPoint { txid: leaf.txid, vout };
            if group.coins.get(&outpoint).is_none_or(|&due_from| due_from > height) {
                group.coins.insert(outpoint, height);
                sighting.coins.push(NewCoin {
                    outpoint,
                    script: script.clone(),
                    generation: since,
                });
            }
            for (branch, child) in watched.into_iter().flat_map(|watched| watched.children) {
                sighting.due = sighting.due.max(self.use_child(branch, child)?);
            }
        }
        Ok(())
    }
}
