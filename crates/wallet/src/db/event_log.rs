//! The append-only log of events, and how they are numbered.
//!
//! A copy of the file cannot know which ids its original went on to use. So a process numbers its
//! events from the microsecond at which it opened the file, which is beyond all of those.

use super::sql::{Columns, Json, Sql};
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

fn clamped(id: u64) -> i64 {
    id.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn after(store: &Store, after: u64, limit: u32) -> Result<Vec<Event>> {
    let sql = "SELECT body FROM events WHERE id > ? ORDER BY id LIMIT ?";
    store.all(sql, (clamped(after), limit), |row| row.get(0).map(|Json(event)| event))
}

pub(crate) fn tally(store: &Store, after: u64) -> Result<Vec<(Option<EventKind>, u32)>> {
    // Beside `max`, SQLite takes `kind` from the newest row of each transaction.
    let sql = r#"WITH news AS (
            SELECT id, body ->> 'txid' AS txid, body -> 'type' AS kind, body ->> 'correction' AS correction
            FROM events WHERE id > ? AND body ->> 'type' != 'invoice'),
        outcomes AS (
            SELECT max(id), iif(count(correction) = count(*), NULL, replace(kind, 'settled', 'confirmed')) AS outcome
            FROM news WHERE kind != '"settled"' OR correction GROUP BY txid)
        SELECT outcome, count(*) FROM outcomes GROUP BY outcome ORDER BY outcome NULLS LAST"#;
    store.all(sql, [clamped(after)], |row| {
        Ok((row.get::<_, Option<_>>(0)?.map(|Json(kind)| kind), row.get(1)?))
    })
}
