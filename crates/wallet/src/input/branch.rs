//! One sequence of scripts: a descriptor with a single derivation path.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::LazyLock;

use bitcoin::bip32::{self, ChildNumber, DerivationPath};
use bitcoin::secp256k1::{Secp256k1, VerifyOnly};
use bitcoin::{PublicKey, ScriptBuf};
use miniscript::descriptor::{DescriptorXKey, SinglePubKey, Wildcard};
use miniscript::{
    DefiniteDescriptorKey, Descriptor, DescriptorPublicKey, ToPublicKey, TranslateErr, Translator,
    translate_hash_clone,
};
use rayon::prelude::*;

use super::level::Level;
use super::sorted::SortedLeaves;
use super::{TargetError, spelling};

static SECP: LazyLock<Secp256k1<VerifyOnly>> = LazyLock::new(Secp256k1::verification_only);

/// A single-path descriptor whose scripts follow from public keys alone.
#[derive(Debug, Clone)]
pub struct Branch {
    descriptor: Descriptor<DescriptorPublicKey>,
    sorted: SortedLeaves,
    is_change: bool,
}

/// A branch has no script at the index asked for.
#[derive(Debug, thiserror::Error)]
#[error("cannot derive a script from the descriptor: {0}")]
pub struct DeriveError(String);

impl DeriveError {
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl Branch {
    /// `second_of_pair` says that the descriptor came second in a two-path expression.
    pub(super) fn new(
        descriptor: Descriptor<DescriptorPublicKey>,
        sorted: SortedLeaves,
        second_of_pair: Option<bool>,
    ) -> Result<Self, TargetError> {
        for key in descriptor.iter_pk() {
            if key.is_multipath() {
                return Err(TargetError::Descriptor("a branch has only one path".to_owned()));
            }
            if key.has_hardened_step() || key.wildcard() == Some(Wildcard::Hardened) {
                return Err(TargetError::HardenedStep);
            }
        }
        let is_change = second_of_pair.unwrap_or_else(|| ends_in_step(&descriptor, 1));
        Ok(Self { descriptor, sorted, is_change })
    }

    /// The descriptor, with its key origins. Its `sortedmulti_a` stand as `multi_a`, so derive with [`Self::at`].
    pub(crate) fn descriptor(&self) -> &Descriptor<DescriptorPublicKey> {
        &self.descriptor
    }

    /// Whether there is a script for every index, and not only for index 0.
    pub fn is_ranged(&self) -> bool {
        self.descriptor.has_wildcard()
    }

    /// Whether wallets use this branch for change: it is the second of a pair, or ends in `/1/*`.
    pub fn is_change(&self) -> bool {
        self.is_change
    }

    /// Whether it ends in `/0/*`, as the receiving branch of an account does.
    pub(crate) fn is_receiving(&self) -> bool {
        ends_in_step(&self.descriptor, 0)
    }

    /// Whether it derives straight from master keys.
    pub(crate) fn is_below_master(&self) -> bool {
        self.descriptor.iter_pk().all(|key| Level::of(&key) == Some(Level::Master))
    }

    /// Whether its wildcard stands right below an account's key, where wallets have their branches.
    pub(crate) fn skips_branch_step(&self) -> bool {
        self.descriptor.iter_pk().any(|key| {
            matches!(&key, DescriptorPublicKey::XPub(it) if it.derivation_path.is_empty())
                && key.has_wildcard()
                && matches!(Level::of(&key), Some(Level::Account | Level::Cosigner))
        })
    }

    /// Whether an extended key does not say which master key it comes from, and by what path.
    pub(crate) fn lacks_origin(&self) -> bool {
        let mut keys =
            self.descriptor.iter_pk().filter(|key| Level::of(key) != Some(Level::Master));
        keys.any(|key| spelling::keys(&key.to_string()).any(|text| !text.has_origin()))
    }

    /// The scripts at `indexes`. An unranged branch gives nothing beyond index 0.
    pub fn scripts(&self, indexes: Range<u32>) -> Result<Vec<ScriptBuf>, DeriveError> {
        self.scripts_sharing(indexes, &mut ChildKeys::default())
    }

    /// The same, but a descriptor of one key takes its children from `known`, or leaves them there.
    pub(crate) fn scripts_sharing(
        &self,
        indexes: Range<u32>,
        known: &mut ChildKeys,
    ) -> Result<Vec<ScriptBuf>, DeriveError> {
        let Range { start, end } = indexes;
        let indexes = start..if self.is_ranged() { end } else { end.min(1) };
        let parents = self.descriptor.translate_pk(&mut ToParent)?;
        let keys = Vec::from_iter(parents.iter_pk());
        let children = if let [key] = &keys[..] { known.of(key, indexes.clone())? } else { &[] };
        let script = |index| {
            let known = keys.first().zip(children.get((index - start) as usize));
            let child = parents.translate_pk(&mut ToChild { index, known })?;
            Ok(self.sorted.sort(child)?.script_pubkey())
        };
        indexes.into_par_iter().with_min_len(SCRIPTS_PER_TASK).map(script).collect()
    }

    /// The descriptor of the one script at `index`, with its key origins.
    pub(crate) fn at(&self, index: u32) -> Result<Descriptor<DefiniteDescriptorKey>, DeriveError> {
        self.sorted.sort(self.descriptor.at_derivation_index(index).map_err(DeriveError::new)?)
    }
}

/// A few milliseconds of deriving, which is worth handing to another core.
const SCRIPTS_PER_TASK: usize = 64;

/// Keys that have been derived. A bare xpub's script types all have the same ones.
#[derive(Default)]
pub(crate) struct ChildKeys(HashMap<(DescriptorPublicKey, Range<u32>), Vec<PublicKey>>);

impl ChildKeys {
    fn of(
        &mut self,
        parent: &DescriptorPublicKey,
        indexes: Range<u32>,
    ) -> Result<&[PublicKey], DeriveError> {
        let keys = self.0.entry((parent.clone(), indexes.clone())).or_default();
        if keys.is_empty() {
            let indexes = indexes.into_par_iter().with_min_len(SCRIPTS_PER_TASK);
            let derived: Result<_, _> =
                indexes.map(|index| ToChild { index, known: None }.pk(parent)).collect();
            *keys = derived.map_err(TranslateErr::TranslatorErr)?;
        }
        Ok(keys)
    }
}

/// Whether the descriptor is ranged, and its keys are on the receiving (0) or change (1) branch.
fn ends_in_step(descriptor: &Descriptor<DescriptorPublicKey>, index: u32) -> bool {
    let last_step = |key: DescriptorPublicKey| {
        let written = key.full_derivation_path().and_then(|path| path.as_ref().last().copied());
        match key {
            DescriptorPublicKey::XPub(key) if key.xkey.depth > 0 => {
                written.or(Some(key.xkey.child_number))
            }
            _ => written,
        }
    };
    let ranged = descriptor.iter_pk().filter(DescriptorPublicKey::has_wildcard);
    let steps: Vec<_> = ranged.map(last_step).collect();
    // A key that a policy uses again takes the next pair of steps: 2 and 3, and so on.
    let is_alike = |step: &Option<ChildNumber>| matches!(step, Some(ChildNumber::Normal { index: it }) if it % 2 == index);
    steps.contains(&Some(ChildNumber::Normal { index })) && steps.iter().all(is_alike)
}

/// Walks each key's fixed path, so that a script costs one derivation step per key.
struct ToParent;

impl Translator<DescriptorPublicKey> for ToParent {
    type TargetPk = DescriptorPublicKey;
    type Error = bip32::Error;

