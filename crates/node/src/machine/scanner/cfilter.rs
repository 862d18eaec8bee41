//! Compact filters (BIP157 and BIP158), as a stage in front of fetching blocks.
//!
//! A block whose filter holds none of a scan's scripts is *cleared*, and is never asked for. With
//! several Bloom filters, any other block is cleared for those that hold none of the scripts that matched.
//!
//! Compact filters cost the link, and filtered blocks cost the node's processor, so both work at
//! once. Before each batch of filters, as many blocks are let through untested as it takes to keep
//! the Bloom filters busy. Each thus gets the share that its pace earns it.

mod dispute;
mod exchange;
mod plan;
mod state;

use bitcoin::Script;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bloomlight_filter::compact::Matcher;
use bloomlight_p2p::RawBlock;
use bloomlight_wallet::WatchSet;

use self::dispute::Dispute;
use self::exchange::{Exchange, Span};
use self::plan::{Planner, Step};
pub(super) use self::state::Clearance;
use super::Context;
use super::coverage::Form;
use super::running::RunningScan;
use crate::Error;
use crate::machine::{Filters, Now, Peer, PeerId, Peers, PerPeer};

#[derive(Default)]
pub(super) struct CompactFilters {
    exchanges: PerPeer<Exchange>,
    dispute: Option<Dispute>,
    matcher: Matcher,
    last_batch: u64,
}

impl CompactFilters {
    /// Asks for the filters that the scans need next, or lets blocks through without.
    pub(super) fn plan(
        &mut self,
        scans: &mut [RunningScan],
        leads: &[PeerId],
        peers: &mut Peers,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        // A peer's reply still counts after it has left, but it cannot be questioned.
        self.dispute.take_if(|it| it.parties().iter().any(|&party| peers.get(party).is_none()));
        // The scan itself fetches the block in dispute.
        if let Some(dispute) = &mut self.dispute
            && let Some(span) = Span::read(dispute.height()..dispute.height() + 1, cx.chain)?
            && dispute.take_question()
        {
            for peer in peers.iter_mut().filter(|peer| dispute.parties().contains(&peer.id)) {
                self.exchanges[peer.id].ask(peer, span.clone(), None, true, cx.now);
            }
        }
        for index in RunningScan::in_turn(scans) {
            let planner = Planner { peers, exchanges: &self.exchanges, leads, cx };
            match planner.next_step(&mut scans[index], self.dispute.is_some()) {
                Step::Test(until) => self.ask(scans, index, until, leads, peers, cx)?,
                Step::Bypass(height) => scans[index].clearance_mut().bypass(height),
                Step::Wait => {}
            }
        }
        Ok(())
    }

    /// Asks for one scan's batches below `until`, while a peer has room for one.
    fn ask(
        &mut self,
        scans: &mut [RunningScan],
        index: usize,
        until: u32,
        leads: &[PeerId],
        peers: &mut Peers,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        loop {
            let planner = Planner { peers, exchanges: &self.exchanges, leads, cx };
            let batch = planner.next_batch(&scans[index], until);
            let Some((heights, asked)) = batch else { return Ok(()) };
            let Some(span) = Span::read(heights.clone(), cx.chain)? else { return Ok(()) };
            tracing::trace!(?heights, "asking for compact filters");
            self.last_batch += 1;
            for peer in peers.iter_mut().filter(|peer| asked.contains(&peer.id)) {
                let (batch, is_sender) = (Some(self.last_batch), peer.id == asked[0]);
                self.exchanges[peer.id].ask(peer, span.clone(), batch, is_sender, cx.now);
            }
            RunningScan::note_request(scans, index, heights.end);
            let generation = cx.watch_set.generation();
            scans[index].clearance_mut().add_batch(self.last_batch, heights, generation, &asked);
        }
    }

    pub(super) fn receive_headers(&mut self, peer: &mut Peer, headers: CFHeaders, now: Now) {
        self.exchanges[peer.id].receive_headers(peer, headers, now);
    }

    pub(super) fn receive_filter(
        &mut self,
        peer: &mut Peer,
        filter: CFilter,
        scans: &[RunningScan],
        filters: &Filters,
        watch_set: &WatchSet,
        now: Now,
    ) {
        let id = peer.id;
        let test = |batch: Option<u64>, height, filter: CFilter| {
            let Some(batch) = batch else {
                if let Some(dispute) = self.dispute.as_mut().filter(|it| it.height() == height) {
                    dispute.note_filter(id, filter.filter);
                }
                return Ok(None);
            };
            scans.iter().find(|scan| scan.clearance().has_batch(batch)).map_or(Ok(None), |scan| {
                let scripts = watch_set.scripts(scan.id()).map(Script::as_bytes);
                let matched = self.matcher.matching(filter.block_hash, &filter.filter, scripts)?;
                Ok(filters.hit(matched.map(Script::from_bytes), watch_set.generation()))
            })
        };
        self.exchanges[id].receive_filter(peer, filter, test, now);
    }

    /// Ends the peer's oldest request.
    pub(super) fn complete(&mut self, peer: &mut Peer, scans: &mut [RunningScan], now: Now) {
        let Some((batch, reply)) = self.exchanges[peer.id].complete(peer, now) else {
            return;
        };
        let Some(scan) = scans.iter_mut().find(|it| it.clearance().has_batch(batch)) else {
            return;
        };
        if let Some((height, parties)) = scan.clearance_mut().note_reply(batch, peer.id, reply) {
            scan.need_whole(height, Form::Whole);
            self.dispute.get_or_insert(Dispute::new(height, parties));
        }
    }

    pub(super) fn is_disputed(&self, height: u32) -> bool {
        self.dispute.as_ref().is_some_and(|dispute| dispute.height() == height)
    }

    pub(super) fn note_disputed_block(&mut self, proven: &RawBlock) {
        self.dispute.iter_mut().for_each(|dispute| dispute.note_block(proven));
    }

    /// Drops the losers of a dispute, once the evidence is in.
    pub(super) fn judge_dispute(&mut self, scans: &[RunningScan], peers: &mut Peers) {
        let Some(dispute) = &self.dispute else { return };
        let is_block_coming = scans.iter().any(|scan| scan.needs_whole(dispute.height()));
        if let Some(losers) = dispute.verdict(is_block_coming) {
            self.dispute = None;
            losers.into_iter().for_each(|(peer, fault)| peers.dismiss(peer, fault));
        }
    }

    pub(super) fn forget_dispute(&mut self) {
        self.dispute = None;
    }

    pub(super) fn peer_left(&mut self, peer: PeerId) {
        self.exchanges.remove(peer);
        self.dispute.take_if(|dispute| dispute.parties().contains(&peer));
    }
}
