//! BIP387's `sortedmulti_a`, which `miniscript` lacks: it is parsed as `multi_a`, and its keys are
//! put in order once they are derived.

use miniscript::descriptor::TapTree;
use miniscript::descriptor::checksum::{self, verify_checksum};
use miniscript::{Descriptor, DescriptorPublicKey, Miniscript, Terminal, ToPublicKey};

use super::{DeriveError, TargetError};

const MULTI: &str = "multi_a(";
const SORTED: &str = "sorted";

/// For each leaf of a taproot tree that is a `multi_a`, whether its keys are sorted. Empty if none is.
#[derive(Debug, Clone, Default)]
pub(super) struct SortedLeaves(Vec<bool>);

impl SortedLeaves {
    pub(super) fn parse(
        text: &str,
    ) -> Result<(Descriptor<DescriptorPublicKey>, Self), TargetError> {
        let mut rest = verify_checksum(text).map_err(TargetError::descriptor)?;
        let (mut plain, mut sorted) = (String::new(), Vec::new());
        for part in split_at_leaves(rest) {
            plain.push_str(part.strip_suffix(SORTED).unwrap_or(part));
            sorted.push(part.ends_with(SORTED));
            rest = &rest[part.len()..];
        }
        let descriptor = (plain + rest).parse().map_err(TargetError::descriptor)?;
        Ok((descriptor, if sorted.contains(&true) { Self(sorted) } else { Self::default() }))
    }

    /// The text, with its checksum, that parses as `descriptor` and these leaves.
    pub(super) fn display(&self, descriptor: &Descriptor<DescriptorPublicKey>) -> String {
        if self.0.is_empty() {
            return descriptor.to_string();
        }
        let plain = format!("{descriptor:#}");
        let (mut text, mut rest) = (String::new(), &*plain);
        for (part, is_sorted) in split_at_leaves(&plain).into_iter().zip(&self.0) {
            text.extend([part, if *is_sorted { SORTED } else { "" }]);
            rest = &rest[part.len()..];
        }
        text.push_str(rest);
        let mut sum = checksum::Engine::new();
        sum.input(&text).expect("a descriptor displays in its own character set");
        format!("{text}#{}", sum.checksum())
    }

    /// Puts the keys of the sorted leaves in order.
    pub(super) fn sort<Key: ToPublicKey>(
        &self,
        descriptor: Descriptor<Key>,
    ) -> Result<Descriptor<Key>, DeriveError> {
        let (Descriptor::Tr(taproot), false) = (&descriptor, self.0.is_empty()) else {
            return Ok(descriptor);
        };
        let (mut is_sorted, mut subtrees) = (self.0.iter(), Vec::new());
        for leaf in taproot.leaves() {
            let mut tree = match &leaf.miniscript().node {
                Terminal::MultiA(keys) if is_sorted.next() == Some(&true) => {
                    let mut keys = keys.clone();
                    keys.data_mut().sort_by_cached_key(|key| key.to_x_only_pubkey().serialize());
                    TapTree::leaf(
                        Miniscript::from_ast(Terminal::MultiA(keys)).map_err(DeriveError::new)?,
                    )
                }
                _ => TapTree::leaf(leaf.miniscript().clone()),
            };
            // Leaves come from left to right, so two subtrees in a row at one depth are siblings.
            let mut depth = leaf.depth();
            while let Some((_, left)) = subtrees.pop_if(|(above, _)| *above == depth) {
                tree = TapTree::combine(left, tree).map_err(DeriveError::new)?;
                depth -= 1;
            }
            subtrees.push((depth, tree));
        }
        let tree = subtrees.pop().map(|(_, tree)| tree);
        Descriptor::new_tr(taproot.internal_key().clone(), tree).map_err(DeriveError::new)
    }
}

/// Cuts `text` before the `multi_a(` of each leaf that is nothing else, and leaves out the last part.
fn split_at_leaves(text: &str) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (place, next) in text.char_indices() {
        let begins_leaf = || text[..place].trim_end_matches(SORTED).ends_with([',', '{']);
        if depth == 1 && text[place..].starts_with(MULTI) && begins_leaf() {
            parts.push(&text[start..place]);
            start = place;
        }
        depth += i32::from(next == '(') - i32::from(next == ')');
    }
    parts
}
