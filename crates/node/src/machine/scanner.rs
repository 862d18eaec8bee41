//! Scanning blocks over all usable peers.
//!
//! Each round, [`turns`] picks the scans that run, [`cfilter`] clears the blocks that cannot matter,
//! [`schedule`] picks the peers, and [`fetch`] asks them for the rest. Whenever an answer reveals a
//! coin or a script, [`coverage`] strikes out the requests that could have missed it. A
//! [`running`] scan moves up to the first block that is not covered, and is then committed.

mod cfilter;
mod coverage;
mod fetch;
mod running;
mod schedule;
mod turns;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bloomlight_chain::Chain;
use bloomlight_p2p::{FilteredBlock, RawBlock};
use bloomlight_wallet::{Match, Merge, ProofError, ProvenBlock, Scan, ScanBatch, ScanId, WatchSet};

use self::cfilter::CompactFilters;
use self::coverage::Form;
use self::fetch::{Answer, Fetcher};
use self::running::RunningScan;
use self::schedule::Scheduler;
use self::turns::{Candidate, Turns};
use super::{Fault, Fence, Filters, Now, Peer, PeerChains, PeerId, Peers, Topic, lowest_held};
use crate::{Error, ScanMode};

/// How long scanned blocks with matches may go uncommitted. With no delay, `full`, pair takes twice as long.
const NEWS_DELAY: Duration = Duration::from_millis(100);
/// The same without matches. It bounds the work that a crash loses.
const QUIET_DELAY: Duration = Duration::from_secs(1);
/// The matches at which a commit is due at once. It bounds their memory, to about 1 MB.
const COMMIT_MATCHES: usize = 1_000;

/// What the machine lends the scanner for one round.
pub(super) struct Context<'a> {
    pub(super) chain: &'a mut Chain,
    pub(super) peer_chains: PeerChains,
    pub(super) filters: &'a mut Filters,
    pub(super) watch_set: &'a WatchSet,
    pub(super) now: Now,
}

#[derive(Default)]
pub(super) struct Scanner {
    mode: ScanMode,
    /// The scans under way, nearest the tip first.
    scans: Vec<RunningScan>,
    turns: Turns,
    cfilters: CompactFilters,
    scheduler: Scheduler,
    fetcher: Fetcher,
    last_commit: Duration,
    /// Counts the blocks covered. With several filters none is until the last has seen it, so answers count too.
    progress: u64,
    /// Other people's transactions in filtered blocks, and how many of them matched.
    others_tested: u64,
    others_matched: u64,
}

