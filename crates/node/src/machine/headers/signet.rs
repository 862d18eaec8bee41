//! A signet peer's new headers, held until it shows that the last of them is signed (BIP325).
//!
//! Anybody can outwork a signet, so no header reaches the chain without a signature at or above it.

use bitcoin::BlockHash;
use bitcoin::block::Header;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{Chain, FULL_BATCH, SignatureError, SignetChallenge, StoreError};
use bloomlight_p2p::{FilteredBlock, Outgoing};

use crate::machine::{Fault, Filters, Now, Peer, Topic};

/// A pruned peer can vouch only near its tip, so all its headers are held: up to four years' worth.
const MAX_HELD: usize = 200_000;

#[derive(Default)]
pub(super) struct UncheckedHeaders {
    held: Vec<Header>,
    /// Whether they end with a full message, so that the peer has more.
    is_cut_short: bool,
    is_signature_asked: bool,
    /// The last block that this peer showed to be signed.
    signed: Option<BlockHash>,
}

impl UncheckedHeaders {
    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Returns the headers of a message if the chain may have them now. Otherwise they are held,
    /// or dropped if they cannot join those that are.
    pub(super) fn admit<'a>(
        &mut self,
        headers: &'a [Header],
        chain: &mut Chain,
    ) -> Result<Option<&'a [Header]>, StoreError> {
        if chain.params().challenge().is_none() {
            return Ok(Some(headers));
        }
        // The last header vouches only for those that lead to it.
        let gap = headers.array_windows().position(|[a, b]| a.block_hash() != b.prev_blockhash);
        let headers = gap.map_or(headers, |last| &headers[..=last]);
        let is_taken = match (self.held.last(), headers.last()) {
            (None, None) => return Ok(Some(headers)),
            (None, Some(last)) => {
                if self.signed == Some(last.block_hash()) || chain.height_of(last)?.is_some() {
                    return Ok(Some(headers));
                }
                true
            }
            (Some(_), None) => false,
            (Some(end), Some(_)) => {
                let has_room = !self.is_signature_asked && self.held.len() < MAX_HELD;
                has_room && headers[0].prev_blockhash == end.block_hash()
            }
        };
        if is_taken {
            self.held.extend(headers);
            self.is_cut_short = headers.len() >= FULL_BATCH;
        }
        Ok(None)
    }

    /// Asks for the last held block's coinbase, or first for the rest of a pruned peer's headers.
    pub(super) fn ask(&mut self, peer: &mut Peer, filters: &mut Filters, now: Now) {
        let Some(last) = self.held.last().filter(|_| !peer.owes(Topic::Signature)) else {
            return;
        };
        let hashes = vec![last.block_hash()];
        // Swapping its filter out has its mempool listed again, which is rationed for these.
        let keeps_filter = filters.is_overfull_at(peer.id)
            || peer.is_btcd() && filters.shard_at(peer.id).is_some();
        let request =
            if std::mem::take(&mut self.is_cut_short) && !peer.offers(ServiceFlags::NETWORK) {
                Outgoing::GetHeaders { locator: hashes, stop: None }
            } else if std::mem::replace(&mut self.is_signature_asked, true) {
                return peer.dismiss(Fault::WithholdsBlocks);
            } else if peer.uses_bloom && !keeps_filter {
                // The signature is checked against a proof that marks the coinbase alone.
                filters.match_only_coinbases(peer);
                Outgoing::GetFilteredBlocks(hashes)
            } else {
                Outgoing::GetBlocks { hashes, witness: false }
            };
        peer.request([request], Topic::Signature, now);
    }

    /// Gives up the held headers if `block` is the last of them, and is signed.
    pub(super) fn release(
        &mut self,
        FilteredBlock { proof, transactions }: FilteredBlock,
        challenge: &SignetChallenge,
    ) -> Result<Vec<Header>, SignatureError> {
        let coinbase = transactions.first().filter(|_| self.held.last() == Some(&proof.header));
        challenge.verify(&proof, coinbase.ok_or(SignatureError::Invalid)?)?;
        let signed = Some(proof.header.block_hash());
        Ok(std::mem::replace(self, Self { signed, ..Self::default() }).held)
    }
}
