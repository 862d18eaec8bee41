//! What a process that is still running has used so far. This needs Linux's `/proc`.

use std::fs;
use std::time::Duration;

/// The unit of CPU time in `/proc`, on every architecture in use.
const TICK: Duration = Duration::from_millis(10);

/// Its user and system time together.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = read(pid, "stat");
    let (_, after_name) = stat.rsplit_once(") ").expect("a name in brackets");
    let user_and_system = after_name.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| TICK * ticks.parse().expect("a count of ticks")).sum()
}

/// The most memory that it has held at once.
pub fn peak_bytes(pid: u32) -> u64 {
    let status = read(pid, "status");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    1024 * peak.and_then(|peak| peak.trim().parse::<u64>().ok()).expect("a peak size")
}

fn read(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).expect("a running process, on Linux")
}
