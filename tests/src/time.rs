//! The clock, and waiting on conditions.

use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// Long enough that only a real fault reaches it, even on an overloaded machine.
const DEADLINE: Duration = Duration::from_secs(90);

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The present, as block headers and gossip state it.
pub fn unix_time() -> u32 {
    UNIX_EPOCH.elapsed().expect("a clock past 1970").as_secs() as u32
}

/// Polls until `probe` yields a value, and panics with `what` if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else { panic!("waited {DEADLINE:?} in vain for {what}") };
    value
}

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `probe` yields a value or the deadline passes.
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < DEADLINE {
        if let Some(value) = probe() {
            return Some(value);
        }
        thread::sleep((start.elapsed() / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
    None
}
