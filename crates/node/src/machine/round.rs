//! One round of decisions, in the order in which they depend on each other.

use std::time::Duration;

use bloomlight_wallet::Refresh;

use super::headers::Loss;
use super::peer::{Peer, Witness};
use super::wait::Wait;
use super::{Action, Machine, Now};
use crate::Error;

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

        self.scanner.follow_watch_set(&mut self.books.watch_set, &mut self.peers);
        let is_commit_due = self.books.is_anchored() && self.scan(now)?;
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

    fn is_store_check_due(&self, now: Now) -> bool {
        // A watch added just before a block must be dated with the height before it.
        self.chain.tip().is_some_and(|tip| self.books.dater.is_next(tip))
            || self.books.expects_change()
            || now.uptime >= self.store_check_due
    }

    /// Picks up the watches, transactions and requests that others have stored.
    fn follow_store(&mut self, now: Now) -> Result<(), Error> {
        self.is_store_gone = !self.books.store.is_in_place();
        if !self.books.has_changed()? {
            return Ok(());
        }
        self.commit_progress(now)?;
        let newest_watch = self.books.dater.newest();
        let (refresh, requests) = self.books.refresh()?;
        if refresh == Refresh::Rebuilt {
            self.scanner.start_over(&mut self.peers);
        }
        if refresh == Refresh::Rebuilt || newest_watch != self.books.dater.newest() {
            self.mempool.examine_again();
        }
        let former = self.tickets.update(requests, now);
        if requests.reset.is_some() && requests.reset != former.reset {
            self.chain.clear()?;
            self.headers.start_over(&mut self.peers);
            self.books.reset(requests.reset);
            self.scanner.forget_progress();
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
        let needed = self.books.headers_needed(&mut self.chain)?;
        self.headers.plan(&mut self.peers, &mut self.chain, needed, &self.connections, now)?;
        self.follow_chain()?;
        let is_informed = self.is_informed();
        let tip = self.chain.tip().filter(|_| self.headers.has_ended());
        if let Some(datings) =
            self.books.dater.take_datings(is_informed.then_some(&self.peers), tip, now)
        {
            self.books.write(now, |ledger| {
                datings.into_iter().try_for_each(|(last, dating)| ledger.date_watches(last, dating))
            })?;
            self.books.reload_scans()?;
        }
        if is_informed && self.books.settle_on(&mut self.chain, self.headers.has_ended(), now)? {
            self.scanner.forget_progress();
            self.mempool.examine_again();
            self.follow_store(now)?;
        }
        Ok(())
    }

    /// Whether there are peers, and what they have said of the chain can be believed.
    fn is_informed(&self) -> bool {
        self.headers.is_credible() && !self.peers.is_empty()
    }

    /// Lets go of what rested on a tip that has left the chain.
    pub(super) fn follow_chain(&mut self) -> Result<(), Error> {
        if let Some(loss) = self.headers.take_loss(&mut self.chain)? {
            if loss == Loss::Forgotten {
                self.headers.start_over(&mut self.peers);
            }
            self.books.lose_anchor(loss);
            self.scanner.forget_progress();
        }
        Ok(())
    }

    /// Takes in the answers so far and asks for more. Returns whether a commit is due.
    fn scan(&mut self, now: Now) -> Result<bool, Error> {
        let end = self.target_height().saturating_add(1);
        if self.is_informed() {
            self.merge_scans(end, now)?;
        }
        let Self { books, chain, connections, headers, mempool, peers, scanner, .. } = self;
        scanner.choose_cursors(books.scans(), end, peers, chain);
        if headers.is_credible() {
            scanner.collect(peers);
        }
        scanner.plan(peers, chain, &books.watch_set, now)?;
        if !headers.is_credible() {
            return Ok(false);
        }
        headers.set_aside_if_unserved(scanner, peers, chain, now)?;

        let has_ended = headers.has_ended();
        let floor = peers.lowest_held(chain).filter(|_| connections.has_tried_enough(peers, now));
        if has_ended && books.is_anchored() && books.go_live(mempool.is_on(), floor, chain, now)? {
            self.follow_store(now)?;
            return Ok(false);
        }
        let is_tip_new = has_ended && books.is_behind(chain);
        Ok(scanner.is_commit_due(has_ended, now) || is_tip_new && !scanner.is_busy())
    }

    fn merge_scans(&mut self, end: u32, now: Now) -> Result<(), Error> {
        let floor = self.peers.lowest_held(&self.chain);
        let merges = self.scanner.merges(self.books.scans(), end, floor);
        if !merges.is_empty() && self.books.merge(&merges, now)? {
            self.scanner.note_merges(&merges);
            // The mempool may spend coins that a history has brought to light.
            if merges.iter().any(|merge| merge.from.next_height() == Some(end)) {
                self.mempool.examine_again();
            }
        }
        Ok(())
    }

    fn commit_progress(&mut self, now: Now) -> Result<(), Error> {
        if self.books.is_anchored() && self.scanner.has_progress() {
            self.commit(now)?;
        }
        Ok(())
    }

    fn commit(&mut self, now: Now) -> Result<(), Error> {
        let progress = self.scanner.take_progress();
        let matches: usize = progress.iter().map(|scan| scan.matches.len()).sum();
        tracing::trace!(matches, "committing");
        if self.books.commit(progress, &mut self.chain, now)? {
            self.scanner.note_commit(now);
        } else {
            self.scanner.forget_progress();
            self.handle_store_change();
        }
        Ok(())
    }

    /// Everything that concerns unconfirmed transactions.
    fn follow_network(&mut self, now: Now) -> Result<(), Error> {
        let Self { books, chain, headers, mempool, peers, scanner, .. } = self;
        let is_at_tip = headers.has_ended() && books.is_at_tip(chain);
        if is_at_tip {
            mempool.record(books, peers, now)?;
            let unbroken_above = books.unbroken_above(peers.lowest_held(chain));
            mempool.poll(books, peers, |peer| scanner.uses_bloom(peer), unbroken_above, now)?;
        }
        self.broadcast.advance(books, peers, now)?;
        scanner.follow_watch_set(&mut books.watch_set, peers);
        if is_at_tip && mempool.is_on() {
            scanner.listen(peers);
            mempool.plan(peers, now);
        }
        if headers.has_ended() {
            self.fees.plan(peers, chain, now)?;
        }
        Ok(())
    }

    /// Decides whether we are synced, and whether that answers the open requests.
    fn take_stock(&mut self, now: Now) -> Result<(), Error> {
        let wait = self.wait_reason(now);
        if wait.is_none() && !self.is_synced && !self.books.store.has_synced_here()? {
            self.books.note_synced(now)?;
        }
        self.is_synced = wait.is_none();
        if wait.as_ref().is_none_or(Wait::is_work) {
            self.last_worked = now.uptime;
        }
        let is_fresh = !self.peers.iter().any(|peer| peer.headers.owes_fresh_answer());
        let Some(tip) = self.agreed_tip(now).ok().filter(|_| is_fresh) else { return Ok(()) };
        self.tickets.note_headers(tip.height, &self.peers);
        if !self.books.is_at_tip(&self.chain) || !self.mempool.poller.is_fresh() {
            return Ok(());
        }
        self.tickets.note_at_tip();
        let requests = self.tickets.requests;
        let is_mempool_done =
            || requests.mempool.is_none() || self.mempool.is_quiet(&self.peers, now);
        let is_open = self.tickets.served < requests.newest;
        if is_open && self.is_synced && is_mempool_done() && !self.fees.is_busy() {
            self.tickets.served = requests.newest;
            self.books.close_requests(requests, now)?;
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
