//! Which payments count towards what `wait` waits for.
//!
//! Last month's payment must not settle today's order. So each payment is judged once, when it is
//! first met, and a reorg cannot turn an old one into a new one.

use std::collections::HashMap;

use bloomlight_node::bitcoin::Txid;
use bloomlight_node::wallet::Receipt;
use bloomlight_node::wallet::input::Birthday;

use crate::output::{self, Btc};

/// How far a block's timestamp may be ahead of the clock (Core's `MAX_FUTURE_BLOCK_TIME`).
const MAX_FUTURE_BLOCK_TIME: u64 = 2 * 60 * 60;
/// The seconds after which a first catch-up may hold blocks that were mined since the start.
const LATE_CATCH_UP: u64 = 10;

/// Where and when the first catch-up ended.
#[derive(Clone, Copy)]
pub(super) struct CaughtUp {
    pub(super) height: u32,
    pub(super) at: u64,
}

pub(super) struct Order {
    pub(super) wanted_sat: u64,
    /// What counts so far, at any depth.
    pub(super) received_sat: u64,
    depth: u32,
    since: Option<Birthday>,
    started_at: u64,
    /// The verdict on each payment met so far.
    counts: HashMap<Txid, bool>,
}

impl Order {
    pub(super) fn new(wanted_sat: u64, depth: u32, since: Option<Birthday>, now: u64) -> Self {
        Self { wanted_sat, received_sat: 0, depth, since, started_at: now, counts: HashMap::new() }
    }

    /// When a payment must have been mined to count, in words.
    pub(super) fn period(&self, start_height: u32) -> String {
        match self.since {
            Some(Birthday::Height(height)) => format!("since block {height}"),
            Some(Birthday::Time(time)) => format!("since {}", output::timestamp(time.into())),
            None => format!("after block {start_height}"),
        }
    }

    /// The `receipts` that count and have enough confirmations.
    pub(super) fn deep_parts(
        &mut self,
        mut receipts: Vec<Receipt>,
        start: CaughtUp,
    ) -> Vec<Receipt> {
        let mut left_out = Vec::new();
        for receipt in &receipts {
            if !self.counts.contains_key(&receipt.txid) {
                let counts = self.is_recent(receipt, start);
                self.counts.insert(receipt.txid, counts);
                left_out.extend((!counts).then(|| receipt.clone()));
            }
        }
        if let Some(height) = left_out.first().and_then(|oldest| oldest.height) {
            tracing::warn!(
                "leaving out {} BTC that was confirmed earlier; --since {height} would count it",
                Btc(total(&left_out))
            );
        }
        receipts.retain(|receipt| self.counts[&receipt.txid]);
        let received = total(&receipts);
        if std::mem::replace(&mut self.received_sat, received) != received {
            tracing::info!("{} BTC has arrived so far", Btc(received));
        }
        receipts.retain(|receipt| receipt.confirmations >= self.depth);
        receipts
    }

    fn is_recent(&self, receipt: &Receipt, start: CaughtUp) -> bool {
        let (Some(height), Some(time)) = (receipt.height, receipt.block_time) else { return true };
        match self.since {
            Some(Birthday::Height(since)) => height >= since,
            Some(Birthday::Time(since)) => {
                // A block that came while we waited may bear an earlier time.
                time >= since || (height > start.height && u64::from(since) <= self.started_at)
            }
            None => {
                // The start height is learnt late if the peers were out of reach at first.
                let is_late = start.at > self.started_at + LATE_CATCH_UP;
                let margin = if is_late { 0 } else { MAX_FUTURE_BLOCK_TIME };
                height > start.height || u64::from(time) > self.started_at + margin
            }
        }
    }
}

/// Saturates, since a peer can invent any unconfirmed amount.
pub(super) fn total(receipts: &[Receipt]) -> u64 {
    receipts.iter().map(|receipt| receipt.value_sat).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use bloomlight_node::bitcoin::hashes::Hash as _;

    use super::*;

    const START: CaughtUp = CaughtUp { height: 100, at: 5001 };

    fn order(since: Option<Birthday>) -> Order {
        Order::new(1, 1, since, 5000)
    }

    fn receipt(value_sat: u8, height: Option<u32>) -> Receipt {
        Receipt {
            txid: Txid::from_byte_array([value_sat; 32]),
            value_sat: value_sat.into(),
            height,
            confirmations: height.is_some().into(),
            block_time: height.map(|_| 5000),
        }
    }

    fn paid(order: &mut Order, receipts: &[Receipt]) -> u64 {
        total(&order.deep_parts(receipts.to_vec(), START))
    }

    #[test]
    fn earlier_payments_count_only_with_since() {
        let receipts = [receipt(1, Some(99)), receipt(2, Some(100)), receipt(4, Some(101))];
        assert_eq!(paid(&mut order(None), &receipts), 4);
        assert_eq!(paid(&mut order(Some(Birthday::Height(100))), &receipts), 6);
    }

    #[test]
    fn the_period_named_is_the_one_that_counts() {
        assert_eq!(order(None).period(100), "after block 100");
        assert_eq!(order(Some(Birthday::Height(0))).period(100), "since block 0");
        assert_eq!(order(Some(Birthday::Time(60))).period(100), "since 1970-01-01T00:01:00Z");
    }

    #[test]
    fn a_reorg_makes_no_old_payment_new_and_no_new_one_old() {
        let mut order = order(None);
        assert_eq!(paid(&mut order, &[receipt(1, Some(100)), receipt(2, None)]), 0);
        assert_eq!(paid(&mut order, &[receipt(2, Some(100)), receipt(1, Some(101))]), 2);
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
            let mut order = order(Some(Birthday::parse_exact(since).unwrap()));
            assert_eq!(paid(&mut order, &[receipt(1, Some(99))]), sat, "{since}");
        }
    }

    #[test]
    fn a_block_stamped_after_the_start_counts_if_the_first_catch_up_was_late() {
        let receipts =
            [receipt(1, Some(99)), Receipt { block_time: Some(5005), ..receipt(2, Some(100)) }];
        assert_eq!(paid(&mut order(None), &receipts), 0);
        let late = CaughtUp { at: 5011, ..START };
        assert_eq!(total(&order(None).deep_parts(receipts.to_vec(), late)), 2);
    }
}
