//! The first page of `--help`, which lists the commands by what they are for.

use std::fmt::Write as _;

use clap::Command;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Set up", &["wallet", "add", "list", "remove", "backup", "restore"]),
    ("Follow the chain", &["sync", "watch", "rescan", "status"]),
    ("Look", &["balance", "history", "tx", "coins", "addresses", "address", "events"]),
    ("Get paid", &["receive", "invoice", "wait", "webhook"]),
    ("Pay", &["send", "bump", "cancel", "abandon", "psbt", "broadcast"]),
    ("Keep notes", &["label", "labels", "freeze", "unfreeze"]),
    ("Tools", &["proof", "verify-proof", "filter", "completions"]),
];

/// Clap has headings for options only, so the list of commands is written here.
pub(crate) fn grouped(command: Command) -> Command {
    let (header, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let mut page = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        let _ = writeln!(page, "\n{header}{title}:{header:#}");
        for member in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let (name, about) =
                (member.get_name(), member.get_about().cloned().unwrap_or_default());
            let _ = writeln!(page, "  {literal}{name:13}{literal:#}{about}");
        }
    }
    let _ = write!(page, "\n{header}Global options:{header:#}\n{{options}}{{after-help}}");
    command.help_template(page)
}
