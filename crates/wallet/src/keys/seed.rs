//! The BIP32 seed: its accounts and its signatures.

use std::fmt;

use bitcoin::bip32::{self, DerivationPath, KeySource, Xpriv, Xpub};
use bitcoin::secp256k1::Secp256k1;
use bitcoin::{Network, NetworkKind, Psbt};
use zeroize::Zeroizing;

use super::{AccountKind, Backup};
use crate::input::{Target, TargetError};

pub(super) const SEED_LENGTH: usize = 64;

/// The secret from which all of a wallet's keys derive.
pub struct Seed {
    /// One for each format that the words are valid in, the likeliest first. Never empty.
    pub(super) roots: Vec<Root>,
    pub(super) backup: Option<Backup>,
}

/// The BIP32 seed that words give in one format.
#[derive(PartialEq, Eq)]
pub(super) struct Root {
    pub(super) format: SeedFormat,
    pub(super) bytes: Zeroizing<[u8; SEED_LENGTH]>,
}

/// A way to turn words into keys. A few phrases are valid in two, and give a wallet in each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SeedFormat {
    /// What nearly all wallets use.
    Bip39,
    /// Electrum's "standard" seeds.
    ElectrumLegacy,
    /// Electrum's segwit seeds.
    ElectrumSegwit,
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
    /// The seed's format has no account of the kind asked for.
    #[error("the seed has no account of that kind: an Electrum seed has only its own")]
    NoSuchAccount,
    /// The seed did not sign this input, counted from 0.
    #[error("the wallet's seed cannot sign input {0}; check that the seed file is this wallet's")]
    CannotSign(usize),
}

impl Seed {
    /// The formats that the words are valid in, the likeliest first.
    pub fn formats(&self) -> Vec<SeedFormat> {
        self.roots.iter().map(|root| root.format).collect()
    }

    /// The kinds of account that it has, the usual one first.
    pub fn kinds(&self) -> Vec<AccountKind> {
        let kinds = |root: &Root| match root.format {
            SeedFormat::Bip39 => &AccountKind::ALL[..],
            SeedFormat::ElectrumLegacy => &[AccountKind::ElectrumLegacy],
            SeedFormat::ElectrumSegwit => &[AccountKind::ElectrumSegwit],
        };
        self.roots.iter().flat_map(kinds).copied().collect()
    }

    /// The public descriptor of the first account of `kind`, with its receive and change branches.
    pub fn account(&self, kind: AccountKind, network: Network) -> Result<Target, KeyError> {
        Ok(Target::parse(&self.descriptor(kind, 0, network)?, network)?)
    }

    /// The same for the account of any `number`, as text.
    pub(crate) fn descriptor(
        &self,
        kind: AccountKind,
        number: u32,
        network: Network,
    ) -> Result<String, KeyError> {
        let root = self.roots.iter().find(|root| root.format == kind.format());
        let root = root.filter(|_| number == 0 || kind.is_numbered());
        let master = root.ok_or(KeyError::NoSuchAccount)?.master(network.into())?;
        let (secp, path) = (Secp256k1::signing_only(), kind.path(number, network)?);
        let xpub = Xpub::from_priv(&secp, &Wiped(master.0.derive_priv(&secp, &path)?).0);
        let steps: String = path.into_iter().map(|step| format!("/{step}")).collect();
        Ok(kind.descriptor(&format!("[{}{steps}]{xpub}/<0;1>/*", master.0.fingerprint(&secp))))
    }

    /// Whether it has every key that `other` has.
    pub(super) fn includes(&self, other: &Self) -> bool {
        other.roots.iter().all(|root| self.roots.contains(root))
    }

    /// The words that it was made from, unless it was read from a file of release 0.1.0.
    pub fn backup(&self) -> Option<&Backup> {
        self.backup.as_ref()
    }

    /// Signs every input of `psbt`, finding the keys by their origins.
    pub fn sign(&self, psbt: &mut Psbt) -> Result<(), KeyError> {
        let signed = self.sign_where_possible(psbt, |(_, path)| Some(path.clone()))?;
        let unsigned = signed.iter().position(|is_signed| !is_signed);
        unsigned.map_or(Ok(()), |input| Err(KeyError::CannotSign(input)))
    }

    /// Signs with each key of `psbt` that is really found where `path_to` says. Returns, for each
    /// input, whether it now has a signature of the seed's.
    pub(crate) fn sign_where_possible(
        &self,
        psbt: &mut Psbt,
        path_to: impl Fn(&KeySource) -> Option<DerivationPath>,
    ) -> Result<Vec<bool>, KeyError> {
        Ok(super::sign::Keys::named_in(psbt, &self.masters()?, path_to)?.sign(psbt))
    }

    /// The master key in each format. The network only affects how a key is written, not what it signs.
    fn masters(&self) -> Result<Vec<Wiped>, bip32::Error> {
        self.roots.iter().map(|root| root.master(NetworkKind::Main)).collect()
    }
}

impl Root {
    fn master(&self, network: NetworkKind) -> Result<Wiped, bip32::Error> {
        Xpriv::new_master(network, &*self.bytes).map(Wiped)
    }
}

impl PartialEq for Seed {
    fn eq(&self, other: &Self) -> bool {
        self.roots == other.roots
    }
}

impl Eq for Seed {}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seed").finish_non_exhaustive()
    }
}

/// Erases a key on drop. The short-lived copies inside `bitcoin` are beyond its reach.
pub(super) struct Wiped(pub(super) Xpriv);

impl Drop for Wiped {
    fn drop(&mut self) {
        self.0.private_key.non_secure_erase();
    }
}
