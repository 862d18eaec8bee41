//! Turning changes to the ledger into events.

use bitcoin::{Amount, Network};

use super::share::Share;
use super::{Ledger, OwnedOutput, Record, confirmations};
use crate::db::scripts::OldestWatch;
use crate::events::address_of;
use crate::proof::Inclusion;
use crate::{Event, EventKind, EventOutput, Result, Store, db};

/// How far a public network's block timestamps may lag behind the clock.
const TIMESTAMP_SLACK: i64 = 2 * 60 * 60;

/// A net amount as events give it, and the part of it that is left out.
///
/// If the transaction spends a coin of ours that no scan has found, that coin's value is missing from
/// `net_sat`. What looks like a gain is then probably change, and must not be reported as a payment.
fn reported(net_sat: i64, spends_unknown: bool) -> (i64, i64) {
    let returned_sat = if spends_unknown { net_sat.max(0) } else { 0 };
    (net_sat - returned_sat, returned_sat)
}

/// Drafts an event about `record` as it is stored, whose part of ours is `share`.
pub(super) fn event_about(
    ledger: &Ledger<'_>,
    kind: EventKind,
    record: &Record,
    share: &Share,
) -> Result<Event> {
    let (event, owners) = draft(ledger, kind, record, share, &share.outputs)?;
    let mut owners = owners.iter();
    let historical = record.inclusion.is_some()
        && !record.was_seen
        && owners.all(|owner| predates(ledger.store, record.inclusion, owner));
    Ok(Event { historical, ..event })
}

/// Drafts an event for the part of `share` that `record` does not reflect yet, if there is one.
pub(super) fn event_for_new_part(
    ledger: &Ledger<'_>,
    kind: EventKind,
    record: &Record,
    share: &Share,
) -> Result<Option<Event>> {
    let before = reported(record.net_sat, record.spends_unknown);
    let due = reported(share.net_sat(), !share.unknown_coins.is_empty());
    if share.added.is_empty() && before == due && record.affects_wallet != share.is_empty() {
        return Ok(None);
    }
    let (event, owners) = draft(ledger, kind, record, share, &share.added)?;
    // Only the watches that are new to the transaction count, whatever the others saw of it.
    let predates = |owner| predates(ledger.store, record.inclusion, owner);
    let historical = match share.added.len() {
        0 => owners.iter().any(predates),
        count => owners[..count].iter().all(predates),
    };
    Ok(Some(Event {
        net_sat: due.0.saturating_sub(before.0),
        returned_sat: due.1.saturating_sub(before.1),
        correction: record.affects_wallet,
        historical,
        ..event
    }))
}

/// An event that lists `listed`, with the owners of those and then of the coins that are spent.
fn draft(
    ledger: &Ledger<'_>,
    kind: EventKind,
    record: &Record,
    share: &Share,
    listed: &[OwnedOutput],
) -> Result<(Event, Vec<OldestWatch>)> {
    let touched = listed.iter().chain(share.coins.iter().map(|coin| &coin.output));
    let owners: Vec<_> = touched
        .map(|output| db::scripts::oldest_watch(ledger.store, &output.script))
        .collect::<Result<_, _>>()?;
    let output = |(output, owner): (&OwnedOutput, &OldestWatch)| EventOutput {
        vout: output.vout,
        address: address_of(&output.script, ledger.store.network()),
        value: Amount::from_sat(output.value_sat.cast_unsigned()),
        watch: owner.watch,
        label: owner.label.clone(),
        change: owner.is_change || share.returns_to(&output.script),
    };
    let block = record.inclusion.map(|inclusion| inclusion.block);
    let height_before = block.map_or(ledger.tip_height, |block| block.height.saturating_sub(1));
    let (net_sat, returned_sat) = reported(record.net_sat, record.spends_unknown);
    let event = Event {
        id: 0,
        kind,
        time: Some(ledger.now.cast_unsigned()),
        invoice: None,
        txid: record.txid,
        net_sat,
        returned_sat,
        height: block.map(|block| block.height),
        block_hash: block.map(|block| block.hash),
        confirmations: block.map_or(0, |block| confirmations(block.height, ledger.tip_height)),
        historical: false,
        complete: share.unknown_coins.is_empty()
            && owners.iter().all(|owner| owner.known_height >= Some(height_before)),
        correction: false,
        queued: false,
        outputs: listed.iter().zip(&owners).map(output).collect(),
        replaced_by: None,
        still_paid: None,
        replaces: Vec::new(),
    };
    Ok((event, owners))
}

/// Whether a block is surely older than a watch. In doubt it is not, so that nobody skips a new payment.
fn predates(store: &Store, inclusion: Option<Inclusion>, owner: &OldestWatch) -> bool {
    let slack = if store.network() == Network::Regtest { 0 } else { TIMESTAMP_SLACK };
    inclusion.is_some_and(|Inclusion { block, time }| {
        block.height <= owner.history_height || Some(i64::from(time) + slack) < owner.history_time
    })
}
