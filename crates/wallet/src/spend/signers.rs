//! Whose keys will sign a payment, and which keys are the seed's.

use std::collections::BTreeSet;

use bitcoin::bip32::{DerivationPath, Fingerprint, KeySource};
use miniscript::DescriptorPublicKey;
use serde::{Deserialize, Serialize};

use crate::{Result, Store, db};

/// Who will sign a payment. Where a descriptor has several paths, that decides which is taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signers {
    /// Any of the descriptor's keys. No timelock is used that can be avoided.
    #[default]
    Any,
    /// The seed, for the coins that it can spend alone.
    Seed,
    /// The keys with these master fingerprints.
    Keys(BTreeSet<Fingerprint>),
}

/// The names under which descriptors give keys of the seed, each with its path from the master key.
///
/// Anyone can put such a name on a key. Only signing shows that the key is the seed's.
#[derive(Debug, Default)]
pub(crate) struct SeedNames(Vec<KeySource>);

impl SeedNames {
    /// Reads them from the accounts, so that no passphrase is needed.
    pub(crate) fn of(store: &Store) -> Result<Self> {
        let mut names = Vec::new();
        for account in store.accounts()? {
            for stored in db::branches::of_watch(store, account)?.iter().take(1) {
                for key in stored.branch.descriptor().iter_pk() {
                    names.push((key.master_fingerprint(), DerivationPath::master()));
                    // An account's key that is given without its origin goes by its own fingerprint.
                    if let DescriptorPublicKey::XPub(key) = key {
                        names.extend(key.origin.map(|(_, path)| (key.xkey.fingerprint(), path)));
                    }
                }
            }
        }
        Ok(Self(names))
    }

    pub(super) fn fingerprints(&self) -> BTreeSet<Fingerprint> {
        self.0.iter().map(|(fingerprint, _)| *fingerprint).collect()
    }

    /// The path from the master key to the key that a PSBT says comes from `source`.
    pub(super) fn path_to(&self, (fingerprint, path): &KeySource) -> Option<DerivationPath> {
        let (_, start) = self.0.iter().find(|(name, _)| name == fingerprint)?;
        Some(start.extend(path))
    }
}
