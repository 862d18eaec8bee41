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
    added_at: i64,
    added_height: Option<u32>,
}

impl Ledger<'_> {
    /// Drafts an event about `record` as it is stored, listing the outputs of `share`.
    pub(super) fn event(
        &self,
        kind: EventKind,
        record: &Record,
        share: &Share,
    ) -> Result<Event, StoreError> {
        let mut historical = record.inclusion.is_some() && !record.was_seen;
        let mut outputs = Vec::with_capacity(share.outputs.len());
        for OwnedOutput { vout, value_sat, script } in &share.outputs {
            let owner = self.owner(script)?;
            historical &= self.predates(record.inclusion, &owner);
            outputs.push(EventOutput {
                vout: *vout,
                address: address_of(script, self.store.network()),
                value_sat: value_sat.cast_unsigned(),
                watch: owner.watch,
                label: owner.label,
                change: owner.is_change,
            });
        }
        for coin in &share.coins {
            historical =
                historical && self.predates(record.inclusion, &self.owner(&coin.output.script)?);
        }
        let block = record.inclusion.map(|inclusion| inclusion.block);
        Ok(Event {
            id: 0,
            kind,
            time: Some(self.now.cast_unsigned()),
            txid: record.txid,
            net_sat: record.net_sat,
            height: block.map(|block| block.height),
            block_hash: block.map(|block| block.hash),
            confirmations: block.map_or(0, |block| confirmations(block.height, self.tip_height)),
            historical,
            outputs,
            replaced_by: None,
            still_paid_sat: None,
            replaces: Vec::new(),
        })
    }

    /// Drafts an event for the part of `share` that `record` does not reflect yet, if there is one.
    pub(super) fn event_for_new_part(
        &self,
        kind: EventKind,
        record: &Record,
        share: &Share,
        added: &[OwnedOutput],
    ) -> Result<Option<Event>, StoreError> {
        let net_sat = share.net_sat().saturating_sub(record.net_sat);
        if added.is_empty() && net_sat == 0 && record.is_ours != share.is_empty() {
            return Ok(None);
        }
        let event =
            self.event(kind, record, &Share { outputs: added.to_vec(), coins: Vec::new() })?;
        // Only the watches that are new to the transaction count, whatever the others saw of it.
        let predates =
            |script| self.owner(script).map(|owner| self.predates(record.inclusion, &owner));
        let historical = if added.is_empty() {
            let mut coins = share.coins.iter();
            coins.try_fold(false, |any, coin| predates(&coin.output.script).map(|it| any || it))?
        } else {
            added
                .iter()
                .try_fold(true, |all, output| predates(&output.script).map(|it| all && it))?
        };
        Ok(Some(Event { net_sat, historical, ..event }))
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
        let owner = self.store.first(
            "SELECT w.id, coalesce((SELECT label FROM handed_out WHERE script = s.script), w.label),
                 coalesce(b.is_change, 0), w.added_at, w.added_height
             FROM scripts s JOIN watches w ON w.id = s.watch LEFT JOIN branches b ON b.id = s.branch
             WHERE s.script = ? ORDER BY s.id",
            [script.as_bytes()],
            |row| {
                let (watch, label, is_change, added_at, added_height) = row.try_into()?;
                Ok(Owner { watch, label, is_change, added_at, added_height })
            },
        )?;
        Ok(owner.unwrap_or_default())
    }

    /// Whether a block is surely older than a watch. In doubt it is not, so that nobody skips a new payment.
    fn predates(&self, inclusion: Option<Inclusion>, owner: &Owner) -> bool {
        let slack = if self.store.network() == Network::Regtest { 0 } else { TIMESTAMP_SLACK };
        inclusion.is_some_and(|Inclusion { block, time }| match owner.added_height {
            Some(added_height) => block.height <= added_height,
            None => i64::from(time) + slack < owner.added_at,
        })
    }
}
