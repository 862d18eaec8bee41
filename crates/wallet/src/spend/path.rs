//! Which way through its script a coin is spent, given who signs and which timelocks have passed.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use bitcoin::bip32::Fingerprint;
use bitcoin::hex::DisplayHex;
use bitcoin::taproot::TapLeafHash;
use bitcoin::{Sequence, VarInt, Weight, absolute, relative};
use miniscript::descriptor::{DescriptorType, SinglePub};
use miniscript::miniscript::satisfy::Placeholder;
use miniscript::plan::{AssetProvider, Plan};
use miniscript::{DefiniteDescriptorKey, Descriptor, DescriptorPublicKey, ToPublicKey};

use super::{Moment, SeedNames, Signers, SpendError, Timelock, Unlock};
use crate::input::Branch;

/// BIP341's point H, whose private key nobody knows. As an internal key, it rules out the key path.
const UNSPENDABLE_KEY: &str = "50929b74c1a04954b78b4b6035e97a5e078a5a0f28ec96d547bfee9ace803ac0";
/// With the sighash byte that some signers add.
const SCHNORR_SIGNATURE_BYTES: usize = 65;

type Keys = BTreeSet<Fingerprint>;

/// One way to satisfy a descriptor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpendPath {
    /// The master fingerprints of keys that will do.
    pub signers: BTreeSet<Fingerprint>,
    /// What it waits for.
    pub timelocks: Vec<Timelock>,
    /// Whether other signers would need another sequence, lock time or fee.
    pub(super) is_chosen: bool,
    /// What signing adds to an input, at most.
    pub(super) weight: Weight,
    pub(super) seed: SeedShare,
}

/// How much of a path the seed can sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SeedShare {
    Nothing,
    Part,
    Whole,
}

impl SpendPath {
    /// The sequence of its input. Each of these signals that the payment may be replaced.
    pub(super) fn sequence(&self) -> Sequence {
        let age = self.timelocks.iter().find_map(|lock| match lock {
            Timelock::Older(age) => Some(age.to_sequence()),
            Timelock::After(_) => None,
        });
        age.unwrap_or(Sequence::ENABLE_RBF_NO_LOCKTIME)
    }

    /// The least lock time of its transaction.
    pub(super) fn lock_time(&self) -> Option<absolute::LockTime> {
        self.timelocks.iter().find_map(|lock| match lock {
            Timelock::After(when) => Some(*when),
            Timelock::Older(_) => None,
        })
    }
}

impl fmt::Display for SpendPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "signed by {}", list(&self.signers))?;
        self.timelocks.iter().try_for_each(|lock| write!(f, ", {lock}"))
    }
}

pub(super) fn list(keys: &Keys) -> String {
    keys.iter().map(Fingerprint::to_string).collect::<Vec<_>>().join(", ")
}

/// Finds the paths of one branch's coins, which differ only in their age.
pub(crate) struct PathFinder {
    descriptor: Descriptor<DefiniteDescriptorKey>,
    timelocks: Vec<Timelock>,
    seed: Keys,
    /// None if any key may sign.
    signers: Option<Keys>,
    /// The path for each set of passed timelocks that has come up.
    found: HashMap<Vec<Timelock>, Option<Arc<SpendPath>>>,
}

impl PathFinder {
    pub(crate) fn new(
        branch: &Branch,
        signers: &Signers,
        seed: &SeedNames,
    ) -> Result<Self, SpendError> {
        let mut finder = Self {
            descriptor: branch.at(0)?,
            timelocks: Timelock::all_of(branch)?,
            seed: seed.fingerprints(),
            signers: None,
            found: HashMap::new(),
        };
        finder.signers = match signers {
            Signers::Any => None,
            Signers::Seed => {
                finder.plan(&finder.seed, &finder.timelocks).map(|_| finder.seed.clone())
            }
            Signers::Keys(keys) => Some(keys.clone()),
        };
        Ok(finder)
    }

