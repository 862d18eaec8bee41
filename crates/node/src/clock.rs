//! The real clock, which only the driver and its callers read.

use std::time::SystemTime;

/// The wall clock, in Unix seconds.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
