//! Scanning blocks over all usable peers.
//!
//! A block is covered once enough answers have come whose filters held everything due at it. The
//! scanner keeps that true from the other end: whenever an answer reveals a coin or widens the
//! look-ahead, every request that could have missed it is struck out, to be asked again.

mod answers;
mod compact;
mod coverage;
mod cursor;
mod dispute;
mod schedule;
mod screen;
mod screening;
mod tasks;
mod turns;
mod worth;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use bitcoin::p2p::ServiceFlags;
use bloomlight_chain::{BlockId, Chain};
use bloomlight_filter::compact::Matcher;
use bloomlight_p2p::Outgoing;
use bloomlight_wallet::{Merge, Scan, ScanBatch, WatchSet};

pub(super) use self::compact::ScreenAsk;
use self::compact::ScreenRecord;
use self::coverage::{Lens, RunId};
use self::cursor::Cursor;
use self::dispute::Dispute;
use self::turns::{Candidate, Turns};
use super::filters::{Filters, Loaded, Session};
use super::pace::Frequency;
use super::peer::{Peer, Peers};
use super::{Now, PeerId};
use crate::{Config, ScanMode};

/// How long scanned blocks may go uncommitted: briefly if they hold something to tell.
const NEWS_DELAY: Duration = Duration::from_millis(100);
const QUIET_DELAY: Duration = Duration::from_secs(1);
/// The matches at which a commit is due anyway.
const COMMIT_MATCHES: usize = 1_000;

/// One request for blocks.
pub(super) struct BlockAsk {
    run: RunId,
    lens: Lens,
    count: u32,
    unanswered: VecDeque<BlockId>,
    has_skipped: bool,
}

/// What the scanner has learned about a peer.
#[derive(Default)]
pub(super) struct ScanRecord {
    pub(super) blocks_served: u64,
    pub(super) padded_reloads: u32,
    /// Whether it is too slow or too pruned to help, so that another stranger might do better.
    pub(super) is_poor: bool,
    /// Requests in a row that it has left unanswered.
    skips: u32,
    /// Its answers that proved nothing.
    doubts: u64,
    resume_at: Duration,
    screening: ScreenRecord,
}

/// How many of other people's transactions were tested, and how many matched.
#[derive(Default)]
struct FalseMatches {
    tested: u64,
    matched: u64,
}

pub(super) struct Scanner {
    pub(super) filters: Filters,
    /// The blocks covered in this run.
    pub(super) progress: u64,
    mode: ScanMode,
    /// The scans under way, nearest the tip first.
    cursors: Vec<Cursor>,
    turns: Turns,
    /// The fewest peers that can cover a block, and the fastest such.
    leads: Vec<PeerId>,
    /// Blocks that bring a new coin, which outdates what other peers were asked.
    coins: Frequency,
    /// Blocks that outgrow the look-ahead, which outdates what anybody was asked.
    growth: Frequency,
    /// Outputs that peers may add to their filters.
    outputs: Frequency,
    false_matches: FalseMatches,
    dispute: Option<Dispute>,
    matcher: Matcher,
    last_request: u64,
    last_commit: Duration,
}

impl Scanner {
    pub(super) fn new(config: &Config, filters: Filters) -> Self {
        Self {
            filters,
            progress: 0,
            mode: config.scan,
            cursors: Vec::new(),
            turns: Turns::default(),
            leads: Vec::new(),
            coins: Frequency::default(),
            growth: Frequency::default(),
            outputs: Frequency::default(),
            false_matches: FalseMatches::default(),
            dispute: None,
            matcher: Matcher::default(),
            last_request: 0,
            last_commit: Duration::ZERO,
        }
    }

    /// Goes back to the committed positions. Answers still in flight will be ignored.
    pub(super) fn forget_progress(&mut self) {
        self.cursors.clear();
        self.dispute = None;
    }

    /// The watch set was built anew.
    pub(super) fn start_over(&mut self, peers: &mut Peers) {
        self.forget_progress();
        self.filters.clear();
        peers.iter_mut().filter_map(Peer::session).for_each(Session::void);
    }

