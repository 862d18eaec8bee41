//! The append-only log of what happened to our transactions.

use bitcoin::{BlockHash, Network, ScriptBuf, Txid};
use rusqlite::types::FromSqlError;
use serde::{Deserialize, Serialize};

use crate::query::address_of;
use crate::store::sql::Columns;
use crate::{Store, StoreError};

/// What happened to a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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
}

impl EventKind {
    /// The kind as it is written in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Seen => "seen",
            Self::Confirmed => "confirmed",
            Self::Settled => "settled",
            Self::Reorged => "reorged",
            Self::Replaced => "replaced",
            Self::Dropped => "dropped",
        }
    }
}

/// One real change to one transaction.
///
/// When a watch added later turns out to have a part in a known transaction, the event for its
/// present state is emitted again with that part alone in `net_sat` and `outputs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Grows with every event of a store.
    pub id: u64,
    /// What happened.
    #[serde(rename = "type")]
    pub kind: EventKind,
    /// The transaction.
    pub txid: Txid,
    /// What it pays us less what it spends of ours.
    pub net_sat: i64,
    /// The height of its block; for `Reorged`, of the block that it lost.
    pub height: Option<u32>,
    /// The hash of that block.
    pub block_hash: Option<BlockHash>,
    /// Its confirmations at the time.
    pub confirmations: u32,
    /// Whether it was mined before its watch was added.
    pub historical: bool,
    /// Its outputs that pay us.
    pub outputs: Vec<EventOutput>,
    /// For `Replaced`, the rival.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<Txid>,
    /// For `Replaced`, what the rival pays to the same addresses of ours; zero is a cancellation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub still_paid_sat: Option<u64>,
    /// Our transactions that this one displaced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<Txid>,
}

/// An output that pays us.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventOutput {
    /// Its index in the transaction.
    pub vout: u32,
    /// Its address, if its script has one.
    pub address: Option<String>,
    /// Its value.
    pub value_sat: u64,
    /// The label of its address or watch.
    pub label: Option<String>,
    /// Whether it is on a change branch.
    pub change: bool,
}

/// An [`Event`] as it is stored, in postcard's encoding. The order of these fields, and of the
/// variants of [`EventKind`], is part of the storage format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) kind: EventKind,
    pub(crate) txid: Txid,
    pub(crate) net_sat: i64,
    pub(crate) block: Option<(u32, BlockHash)>,
    pub(crate) confirmations: u32,
    pub(crate) historical: bool,
    pub(crate) outputs: Vec<EntryOutput>,
    /// The rival, and what it still pays.
    pub(crate) replaced_by: Option<(Txid, u64)>,
    pub(crate) replaces: Vec<Txid>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct EntryOutput {
    pub(crate) vout: u32,
    pub(crate) script: ScriptBuf,
    pub(crate) value_sat: u64,
    pub(crate) label: Option<String>,
    pub(crate) change: bool,
}

impl Entry {
    fn into_event(self, id: u64, network: Network) -> Event {
        let output = |EntryOutput { vout, script, value_sat, label, change }| EventOutput {
            vout,
            address: address_of(&script, network),
            value_sat,
            label,
            change,
        };
        let (height, block_hash) = self.block.unzip();
        let (replaced_by, still_paid_sat) = self.replaced_by.unzip();
        Event {
            id,
            kind: self.kind,
            txid: self.txid,
            net_sat: self.net_sat,
            height,
            block_hash,
            confirmations: self.confirmations,
            historical: self.historical,
            outputs: self.outputs.into_iter().map(output).collect(),
            replaced_by,
            still_paid_sat,
            replaces: self.replaces,
        }
    }
}

impl Store {
    /// Up to `limit` events with ids above `after`, oldest first.
    pub fn events(&self, after: u64, limit: u32) -> Result<Vec<Event>, StoreError> {
        let sql = "SELECT id, settles, body FROM events WHERE id > ? ORDER BY id LIMIT ?";
        let mut statement = self.db.prepare_cached(sql)?;
        let start = i64::try_from(after).unwrap_or(i64::MAX);
        let rows = statement.query_map((start, limit), |row| {
            let (last_id, settles): (u64, bool) = (row.unsigned(0)?, row.get(1)?);
            let entry: Entry =
                postcard::from_bytes(row.get_ref(2)?.as_blob()?).map_err(FromSqlError::other)?;
            let event = entry.into_event(last_id - u64::from(settles), self.network());
            let settled =
                settles.then(|| Event { id: last_id, kind: EventKind::Settled, ..event.clone() });
            Ok(std::iter::once(event).chain(settled))
        })?;
        let mut events = Vec::new();
        for row in rows {
            events.extend(row?.filter(|event| event.id > after));
            // A row may hold two events, so the rest need not even be decoded.
            if events.len() >= limit as usize {
                break;
            }
        }
        events.truncate(limit as usize);
        Ok(events)
    }

    /// The id of the newest event, or zero.
    pub fn last_event_id(&self) -> Result<u64, StoreError> {
        Ok(self
            .first("SELECT id FROM events ORDER BY id DESC LIMIT 1", [], |row| row.unsigned(0))?
            .unwrap_or(0))
    }
}
