//! One round of decisions, in the order in which they depend on each other.

use std::time::Duration;

use bloomlight_wallet::{Changes, TipChange};

use super::peer::{Peer, Witness};
use super::wait::Wait;
use super::{Action, Machine, Now};
use crate::Error;
use crate::requests::Requests;

/// How often an idle machine looks at the store and its timers.
const IDLE_TICK: Duration = Duration::from_millis(200);
/// The same while blocks are being scanned.
const BUSY_TICK: Duration = Duration::from_millis(20);

impl Machine {
    /// Acts on everything handled so far, and returns the uptime at which to be called again.
    pub fn advance(&mut self, now: Now) -> Result<Duration, Error> {
        let absence = now.uptime.saturating_sub(self.deadline);
        self.peers.iter_mut().for_each(|peer| peer.excuse(absence, now));
        self.drop_faulty_peers(now);
        if self.is_store_check_due(now) {
            self.store_check_due = now.uptime + IDLE_TICK;
            self.follow_store(now)?;
        }
        self.connections.plan(&mut self.peers, now, &mut self.actions);
        self.follow_headers(now)?;

        self.scanner.follow_watch_set(self.syncer.watch_set_mut(), &mut self.peers);
        let is_commit_due = self.syncer.is_on_chain() && self.scan(now)?;
        // Requests leave before a commit, so that the peers work meanwhile.
        if is_commit_due && !self.peers.iter().any(Peer::has_unsent_request) {
            self.commit(now)?;
        }
        self.follow_network(now)?;

        self.take_stock(now)?;
        self.drop_faulty_peers(now);
        self.send_requests();
        self.deadline = now.uptime + if is_commit_due { Duration::ZERO } else { self.tick() };
        Ok(self.deadline)
    }

    /// Commits what has been scanned, before stopping.
    pub fn finish(&mut self, now: Now) -> Result<(), Error> {
        self.commit_progress(now)
    }

    /// Discards whatever the wallet's `changes` have outdated. Every such decision is made here.
    fn apply(&mut self, changes: Changes, now: Now) -> Result<(), Error> {
        let Changes {
            is_rebuilt,
            is_widened,
            is_tip_lost,
            is_commit_refused,
            reorged_above,
            needs_refresh,
            merged,
            starts_beyond_tip,
        } = changes;
        let end = self.chain.tip().map_or(0, |tip| tip.height);
        for first in starts_beyond_tip {
            tracing::warn!(
                "a watch starts at block {first}, but the chain ends at {end}, so no block so far is \
                 scanned for it; if that height was a mistake, run `rescan --since` with the right one"
            );
        }
        if let Some(height) = reorged_above {
            tracing::info!("the chain was reorganised above height {height}");
        }
        if is_rebuilt {
            self.scanner.start_over(&mut self.peers);
        }
        if is_tip_lost || is_commit_refused || reorged_above.is_some() {
            self.scanner.forget_progress();
        }
        self.scanner.note_merges(&merged);
        // The mempool may spend coins that a finished history has brought to light.
        let has_history_ended =
            merged.iter().any(|merge| merge.from.next_height() == Some(self.scan_end()));
        if is_rebuilt || is_widened || reorged_above.is_some() || has_history_ended {
            self.mempool.examine_again();
        }
        if is_commit_refused {
            self.syncer.expect_change();
        }
        if needs_refresh {
            self.follow_store(now)?;
        }
        Ok(())
    }

    /// The height after the network's tip.
    fn scan_end(&self) -> u32 {
        self.target_height().saturating_add(1)
    }

    fn is_store_check_due(&self, now: Now) -> bool {
        // A watch added just before a block must be dated with the height before it.
        self.chain.tip().is_some_and(|tip| self.dater.is_next(tip))
            || self.syncer.expects_change()
            || now.uptime >= self.store_check_due
    }

