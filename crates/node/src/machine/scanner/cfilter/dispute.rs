//! Two peers give different compact filters for one block. The block itself may show which is wrong.

use bitcoin::Block;
use bloomlight_filter::compact::omits_an_output;
use bloomlight_p2p::RawBlock;

use crate::machine::{Fault, PeerId};

pub(super) struct Dispute {
    height: u32,
    /// Each peer, with its filter once that has come.
    parties: [(PeerId, Option<Vec<u8>>); 2],
    block: Option<Block>,
    is_asked: bool,
}

impl Dispute {
    pub(super) fn new(height: u32, parties: [PeerId; 2]) -> Self {
        Self { height, parties: parties.map(|peer| (peer, None)), block: None, is_asked: false }
    }

    pub(super) fn height(&self) -> u32 {
        self.height
    }

    pub(super) fn parties(&self) -> [PeerId; 2] {
        self.parties.each_ref().map(|party| party.0)
    }

    /// Whether the parties have yet to be asked for their filters, which the caller then does.
    pub(super) fn take_question(&mut self) -> bool {
        !std::mem::replace(&mut self.is_asked, true)
    }

    pub(super) fn note_filter(&mut self, peer: PeerId, filter: Vec<u8>) {
        if let Some(party) = self.parties.iter_mut().find(|party| party.0 == peer) {
            party.1 = Some(filter);
        }
    }

    pub(super) fn note_block(&mut self, proven: &RawBlock) {
        self.block = proven.decode().ok();
    }

    /// Who is to go, once the evidence is in: whoever's filter lacks an output of the block, or else both.
    pub(super) fn verdict(&self, is_block_coming: bool) -> Option<Vec<(PeerId, Fault)>> {
        let [(one, Some(first)), (other, Some(second))] = &self.parties else { return None };
        if self.block.is_none() && is_block_coming {
            return None;
        }
        let is_wrong = |filter| self.block.as_ref().is_some_and(|it| omits_an_output(it, filter));
        let wrong = [(*one, first), (*other, second)].into_iter().filter(|it| is_wrong(it.1));
        let wrong: Vec<_> = wrong.map(|(peer, _)| (peer, Fault::WrongFilter)).collect();
        Some(if wrong.is_empty() {
            self.parties().map(|it| (it, Fault::Disputed)).into()
        } else {
            wrong
        })
    }
}
