//! Whose keys will sign a payment, and which keys are the seed's.

use std::collections::BTreeSet;

use bitcoin::bip32::{DerivationPath, Fingerprint, KeySource};
use bitcoin::{Transaction, TxIn};
use miniscript::interpreter::{KeySigPair, SatisfiedConstraint as Step};
use miniscript::{DescriptorPublicKey, Interpreter, ToPublicKey};
use serde::{Deserialize, Serialize};

use super::{SpendError, owners};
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

impl Signers {
    /// Those of a replacement for `original`: whom that was planned for, or else who took a timelocked path in it.
    pub(super) fn of(store: &Store, original: &Transaction) -> Result<Self, SpendError> {
        let planned = db::payments::signers(store, original)?;
        if planned != Self::Any {
            return Ok(planned);
        }
        let (mut signers, mut has_waited) = (BTreeSet::new(), false);
        for TxIn { previous_output, script_sig, sequence, witness } in &original.input {
            let Some(coin) = db::payments::output(store, *previous_output)? else { continue };
            let script = &coin.script_pubkey;
            let Some(owner) = owners::derivation_of(store, script)? else { continue };
            let Ok(run) = Interpreter::from_txdata(
                script,
                script_sig,
                witness,
                *sequence,
                original.lock_time,
            ) else {
                continue;
            };
            for step in run.iter_assume_sigs().flatten() {
                let signed = match step {
                    Step::PublicKey { key_sig } | Step::PublicKeyHash { key_sig, .. } => {
                        match key_sig {
                            KeySigPair::Ecdsa(key, _) => key.to_x_only_pubkey(),
                            KeySigPair::Schnorr(key, _) => key,
                        }
                    }
                    Step::RelativeTimelock { .. } | Step::AbsoluteTimelock { .. } => {
                        has_waited = true;
                        continue;
                    }
                    Step::HashLock { .. } => continue,
                };
                let descriptor = owner.branch.at(owner.index)?;
                let keys = descriptor.iter_pk().filter(|key| key.to_x_only_pubkey() == signed);
                signers.extend(keys.map(|key| key.master_fingerprint()));
            }
        }
        Ok(if has_waited { Self::Keys(signers) } else { Self::Any })
    }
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
