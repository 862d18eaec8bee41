//! The ways in which a client is told what to watch.

use bloomlight_tests::{Account, Bloomlight, Kind, Payee};
use clap::ValueEnum;
use rand::SeedableRng;

use crate::options::Options;
use crate::purse::{Random, stranger};

/// What is given to `add`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Watch {
    /// One of the wallet's addresses
    Address,
    /// A P2WPKH descriptor of two branches
    Descriptor,
    /// A bare xpub, which stands for four such descriptors
    Xpub,
    /// The wallet's addresses
    List,
    /// Those, padded to 50,000 with addresses that are never paid
    List50k,
    /// The same, to 200,000
    List200k,
}

impl Watch {
    /// What most people watch.
    pub(crate) const COMMON: &[Self] = &[Self::Address, Self::Descriptor, Self::Xpub];

    pub(crate) fn is_long(self) -> bool {
        matches!(self, Self::List50k | Self::List200k)
    }
}

/// One P2WPKH wallet, in the forms that can be watched.
pub(crate) struct Wallet {
    pub(crate) account: Account,
    /// The one that is watched alone.
    pub(crate) address: String,
    /// Every address in use, one a line.
    pub(crate) list: String,
}

impl Wallet {
    /// The argument of the `add` that makes `client` watch it.
    pub(crate) fn target(&self, watch: Watch, client: &Bloomlight, options: &Options) -> String {
        let list = |length| {
            let list = self.padded_list(options.scale(length), options.seed);
            format!("--file={}", client.file("addresses", list))
        };
        match watch {
            Watch::Address => self.address.clone(),
            Watch::Descriptor => self.account.descriptor(Kind::P2wpkh),
            Watch::Xpub => self.account.tpub().to_string(),
            Watch::List => list(0),
            Watch::List50k => list(50_000),
            Watch::List200k => list(200_000),
        }
    }

    /// The same scripts as descriptors, unless `watch` is a list.
    pub(crate) fn descriptors(&self, watch: Watch) -> Option<Vec<String>> {
        let kinds: &[_] = match watch {
            Watch::Address => return Some(vec![format!("addr({})", self.address)]),
            Watch::Descriptor => &[Kind::P2wpkh],
            Watch::Xpub => &[Kind::P2pkh, Kind::P2shP2wpkh, Kind::P2wpkh, Kind::P2tr],
            Watch::List | Watch::List50k | Watch::List200k => return None,
        };
        Some(kinds.iter().map(|&kind| self.account.descriptor(kind)).collect())
    }

    fn padded_list(&self, length: u32, seed: u64) -> String {
        // The seed itself would give the scripts that the chain's strangers have.
        let mut random = Random::seed_from_u64(!seed);
        let missing = self.list.lines().count()..length as usize;
        let padding: String = missing.map(|_| stranger(&mut random).address() + "\n").collect();
        padding + &self.list
    }
}
