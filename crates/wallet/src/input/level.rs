//! Where an extended key stands in its wallet's tree, and so which path leads to its addresses.

use bitcoin::bip32::ChildNumber::{self, Hardened, Normal};
use miniscript::DescriptorPublicKey;

/// The purposes of BIP45, BIP48 and BIP87, whose keys are for multisig.
const MULTISIG_PURPOSES: [u32; 3] = [45, 48, 87];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    /// Electrum's legacy wallets derive straight from it. Other wallets' accounts cannot be reached.
    Master,
    /// Its children 0 and 1 are the receiving and change branches.
    Account,
    /// Its children are addresses.
    Branch,
    /// It is the key of one address.
    Address,
    /// One signer's share of a multisig account.
    Cosigner,
    /// No wallet in common use exports a key of this depth and kind.
    Unusual,
}

impl Level {
    /// The level of the extended key itself, whatever path follows it.
    pub(super) fn of(key: &DescriptorPublicKey) -> Option<Self> {
        let (origin, xkey) = match key {
            DescriptorPublicKey::Single(_) => return None,
            DescriptorPublicKey::XPub(key) => (&key.origin, key.xkey),
            DescriptorPublicKey::MultiXPub(key) => (&key.origin, key.xkey),
        };
        let origin: &[ChildNumber] = origin.as_ref().map_or(&[], |origin| origin.1.as_ref());
        // Some wallets blank a key's depth, and then only its origin tells.
        let (depth, last) = match origin.last() {
            Some(last) if xkey.depth == 0 => (origin.len(), *last),
            _ => (usize::from(xkey.depth), xkey.child_number),
        };
        let purpose = origin.first().copied().or((depth == 1).then_some(last));
        let is_multisig =
            matches!(purpose, Some(Hardened { index }) if MULTISIG_PURPOSES.contains(&index));
        Some(match (depth, last) {
            (0, _) => Self::Master,
            (5.., Normal { .. }) if !is_multisig => Self::Address,
            _ if is_multisig => Self::Cosigner,
            (1, Hardened { index: 0 }) | (3, Hardened { .. }) => Self::Account,
            (4, Normal { index: 0 | 1 }) => Self::Branch,
            // BIP48's step for the script type.
            (4, Hardened { index: 1..=3 }) => Self::Cosigner,
            _ => Self::Unusual,
        })
    }
}
