//! Taking in blocks: verifying them, learning from them, and striking out what they outdate.

use std::time::Duration;

use bitcoin::BlockHash;
use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::BlockId;
use bloomlight_filter::outpoint_element;
use bloomlight_p2p::{FilteredBlock, RawBlock};
use bloomlight_wallet::input::filter_element;
use bloomlight_wallet::{NewCoin, ProofError, ProvenBlock, WatchSet};

use super::coverage::{Discovery, Lens, RunId};
use super::cursor::Cursor;
use super::{BlockAsk, Scanner};
use crate::Error;
use crate::machine::pace::Work;
use crate::machine::peer::{Expect, Peer, Peers};
use crate::machine::{Fault, Now, PeerId};

/// The pause after a peer has passed over a block, which it may have just reorganised away.
const SKIP_PAUSE: Duration = Duration::from_millis(250);
/// Requests in a row that a peer may leave unanswered.
const MAX_SKIPS: u32 = 6;
/// Blocks that a peer may make us fetch whole, beyond one in a thousand. An honest one causes next to none.
const DOUBTS_ALLOWED: u64 = 16;

/// An answer matched to its request.
struct Answer {
    peer: PeerId,
    run: RunId,
    block: BlockId,
    lens: Lens,
}

impl Scanner {
    pub(in crate::machine) fn filtered_block(
        &mut self,
        id: PeerId,
        FilteredBlock { proof, transactions }: FilteredBlock,
        peers: &mut Peers,
        watch_set: &mut WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        let Some(peer) = peers.get_mut(id) else { return Ok(()) };
        let Some(answer) = self.claim(peer, proof.header.block_hash(), true, now) else {
            return Ok(());
        };
        let proven = ProvenBlock::from_filtered(answer.block, &proof, transactions);
        if let Ok(block) = &proven {
            block.filtered_transactions().for_each(|transaction| peer.note_match(transaction));
            self.outputs.observe(
                block.filtered_transactions().map(|transaction| transaction.output.len()).sum(),
            );
        }
        self.take(&answer, proven, peers, watch_set)
    }

    pub(in crate::machine) fn whole_block(
        &mut self,
        id: PeerId,
        block: RawBlock,
        peers: &mut Peers,
        watch_set: &mut WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        let Some(peer) = peers.get_mut(id) else { return Ok(()) };
        let Some(answer) = self.claim(peer, block.header.block_hash(), false, now) else {
            return Ok(());
        };
        let disputed =
            self.dispute.as_mut().filter(|dispute| dispute.height == answer.block.height);
        let evidence = disputed.map(|dispute| (dispute, block.clone()));
        let has_witnesses = answer.lens == Lens::Witnessed && peer.offers(ServiceFlags::WITNESS);
        let decoded = has_witnesses.then(|| block.decode_exactly().ok().flatten()).flatten();
        let proven = match decoded {
            Some(decoded) => ProvenBlock::from_witnessed(answer.block, decoded),
            None => ProvenBlock::from_whole(answer.block, block.header, block.transactions),
        };
        if let Some((dispute, block)) = evidence.filter(|_| proven.is_ok()) {
            dispute.block = block.decode().ok();
        }
        self.take(&answer, proven, peers, watch_set)
    }

    /// Finds the request that a block answers.
    fn claim(
        &mut self,
        peer: &mut Peer,
        hash: BlockHash,
        is_filtered: bool,
        now: Now,
    ) -> Option<Answer> {
        let id = peer.id;
        let claimed = match peer.answering() {
            Some(Expect::Blocks(ask)) if ask.lens.is_whole() != is_filtered => {
                ask.unanswered.iter().position(|block| block.hash == hash).and_then(|skipped| {
                    ask.has_skipped |= skipped > 0;
                    let block = ask.unanswered.drain(..=skipped).next_back()?;
                    Some((Answer { peer: id, run: ask.run, block, lens: ask.lens }, skipped))
                })
            }
            _ => None,
        };
        let Some((answer, skipped)) = claimed else {
            peer.note_unsolicited();
            return None;
        };
        if skipped > 0 {
            self.skip(peer);
        }
        peer.note_progress(now);
        peer.scan.blocks_served += 1;
        Some(answer)
    }

