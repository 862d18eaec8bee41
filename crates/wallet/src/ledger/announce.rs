//! Turning ledger changes into events.

use bitcoin::{Network, Script};

use super::share::Share;
use super::{Ledger, OwnedOutput, Record, confirmations};
use crate::proof::Inclusion;
use crate::query::address_of;
use crate::{Event, EventKind, EventOutput, StoreError, WatchId};

/// How far a public network's block timestamps may lag behind the clock.
const TIMESTAMP_SLACK: i64 = 2 * 60 * 60;

/// The oldest watch that holds a script.
#[derive(Default)]
struct Owner {
    watch: Option<WatchId>,
    label: Option<String>,
    is_change: bool,
    history_height: u32,
    history_time: Option<i64>,
    /// How far the script's history is known without a gap, by this watch or another.
    known_height: Option<u32>,
}

/// A net amount as events give it, and the part of it that is left out.
///
/// What an unknown coin of ours was worth is unknown too, so whatever comes back from it is no gain.
fn reported(net_sat: i64, spends_unknown: bool) -> (i64, i64) {
    let returned_sat = if spends_unknown { net_sat.max(0) } else { 0 };
    (net_sat - returned_sat, returned_sat)
}

impl Ledger<'_> {
    /// Drafts an event about `record` as it is stored, whose part of ours is `share`.
    pub(super) fn event(
        &self,
        kind: EventKind,
        record: &Record,
        share: &Share,
    ) -> Result<Event, StoreError> {
        let (event, owners) = self.draft(kind, record, share, &share.outputs)?;
        let mut owners = owners.iter();
        let historical = record.inclusion.is_some()
            && !record.was_seen
            && owners.all(|owner| self.predates(record.inclusion, owner));
        Ok(Event { historical, ..event })
    }

    /// Drafts an event for the part of `share` that `record` does not reflect yet, if there is one.
    pub(super) fn event_for_new_part(
        &self,
        kind: EventKind,
        record: &Record,
        share: &Share,
        added: &[OwnedOutput],
    ) -> Result<Option<Event>, StoreError> {
        let told = reported(record.net_sat, record.spends_unknown);
        let due = reported(share.net_sat(), !share.unknown_coins.is_empty());
        if added.is_empty() && told == due && record.is_ours != share.is_empty() {
            return Ok(None);
        }
        let (event, owners) = self.draft(kind, record, share, added)?;
        // Only the watches that are new to the transaction count, whatever the others saw of it.
        let predates = |owner| self.predates(record.inclusion, owner);
        let historical = match added.len() {
            0 => owners.iter().any(predates),
            count => owners[..count].iter().all(predates),
        };
        Ok(Some(Event {
            net_sat: due.0.saturating_sub(told.0),
            returned_sat: due.1.saturating_sub(told.1),
            correction: record.is_ours,
            historical,
            ..event
        }))
    }

    /// An event that lists `listed`, with the owners of those and then of the coins that are spent.
    fn draft(
        &self,
        kind: EventKind,
        record: &Record,
        share: &Share,
        listed: &[OwnedOutput],
    ) -> Result<(Event, Vec<Owner>), StoreError> {
        let touched = listed.iter().chain(share.coins.iter().map(|coin| &coin.output));
        let owners: Vec<_> =
            touched.map(|output| self.owner(&output.script)).collect::<Result<_, _>>()?;
        let output = |(output, owner): (&OwnedOutput, &Owner)| EventOutput {
            vout: output.vout,
            address: address_of(&output.script, self.store.network()),
            value_sat: output.value_sat.cast_unsigned(),
            watch: owner.watch,
            label: owner.label.clone(),
            change: owner.is_change || share.returns_to(&output.script),
        };
        let block = record.inclusion.map(|inclusion| inclusion.block);
        let height_before = block.map_or(self.tip_height, |block| block.height.saturating_sub(1));
        let (net_sat, returned_sat) = reported(record.net_sat, record.spends_unknown);
        let event = Event {
            id: 0,
            kind,
            time: Some(self.now.cast_unsigned()),
            txid: record.txid,
            net_sat,
            returned_sat,
            height: block.map(|block| block.height),
            block_hash: block.map(|block| block.hash),
            confirmations: block.map_or(0, |block| confirmations(block.height, self.tip_height)),
            historical: false,
            complete: share.unknown_coins.is_empty()
                && owners.iter().all(|owner| owner.known_height >= Some(height_before)),
            correction: false,
            queued: false,
            outputs: listed.iter().zip(&owners).map(output).collect(),
            replaced_by: None,
            still_paid_sat: None,
            replaces: Vec::new(),
        };
        Ok((event, owners))
    }

    /// Appends `event` to the log.
    pub(super) fn announce(&mut self, event: Event) -> Result<(), StoreError> {
        self.announce_settling(event, false)
    }

    /// Appends `event` to the log and, if it `settles`, once more as `Settled`.
    pub(super) fn announce_settling(
        &mut self,
        mut event: Event,
        settles: bool,
    ) -> Result<(), StoreError> {
        self.events.append(self.store, &mut event)?;
        if settles {
            self.events.append(self.store, &mut Event { kind: EventKind::Settled, ..event })?;
        }
        Ok(())
    }

    fn owner(&self, script: &Script) -> Result<Owner, StoreError> {
        let owners = self.store.all(
            "SELECT w.id, coalesce((SELECT label FROM handed_out WHERE script = s.script), w.label),
                 coalesce(b.is_change, 0), history_height, history_time,
                 iif(is_partial, NULL, max(scans.height, first_height - 1))
             FROM scripts s JOIN watches w ON w.id = s.watch JOIN scans ON scans.id = w.scan
             LEFT JOIN branches b ON b.id = s.branch WHERE s.script = ? ORDER BY s.id",
            [script.as_bytes()],
            |row| {
                let (watch, label, is_change, history_height, history_time, known_height) = row.try_into()?;
                Ok(Owner { watch, label, is_change, history_height, history_time, known_height })
            },
        )?;
        let known_height = owners.iter().filter_map(|owner| owner.known_height).max();
        Ok(Owner { known_height, ..owners.into_iter().next().unwrap_or_default() })
    }

    /// Whether a block is surely older than a watch. In doubt it is not, so that nobody skips a new payment.
    fn predates(&self, inclusion: Option<Inclusion>, owner: &Owner) -> bool {
        let slack = if self.store.network() == Network::Regtest { 0 } else { TIMESTAMP_SLACK };
        inclusion.is_some_and(|Inclusion { block, time }| {
            block.height <= owner.history_height
                || Some(i64::from(time) + slack) < owner.history_time
        })
    }
}
