//! Which coins a new payment may spend, and why it may not spend each other one.

use bitcoin::{OutPoint, Txid};
use serde::Serialize;
use utoipa::ToSchema;

use super::package::has_room_for_child;
use super::{OpenPayment, OpenPayments, Stage, Unlock};
use crate::ledger::confirmations;

/// As in Bitcoin Core's wallet, which waits one block longer than consensus requires.
pub(crate) const COINBASE_CONFIRMATIONS: u32 = 101;

/// Why a coin cannot be spent now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, thiserror::Error)]
#[serde(rename_all = "snake_case", tag = "reason", content = "by")]
pub enum Hindrance {
    /// A pending payment that was made here spends it.
    #[error("spent by our payment {0}")]
    #[schema(value_type = String)]
    Spent(Txid),
    /// A peer says that a transaction which was made elsewhere spends it.
    #[error("spent by pending transaction {0}")]
    #[schema(value_type = String)]
    SpentElsewhere(Txid),
    /// A PSBT that is out for signing, or a replacement that is queued, spends it.
    #[error("reserved by {0}")]
    #[schema(value_type = String)]
    Reserved(Txid),
    /// The user has set it aside.
    #[error("frozen")]
    Frozen,
    /// It is a young coinbase output.
    #[error("immature")]
    Immature,
    /// Its signers must wait for a timelock.
    #[error("timelocked {0}")]
    Timelocked(Unlock),
    /// It rests on a pending transaction that was made elsewhere.
    #[error("unconfirmed")]
    Unconfirmed,
    /// It is the change of a payment that another version could still undo.
    #[error("change of a replaced or replacing payment, which must confirm first")]
    Contested,
    /// Nodes would relay no further child of its transaction.
    #[error("at the end of too long a chain of unconfirmed payments")]
    LongChain,
    /// Its watch is an address, which names no keys.
    #[error("watched as an address only")]
    NoDescriptor,
    /// At the fee rate in question, its input would cost more than it brings.
    #[error("worth less than the fee to spend it")]
    Dust,
}

/// What decides whether an output without a confirmed spender can be spent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CoinFacts {
    pub(crate) outpoint: OutPoint,
    /// None while its transaction is pending.
    pub(crate) height: Option<u32>,
    pub(crate) is_coinbase: bool,
    pub(crate) has_descriptor: bool,
    pub(crate) is_frozen: bool,
    /// When its signers can spend it, if not yet.
    pub(crate) unlock: Option<Unlock>,
}

impl CoinFacts {
    pub(crate) fn is_immature(&self, tip_height: u32) -> bool {
        let depth = self.height.map_or(0, |height| confirmations(height, tip_height));
        self.is_coinbase && depth < COINBASE_CONFIRMATIONS
    }
}

/// Why a new payment may not spend `coin`, if it may not.
pub(crate) fn hindrance(
    coin: &CoinFacts,
    open: &OpenPayments,
    tip_height: u32,
) -> Option<Hindrance> {
    let holders = open.holders([coin.outpoint]);
    if let Some(spender) = holders.iter().find(|holder| holder.stage == Stage::Pending) {
        let spent = if spender.is_local { Hindrance::Spent } else { Hindrance::SpentElsewhere };
        Some(spent(spender.txid))
    } else if let Some(holder) = holders.first() {
        Some(Hindrance::Reserved(holder.txid))
    } else if coin.is_frozen {
        Some(Hindrance::Frozen)
    } else if coin.is_immature(tip_height) {
        Some(Hindrance::Immature)
    } else if !coin.has_descriptor {
        Some(Hindrance::NoDescriptor)
    } else if let Some(unlock) = coin.unlock {
        Some(Hindrance::Timelocked(unlock))
    } else if coin.height.is_none() {
        hindrance_of_pending(coin.outpoint, open)
    } else {
        None
    }
}

/// As in Core, a pending output counts only if we alone could undo it, and have not tried to.
fn hindrance_of_pending(coin: OutPoint, open: &OpenPayments) -> Option<Hindrance> {
    let ancestors = open.ancestors([coin], Stage::Pending);
    let has_rival = |payment: &&OpenPayment| {
        let mut spenders = payment.inputs().flat_map(|input| open.spenders(input));
        spenders.any(|spender| spender.txid != payment.txid && !spender.is_abandoned_psbt())
    };
    if ancestors.is_empty() || !ancestors.iter().all(|it| it.is_local && it.is_self_funded) {
        Some(Hindrance::Unconfirmed)
    } else if ancestors.iter().any(has_rival) {
        Some(Hindrance::Contested)
    } else {
        (!has_room_for_child(open, &ancestors, 0)).then_some(Hindrance::LongChain)
    }
}
