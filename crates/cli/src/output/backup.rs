//! What a backup holds, as text.

use std::io::{self, Write};

use bloomlight_node::wallet::backup::{BackupSummary, Restored};

use super::layout::or_dash;
use super::render::field;
use super::{Escaped, Render, timestamp};

impl Render for BackupSummary {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        field(out, "network", Escaped(&self.network))?;
        field(out, "made", timestamp(self.created_at))?;
        field(out, "scanned to", or_dash(self.scanned_height))?;
        field(out, "watches", self.watches)?;
        field(out, "invoices", self.invoices)?;
        field(out, "files", Escaped(&self.files.join(", ")))?;
        let gap = self.restore_gap.map_or("no --gap".into(), |gap| format!("--gap {gap}"));
        field(out, "gap", format_args!("a restore from the descriptor alone needs {gap}"))
    }
}

impl Render for Restored {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        self.backup.render(out)
    }
}