    pub(super) fn follow_watch_set(&mut self, watch_set: &mut WatchSet, peers: &mut Peers) {
        for (shard, element) in self.filters.follow(watch_set) {
            let sessions = peers.iter_mut().filter_map(Peer::session);
            sessions
                .filter(|session| session.shard == shard)
                .for_each(|session| session.add(element.clone()));
        }
    }

    /// The scans that can run, lowest first. `end` is the height after the network's tip.
    fn candidates(&self, scans: &[Scan], end: u32, floor: Option<u32>) -> Vec<Candidate> {
        let candidate = |scan: &Scan| {
            let next = scan.next_height().filter(|&next| Some(next) >= floor)?;
            let cursor = self.cursors.iter().find(|cursor| cursor.scan == scan.id);
            let unasked = cursor.map_or(next, |cursor| cursor.unasked.max(cursor.next));
            Some(Candidate { scan: *scan, next, unasked, to_go: end.saturating_sub(next) })
        };
        scans.iter().filter_map(candidate).collect()
    }

    /// The scans that are better joined.
    pub(super) fn merges(&self, scans: &[Scan], end: u32, floor: Option<u32>) -> Vec<Merge> {
        self.turns.merges(&self.candidates(scans, end, floor))
    }

    pub(super) fn note_merges(&mut self, merges: &[Merge]) {
        merges.iter().for_each(|merge| self.turns.note_merge(merge));
    }

    /// Decides which scans run, and how far each may go.
    pub(super) fn choose_cursors(
        &mut self,
        scans: &[Scan],
        end: u32,
        peers: &mut Peers,
        chain: &Chain,
    ) {
        let oldest_needed =
            scans.iter().find_map(|scan| scan.progress.height()).unwrap_or(u32::MAX);
        for peer in peers.iter_mut() {
            peer.scan.is_poor = peer.holds(chain).start.saturating_sub(1) > oldest_needed;
        }
        let candidates = self.candidates(scans, end, peers.lowest_held(chain));
        let mut former = std::mem::take(&mut self.cursors);
        for Candidate { scan, next, unasked, .. } in self.turns.choose(&candidates) {
            let known = former.iter().position(|cursor| cursor.scan == scan.id);
            let mut cursor =
                known.map_or_else(|| Cursor::new(scan.id, next), |index| former.swap_remove(index));
            let mut ahead = candidates.iter().map(|other| other.next);
            cursor.meeting = ahead.find(|&other| other > next && other >= unasked);
            cursor.limit = chain
                .held_until(cursor.next)
                .min(cursor.meeting.unwrap_or(u32::MAX))
                .max(cursor.next);
            self.cursors.push(cursor);
        }
        self.cursors.sort_by_key(|cursor| Reverse(cursor.next));
    }

    /// The cursors' indexes, with the one that has gone longest without a request first.
    fn in_turn(&self) -> Vec<usize> {
        let mut indexes = Vec::from_iter(0..self.cursors.len());
        indexes.sort_by_key(|&index| self.cursors[index].last_request);
        indexes
    }

    /// Moves each scan past the blocks that are covered.
    pub(super) fn collect(&mut self, peers: &mut Peers) {
        self.judge_dispute(peers);
        for cursor in &mut self.cursors {
            let before = cursor.next;
            for liar in cursor.advance(&self.filters) {
                peers.dismiss(liar, super::Fault::Omitted);
            }
            self.progress += u64::from(cursor.next - before);
        }
    }

