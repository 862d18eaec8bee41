//! Two peers give different compact filters for one block. The block itself may show which is wrong.

use bitcoin::Block;
use bloomlight_chain::Chain;
use bloomlight_filter::compact::omits_an_output;

use super::Scanner;
use super::compact::Span;
use crate::Error;
use crate::machine::peer::Peers;
use crate::machine::{Fault, Now, PeerId};

pub(super) struct Dispute {
    pub(super) height: u32,
    pub(super) block: Option<Block>,
    is_asked: bool,
    /// Each peer, with its filter once that has come.
    parties: [(PeerId, Option<Vec<u8>>); 2],
}

impl Dispute {
    pub(super) fn new(height: u32, parties: [PeerId; 2]) -> Self {
        Self { height, block: None, is_asked: false, parties: parties.map(|peer| (peer, None)) }
    }

    /// Takes a peer's filter for the block at `height`, if that is evidence here.
    pub(super) fn hear(&mut self, peer: PeerId, height: u32, filter: Vec<u8>) {
        let party = self.parties.iter_mut().find(|party| party.0 == peer);
        if let Some(party) = party.filter(|_| height == self.height) {
            party.1 = Some(filter);
        }
    }

    pub(super) fn involves(&self, peer: PeerId) -> bool {
        self.parties.iter().any(|party| party.0 == peer)
    }
}

impl Scanner {
    /// Asks both parties to a new dispute for their filter. The scan fetches the block, as it is doubted.
    pub(super) fn gather_evidence(
        &mut self,
        peers: &mut Peers,
        chain: &mut Chain,
        now: Now,
    ) -> Result<(), Error> {
        self.dispute
            .take_if(|dispute| dispute.parties.iter().any(|party| peers.get(party.0).is_none()));
        let Some(dispute) = self.dispute.as_mut().filter(|dispute| !dispute.is_asked) else {
            return Ok(());
        };
        let Some(span) = Span::read(dispute.height..dispute.height + 1, chain)? else {
            return Ok(());
        };
        dispute.is_asked = true;
        peers
            .iter_mut()
            .filter(|peer| dispute.involves(peer.id))
            .for_each(|peer| span.clone().ask(peer, None, true, now));
        Ok(())
    }

    /// Drops the party whose filter lacks an output of the block, or both if neither does.
    pub(super) fn judge_dispute(&mut self, peers: &mut Peers) {
        // A block that was scanned without coming whole for the dispute will not be asked for again.
        let is_passed =
            |height| !self.cursors.iter().any(|cursor| cursor.doubted.contains_key(&height));
        let is_heard = |dispute: &mut Dispute| {
            (dispute.block.is_some() || is_passed(dispute.height))
                && dispute.parties.iter().all(|party| party.1.is_some())
        };
        let Some(Dispute { block, parties, .. }) = self.dispute.take_if(is_heard) else { return };
        let is_wrong = |filter: Option<Vec<u8>>| {
            Option::zip(block.as_ref(), filter)
                .is_some_and(|(block, filter)| omits_an_output(block, &filter))
        };
        let verdicts = parties.map(|(peer, filter)| (peer, is_wrong(filter)));
        let is_decided = verdicts.iter().any(|verdict| verdict.1);
        for (peer, is_wrong) in verdicts.into_iter().filter(|verdict| verdict.1 || !is_decided) {
            peers.dismiss(peer, if is_wrong { Fault::WrongFilter } else { Fault::Disputed });
        }
    }
}
