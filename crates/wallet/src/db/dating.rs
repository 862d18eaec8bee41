//! Placing the moment at which a watch was added on the chain, without trusting the clock.
//!
//! That tells old payments from new ones, and bounds a birthday that came from the clock, such as `now`.
//! Until a node has dated it, only the blocks that the store already knew count as a watch's history.

use super::sql::Sql;
use crate::input::BLOCK_TIME_MARGIN;
use crate::{Result, Store, WatchId};

/// How far the clock may have been put back since, in seconds, and still be of use.
const SMALL_CORRECTION: i64 = 60;
/// For a watch added this recently, the clock is taken to have been as wrong then as it is now.
const SAME_CLOCK: i64 = 10 * 60;
/// For an older one, it may have been this much further ahead, and been corrected since.
const HIDDEN_ERROR: i64 = 24 * 60 * 60;

/// What a node knows of when some watches were added.
#[derive(Clone, Copy, Debug)]
pub enum Dating {
    /// The network was at this height.
    Height(u32),
    /// Only the clock says, and now it is so many seconds ahead of the peers'.
    ClockLead(u32),
}

pub(crate) fn date_watches(store: &Store, last: WatchId, dating: Dating, now: i64) -> Result<()> {
    match dating {
        Dating::Height(height) => store.run(
            "UPDATE watches SET history_height = max(history_height, ?) WHERE NOT is_dated AND id <= ?",
            (height, last),
        ),
        // A watch from the future gets no time at all, since nothing tells how long ago that was.
        Dating::ClockLead(lead) => store.run(
            "UPDATE watches SET history_time = max(0, min(added_at, ?1) - ?2 - iif(added_at < ?1 - ?3, ?4, 0))
             WHERE NOT is_dated AND id <= ?5 AND added_at <= ?1 + ?6",
            (now, lead, SAME_CLOCK, HIDDEN_ERROR, last, SMALL_CORRECTION),
        ),
    }?;
    // No birthday that is a time lies after the watch was added.
    store.run(
        "UPDATE watches SET
             birthday_time = max(0, min(birthday_time, coalesce(history_time - ?, birthday_time))),
             birthday_height = iif(history_time IS NULL,
                 min(coalesce(birthday_height, history_height + 1), history_height + 1), birthday_height)
         WHERE NOT is_dated AND id <= ? AND birthday_time IS NOT NULL",
        (BLOCK_TIME_MARGIN, last),
    )?;
    store.run(
        "UPDATE scans SET since_time = min(since_time, born.time),
             since_height = coalesce(min(since_height, born.height), since_height, born.height)
         FROM (SELECT scan, min(birthday_time) AS time, min(birthday_height) AS height FROM watches
               WHERE NOT is_dated AND id <= ? AND birthday_time IS NOT NULL GROUP BY scan) born
         WHERE born.scan = scans.id AND since_time IS NOT NULL",
        [last],
    )?;
    store.run("UPDATE watches SET is_dated = 1 WHERE NOT is_dated AND id <= ?", [last])
}
