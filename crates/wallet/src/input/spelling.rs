//! The ways to write one wallet: with or without origins, and with one branch or both.
//!
//! This works on canonical text, as targets and branches display, so stored ones need not be parsed.

/// What is watched below an account's key.
pub(crate) const RECEIVE_AND_CHANGE: &str = "/<0;1>/*";
const RECEIVE: &str = "/0/*";
const CHANGE: &str = "/1/*";

/// An extended key within a target, in its three parts. The first and the last may be empty.
#[derive(Clone, Copy)]
pub(crate) struct KeyText<'a> {
    pub(crate) origin: &'a str,
    pub(crate) key: &'a str,
    pub(crate) path: &'a str,
}

impl<'a> KeyText<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let (origin, rest) = text.split_at(text.find(']').map_or(0, |end| end + 1));
        let (key, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        (key.starts_with("xpub") || key.starts_with("tpub")).then_some(Self { origin, key, path })
    }

    /// Whether the origin leads from a master key. Wallets that do not know it write zeros, or no path.
    pub(crate) fn has_origin(self) -> bool {
        self.origin.contains('/') && !self.origin.starts_with("[00000000")
    }

    pub(crate) fn join(self) -> String {
        [self.origin, self.key, self.path].concat()
    }
}

/// Which of an account's two branches a target has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sides {
    Receive,
    Change,
    /// Both, or else it is not laid out that way.
    Whole,
}

fn is_punctuation(c: char) -> bool {
    "(){},".contains(c)
}

fn without_checksum(text: &str) -> &str {
    text.split_once('#').map_or(text, |(body, _)| body)
}

pub(crate) fn keys(text: &str) -> impl Iterator<Item = KeyText<'_>> {
    without_checksum(text).split(is_punctuation).filter_map(KeyText::split)
}

/// `text` with each extended key rewritten, and so without its checksum.
pub(crate) fn map_keys(text: &str, rewrite: impl Fn(KeyText<'_>) -> String) -> String {
    let rewrite = |token: &str| KeyText::split(token).map(&rewrite);
    super::rewrite_tokens(without_checksum(text), is_punctuation, rewrite)
}

/// What is the same for all spellings that give the same scripts.
pub(crate) fn without_origins(text: &str) -> String {
    map_keys(text, |key| KeyText { origin: "", ..key }.join())
}

pub(crate) fn sides(text: &str) -> Sides {
    let paths = Vec::from_iter(keys(text).map(|it| it.path).filter(|path| path.ends_with('*')));
    // A path that has a <a;b> step already cannot take another.
    let all_end_in = |end| paths.iter().all(|path| path.ends_with(end) && !path.contains('<'));
    match (all_end_in(RECEIVE), all_end_in(CHANGE)) {
        (true, false) => Sides::Receive,
        (false, true) => Sides::Change,
        _ => Sides::Whole,
    }
}

/// `text` with both branches, if it has one of them.
pub(crate) fn whole(text: &str) -> String {
    let text = without_checksum(text);
    match sides(text) {
        Sides::Receive => text.replace(RECEIVE, RECEIVE_AND_CHANGE),
        Sides::Change => text.replace(CHANGE, RECEIVE_AND_CHANGE),
        Sides::Whole => text.to_owned(),
    }
}

/// The account's other branch, without a checksum, if `text` has one of them.
pub(crate) fn other_branch(text: &str) -> Option<String> {
    match sides(text) {
        Sides::Receive => Some(without_checksum(text).replace(RECEIVE, CHANGE)),
        Sides::Change => Some(without_checksum(text).replace(CHANGE, RECEIVE)),
        Sides::Whole => None,
    }
}

/// What is the same for all spellings and branches of one wallet.
pub(crate) fn wallet_name(text: &str) -> String {
    let name = without_origins(&whole(text));
    // An account's bare key displays without its path.
    name.strip_suffix(RECEIVE_AND_CHANGE).map(str::to_owned).unwrap_or(name)
}
