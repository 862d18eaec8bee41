//! What the watch set picks out of a proven block.

use bitcoin::{OutPoint, Script, ScriptBuf, Txid};

use super::Generation;
use crate::proof::ProvenTransaction;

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
    pub(super) fn new(proven: ProvenTransaction, vouts: Vec<u32>, cause: Cause) -> Self {
        Self { proven, vouts, cause }
    }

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
