//! Signing a PSBT with the keys that it names.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::mem;

use bitcoin::bip32::{self, DerivationPath, KeySource};
use bitcoin::psbt::{GetKey, Input, KeyRequest};
use bitcoin::secp256k1::{All, Secp256k1, Signing};
use bitcoin::{PrivateKey, Psbt, XOnlyPublicKey};

use super::seed::Wiped;

/// The seed's private keys for one PSBT.
pub(super) struct Keys {
    secp: Secp256k1<All>,
    private: HashMap<KeySource, Wiped>,
    public: HashSet<XOnlyPublicKey>,
}

impl Keys {
    /// The keys of `psbt` that one of `masters` really gives at the path that `path_to` finds.
    pub(super) fn named_in(
        psbt: &Psbt,
        masters: &[Wiped],
        path_to: impl Fn(&KeySource) -> Option<DerivationPath>,
    ) -> Result<Self, bip32::Error> {
        let mut keys =
            Self { secp: Secp256k1::new(), private: HashMap::new(), public: HashSet::new() };
        for (named, source) in psbt.inputs.iter().flat_map(named_keys) {
            // BIP32 counts a key's depth in one byte.
            let Some(path) = path_to(source).filter(|path| path.len() <= u8::MAX.into()) else {
                continue;
            };
            for master in masters {
                let key = Wiped(master.0.derive_priv(&keys.secp, &path)?);
                if key.0.private_key.x_only_public_key(&keys.secp).0 == named {
                    keys.public.insert(named);
                    keys.private.insert(source.clone(), key);
                }
            }
        }
        Ok(keys)
    }

    /// Returns, for each input, whether it now has a signature by one of these keys.
    pub(super) fn sign(&self, psbt: &mut Psbt) -> Vec<bool> {
        // `bitcoin` leaves out the key path of an internal key that is also in a leaf.
        let mut leaves = Vec::new();
        for (index, input) in psbt.inputs.iter_mut().enumerate() {
            let Some(key) = input.tap_internal_key.filter(|key| self.public.contains(key)) else {
                continue;
            };
            let origin = input.tap_key_origins.get_mut(&key);
            leaves.extend(origin.map(|(hashes, _)| (index, key, mem::take(hashes))));
        }
        // An input that cannot be signed is skipped, so look at the outcome.
        let _ = psbt.sign(self, &self.secp);
        for (index, key, hashes) in leaves {
            psbt.inputs[index].tap_key_origins.entry(key).and_modify(|origin| origin.0 = hashes);
        }
        let is_signed = |input| signing_keys(input).any(|key| self.public.contains(&key));
        psbt.inputs.iter().map(is_signed).collect()
    }
}

impl GetKey for Keys {
    type Error = Infallible;

    fn get_key<C: Signing>(
        &self,
        request: KeyRequest,
        _: &Secp256k1<C>,
    ) -> Result<Option<PrivateKey>, Infallible> {
        let KeyRequest::Bip32(source) = request else { return Ok(None) };
        Ok(self.private.get(&source).map(|key| key.0.to_priv()))
    }
}

/// The keys of `input`, and where it says that they come from.
pub(crate) fn named_keys(input: &Input) -> impl Iterator<Item = (XOnlyPublicKey, &KeySource)> {
    let ecdsa = input.bip32_derivation.iter().map(|(key, source)| ((*key).into(), source));
    ecdsa.chain(input.tap_key_origins.iter().map(|(key, (_, source))| (*key, source)))
}

/// The keys whose signatures an input has, until it is final.
pub(crate) fn signing_keys(input: &Input) -> impl Iterator<Item = XOnlyPublicKey> {
    let ecdsa = input.partial_sigs.keys().map(|key| key.inner.into());
    let leaves = input.tap_script_sigs.keys().map(|(key, _)| *key);
    ecdsa.chain(leaves).chain(input.tap_key_sig.and(input.tap_internal_key))
}