    fn take(
        &mut self,
        answer: &Answer,
        proven: Result<ProvenBlock, ProofError>,
        peers: &mut Peers,
        watch_set: &mut WatchSet,
    ) -> Result<(), Error> {
        let height = answer.block.height;
        let proven = match proven {
            Ok(block) => Some(block),
            Err(error) if error.needs_whole_block() => {
                tracing::debug!("fetching block {height} whole: {error}");
                if let Some(peer) = peers.get_mut(answer.peer) {
                    peer.scan.doubts += 1;
                    if peer.scan.doubts > DOUBTS_ALLOWED + peer.scan.blocks_served / 1_000 {
                        peer.dismiss(Fault::WithholdsBlocks);
                    }
                }
                None
            }
            Err(error) => {
                peers.dismiss(answer.peer, Fault::Proof(error));
                return Ok(());
            }
        };
        let is_open = |cursor: &mut Cursor| {
            height >= cursor.next && cursor.coverage.get_mut(answer.run).is_some()
        };
        let Some(index) = self.cursors.iter_mut().position(is_open) else { return Ok(()) };

        match proven {
            Some(block) => self.learn(index, answer, &block, peers, watch_set)?,
            None => drop(self.cursors[index].doubt(height, Lens::Whole)),
        }
        if let Some(run) = self.cursors[index].coverage.get_mut(answer.run) {
            run.answered_until = height + 1;
        }
        Ok(())
    }

    fn learn(
        &mut self,
        index: usize,
        answer: &Answer,
        block: &ProvenBlock,
        peers: &mut Peers,
        watch_set: &mut WatchSet,
    ) -> Result<(), Error> {
        let height = answer.block.height;
        let sighting = watch_set.sight(self.cursors[index].scan, block)?;
        if !answer.lens.is_whole() {
            let ours = sighting.matches.len() as u64;
            self.false_matches.tested += u64::from(block.total_transactions()) - ours;
            self.false_matches.matched += block.filtered_transactions().len() as u64 - ours;
        }
        self.coins.observe(usize::from(!sighting.coins.is_empty()));
        if sighting.matches.is_empty() {
            self.growth.observe(0);
            return Ok(());
        }

        self.follow_watch_set(watch_set, peers);
        for coin in &sighting.coins {
            self.learn_coin(index, height, coin, peers);
        }
        let mut is_outgrown = false;
        for cursor in &mut self.cursors {
            let from = height.max(cursor.next);
            is_outgrown |= cursor.coverage.require(sighting.due, from, &self.filters);
            cursor.screen.require(sighting.due, from, &mut cursor.coverage);
        }
        self.growth.observe(usize::from(is_outgrown));
        if sighting.needs_witnesses {
            self.cursors[index].doubt(height, Lens::Witnessed);
        }
        self.cursors[index].keep(height, answer.run, sighting.matches);
        Ok(())
    }

    fn learn_coin(&mut self, index: usize, height: u32, coin: &NewCoin, peers: &mut Peers) {
        let script_shard =
            filter_element(&coin.script).and_then(|element| self.filters.shard_of(element));
        let element = outpoint_element(coin.outpoint);
        let (shard, is_new) = self.filters.add(&element, script_shard);
        let script_since = (script_shard == Some(shard)).then_some(coin.generation);
        let informed =
            self.cursors[index].coverage.discover(&Discovery { height, shard, script_since });
        let sessions = peers.iter_mut().filter_map(Peer::session);
        for session in sessions
            .filter(|session| is_new && session.shard == shard && !informed.contains(&session.id))
        {
            session.add(element.into());
        }
    }

    pub(in crate::machine) fn complete_blocks(
        &mut self,
        peer: &mut Peer,
        ask: &BlockAsk,
        sent: Duration,
        now: Now,
    ) {
        if ask.unanswered.is_empty() && !ask.has_skipped {
            peer.scan.skips = 0;
            peer.pace.observe(Work::Blocks, ask.count, sent, now.uptime);
            return;
        }
        self.skip(peer);
        peer.headers.is_wanted = true;
        // The other requests in flight share the fate of this one, and are not held against it again.
        if sent >= peer.scan.resume_at {
            peer.scan.resume_at = now.uptime + SKIP_PAUSE * (1 << peer.scan.skips);
            peer.scan.skips += 1;
        }
        if peer.scan.skips >= MAX_SKIPS {
            peer.dismiss(Fault::WithholdsBlocks);
        }
    }

    /// A peer that passed over a block has not added that block's coins to its filter either.
    fn skip(&mut self, peer: &mut Peer) {
        self.cursors.iter_mut().for_each(|cursor| cursor.coverage.skip(peer.id));
        if let Some(session) = peer.session() {
            session.void();
        }
    }
}
