//! The BIP32 seed: its accounts and its signatures.

use std::fmt;

use bitcoin::bip32::{self, ChildNumber, DerivationPath, Xpriv, Xpub};
use bitcoin::secp256k1::Secp256k1;
use bitcoin::{Network, NetworkKind, Psbt};
use zeroize::Zeroizing;

use super::Backup;
use crate::input::{Target, TargetError};

pub(super) const SEED_LENGTH: usize = 64;

/// The secret from which all of a wallet's keys derive.
pub struct Seed {
    pub(super) bytes: Zeroizing<[u8; SEED_LENGTH]>,
    pub(super) backup: Option<Backup>,
}

/// A standard single-key account.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AccountKind {
    /// Legacy addresses, P2PKH.
    Bip44,
    /// Nested segwit addresses, P2SH-P2WPKH.
    Bip49,
    /// Native segwit addresses, P2WPKH.
    #[default]
    Bip84,
    /// Taproot addresses, P2TR.
    Bip86,
}

/// Why keys could not be made or used.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The operating system gave no random bytes.
    #[error("the operating system gave no random bytes: {0}")]
    Random(#[from] rand::rngs::SysError),
    /// BIP32 derivation failed.
    #[error("cannot derive a key from the seed: {0}")]
    Derive(#[from] bip32::Error),
    /// An account's descriptor was refused.
    #[error(transparent)]
    Descriptor(#[from] TargetError),
    /// The seed did not sign this input, counted from 0.
    #[error("the wallet's seed cannot sign input {0}; check that the seed file is this wallet's")]
    CannotSign(usize),
}

impl AccountKind {
    /// Every kind, which is what a restore watches.
    pub const ALL: [Self; 4] = [Self::Bip84, Self::Bip86, Self::Bip49, Self::Bip44];

    /// The first step of the account's path, which is also the number of its BIP.
    fn purpose(self) -> u32 {
        match self {
            Self::Bip44 => 44,
            Self::Bip49 => 49,
            Self::Bip84 => 84,
            Self::Bip86 => 86,
        }
    }

    fn descriptor(self, key: &str) -> String {
        match self {
            Self::Bip44 => format!("pkh({key})"),
            Self::Bip49 => format!("sh(wpkh({key}))"),
            Self::Bip84 => format!("wpkh({key})"),
            Self::Bip86 => format!("tr({key})"),
        }
    }
}

impl Seed {
    /// The public descriptor of the first account of `kind`, with its receive and change branches.
    pub fn account(&self, kind: AccountKind, network: Network) -> Result<Target, KeyError> {
        let secp = Secp256k1::new();
        let master = self.master(network.into())?;
        let coin_type = u32::from(network != Network::Bitcoin);
        let path: DerivationPath =
            [kind.purpose(), coin_type, 0].map(|index| ChildNumber::Hardened { index })[..].into();
        let xpub = Xpub::from_priv(&secp, &Wiped(master.0.derive_priv(&secp, &path)?).0);
        let key = format!("[{}/{path}]{xpub}/<0;1>/*", master.0.fingerprint(&secp));
        Ok(Target::parse(&kind.descriptor(&key), network)?)
    }

    /// The words that it was made from, unless it was read from a file of release 0.1.0.
    pub fn backup(&self) -> Option<&Backup> {
        self.backup.as_ref()
    }

    /// Signs every input of `psbt`, finding the keys by their origins.
    pub fn sign(&self, psbt: &mut Psbt) -> Result<(), KeyError> {
        // The network only affects how a key is written, not what it signs.
        let master = self.master(NetworkKind::Main)?;
        // An input whose key is unknown is skipped without an error, so look at the outcome.
        let _ = psbt.sign(&master.0, &Secp256k1::new());
        let unsigned =
            psbt.inputs.iter().position(|i| i.partial_sigs.is_empty() && i.tap_key_sig.is_none());
        unsigned.map_or(Ok(()), |input| Err(KeyError::CannotSign(input)))
    }

    fn master(&self, network: NetworkKind) -> Result<Wiped, bip32::Error> {
        Xpriv::new_master(network, &*self.bytes).map(Wiped)
    }
}

impl PartialEq for Seed {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Seed {}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seed").finish_non_exhaustive()
    }
}

/// Erases a key on drop. The short-lived copies inside `bitcoin` are beyond its reach.
struct Wiped(Xpriv);

impl Drop for Wiped {
    fn drop(&mut self) {
        self.0.private_key.non_secure_erase();
    }
}
