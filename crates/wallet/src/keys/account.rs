//! The single-key accounts that wallets derive from a seed.

use bitcoin::Network;
use bitcoin::bip32::{self, ChildNumber, DerivationPath};

use super::SeedFormat;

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
    /// The one account of Electrum's "standard" seeds, P2PKH.
    ElectrumLegacy,
    /// The one account of Electrum's segwit seeds, P2WPKH.
    ElectrumSegwit,
}

impl AccountKind {
    /// Every kind that a BIP39 seed has.
    pub const ALL: [Self; 4] = [Self::Bip84, Self::Bip86, Self::Bip49, Self::Bip44];

    /// The format of the seeds that have such an account.
    pub fn format(self) -> SeedFormat {
        match self {
            Self::ElectrumLegacy => SeedFormat::ElectrumLegacy,
            Self::ElectrumSegwit => SeedFormat::ElectrumSegwit,
            Self::Bip44 | Self::Bip49 | Self::Bip84 | Self::Bip86 => SeedFormat::Bip39,
        }
    }

    /// Whether a seed has further accounts of this kind after its first.
    pub(crate) fn is_numbered(self) -> bool {
        self.format() == SeedFormat::Bip39
    }

    /// Where the account of this `number` is.
    pub(super) fn path(
        self,
        number: u32,
        network: Network,
    ) -> Result<DerivationPath, bip32::Error> {
        let coin_type = u32::from(network != Network::Bitcoin);
        let steps = match self {
            Self::Bip44 => &[44, coin_type, number][..],
            Self::Bip49 => &[49, coin_type, number],
            Self::Bip84 => &[84, coin_type, number],
            Self::Bip86 => &[86, coin_type, number],
            Self::ElectrumLegacy => &[],
            Self::ElectrumSegwit => &[0],
        };
        steps.iter().copied().map(ChildNumber::from_hardened_idx).collect()
    }

    pub(super) fn descriptor(self, key: &str) -> String {
        match self {
            Self::Bip44 | Self::ElectrumLegacy => format!("pkh({key})"),
            Self::Bip49 => format!("sh(wpkh({key}))"),
            Self::Bip84 | Self::ElectrumSegwit => format!("wpkh({key})"),
            Self::Bip86 => format!("tr({key})"),
        }
    }
}