    /// Picks up the watches, transactions and requests that others have stored.
    fn follow_store(&mut self, now: Now) -> Result<(), Error> {
        self.is_store_gone = !self.syncer.store().is_in_place();
        if !self.syncer.has_changed()? {
            return Ok(());
        }
        self.commit_progress(now)?;
        let (requests, changes) = self.syncer.refresh(|store| {
            self.dater.refresh(store)?;
            Requests::read(store)
        })?;
        self.apply(changes, now)?;
        let former = self.tickets.update(requests, now);
        if requests.reset.is_some() && requests.reset != former.reset {
            self.chain.clear()?;
            self.headers.start_over(&mut self.peers);
            let changes = self.syncer.note_tip_change(TipChange::Reset);
            self.apply(changes, now)?;
        }
        if requests.mempool.is_some() && requests.mempool != former.mempool {
            self.mempool.switch_on();
        }
        if requests.fees.is_some() && requests.fees != former.fees {
            self.fees.start();
        }
        if requests.newest != former.newest {
            self.peers.iter_mut().for_each(|peer| peer.headers.ask_afresh());
            self.connections.hurry(now);
            self.mempool.poller.request();
        }
        Ok(())
    }

    /// Asks for headers, and ties the ledger to those that can be believed.
    fn follow_headers(&mut self, now: Now) -> Result<(), Error> {
        let needed = self.syncer.headers_needed(&mut self.chain)?;
        self.headers.plan(&mut self.peers, &mut self.chain, needed, &self.connections, now)?;
        self.check_tip(now)?;
        let is_informed = self.is_informed();
        let tip = self.chain.tip().filter(|_| self.headers.has_ended());
        if let Some(datings) = self.dater.take_datings(is_informed.then_some(&self.peers), tip, now)
        {
            self.syncer.date_watches(&datings, now.unix)?;
        }
        if !is_informed {
            return Ok(());
        }
        let done = Requests { reset: self.tickets.requests.reset, ..Requests::default() };
        let changes = self.syncer.follow_chain(
            &mut self.chain,
            self.headers.has_ended(),
            now.unix,
            |store| Requests::close(store, done),
        )?;
        self.apply(changes, now)
    }

    /// Whether there are peers, and what they have said of the chain can be believed.
    fn is_informed(&self) -> bool {
        self.headers.is_credible() && !self.peers.is_empty()
    }

    /// Tells the wallet if our former tip has left the chain.
    pub(super) fn check_tip(&mut self, now: Now) -> Result<(), Error> {
        let Some(change) = self.headers.take_tip_change(&mut self.chain)? else { return Ok(()) };
        if change == TipChange::Forgotten {
            self.headers.start_over(&mut self.peers);
        }
        let changes = self.syncer.note_tip_change(change);
        self.apply(changes, now)
    }

    /// Takes in the answers so far and asks for more. Returns whether a commit is due.
    fn scan(&mut self, now: Now) -> Result<bool, Error> {
        let end = self.scan_end();
        if self.is_informed() {
            self.merge_scans(end, now)?;
        }
        let Self { syncer, chain, connections, headers, mempool, peers, scanner, .. } = self;
        scanner.choose_cursors(syncer.scans(), end, peers, chain);
        if headers.is_credible() {
            scanner.collect(peers);
        }
        scanner.plan(peers, chain, syncer.watch_set(), now)?;
        if !headers.is_credible() {
            return Ok(false);
        }
        headers.set_aside_if_unserved(scanner, peers, chain, now)?;

        let has_ended = headers.has_ended();
        let floor = peers.lowest_held(chain).filter(|_| connections.has_tried_enough(peers, now));
        if has_ended && syncer.is_on_chain() {
            let changes = syncer.go_live(mempool.is_on(), floor, chain, now.uptime, now.unix)?;
            let have_scans_changed = changes.needs_refresh;
            self.apply(changes, now)?;
            if have_scans_changed {
                return Ok(false);
            }
        }
        let is_tip_new = has_ended && self.syncer.is_behind(&self.chain);
        Ok(self.scanner.is_commit_due(has_ended, now) || is_tip_new && !self.scanner.is_busy())
    }

    fn merge_scans(&mut self, end: u32, now: Now) -> Result<(), Error> {
        let floor = self.peers.lowest_held(&self.chain);
        let merges = self.scanner.merges(self.syncer.scans(), end, floor);
        if merges.is_empty() {
            return Ok(());
        }
        let changes = self.syncer.merge(merges, now.unix)?;
        self.apply(changes, now)
    }

    fn commit_progress(&mut self, now: Now) -> Result<(), Error> {
        if self.syncer.is_on_chain() && self.scanner.has_progress() {
            self.commit(now)?;
        }
        Ok(())
    }

    fn commit(&mut self, now: Now) -> Result<(), Error> {
        let progress = self.scanner.take_progress();
        let matches: usize = progress.iter().map(|scan| scan.matches.len()).sum();
        tracing::trace!(matches, "committing");
        let changes = self.syncer.commit(progress, &mut self.chain, now.unix)?;
        if !changes.is_commit_refused {
            self.scanner.note_commit(now);
        }
        self.apply(changes, now)
    }