    /// Whether the age of a coin matters.
    pub(crate) fn has_timelocks(&self) -> bool {
        !self.timelocks.is_empty()
    }

    /// The path of a coin that was mined in `block`. If none is open yet, the one that opens first, and when.
    pub(crate) fn find(
        &mut self,
        block: Option<Moment>,
        tip: Moment,
    ) -> Result<(Arc<SpendPath>, Option<Unlock>), SpendError> {
        let mut locks = self.timelocks.clone();
        locks.sort_by_key(|lock| lock.unlock(block).seconds_from(tip));
        let passed = locks.partition_point(|lock| lock.unlock(block).seconds_from(tip) == 0);
        for count in passed..=locks.len() {
            let open = &locks[..count];
            if !self.found.contains_key(open) {
                self.found.insert(open.to_vec(), self.choose(open).map(Arc::new));
            }
            if let Some(path) = self.found[open].clone() {
                return Ok((path, open[passed..].last().map(|lock| lock.unlock(block))));
            }
        }
        if self.signers.is_some() {
            return Err(SpendError::TooFewSigners(self.spendable_keys()));
        }
        // Every path needs a hash's preimage, which only a signer can supply.
        let (signers, weight) = (self.spendable_keys(), self.max_weight()?);
        let path = SpendPath {
            signers,
            timelocks: Vec::new(),
            is_chosen: false,
            weight,
            seed: SeedShare::Nothing,
        };
        Ok((Arc::new(path), None))
    }

    /// Whether `keys` could spend, but not with this `sequence` and `lock_time`.
    pub(super) fn is_barred(
        &self,
        keys: &Keys,
        sequence: Sequence,
        lock_time: absolute::LockTime,
    ) -> bool {
        self.plan(keys, &self.timelocks).is_some()
            && self.plan(keys, &self.met_by(sequence, lock_time)).is_none()
    }

    /// The path to take once the timelocks `open` have passed.
    fn choose(&self, open: &[Timelock]) -> Option<SpendPath> {
        let keys = self.signers.clone().unwrap_or_else(|| self.spendable_keys());
        let without_waiting = self.signers.is_none().then(|| self.plan(&keys, &[])).flatten();
        let mut path = without_waiting.or_else(|| self.plan(&keys, open))?;
        let met =
            self.met_by(path.sequence(), path.lock_time().unwrap_or(absolute::LockTime::ZERO));
        let by_seed = self.plan(&self.seed, &met);
        if self.signers.is_none() && self.timelocks.is_empty() {
            // The fee must do for whoever turns out to sign.
            (path.weight, path.is_chosen) = (self.max_weight().ok()?, false);
        } else if self.signers.is_none() {
            // The same, leaving out the paths that this input cannot take.
            let without = |absent| self.plan(&(&keys - &Keys::from([absent])), &met);
            let others = keys.iter().copied().filter_map(without).chain(by_seed.clone());
            path.weight = others.map(|other| other.weight).fold(path.weight, Weight::max);
        }
        path.seed = match by_seed {
            Some(own) if own.weight <= path.weight && !own.signers.is_disjoint(&keys) => {
                SeedShare::Whole
            }
            _ if self.seed.is_disjoint(&self.spendable_keys()) => SeedShare::Nothing,
            _ => SeedShare::Part,
        };
        Some(path)
    }

    /// The cheapest path that needs no more than `keys` and `timelocks`.
    fn plan(&self, keys: &Keys, timelocks: &[Timelock]) -> Option<SpendPath> {
        let plan = self.descriptor.clone().plan(&Means { keys, timelocks }).ok()?;
        let signers = plan.witness_template().iter().filter_map(|item| match item {
            Placeholder::EcdsaSigPk(key) | Placeholder::SchnorrSigPk(key, ..) => {
                Some(key.master_fingerprint())
            }
            _ => None,
        });
        let timelocks = [
            plan.relative_timelock.map(Timelock::Older),
            plan.absolute_timelock.map(Timelock::After),
        ];
        Some(SpendPath {
            signers: signers.collect(),
            timelocks: timelocks.into_iter().flatten().collect(),
            is_chosen: self.has_timelocks() || self.has_script_tree(),
            weight: self.weight_of(&plan).ok()?,
            seed: SeedShare::Nothing,
        })
    }

