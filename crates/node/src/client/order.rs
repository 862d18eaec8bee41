//! Waiting until an address has been paid.
//!
//! Last month's payment must not settle today's order. So each payment is judged once, by its
//! height when it is first met, and a reorg cannot turn an old one into a new one. While history is
//! being scanned, a pending payment is not judged yet: a peer may be relaying an old one again.

use std::collections::hash_map::{Entry, HashMap};

use bitcoin::{Address, Amount, Txid};
use bloomlight_wallet::input::{Birthday, Target};
use bloomlight_wallet::{Receipt, Revision, Store};
use serde::Serialize;

use crate::{Error, Request, Status, Ticket, unix_time};

/// What to wait for.
#[derive(Clone, Debug)]
pub struct Order {
    /// The address, which is watched from now on if it is not yet.
    pub address: Address,
    /// The total that its parts must reach. Zero stands for any payment.
    pub amount: Amount,
    /// The confirmations that each part needs. Zero takes a peer's word.
    pub confirmations: u32,
    /// Also counts what was confirmed from this height or block timestamp on, with no margin.
    pub since: Option<Birthday>,
}

/// The payment of an [`Order`].
#[derive(Clone, Debug, Serialize)]
pub struct Paid {
    /// The address.
    pub address: Address,
    /// The part that came last.
    pub txid: Txid,
    /// The sum of the parts.
    #[serde(rename = "value_sat", with = "bitcoin::amount::serde::as_sat")]
    pub value: Amount,
    /// The height of the last part, unless it is pending.
    pub height: Option<u32>,
    /// Its confirmations.
    pub confirmations: u32,
    /// Every part, oldest first.
    pub parts: Vec<Receipt>,
}

/// Where an order stands.
#[derive(Debug)]
pub struct News {
    /// The network's height when the wait began.
    pub start_height: u32,
    /// What counts so far, at any depth.
    pub received: Amount,
    /// The payments that this look has found to be too old.
    pub left_out: Vec<Receipt>,
    /// The payment, once it is complete.
    pub paid: Option<Paid>,
}

/// Follows one order through whichever node runs on a store. It depends on no other watch.
#[derive(Debug)]
pub(super) struct Waiter {
    order: Order,
    ticket: Ticket,
    /// A peer that lags must not make the blocks that we already had new.
    known_height: u32,
    start_height: Option<u32>,
    /// The verdict on each payment met so far.
    counts: HashMap<Txid, bool>,
    /// The state of the store at the last look that found the order unpaid, and what it had received.
    unpaid_at: Option<(Revision, Amount)>,
}

impl Waiter {
    /// Makes sure that the address is watched, and asks the node for the network's height.
    pub(super) fn start(store: &Store, order: Order) -> Result<Self, Error> {
        let target = Target::parse(&order.address.to_string(), store.network())?;
        let since = order.since.map(Birthday::with_margin);
        if since.is_none() && !store.is_watched(&order.address.script_pubkey())? {
            tracing::info!("watching the address from now on; its earlier history is not scanned");
        }
        store.watch_for_payment(&target, since, unix_time())?;
        let known_height = store.tip_height()?;
        let ticket = Request::Mempool.submit(store)?;
        Ok(Self {
            order,
            ticket,
            known_height,
            start_height: None,
            counts: HashMap::new(),
            unpaid_at: None,
        })
    }

    /// Where the order stands, once the node of `status` has heard from its peers.
    pub(super) fn look(&mut self, store: &Store, status: &Status) -> Result<Option<News>, Error> {
        let Some(start_height) = self.note_status(status) else { return Ok(None) };
        let revision = store.revision()?;
        // An address can have a long history, and most looks find nothing new.
        if let Some((_, received)) = self.unpaid_at.filter(|(then, _)| *then == revision) {
            return Ok(Some(News { start_height, received, left_out: Vec::new(), paid: None }));
        }
        let is_history_known = store.scanned_height()? >= Some(start_height);
        let receipts = store.receipts(&self.order.address.script_pubkey())?;
        let news = self.judge(receipts, start_height, is_history_known);
        self.unpaid_at = news.paid.is_none().then_some((revision, news.received));
        Ok(Some(news))
    }

    /// The height at which the wait began, once the ledger is fit to be judged.
    fn note_status(&mut self, status: &Status) -> Option<u32> {
        let report = status.request_start.filter(|report| report.ticket >= self.ticket);
        let reported = report.map(|report| report.height.max(self.known_height));
        self.start_height = self.start_height.or(reported);
        self.start_height.filter(|_| status.at_tip >= self.ticket)
    }

    fn judge(
        &mut self,
        mut parts: Vec<Receipt>,
        start_height: u32,
        is_history_known: bool,
    ) -> News {
        let mut left_out = Vec::new();
        parts.retain(|part| {
            let judge = || {
                let is_recent = self.order.is_recent(part, start_height);
                left_out.extend((!is_recent).then(|| part.clone()));
                is_recent
            };
            let may_be_old = part.height.is_none() && !is_history_known;
            match self.counts.entry(part.txid) {
                _ if part.is_missing => false,
                Entry::Vacant(_) if may_be_old => true,
                // A rescan has begun since it was judged.
                Entry::Occupied(counts) if may_be_old && *counts.get() => counts.remove(),
                verdict => *verdict.or_insert_with(judge),
            }
        });
        let received = Receipt::total(&parts);
        parts.retain(|part| part.confirmations >= self.order.confirmations);
        let value = Receipt::total(&parts);
        let last = parts.last().cloned().filter(|_| value >= self.order.amount);
        let paid = last.map(|Receipt { txid, height, confirmations, .. }| Paid {
            address: self.order.address.clone(),
            txid,
            value,
            height,
            confirmations,
            parts,
        });
        News { start_height, received, left_out, paid }
    }
}

