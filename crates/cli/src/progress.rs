//! What a user sees on standard error while the node works: a bar, and why it waits.

mod pace;

use std::collections::HashSet;
use std::io::{IsTerminal as _, Write as _};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bloomlight_node::Status;
use bloomlight_node::bitcoin::Network;
use bloomlight_node::chain::{mainnet_transactions, network_name};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use self::pace::{Load, Pace};
use crate::remedy;

/// Draws only on a terminal.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
const TEMPLATE: &str = "{msg} {wide_bar} {human_pos}/{human_len}  {prefix}";
/// Fewer blocks than this are over before a bar could be read.
const SHORTEST_BAR: u32 = 10;
const REMEMBERED_CAUSES: usize = 256;
/// A pause shorter than this needs no explanation.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

/// Draws nothing from now on, even on a terminal.
pub(crate) fn hide() {
    SCREEN.set_draw_target(ProgressDrawTarget::hidden());
}

/// Runs `write` with the bar off the screen.
pub(crate) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    SCREEN.suspend(write)
}

/// Leaves the line on which a terminal has echoed `^C`.
pub(crate) fn leave_line() {
    if !SCREEN.is_hidden() {
        let _ = suspend(|| writeln!(std::io::stderr()));
    }
}

/// Whether what is printed on standard output would run into the bar.
pub(crate) fn shares_screen_with_stdout() -> bool {
    !SCREEN.is_hidden() && std::io::stdout().is_terminal()
}

pub(crate) struct Progress {
    /// Whether the command stays on after a sync or a dead end, and so must tell of both.
    is_lasting: bool,
    is_told_synced: bool,
    /// The node's count of steps, and when that last grew.
    moved: (u64, Instant),
    bar: Option<(ProgressBar, Pace)>,
    /// The causes told since the node was last synced, without their figures.
    told: HashSet<String>,
}

impl Progress {
    pub(crate) fn new(is_lasting: bool) -> Self {
        Self {
            is_lasting,
            is_told_synced: false,
            moved: (0, Instant::now()),
            bar: None,
            told: HashSet::new(),
        }
    }

    pub(crate) fn show(&mut self, status: &Status) {
        self.draw(status);
        if status.synced || status.progress != self.moved.0 {
            self.moved = (status.progress, Instant::now());
        }
        let is_settled = status.synced || status.stuck && self.is_lasting;
        if is_settled || self.moved.1.elapsed() >= EXPLAIN_AFTER {
            self.explain(status);
            let was_told = std::mem::replace(&mut self.is_told_synced, status.synced);
            if self.is_lasting && status.synced && !was_told {
                tracing::info!("synced at block {}", status.height);
            }
        }
    }

    fn draw(&mut self, status: &Status) {
        let (phase, done, load) = match status.scanned_height {
            0 => ("headers", status.height, Load::Even),
            done if status.network == network_name(Network::Bitcoin) => {
                ("scanning", done, Load::Transactions(mainnet_transactions))
            }
            done => ("scanning", done, Load::Unknown),
        };
        let target = status.target_height.max(status.height);
        if status.synced {
            self.bar = None;
        } else if let Some((bar, pace)) =
            self.bar.as_mut().filter(|(bar, _)| bar.message() == phase)
        {
            pace.note(Instant::now(), done);
            bar.set_length(target.into());
            bar.set_position(done.into());
            bar.set_prefix(pace.describe(target));
        } else {
            let is_long = target.saturating_sub(done) > SHORTEST_BAR;
            self.bar = is_long.then(|| (new_bar(phase, done, target), Pace::new(load)));
        }
    }

    /// Says why the node waits, once for each cause.
    fn explain(&mut self, status: &Status) {
        if status.synced || self.told.len() > REMEMBERED_CAUSES {
            self.told.clear();
        }
        if let Some(cause) = remedy::waiting(status)
            && self.told.insert(cause.replace(|c: char| c.is_ascii_digit(), ""))
        {
            tracing::info!("waiting: {cause}");
        }
    }
}

fn new_bar(phase: &'static str, done: u32, target: u32) -> ProgressBar {
    let bar = ProgressBar::new(target.into())
        .with_style(ProgressStyle::with_template(TEMPLATE).expect("the template is valid"))
        .with_message(phase)
        .with_position(done.into())
        .with_finish(ProgressFinish::AndClear);
    SCREEN.add(bar)
}
