//! What a seed file encrypts.
//!
//! In version 1 that is a BIP39 seed of 64 bytes. In version 2 it is:
//!
//! | Bytes | Content |
//! |---|---|
//! | 2 x (1 + 64) | a format (0 none, 1 BIP39, 2 Electrum legacy, 3 Electrum segwit) and its BIP32 seed |
//! | 1,024 | the [`Backup`] |

use zeroize::Zeroizing;

use crate::keys::backup::BACKUP_LENGTH;
use crate::keys::seed::{Root, SEED_LENGTH};
use crate::keys::{Backup, Seed, SeedFormat};

pub(super) const WITHOUT_WORDS: u8 = 1;
pub(super) const WITH_WORDS: u8 = 2;

const FORMATS: [(u8, SeedFormat); 3] =
    [(1, SeedFormat::Bip39), (2, SeedFormat::ElectrumLegacy), (3, SeedFormat::ElectrumSegwit)];
const ROOT_LENGTH: usize = 1 + SEED_LENGTH;
const ROOTS_LENGTH: usize = 2 * ROOT_LENGTH;

pub(super) fn length(version: u8) -> usize {
    if version == WITH_WORDS { ROOTS_LENGTH + BACKUP_LENGTH } else { SEED_LENGTH }
}

/// The version to write, and its contents. Only a seed that was read from version 1 has no words.
pub(super) fn encode(seed: &Seed) -> (u8, Zeroizing<Vec<u8>>) {
    let Some(backup) = &seed.backup else {
        return (WITHOUT_WORDS, Zeroizing::new(seed.roots[0].bytes.to_vec()));
    };
    let mut bytes = Zeroizing::new(Vec::with_capacity(length(WITH_WORDS)));
    for root in &seed.roots {
        bytes.extend(FORMATS.iter().filter(|known| known.1 == root.format).map(|known| known.0));
        bytes.extend_from_slice(&*root.bytes);
    }
    bytes.resize(ROOTS_LENGTH, 0);
    bytes.extend_from_slice(&backup.encode());
    (WITH_WORDS, bytes)
}

pub(super) fn decode(version: u8, bytes: &[u8]) -> Option<Seed> {
    let root =
        |format, bytes: &[u8]| Some(Root { format, bytes: Zeroizing::new(*bytes.first_chunk()?) });
    if version == WITHOUT_WORDS {
        return Some(Seed { roots: vec![root(SeedFormat::Bip39, bytes)?], backup: None });
    }
    let (slots, backup) = bytes.split_at_checked(ROOTS_LENGTH)?;
    let mut roots = Vec::with_capacity(2);
    for slot in slots.chunks(ROOT_LENGTH).filter(|slot| slot[0] != 0) {
        roots.push(root(FORMATS.iter().find(|known| known.0 == slot[0])?.1, &slot[1..])?);
    }
    (!roots.is_empty()).then_some(Seed { roots, backup: Some(Backup::decode(backup)?) })
}