    /// Has idle peers relay what may concern us: by our filter, or everything if one filter is too small.
    pub(super) fn listen(&mut self, peers: &mut Peers) {
        let Some(shard) = self.filters.shards().next() else { return };
        let is_busy = self.is_busy();
        let mut cleared =
            peers.iter().filter(|peer| matches!(peer.loaded, Loaded::Cleared)).count();
        for peer in peers.iter_mut() {
            if !self.uses_bloom(peer) || !peer.version.relays {
                continue;
            }
            if !self.filters.is_split() {
                let was_listening =
                    matches!(&peer.loaded, Loaded::Filter(session) if session.shard == shard);
                peer.relay.is_listening =
                    self.filters.equip(peer, shard).is_some() || was_listening;
            } else if !matches!(peer.loaded, Loaded::Cleared) {
                // Each such peer sends every transaction there is, so two are enough.
                peer.relay.is_listening = !is_busy && cleared < 2;
                if peer.relay.is_listening {
                    peer.send(Outgoing::FilterClear);
                    (peer.loaded, peer.relay.must_list) = (Loaded::Cleared, true);
                    cleared += 1;
                }
            }
        }
    }

    pub(super) fn peer_left(&mut self, peer: &Peer, is_discredited: bool) {
        self.leads.retain(|&lead| lead != peer.id);
        for cursor in &mut self.cursors {
            cursor.coverage.release(peer.id, is_discredited);
            cursor.screen.release(peer.id, is_discredited, cursor.next, &mut cursor.coverage);
        }
        self.dispute.take_if(|dispute| dispute.involves(peer.id));
    }

    /// Whether any scan has blocks to do, or to commit.
    pub(super) fn is_busy(&self) -> bool {
        self.cursors.iter().any(|cursor| cursor.committed < cursor.limit)
    }

    pub(super) fn has_progress(&self) -> bool {
        self.cursors.iter().any(Cursor::has_progress)
    }

    /// The lowest block that the most urgent scan with work left is waiting for.
    pub(super) fn frontier(&self) -> Option<u32> {
        self.cursors.iter().find(|cursor| cursor.next < cursor.limit).map(|cursor| cursor.next)
    }

    /// Has the block that a scan is waiting for fetched whole. Returns false if that is under way already.
    pub(super) fn doubt(&mut self, height: u32) -> bool {
        self.cursors.iter_mut().filter(|cursor| cursor.next == height).any(|cursor| {
            cursor.screen.bypass(height + 1);
            cursor.doubt(height, Lens::Whole)
        })
    }

    /// The height that `scan` has covered, committed or not.
    pub(super) fn covered_by(&self, scan: &Scan) -> Option<u32> {
        let cursor = self.cursors.iter().find(|cursor| cursor.scan == scan.id);
        cursor.map(|cursor| cursor.next - 1).or(scan.progress.height())
    }

    pub(super) fn is_commit_due(&self, have_headers_ended: bool, now: Now) -> bool {
        let waited = now.uptime.saturating_sub(self.last_commit);
        self.cursors.iter().filter(|cursor| cursor.has_progress()).any(|cursor| {
            let is_done = cursor.next == cursor.limit && have_headers_ended
                || Some(cursor.next) == cursor.meeting;
            let delay = if cursor.ready.is_empty() { QUIET_DELAY } else { NEWS_DELAY };
            is_done || waited >= delay || cursor.ready.len() >= COMMIT_MATCHES
        })
    }

    pub(super) fn note_commit(&mut self, now: Now) {
        self.last_commit = now.uptime;
    }

    pub(super) fn take_progress(&mut self) -> Vec<ScanBatch> {
        let moved = self.cursors.iter_mut().filter(|cursor| cursor.has_progress());
        moved
            .map(|cursor| {
                cursor.committed = cursor.next;
                ScanBatch {
                    scan: cursor.scan,
                    height: cursor.next - 1,
                    matches: std::mem::take(&mut cursor.ready),
                }
            })
            .collect()
    }

    pub(super) fn observed_false_positive_rate(&self) -> Option<f64> {
        let FalseMatches { tested, matched } = self.false_matches;
        (tested > 0).then(|| matched as f64 / tested as f64)
    }

    pub(super) fn uses_bloom(&self, peer: &Peer) -> bool {
        self.mode != ScanMode::Compact && peer.offers(ServiceFlags::BLOOM)
    }
}