impl Order {
    fn is_recent(&self, receipt: &Receipt, start_height: u32) -> bool {
        let (Some(height), Some(time)) = (receipt.height, receipt.block_time) else { return true };
        match self.since {
            Some(Birthday::Height(since)) => height >= since,
            // A block that came while we waited may bear an earlier time.
            Some(Birthday::Time(since)) => time >= since || height > start_height,
            None => height > start_height,
        }
    }
}

#[cfg(test)]
mod tests {
    use bitcoin::hashes::Hash as _;
    use bitcoin::{Network, Script};
    use bloomlight_chain::Params;

    use super::*;
    use crate::TipReport;

    fn waiter(since: Option<Birthday>) -> Waiter {
        let address = Address::p2wsh(Script::new(), Network::Regtest);
        let order = Order { address, amount: Amount::ZERO, confirmations: 1, since };
        let (ticket, counts) = (ticket(1), HashMap::new());
        Waiter { order, ticket, known_height: 100, start_height: None, counts, unpaid_at: None }
    }

    fn ticket(number: u64) -> Ticket {
        serde_json::from_value(number.into()).unwrap()
    }

    /// A status in which request `number` found the peers at `height`.
    fn status(number: u64, height: u32, at_tip: u64) -> Status {
        let request_start = Some(TipReport { ticket: ticket(number), height });
        let genesis = Params::new(Network::Regtest).genesis();
        Status { request_start, at_tip: ticket(at_tip), ..Status::at(Network::Regtest, genesis) }
    }

    #[test]
    fn neither_a_lagging_peer_nor_a_later_request_moves_the_start() {
        assert_eq!(waiter(None).note_status(&status(1, 90, 1)), Some(100));
        let mut waiter = waiter(None);
        assert_eq!(waiter.note_status(&status(1, 105, 0)), None);
        assert_eq!(waiter.note_status(&status(2, 106, 2)), Some(105));
    }

    #[test]
    fn the_receipts_are_read_again_only_once_the_store_has_changed() {
        let (store, mut waiter) = (Store::in_memory(Network::Regtest, 0).unwrap(), waiter(None));
        let received = |it: &mut Waiter| {
            it.look(&store, &status(1, 100, 1)).unwrap().unwrap().received.to_sat()
        };
        assert_eq!(received(&mut waiter), 0);
        waiter.unpaid_at.as_mut().unwrap().1 = Amount::from_sat(7);
        assert_eq!(received(&mut waiter), 7);
        store.rescan(None).unwrap();
        assert_eq!(received(&mut waiter), 0);
    }

    fn receipt(value_sat: u8, height: Option<u32>) -> Receipt {
        Receipt {
            txid: Txid::from_byte_array([value_sat; 32]),
            value: Amount::from_sat(value_sat.into()),
            height,
            confirmations: height.is_some().into(),
            block_time: height.map(|_| 5000),
            is_missing: false,
        }
    }

    /// What is paid, for a wait that began at height 100.
    fn paid(waiter: &mut Waiter, receipts: &[Receipt]) -> u64 {
        waiter.judge(receipts.to_vec(), 100, true).paid.map_or(0, |paid| paid.value.to_sat())
    }

    #[test]
    fn earlier_payments_count_only_with_since() {
        let receipts = [receipt(1, Some(99)), receipt(2, Some(100)), receipt(4, Some(101))];
        assert_eq!(paid(&mut waiter(None), &receipts), 4);
        assert_eq!(paid(&mut waiter(Some(Birthday::Height(100))), &receipts), 6);
    }

    #[test]
    fn a_reorg_makes_no_old_payment_new_and_no_new_one_old() {
        let mut waiter = waiter(None);
        assert_eq!(paid(&mut waiter, &[receipt(1, Some(100)), receipt(2, None)]), 0);
        assert_eq!(paid(&mut waiter, &[receipt(2, Some(100)), receipt(1, Some(101))]), 2);
    }

    #[test]
    fn a_pending_payment_that_a_rescan_finds_in_an_old_block_stops_counting() {
        let mut waiter = waiter(None);
        for is_history_known in [true, false] {
            let news = waiter.judge(vec![receipt(1, None)], 100, is_history_known);
            assert_eq!(news.received, Amount::ONE_SAT);
        }
        assert_eq!(paid(&mut waiter, &[receipt(1, Some(50))]), 0);
    }

    #[test]
    fn a_time_counts_without_the_margins_of_a_birthday() {
        // The block is stamped 01:23:20.
        for (since, sat) in [
            ("1970-01-01", 1),
            ("1970-01-01 01:23:20", 1),
            ("1970-01-01 01:23:21", 0),
            ("1970-01-01T02:23:20Z", 0),
            ("1970-01-01T02:23:20+01:00", 1),
        ] {
            let mut waiter = waiter(Some(Birthday::parse_exact(since).unwrap()));
            assert_eq!(paid(&mut waiter, &[receipt(1, Some(99))]), sat, "{since}");
        }
    }
}