    fn pk(&mut self, key: &DescriptorPublicKey) -> Result<Self::TargetPk, Self::Error> {
        let DescriptorPublicKey::XPub(key) = key else { return Ok(key.clone()) };
        Ok(DescriptorPublicKey::XPub(DescriptorXKey {
            origin: None,
            xkey: key.xkey.derive_pub(&SECP, &key.derivation_path)?,
            derivation_path: DerivationPath::master(),
            wildcard: key.wildcard,
        }))
    }

    translate_hash_clone!(DescriptorPublicKey);
}

/// Takes the wildcard step that [`ToParent`] left.
struct ToChild<'a> {
    index: u32,
    /// A key with its child, if that has been derived.
    known: Option<(&'a DescriptorPublicKey, &'a PublicKey)>,
}

impl Translator<DescriptorPublicKey> for ToChild<'_> {
    type TargetPk = PublicKey;
    type Error = bip32::Error;

    fn pk(&mut self, key: &DescriptorPublicKey) -> Result<Self::TargetPk, Self::Error> {
        if let Some((_, &child)) = self.known.filter(|(parent, _)| *parent == key) {
            return Ok(child);
        }
        Ok(match key {
            DescriptorPublicKey::Single(single) => match single.key {
                SinglePubKey::FullKey(key) => key,
                SinglePubKey::XOnly(key) => key.to_public_key(),
            },
            DescriptorPublicKey::XPub(key) if key.wildcard == Wildcard::None => {
                key.xkey.public_key.into()
            }
            DescriptorPublicKey::XPub(key) => key
                .xkey
                .ckd_pub(&SECP, ChildNumber::from_normal_idx(self.index)?)?
                .public_key
                .into(),
            DescriptorPublicKey::MultiXPub(_) => unreachable!("`Branch::new` refuses multipath"),
        })
    }

    translate_hash_clone!(DescriptorPublicKey);
}

impl From<TranslateErr<bip32::Error>> for DeriveError {
    fn from(error: TranslateErr<bip32::Error>) -> Self {
        Self(match error {
            TranslateErr::TranslatorErr(error) => error.to_string(),
            TranslateErr::OuterError(error) => error.to_string(),
        })
    }
}

impl FromStr for Branch {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (descriptor, sorted) = SortedLeaves::parse(text)?;
        Self::new(descriptor, sorted, None)
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sorted.display(&self.descriptor))
    }
}
