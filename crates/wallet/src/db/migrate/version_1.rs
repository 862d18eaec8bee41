//! From version 1, which release 0.1.0 wrote.

use bitcoin::block::Header;
use bitcoin::{Amount, BlockHash, ScriptBuf, Txid};
use rusqlite::types::FromSqlError;
use serde::Deserialize;

use crate::db::sql::{Columns, Sql};
use crate::db::{address_use, event_log, payments};
use crate::events::address_of;
use crate::{Event, EventKind, EventOutput, Result, Store, StoreError};

/// An event in postcard's encoding, which goes by the order of these fields.
#[derive(Deserialize)]
struct OldEvent {
    /// An index into [`KINDS`].
    kind: u32,
    txid: Txid,
    net_sat: i64,
    block: Option<(u32, BlockHash)>,
    confirmations: u32,
    historical: bool,
    outputs: Vec<OldOutput>,
    replaced_by: Option<(Txid, Amount)>,
    replaces: Vec<Txid>,
}

#[derive(Deserialize)]
struct OldOutput {
    vout: u32,
    script: ScriptBuf,
    value: Amount,
    label: Option<String>,
    change: bool,
}

const KINDS: [EventKind; 6] = {
    use EventKind::*;
    [Seen, Confirmed, Settled, Reorged, Replaced, Dropped]
};

pub(super) fn migrate(store: &Store) -> Result<()> {
    store.connection().execute_batch(include_str!("version_1.sql"))?;
    let mined = "SELECT t.id, header FROM transactions t JOIN proofs p ON p.id = proof";
    let read = |row: &rusqlite::Row<'_>| Ok((row.get::<_, i64>(0)?, row.wire::<Header>(1)?.time));
    for row in store.all(mined, [], read)? {
        store.run("UPDATE transactions SET time = ?2 WHERE id = ?1", row)?;
    }
    super::create_missing(store)?;
    store.connection().execute_batch(include_str!("version_1_fill.sql"))?;
    for branch in store.values("SELECT id FROM branches WHERE NOT is_change", [])? {
        let unpaid_run = address_use::longest_unpaid_run(store, branch)?;
        address_use::note_addresses_given(store, branch, unpaid_run)?;
    }
    store.run("UPDATE accounts SET made_in = ? WHERE is_new", [store.file_id()])?;
    for signed in store.all("SELECT raw FROM transactions WHERE is_local", [], |row| row.wire(0))? {
        if let Some(cost) = payments::cost_of_local(store, &signed)? {
            payments::set_cost(store, signed.compute_txid(), cost)?;
        }
    }
    copy_events(store)?;
    Ok(store.connection().execute_batch("DROP TABLE old_events")?)
}

/// A row that `settles` stood for two events: its body under the id before, and then as `settled`.
fn copy_events(store: &Store) -> Result<()> {
    let mut statement =
        store.connection().prepare("SELECT id, settles, body FROM old_events ORDER BY id")?;
    let rows = statement.query_map([], |row| {
        let old = postcard::from_bytes(row.get_ref(2)?.as_blob()?).map_err(FromSqlError::other)?;
        Ok((row.unsigned(0)?, row.get::<_, bool>(1)?, old))
    })?;
    for row in rows {
        let (id, settles, old) = row?;
        let event = convert(old, id - u64::from(settles), store)?;
        // Ids had no gaps, so each is also its event's number.
        event_log::insert(store, event.id, &event)?;
        if settles {
            event_log::insert(store, id, &Event { id, kind: EventKind::Settled, ..event })?;
        }
    }
    Ok(())
}

fn convert(old: OldEvent, id: u64, store: &Store) -> Result<Event> {
    let output = |OldOutput { vout, script, value, label, change }| {
        let sql = "SELECT watch FROM scripts WHERE script = ? ORDER BY id";
        let watch = store.first(sql, [script.as_bytes()], |row| row.get(0))?;
        let address = address_of(&script, store.network());
        Ok::<_, StoreError>(EventOutput { vout, address, value, watch, label, change })
    };
    let unknown_kind = || StoreError::Damaged(format!("event {id} is of no known type"));
    let (height, block_hash) = old.block.unzip();
    let (replaced_by, still_paid) = old.replaced_by.unzip();
    Ok(Event {
        id,
        kind: *KINDS.get(old.kind as usize).ok_or_else(unknown_kind)?,
        time: None,
        invoice: None,
        txid: old.txid,
        net_sat: old.net_sat,
        returned_sat: 0,
        complete: true,
        correction: false,
        queued: false,
        height,
        block_hash,
        confirmations: old.confirmations,
        historical: old.historical,
        outputs: old.outputs.into_iter().map(output).collect::<Result<_, _>>()?,
        replaced_by,
        still_paid,
        replaces: old.replaces,
    })
}
