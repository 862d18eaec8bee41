//! Recording unconfirmed transactions on somebody's word, within a quota.

use std::collections::BTreeSet;

use bitcoin::{Transaction, Txid};

use crate::ledger::conflicts;
use crate::ledger::unconfirmed::{self, Origin};
use crate::{Ledger, Presence, Result, TxStatus, WatchSet, db};

/// The slots that a source has left. An ordinary payment takes one.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// For transactions that are pending at one time.
    pub pending: u64,
    /// For all of today's, including those that came to nothing.
    pub today: u64,
}

impl Allowance {
    /// Whether so many slots are left. A rival makes its own room among the pending ones.
    pub fn covers(self, slots: u64, is_rival: bool) -> bool {
        slots <= self.today && (is_rival || slots <= self.pending)
    }
}

/// What became of relayed transactions.
#[derive(Debug, Default)]
pub struct RelayOutcome {
    /// Those that need not be fetched again until more is watched.
    pub examined: Vec<Txid>,
    /// The transactions that those which became pending spend from.
    pub parents: BTreeSet<Txid>,
    /// The slots of the last one that did not fit.
    pub refused_slots: Option<u64>,
}

/// What the peers have shown of a pending transaction.
#[derive(Clone, Debug)]
pub enum PendingUpdate {
    /// The network has taken this payment of ours.
    Accepted,
    /// It has taken this transaction of another wallet, which we passed on.
    PassedOn(Transaction),
    /// No peer has this payment of ours any more, which queues it again. One from a backup is
    /// dropped instead, since the user may have abandoned it later.
    Evicted,
    /// They were asked for it, with this result.
    Polled(Presence),
    /// It is gone, and so are its descendants. One that comes back is revived.
    Dropped,
}

impl PendingUpdate {
    pub(super) fn record(self, txid: Txid, ledger: &mut Ledger<'_>) -> Result<()> {
        match self {
            Self::Accepted => unconfirmed::mark_accepted(ledger, txid),
            Self::PassedOn(signed) => unconfirmed::record_passed_on(ledger, &signed),
            Self::Evicted if db::backup::take_restored_payment(ledger.store, txid)? => {
                conflicts::drop_transaction(ledger, txid)
            }
            Self::Evicted => db::payments::set_accepted(ledger.store, txid, false),
            Self::Polled(presence) => db::pending::set_presence(ledger.store, txid, &presence),
            Self::Dropped => conflicts::drop_transaction(ledger, txid),
        }
    }
}

pub(super) fn record(
    transactions: impl IntoIterator<Item = (Txid, Transaction)>,
    source: &str,
    mut allowance: Allowance,
    ledger: &mut Ledger<'_>,
    watch_set: &mut WatchSet,
) -> Result<RelayOutcome> {
    let (store, mut outcome) = (ledger.store, RelayOutcome::default());
    if watch_set.is_outdated(store)? {
        return Ok(outcome);
    }
    for (txid, transaction) in transactions {
        let spent: Vec<_> =
            transaction.input.iter().map(|input| input.previous_output.txid).collect();
        let Some(relayed) = watch_set.examine(transaction) else { continue };
        let slots = relayed.slots();
        if !allowance.covers(slots, false) && store.status(txid)? != Some(TxStatus::Pending) {
            let is_rival = unconfirmed::is_rival(store, &relayed)?;
            if !allowance.covers(slots, is_rival) {
                outcome.refused_slots = Some(slots);
                if is_rival {
                    unconfirmed::record_from_peer(ledger, relayed, Origin::PeerWithoutRoom)?;
                }
                continue;
            }
        }
        watch_set.watch_related(&relayed)?;
        if unconfirmed::record_from_peer(ledger, relayed, Origin::Peer(source))? {
            allowance.pending = allowance.pending.saturating_sub(slots);
            allowance.today = allowance.today.saturating_sub(slots);
            outcome.parents.extend(spent);
        }
        outcome.examined.push(txid);
    }
    watch_set.save_growth(store)?;
    Ok(outcome)
}
