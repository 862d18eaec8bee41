//! What happened to our transactions and invoices.

use bitcoin::address::NetworkUnchecked;
use bitcoin::{Address, Amount, BlockHash, Network, Script, Txid};
use serde::{Deserialize, Deserializer, Serialize};
use strum::IntoStaticStr;
use utoipa::ToSchema;

use crate::{Invoice, WatchId};

/// What happened to a transaction, or that an invoice changed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EventKind {
    /// It is unconfirmed: a peer relayed it, or it was made here.
    Seen,
    /// It was proved into a block.
    Confirmed,
    /// It reached the configured number of confirmations.
    Settled,
    /// Its block left the best chain.
    Reorged,
    /// A rival spends one of its inputs, or one of an ancestor's.
    Replaced,
    /// The network has forgotten it.
    Dropped,
    /// An invoice was made, or changed.
    Invoice,
}

impl EventKind {
    /// The kind as it is written in JSON.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// One real change to one transaction or invoice.
///
/// When history turns out to have a further part in a known transaction, the event for its present
/// state is emitted again as a `correction`, with that part alone in the amounts and `outputs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Grows with every event of a store, by any amount.
    pub id: u64,
    /// What happened.
    #[serde(rename = "type")]
    pub kind: EventKind,
    /// When it was recorded, in Unix seconds. Release 0.1.0 did not note that.
    pub time: Option<u64>,
    /// For `Invoice`, the invoice as it then stood. The fields below are then zero or empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invoice: Option<Box<Invoice>>,
    /// The transaction.
    #[schema(value_type = String)]
    pub txid: Txid,
    /// What it pays us less what it spends of ours, in satoshis.
    pub net_sat: i64,
    /// What comes back from coins of ours that no scan has found. It is no gain, so it is left out
    /// of `net_sat`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub returned_sat: i64,
    /// The height of its block; for `Reorged`, of the block that it lost.
    pub height: Option<u32>,
    /// The hash of that block.
    #[schema(value_type = Option<String>)]
    pub block_hash: Option<BlockHash>,
    /// Its confirmations at the time.
    pub confirmations: u32,
    /// Whether it was mined before its watch was added.
    pub historical: bool,
    /// Whether the history before it was known, for the watches that it touches. If not, a
    /// correction may follow.
    pub complete: bool,
    /// Whether it adds to an earlier event about the same state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub correction: bool,
    /// Whether it was made here, and no peer had shown it yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued: bool,
    /// Its outputs that pay us.
    pub outputs: Vec<EventOutput>,
    /// For `Replaced`, the rival.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub replaced_by: Option<Txid>,
    /// For `Replaced`, what the rival pays to the same addresses of ours; zero is a cancellation.
    #[serde(default, rename = "still_paid_sat", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub still_paid: Option<Amount>,
    /// Our transactions that this one displaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub replaces: Vec<Txid>,
}

fn is_zero(sat: &i64) -> bool {
    *sat == 0
}

/// An output that pays us.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct EventOutput {
    /// Its index in the transaction.
    pub vout: u32,
    /// Its address, if its script has one.
    #[serde(deserialize_with = "optional_address")]
    #[schema(value_type = Option<String>)]
    pub address: Option<Address>,
    /// Its value.
    #[serde(rename = "value_sat")]
    #[schema(value_type = u64)]
    pub value: Amount,
    /// The watch that it pays; the oldest, if several hold its script.
    #[schema(value_type = Option<u64>)]
    pub watch: Option<WatchId>,
    /// The label of its address or watch.
    pub label: Option<String>,
    /// Whether it is on a change branch, or only returns what the transaction spends from its address.
    pub change: bool,
}

pub(crate) fn address_of(script: &Script, network: Network) -> Option<Address> {
    Address::from_script(script, network).ok()
}

/// The store that wrote the event has checked the network.
pub(crate) fn stored_address<'de, D: Deserializer<'de>>(json: D) -> Result<Address, D::Error> {
    Address::<NetworkUnchecked>::deserialize(json).map(Address::assume_checked)
}

fn optional_address<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Address>, D::Error> {
    Ok(Option::deserialize(json)?.map(Address::<NetworkUnchecked>::assume_checked))
}
