//! A scripted peer's compact filters (BIP157).

use std::collections::HashMap;

use bitcoin::bip158::{BlockFilter, FilterHash, FilterHeader};
use bitcoin::hashes::Hash;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter, GetCFHeaders, GetCFilters};
use bitcoin::{BlockHash, OutPoint, ScriptBuf};

use crate::Chain;

const BASIC: u8 = 0;

/// How a peer's filters differ from a complete and honest index.
#[derive(Default)]
pub(super) struct FilterIndex {
    /// The last height that has a filter.
    pub(super) end: Option<u32>,
    /// A block whose filter is passed off as empty.
    pub(super) forged: Option<BlockHash>,
}

impl FilterIndex {
    pub(super) fn headers(&self, request: &GetCFHeaders, chain: &Chain) -> Vec<NetworkMessage> {
        let Some(filters) = self.up_to(request.stop_hash, chain) else { return Vec::new() };
        let (earlier, wanted) = filters.split_at(request.start_height as usize);
        let link = |header, filter: &BlockFilter| filter.filter_header(&header);
        vec![NetworkMessage::CFHeaders(CFHeaders {
            filter_type: BASIC,
            stop_hash: request.stop_hash,
            previous_filter_header: earlier.iter().fold(FilterHeader::all_zeros(), link),
            filter_hashes: wanted.iter().map(|filter| FilterHash::hash(&filter.content)).collect(),
        })]
    }

    pub(super) fn filters(&self, request: &GetCFilters, chain: &Chain) -> Vec<NetworkMessage> {
        let filters = (0..).zip(self.up_to(request.stop_hash, chain).unwrap_or_default());
        let message = |(height, filter): (u32, BlockFilter)| {
            let block_hash = chain.hash(height);
            NetworkMessage::CFilter(CFilter {
                filter_type: BASIC,
                block_hash,
                filter: filter.content,
            })
        };
        filters.skip(request.start_height as usize).map(message).collect()
    }

    /// Every filter from genesis to `stop`, if the index reaches it.
    fn up_to(&self, stop: BlockHash, chain: &Chain) -> Option<Vec<BlockFilter>> {
        let stop = chain.height_of(stop).filter(|&stop| self.end.is_none_or(|end| stop <= end))?;
        let mut scripts = HashMap::new();
        let filter = |height| {
            let block = chain.block(height);
            for tx in &block.txdata {
                let txid = tx.compute_txid();
                let outputs = (0..).zip(&tx.output);
                scripts.extend(
                    outputs.map(|(vout, out)| (OutPoint::new(txid, vout), &out.script_pubkey)),
                );
            }
            if self.forged == Some(chain.hash(height)) {
                return BlockFilter::new(&[0]);
            }
            // The chain takes invented transactions, whose coins have no script.
            let spent = |coin: &OutPoint| {
                Ok(scripts.get(coin).map_or_else(ScriptBuf::new, |&script| script.clone()))
            };
            BlockFilter::new_script_filter(block, spent).expect("every spent script is supplied")
        };
        Some((0..=stop).map(filter).collect())
    }
}
