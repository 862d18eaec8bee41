//! The real clocks, which only the driver and its callers read.

use std::time::{Instant, SystemTime};

use crate::machine::Now;

/// The wall clock, in Unix seconds.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}

pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(&self) -> Now {
        self.at(Instant::now())
    }

    pub(crate) fn at(&self, instant: Instant) -> Now {
        Now { uptime: instant.duration_since(self.0), unix: unix_time() }
    }
}
