//! What a user sees on standard error while the node works: a bar, and why it waits.

use std::collections::HashSet;
use std::io::{IsTerminal as _, Write as _};
use std::sync::LazyLock;

use bloomlight_node::Status;
use indicatif::{
    HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressState, ProgressStyle,
};

use crate::logging;

/// Draws only on a terminal.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
const TEMPLATE: &str = "{msg} {wide_bar} {human_pos}/{human_len}  {pace}";
/// Fewer blocks than this are over before a bar could be read.
const SHORTEST_BAR: u64 = 10;
const REMEMBERED_CAUSES: usize = 256;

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

#[derive(Default)]
pub(crate) struct Progress {
    bar: Option<ProgressBar>,
    /// The causes told since the node was last synced, without their figures.
    told: HashSet<String>,
}

impl Progress {
    pub(crate) fn show(&mut self, status: &Status) {
        let scanned = status.scanned_height;
        let (phase, done) =
            if scanned == 0 { ("headers", status.height) } else { ("scanning", scanned) };
        let (done, target) = (u64::from(done), u64::from(status.target_height.max(status.height)));
        if status.synced || logging::is_json() {
            self.bar = None;
        } else if let Some(bar) = self.bar.as_ref().filter(|bar| bar.message() == phase) {
            bar.set_length(target);
            bar.set_position(done);
        } else {
            self.bar = (done + SHORTEST_BAR < target).then(|| new_bar(phase, done, target));
        }
    }

    /// Says why the node waits, once for each cause.
    pub(crate) fn explain(&mut self, status: &Status) {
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
