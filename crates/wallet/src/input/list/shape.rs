//! What a piece of text looks like, which tells titles, headings and labels from targets.

use bitcoin::Network;

use crate::input::{Target, has_any_start, trim};

pub(super) const DELIMITERS: [char; 3] = [',', ';', '\t'];
/// The most lines of titles and comments that are searched for the start of a table or an export.
pub(super) const MAX_PREAMBLE: usize = 1_000;
/// No address in use is shorter.
const SHORTEST_ADDRESS: usize = 26;
const TARGET_HEADINGS: [&str; 8] = [
    "address",
    "addresses",
    "bitcoin address",
    "payment address",
    "target",
    "descriptor",
    "xpub",
    "uri",
];
/// How targets begin, even those that were cut short.
const BEGINNINGS: [&str; 14] = [
    "bitcoin:", "bc1", "tb1", "bcrt1", "pk(", "pkh(", "wpkh(", "sh(", "wsh(", "tr(", "multi(",
    "combo(", "addr(", "raw(",
];

pub(super) fn is_separator(c: char) -> bool {
    c.is_whitespace() || DELIMITERS.contains(&c)
}

pub(super) fn is_comment(line: &str) -> bool {
    // The last is the fence around text that was copied from a chat or a web page.
    ["#", "//", "```"].iter().any(|mark| trim(line).starts_with(mark))
}

pub(super) fn is_target_heading(cell: &str) -> bool {
    let cell = cell.trim_matches(['"', ':', '*', ' ']).replace(['_', '-', '\n'], " ");
    TARGET_HEADINGS.iter().any(|heading| cell.eq_ignore_ascii_case(heading))
}

/// Whether `text` may be a target, if a damaged one, so that it must not be passed over.
pub(super) fn is_like_target(text: &str) -> bool {
    let is_code = |word: &str| {
        word.len() >= SHORTEST_ADDRESS
            || word.len() >= SHORTEST_ADDRESS / 2
                && word.contains(|c: char| c.is_ascii_digit())
                && word[1..].contains(char::is_uppercase)
    };
    has_any_start(text, &BEGINNINGS)
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_code)
}

/// Whether `text`, or a word of it, is a valid target.
pub(super) fn holds_target(text: &str, network: Network) -> bool {
    let is_target = |word: &str| {
        word.len() >= SHORTEST_ADDRESS
            && is_like_target(word)
            && Target::parse(word.trim_matches('"'), network).is_ok()
    };
    // Only a descriptor may have spaces in it.
    (text.contains('(') || !text.contains(' ')) && is_target(text)
        || text.split(|c| is_separator(c) || c == '|').any(is_target)
}

/// How many brackets are open after `next`. A target's own commas and semicolons are inside them.
pub(super) fn bracket_depth(depth: usize, next: char) -> usize {
    match next {
        '(' | '<' => depth + 1,
        ')' | '>' => depth.saturating_sub(1),
        _ => depth,
    }
}

/// The lines that say something, each with its number.
pub(super) fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(trim)).filter(|(_, line)| !line.is_empty() && !is_comment(line))
}
