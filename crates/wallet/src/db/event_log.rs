//! The append-only log of events, and how they are numbered.
//!
//! A copy of the file cannot know which ids its original went on to use. So a process numbers its
//! events from the microsecond at which it opened the file, which is beyond all of those.

use std::collections::{BTreeMap, HashMap};

use bitcoin::Txid;
use serde::Deserialize;

use super::sql::{Columns, Json, Sql, clamped};
use crate::{Event, EventKind, Result, Store};

/// The most ids skipped when the log is ahead of the clock.
const MAX_RANDOM_SKIP: u64 = 1 << 30;

/// The least id for the events of a connection that opens at `now`, in Unix microseconds.
pub(super) fn least_id(newest: u64, now: u64) -> u64 {
    // Once a clock has been wrong, a random skip at least keeps two copies' ids apart.
    if now > newest { now } else { newest + rand::random_range(1..MAX_RANDOM_SKIP) }
}

/// An event's place in the log.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LogPosition {
    pub(crate) id: u64,
    /// Counts from 1 without gaps, which ids do not.
    pub(crate) number: u64,
}

pub(crate) fn insert(store: &Store, number: u64, event: &Event) -> Result<()> {
    let row = (event.id.cast_signed(), number.cast_signed(), Json(event));
    store.run("INSERT INTO events (id, number, body) VALUES (?, ?, ?)", row)
}

/// The position of the last event up to `id`, or zeros.
pub(crate) fn last_up_to(store: &Store, id: u64) -> Result<LogPosition> {
    let sql = "SELECT id, number FROM events WHERE id <= ? ORDER BY id DESC LIMIT 1";
    let read = |row: &rusqlite::Row<'_>| {
        Ok(LogPosition { id: row.unsigned(0)?, number: row.unsigned(1)? })
    };
    Ok(store.first(sql, [clamped(id)], read)?.unwrap_or_default())
}

pub(crate) fn after(store: &Store, after: u64, limit: u32) -> Result<Vec<Event>> {
    let sql = "SELECT body FROM events WHERE id > ? ORDER BY id LIMIT ?";
    store.all(sql, (clamped(after), limit), |row| row.get(0).map(|Json(event)| event))
}

/// What [`tally`] reads of an event.
#[derive(Deserialize)]
struct News {
    txid: Txid,
    #[serde(rename = "type")]
    kind: EventKind,
    #[serde(default)]
    correction: bool,
}

/// The events that [`tally`] holds at once.
const TALLY_PAGE: u32 = 1_000;

pub(crate) fn tally(store: &Store, mut after: u64) -> Result<Vec<(Option<EventKind>, u32)>> {
    // Each transaction's last state, and whether all its events were corrections.
    let mut outcomes: HashMap<Txid, (EventKind, bool)> = HashMap::new();
    loop {
        let sql = "SELECT id, body FROM events
            WHERE id > ? AND body ->> 'type' != 'invoice' ORDER BY id LIMIT ?";
        let read = |row: &rusqlite::Row<'_>| Ok((row.unsigned(0)?, row.get::<_, Json<News>>(1)?));
        let page = store.all(sql, (clamped(after), TALLY_PAGE), read)?;
        let Some(&(last, _)) = page.last() else { break };
        after = last;
        for (_, Json(News { txid, kind, correction })) in page {
            let kind = match kind {
                EventKind::Settled if !correction => continue,
                EventKind::Settled => EventKind::Confirmed,
                other => other,
            };
            let outcome = outcomes.entry(txid).or_insert((kind, true));
            *outcome = (kind, outcome.1 && correction);
        }
        // A first sync's events would fill SQLite's cache, and none is read twice.
        store.connection().release_memory()?;
    }
    let mut counts = BTreeMap::new();
    for (kind, is_corrected) in outcomes.into_values() {
        let kind = (!is_corrected).then_some(kind);
        counts.entry((is_corrected, kind.map(EventKind::name))).or_insert((kind, 0)).1 += 1;
    }
    Ok(counts.into_values().collect())
}