    fn weight_of(&self, plan: &Plan) -> Result<Weight, SpendError> {
        use DescriptorType::{ShWsh, Tr, Wsh};
        // A plan's own size leaves out a witness script, and counts what an empty input has already.
        let script = match self.descriptor.desc_type() {
            Tr => 0,
            Wsh | ShWsh => {
                let length =
                    self.descriptor.explicit_script().map_err(SpendError::descriptor)?.len();
                VarInt::from(length).size() + length
            }
            _ => return self.max_weight(),
        };
        let script_sig = self.descriptor.unsigned_script_sig().len();
        Ok(Weight::from_wu_usize(plan.witness_size() - 1 + script + 4 * script_sig))
    }

    fn max_weight(&self) -> Result<Weight, SpendError> {
        self.descriptor.max_weight_to_satisfy().map_err(SpendError::descriptor)
    }

    fn met_by(&self, sequence: Sequence, lock_time: absolute::LockTime) -> Vec<Timelock> {
        self.timelocks.iter().copied().filter(|lock| lock.is_met_by(sequence, lock_time)).collect()
    }

    fn has_script_tree(&self) -> bool {
        matches!(&self.descriptor, Descriptor::Tr(tr) if tr.tap_tree().is_some())
    }

    /// The keys that somebody can be expected to hold.
    fn spendable_keys(&self) -> Keys {
        let is_unspendable = |key: &DefiniteDescriptorKey| {
            let is_internal =
                matches!(&self.descriptor, Descriptor::Tr(tr) if tr.internal_key() == key);
            is_internal
                && self.has_script_tree()
                && match key.as_descriptor_public_key() {
                    DescriptorPublicKey::XPub(key) => is_point_h(key.xkey.public_key),
                    // BIP341 suggests hiding H behind a random offset, so any bare key may be one.
                    DescriptorPublicKey::Single(SinglePub { origin: None, .. }) => true,
                    _ => is_point_h(key.to_public_key().inner),
                }
        };
        self.descriptor
            .iter_pk()
            .filter(|key| !is_unspendable(key))
            .map(|key| key.master_fingerprint())
            .collect()
    }
}

fn is_point_h(key: bitcoin::secp256k1::PublicKey) -> bool {
    key.x_only_public_key().0.serialize().to_lower_hex_string() == UNSPENDABLE_KEY
}

/// What a plan may use.
struct Means<'a> {
    keys: &'a Keys,
    timelocks: &'a [Timelock],
}

impl AssetProvider<DefiniteDescriptorKey> for Means<'_> {
    fn provider_lookup_ecdsa_sig(&self, key: &DefiniteDescriptorKey) -> bool {
        self.keys.contains(&key.master_fingerprint())
    }

    fn provider_lookup_tap_key_spend_sig(&self, key: &DefiniteDescriptorKey) -> Option<usize> {
        self.provider_lookup_ecdsa_sig(key).then_some(SCHNORR_SIGNATURE_BYTES)
    }

    fn provider_lookup_tap_leaf_script_sig(
        &self,
        key: &DefiniteDescriptorKey,
        _: &TapLeafHash,
    ) -> Option<usize> {
        self.provider_lookup_tap_key_spend_sig(key)
    }

    fn check_older(&self, age: relative::LockTime) -> bool {
        self.timelocks.contains(&Timelock::Older(age))
    }

    fn check_after(&self, when: absolute::LockTime) -> bool {
        self.timelocks.contains(&Timelock::After(when))
    }
}
