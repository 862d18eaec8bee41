//! The append-only log of events, and how they are numbered.
//!
//! A copy of the file cannot know which ids its original went on to use. So a process numbers its
//! events from the microsecond at which it opened the file, which is beyond all of those.

use super::sql::{Columns, Json, Sql};
use crate::{Event, Result, Store};

/// The most ids skipped when the log is ahead of the clock.
const MAX_RANDOM_SKIP: u64 = 1 << 30;

/// The end of the log, during one write.
#[derive(Debug)]
pub(crate) struct EventLog {
    next_id: u64,
    length: u64,
}

impl EventLog {
    /// The least id for the events of a connection that opens at `now`, in Unix microseconds.
    pub(crate) fn least_id(store: &Store, now: u64) -> Result<u64> {
        let newest = store.last_event_id()?;
        // Once a clock has been wrong, a random skip at least keeps two copies' ids apart.
        Ok(if now > newest { now } else { newest + rand::random_range(1..MAX_RANDOM_SKIP) })
    }

    pub(crate) fn read(store: &Store, least_id: u64) -> Result<Self> {
        let (id, length) = last_up_to(store, u64::MAX)?;
        Ok(Self { next_id: least_id.max(id + 1), length })
    }

    /// Gives `event` its id, and appends it.
    pub(crate) fn append(&mut self, store: &Store, event: &mut Event) -> Result<()> {
        event.id = self.next_id;
        self.next_id += 1;
        self.length += 1;
        insert(store, self.length, event)
    }
}

pub(super) fn insert(store: &Store, number: u64, event: &Event) -> Result<()> {
    let row = (event.id.cast_signed(), number.cast_signed(), Json(event));
    store.run("INSERT INTO events (id, number, body) VALUES (?, ?, ?)", row)
}

/// The id and number of the last event up to `id`, or zeros.
fn last_up_to(store: &Store, id: u64) -> Result<(u64, u64)> {
    let sql = "SELECT id, number FROM events WHERE id <= ? ORDER BY id DESC LIMIT 1";
    let last = store.first(sql, [clamped(id)], |row| Ok((row.unsigned(0)?, row.unsigned(1)?)))?;
    Ok(last.unwrap_or_default())
}

fn clamped(id: u64) -> i64 {
    id.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn after(store: &Store, after: u64, limit: u32) -> Result<Vec<Event>> {
    let sql = "SELECT body FROM events WHERE id > ? ORDER BY id LIMIT ?";
    store.all(sql, (clamped(after), limit), |row| row.get(0).map(|Json(event)| event))
}

pub(crate) fn last_id(store: &Store) -> Result<u64> {
    Ok(last_up_to(store, u64::MAX)?.0)
}

pub(crate) fn count_after(store: &Store, after: u64) -> Result<u64> {
    store.snapshot(|| Ok(last_up_to(store, u64::MAX)?.1 - last_up_to(store, after)?.1))
}

pub(crate) fn can_resume_after(store: &Store, id: u64) -> Result<bool> {
    Ok(id < store.least_event_id || id <= store.last_event_id()?)
}
