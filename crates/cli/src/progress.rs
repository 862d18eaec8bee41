//! What a user sees on standard error while the node works: a bar, and why it waits.

use std::collections::HashSet;
use std::io::{IsTerminal as _, Write as _};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bloomlight_node::Status;
use indicatif::{
    HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressState,
    ProgressStyle,
};

/// Draws only on a terminal.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
const TEMPLATE: &str = "{msg} {wide_bar} {human_pos}/{human_len}  {pace}";
/// Fewer blocks than this are over before a bar could be read.
const SHORTEST_BAR: u64 = 10;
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
    bar: Option<ProgressBar>,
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
        let scanned = status.scanned_height;
        let (phase, done) =
            if scanned == 0 { ("headers", status.height) } else { ("scanning", scanned) };
        let (done, target) = (u64::from(done), u64::from(status.target_height.max(status.height)));
        if status.synced {
            self.bar = None;
        } else if let Some(bar) = self.bar.as_ref().filter(|bar| bar.message() == phase) {
            bar.set_length(target);
            bar.set_position(done);
        } else {
            self.bar = (done + SHORTEST_BAR < target).then(|| new_bar(phase, done, target));
        }
    }

    /// Says why the node waits, once for each cause.
    fn explain(&mut self, status: &Status) {
        if status.synced || self.told.len() > REMEMBERED_CAUSES {
            self.told.clear();
        }
        if let Some(cause) = &status.waiting
            && self.told.insert(cause.replace(|c: char| c.is_ascii_digit(), ""))
        {
            tracing::info!("waiting: {cause}");
        }
    }
}

fn new_bar(phase: &'static str, done: u64, target: u64) -> ProgressBar {
    let pace = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        if state.pos() > done {
            let _ = write!(
                out,
                "{:.0} blocks/s  {:#} left",
                state.per_sec(),
                HumanDuration(state.eta())
            );
        }
    };
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
    let bar = ProgressBar::new(target)
        .with_style(style.with_key("pace", pace))
        .with_message(phase)
        .with_position(done)
        .with_finish(ProgressFinish::AndClear);
    let bar = SCREEN.add(bar);
    bar.reset_eta();
    bar
}
