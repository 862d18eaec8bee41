//! Questions that the data directory can answer without a running node.

use std::path::Path;

use bitcoin::{MerkleBlock, Txid};
use bloomlight_chain::Chain;
use bloomlight_filter::FalsePositiveRate;
use bloomlight_wallet::{Store, WatchSet, proven_txids};
use serde::Serialize;

use crate::machine::Filters;
use crate::{Error, Status, files};

/// The Bloom filter that peers are given.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FilterInfo {
    /// How many filters the watches need; more than one past about 15,000 elements.
    pub filters: usize,
    /// The size of each.
    pub bytes: usize,
    /// The hash functions of the fullest.
    pub hash_functions: u32,
    /// The scripts and outpoints in all of them.
    pub elements: usize,
    /// The chance that the fullest matches an unrelated element when freshly loaded.
    pub expected_fp_rate: f64,
    /// The share of unrelated transactions that matched in the last run. Each has several elements.
    pub observed_fp_rate: Option<f64>,
    /// The filters one by one.
    pub each: Vec<OneFilter>,
}

/// One of the Bloom filters.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OneFilter {
    /// Its size.
    pub bytes: usize,
    /// Its hash functions.
    pub hash_functions: u32,
    /// The scripts and outpoints in it.
    pub elements: usize,
    /// The chance that it matches an unrelated element when freshly loaded.
    pub expected_fp_rate: f64,
}

impl FilterInfo {
    /// Works out the filter for the wallet in `directory`.
    pub(crate) fn read(
        directory: &Path,
        store: &Store,
        rate: FalsePositiveRate,
    ) -> Result<Self, Error> {
        let mut watch_set = WatchSet::load(store)?;
        let mut filters = Filters::new(store, rate)?;
        filters.follow(&mut watch_set);
        Ok(filters.info(Status::read(directory, store)?.observed_fp_rate))
    }
}

/// What a proof shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VerifiedProof {
    /// The transactions that it marks.
    pub txids: Vec<Txid>,
    /// The height of their block in the best chain.
    pub height: u32,
}

/// Checks a proof in `gettxoutproof` format against the headers in `directory`.
pub(crate) fn verify_proof(
    directory: &Path,
    store: &Store,
    proof: &MerkleBlock,
) -> Result<VerifiedProof, Error> {
    let txids = proven_txids(proof)?;
    let mut chain = Chain::open_read_only(directory.join(files::HEADERS), store.params()?)?;
    let height = chain.height_of(&proof.header)?.ok_or(Error::UnknownBlock)?;
    // Headers above the ledger's tip may be a stranger's, which nothing has weighed against the others yet.
    if height > store.tip_height()? {
        return Err(Error::UnknownBlock);
    }
    Ok(VerifiedProof { txids, height })
}