    /// Records the unconfirmed transactions that have arrived, peer by peer.
    fn record_relayed(&mut self, now: Now) -> Result<(), Error> {
        for id in self.peers.ids() {
            let Some(peer) = self.peers.get_mut(id) else { continue };
            let Some((outcome, changes)) = self.mempool.record(peer, &mut self.syncer, now)? else {
                continue;
            };
            self.apply(changes, now)?;
            if let Some(peer) = self.peers.get_mut(id) {
                self.mempool.note_recorded(peer, outcome, &self.syncer, now);
            }
        }
        Ok(())
    }

    /// Everything that concerns unconfirmed transactions.
    fn follow_network(&mut self, now: Now) -> Result<(), Error> {
        let is_at_tip = self.headers.has_ended() && self.syncer.is_at_tip(&self.chain);
        if is_at_tip {
            self.record_relayed(now)?;
        }
        let Self { chain, headers, mempool, peers, scanner, syncer, .. } = self;
        if is_at_tip {
            let unbroken_above = syncer.unbroken_above(peers.lowest_held(chain));
            mempool.poll(syncer, peers, |peer| scanner.uses_bloom(peer), unbroken_above, now)?;
        }
        let is_current = is_at_tip && !peers.is_empty();
        self.broadcast.advance(syncer, peers, is_current, now)?;
        if self.broadcast.is_holding() && !mempool.is_on() {
            mempool.switch_on();
        }
        scanner.follow_watch_set(syncer.watch_set_mut(), peers);
        if is_at_tip && mempool.is_on() {
            scanner.listen(peers);
            mempool.plan(peers, now);
            if is_current && self.broadcast.is_holding() && mempool.is_known(peers, now) {
                self.broadcast.release();
            }
        }
        if headers.has_ended() {
            self.fees.plan(peers, chain, now)?;
        }
        Ok(())
    }

    /// Decides whether we are synced, and whether that answers the open requests.
    fn take_stock(&mut self, now: Now) -> Result<(), Error> {
        let wait = self.wait_reason(now);
        if wait.is_none() && !self.is_synced && !self.syncer.store().has_synced_here()? {
            self.syncer.note_synced()?;
        }
        self.is_synced = wait.is_none();
        if wait.as_ref().is_none_or(Wait::is_work) {
            self.last_worked = now.uptime;
        }
        let is_fresh = !self.peers.iter().any(|peer| peer.headers.owes_fresh_answer());
        let Some(tip) = self.agreed_tip(now).ok().filter(|_| is_fresh) else { return Ok(()) };
        self.tickets.note_headers(tip.height, &self.peers);
        if !self.syncer.is_at_tip(&self.chain) || !self.mempool.poller.is_fresh() {
            return Ok(());
        }
        self.tickets.note_at_tip();
        let requests = self.tickets.requests;
        let is_mempool_done =
            || requests.mempool.is_none() || self.mempool.is_quiet(&self.peers, now);
        let is_open = self.tickets.served < requests.newest;
        if is_open && self.is_synced && is_mempool_done() && !self.fees.is_busy() {
            self.tickets.served = requests.newest;
            if requests.mempool.or(requests.fees).is_some() {
                Requests::close(self.syncer.store(), requests)?;
            }
        }
        Ok(())
    }

    fn drop_faulty_peers(&mut self, now: Now) {
        self.peers.iter_mut().for_each(|peer| peer.check_stall(now));
        while let Some((peer, fault)) = self.peers.take_faulty() {
            tracing::debug!(peer = %peer.address, "disconnected: {fault}");
            self.scanner.peer_left(&peer, fault.taints_answers());
            self.connections.left(&peer, fault, now);
            self.actions.push_back(Action::Disconnect(peer.id));
        }
    }

    fn send_requests(&mut self) {
        for peer in self.peers.iter_mut() {
            if let Some(messages) = peer.take_outbox() {
                self.actions.push_back(Action::Send { peer: peer.id, messages });
            }
        }
    }

    fn tick(&self) -> Duration {
        let is_starting = !self.headers.has_ended()
            && self.peers.iter().any(|peer| peer.witness == Witness::Trusted);
        if is_starting || self.scanner.is_busy() { BUSY_TICK } else { IDLE_TICK }
    }
}