impl Scanner {
    pub(super) fn new(mode: ScanMode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Whether any scan has blocks to do, or to commit.
    pub(super) fn is_busy(&self) -> bool {
        self.scans.iter().any(RunningScan::is_busy)
    }

    pub(super) fn has_progress(&self) -> bool {
        self.scans.iter().any(RunningScan::has_progress)
    }

    /// The block that the most urgent scan with work left is waiting for.
    pub(super) fn awaited(&self) -> Option<u32> {
        self.scans.iter().find(|scan| scan.next() < scan.limit()).map(RunningScan::next)
    }

    /// The height that `scan` has covered, committed or not.
    pub(super) fn covered_by(&self, scan: &Scan) -> Option<u32> {
        self.running(scan.id).map(|running| running.next() - 1).or(scan.progress.height())
    }

    pub(super) fn progress(&self) -> u64 {
        self.progress
    }

    pub(super) fn observed_false_positive_rate(&self) -> Option<f64> {
        (self.others_tested > 0).then(|| self.others_matched as f64 / self.others_tested as f64)
    }

    pub(super) fn poor_peers(&self) -> &BTreeSet<PeerId> {
        &self.scheduler.poor
    }

    pub(super) fn has_blocks_from(&self, peer: PeerId) -> bool {
        self.fetcher.has_served(peer)
    }

    fn running(&self, id: ScanId) -> Option<&RunningScan> {
        self.scans.iter().find(|scan| scan.id() == id)
    }

    /// The scans that can run, lowest first. `end` is the height after the network's tip.
    fn candidates(&self, scans: &[Scan], end: u32, floor: Option<u32>) -> Vec<Candidate> {
        let candidate = |scan: &Scan| {
            let next = scan.next_height().filter(|&next| Some(next) >= floor)?;
            let unasked = self.running(scan.id).map_or(next, RunningScan::unasked);
            Some(Candidate { scan: *scan, next, unasked, to_go: end.saturating_sub(next) })
        };
        scans.iter().filter_map(candidate).collect()
    }

    /// The merges of scans that are due.
    pub(super) fn merges(&self, scans: &[Scan], end: u32, floor: Option<u32>) -> Vec<Merge> {
        self.turns.merges(&self.candidates(scans, end, floor))
    }

    pub(super) fn note_merge(&mut self, merge: &Merge) {
        self.turns.note_merge(merge);
    }

    /// Goes back to the committed positions. Answers still in flight will be ignored.
    pub(super) fn forget_progress(&mut self) {
        self.scans.clear();
        self.cfilters.forget_dispute();
    }

    /// Decides which scans run, and how far each may go.
    pub(super) fn choose_scans(
        &mut self,
        stored: &[Scan],
        end: u32,
        peers: &Peers,
        cx: &Context<'_>,
    ) {
        let oldest = stored.iter().find_map(Scan::next_height).unwrap_or(u32::MAX);
        let is_pruned = |&id: &PeerId| cx.peer_chains[id].held.start > oldest;
        self.scheduler.poor = peers.iter().map(|peer| peer.id).filter(is_pruned).collect();

        let candidates = self.candidates(stored, end, lowest_held(peers, &cx.peer_chains));
        let mut former = std::mem::take(&mut self.scans);
        for Candidate { scan: Scan { id, .. }, next, unasked, .. } in self.turns.choose(&candidates)
        {
            let known = former.extract_if(.., |scan| scan.id() == id).next();
            let mut scan = known.unwrap_or_else(|| RunningScan::new(id, next));
            let mut others = candidates.iter().map(|other| other.next);
            let meeting = others.find(|&other| other > next && other >= unasked);
            scan.set_limit(cx.chain.held_until(scan.next()), meeting);
            self.scans.push(scan);
        }
        self.scans.sort_by_key(|scan| Reverse(scan.next()));
    }

    /// Moves each scan past the blocks that are covered.
    pub(super) fn collect(&mut self, peers: &mut Peers, filters: &Filters) {
        self.cfilters.judge_dispute(&self.scans, peers);
        for scan in &mut self.scans {
            let before = scan.next();
            for liar in scan.advance(filters) {
                peers.dismiss(liar, Fault::Omitted);
            }
            self.progress += u64::from(scan.next() - before);
        }
    }

    /// Asks for the compact filters and blocks that the scans need next.
    pub(super) fn plan(&mut self, peers: &mut Peers, cx: &mut Context<'_>) -> Result<(), Error> {
        let Some(awaited) = self.awaited() else { return Ok(()) };
        if self.mode == ScanMode::Bloom {
            for scan in &mut self.scans {
                let limit = scan.limit();
                scan.clearance_mut().bypass(limit);
            }
        } else {
            self.cfilters.plan(&mut self.scans, &self.scheduler.leads, peers, cx)?;
        }
        let windows = self.scheduler.windows(awaited, &mut self.scans, peers, &self.fetcher, cx);
        for (id, window) in windows {
            let Some(peer) = peers.get_mut(id) else { continue };
            self.fetcher.fill(peer, window, &mut self.scans, cx)?;
        }
        Ok(())
    }

    /// Has the block that a scan is waiting for fetched whole. Returns false if that is under way already.
    pub(super) fn fetch_whole(&mut self, height: u32) -> bool {
        self.scans.iter_mut().filter(|scan| scan.next() == height).any(|scan| {
            scan.clearance_mut().take_as_hit(height);
            scan.need_whole(height, Form::Whole)
        })
    }

    pub(super) fn receive_filtered(
        &mut self,
        peer: &mut Peer,
        FilteredBlock { proof, transactions }: FilteredBlock,
        filters: &mut Filters,
        watch_set: &mut WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        let answer = self.fetcher.claim(peer, proof.header.block_hash(), false, now);
        let Some(answer) = answer else { return Ok(()) };
        let proven = ProvenBlock::from_filtered(answer.block, &proof, transactions);
        if let Ok(block) = &proven {
            block.filtered_transactions().for_each(|matched| filters.note_match(peer, matched));
            let outputs = block.filtered_transactions().map(|matched| matched.output.len());
            self.scheduler.outputs.observe(outputs.sum());
        }
        self.take_answer(peer, &answer, proven, filters, watch_set)
    }

    pub(super) fn receive_whole(
        &mut self,
        peer: &mut Peer,
        block: RawBlock,
        filters: &mut Filters,
        watch_set: &mut WatchSet,
        now: Now,
    ) -> Result<(), Error> {
        let answer = self.fetcher.claim(peer, block.header.block_hash(), true, now);
        let Some(answer) = answer else { return Ok(()) };
        let disputed = self.cfilters.is_disputed(answer.block.height).then(|| block.clone());
        let has_witnesses = answer.form == Form::Witnessed && peer.offers(ServiceFlags::WITNESS);
        let proven = match has_witnesses.then(|| block.decode_exactly()) {
            Some(Ok(Some(decoded))) => ProvenBlock::from_witnessed(answer.block, decoded),
            _ => ProvenBlock::from_whole(answer.block, block.header, block.transactions),
        };
        if let Some(block) = disputed.filter(|_| proven.is_ok()) {
            self.cfilters.note_disputed_block(&block);
        }
        self.take_answer(peer, &answer, proven, filters, watch_set)
    }

    fn take_answer(
        &mut self,
        peer: &mut Peer,
        answer: &Answer,
        proven: Result<ProvenBlock, ProofError>,
        filters: &mut Filters,
        watch_set: &mut WatchSet,
    ) -> Result<(), Error> {
        let height = answer.block.height;
        if answer.has_skipped {
            self.note_skip(peer.id, filters);
        }
        let index = self.scans.iter().position(|scan| scan.awaits(answer.run, height));
        match (proven, index) {
            (Ok(block), Some(index)) => self.learn(index, answer, &block, filters, watch_set)?,
            (Ok(_), None) => {}
            (Err(error), _) if error.needs_whole_block() => {
                tracing::debug!("fetching block {height} whole: {error}");
                self.fetcher.note_unproven(peer);
                if let Some(index) = index {
                    self.scans[index].need_whole(height, Form::Whole);
                }
            }
            (Err(error), _) => {
                peer.dismiss(Fault::Proof(error));
                return Ok(());
            }
        }
        if let Some(index) = index {
            self.scans[index].coverage_mut().note_answer(answer.run, height);
        }
        Ok(())
    }

    /// Keeps a block's matches, and strikes out the requests that its coins and scripts outdate.
    fn learn(
        &mut self,
        index: usize,
        answer: &Answer,
        block: &ProvenBlock,
        filters: &mut Filters,
        watch_set: &mut WatchSet,
    ) -> Result<(), Error> {
        let (height, scan) = (answer.block.height, &mut self.scans[index]);
        let sighting = watch_set.sight(scan.id(), block)?;
        self.progress += u64::from(filters.is_split());
        if !answer.form.is_whole() {
            let ours = sighting.matches.len() as u64;
            self.others_tested += u64::from(block.total_transactions()) - ours;
            self.others_matched += block.filtered_transactions().len() as u64 - ours;
        }
        self.scheduler.match_bytes.observe(sighting.matches.iter().map(Match::size).sum());
        if !sighting.matches.is_empty() {
            filters.follow(watch_set);
            for coin in &sighting.coins {
                filters.add_coin(coin, |shard, has_script| {
                    let script_since = has_script.then_some(coin.generation);
                    scan.coverage_mut().cut_for_coin(height, shard, script_since)
                });
            }
            if sighting.needs_witnesses {
                scan.need_whole(height, Form::Witnessed);
            }
            scan.keep(height, answer.run, sighting.matches);
            for scan in &mut self.scans {
                scan.require_scripts(sighting.due, height, filters);
            }
        }
        self.scheduler.coins.observe(usize::from(!sighting.coins.is_empty()));
        Ok(())
    }

    /// Ends the request behind `fence`. Returns false if the peer has passed over a block.
    pub(super) fn complete(
        &mut self,
        peer: &mut Peer,
        fence: &Fence,
        filters: &mut Filters,
        now: Now,
    ) -> bool {
        if fence.topic == Topic::CompactFilters {
            let decided = |scans: &[RunningScan]| -> u64 {
                scans.iter().map(|scan| u64::from(scan.clearance().decided_until())).sum()
            };
            let before = decided(&self.scans);
            self.cfilters.complete(peer, &mut self.scans, now);
            self.progress += u64::from(filters.is_split() && decided(&self.scans) > before);
        } else if !self.fetcher.complete(peer, fence, now) {
            self.note_skip(peer.id, filters);
            return false;
        }
        true
    }

    /// A peer that passed over a block has not added that block's coins to its filter either.
    fn note_skip(&mut self, peer: PeerId, filters: &mut Filters) {
        self.scans.iter_mut().for_each(|scan| scan.coverage_mut().skip(peer));
        filters.void(peer);
    }

    pub(super) fn receive_cfheaders(&mut self, peer: &mut Peer, headers: CFHeaders, now: Now) {
        self.cfilters.receive_headers(peer, headers, now);
    }

    pub(super) fn receive_cfilter(
        &mut self,
        peer: &mut Peer,
        filter: CFilter,
        filters: &Filters,
        watch_set: &WatchSet,
        now: Now,
    ) {
        self.cfilters.receive_filter(peer, filter, &self.scans, filters, watch_set, now);
    }

    pub(super) fn peer_left(&mut self, peer: PeerId, has_lied: bool) {
        self.scans.iter_mut().for_each(|scan| scan.release(peer, has_lied));
        self.cfilters.peer_left(peer);
        self.fetcher.peer_left(peer);
    }

    pub(super) fn is_commit_due(&self, have_headers_ended: bool, now: Now) -> bool {
        let waited = now.uptime.saturating_sub(self.last_commit);
        self.scans.iter().filter(|scan| scan.has_progress()).any(|scan| {
            let matches = scan.ready_matches();
            let delay = if matches == 0 { QUIET_DELAY } else { NEWS_DELAY };
            scan.is_done(have_headers_ended) || waited >= delay || matches >= COMMIT_MATCHES
        })
    }

    pub(super) fn note_commit(&mut self, now: Now) {
        self.last_commit = now.uptime;
    }

    /// What the scans have covered since the last call.
    pub(super) fn take_batches(&mut self) -> Vec<ScanBatch> {
        self.scans.iter_mut().filter_map(RunningScan::take_batch).collect()
    }
}
