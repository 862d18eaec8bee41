//! The seed file: the seed under Argon2id and XChaCha20-Poly1305.
//!
//! | Bytes | Content |
//! |---|---|
//! | 15 | `bloomlight seed` |
//! | 1 | format version, 1 or 2 |
//! | 3 x 4 | Argon2id memory in KiB, passes and lanes, little-endian |
//! | 16, 24 | salt, nonce |
//! | 64, or 1,154 in version 2 | the encrypted [contents] |
//! | 16 | tag |
//!
//! The tag also covers everything before the contents.

mod contents;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use argon2::{Algorithm, Argon2, Block, Params, Version};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use rand::TryRng;
use rand::rngs::SysRng;
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use self::contents::{WITH_WORDS, WITHOUT_WORDS};
use super::{Seed, normalise};

const FILE_NAME: &str = "wallet.seed";
const MAGIC: &[u8; 15] = b"bloomlight seed";
const HEADER_LENGTH: usize = MAGIC.len() + 1 + 3 * 4 + 16 + 24;

/// Memory in KiB, passes and lanes: RFC 9106's second recommendation.
const COSTS: [u32; 3] = [64 * 1024, 3, 4];
/// The costs are read before they can be authenticated, so a damaged file must not exhaust memory.
const MAX_COSTS: [u32; 3] = [1024 * 1024, 16, 16];

/// Where a wallet's seed is, or will be, kept.
#[derive(Debug, Clone)]
pub struct SeedFile {
    path: PathBuf,
}

/// Why the seed could not be written or read.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case", prefix = "seed_")]
pub enum SeedFileError {
    /// A seed is never overwritten.
    #[error("{} already holds a wallet; use another data directory for a new one", .0.display())]
    Exists(PathBuf),
    /// There is no seed file.
    #[error("there is no seed at {}", .0.display())]
    Missing(PathBuf),
    /// An empty passphrase would protect nothing.
    #[error("the passphrase is empty; choose one to encrypt the seed with")]
    EmptyPassphrase,
    /// Decryption failed.
    #[error("wrong passphrase (or a damaged seed file); nothing was changed, so try again")]
    WrongPassphrase,
    /// The file does not have the format.
    #[error("{} is damaged; move it away and restore the wallet from its words", .0.display())]
    Damaged(PathBuf),
    /// The file has a format that this release does not know.
    #[error("the seed file has format version {0}; open it with the release that wrote it")]
    Version(u8),
    /// The file system failed.
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        /// The seed file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

impl SeedFile {
    /// The seed file of a data directory.
    pub fn in_directory(directory: impl Into<PathBuf>) -> Self {
        Self::at(directory.into().join(FILE_NAME))
    }

    /// A seed file anywhere else, such as a backup.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// The file's path.
    pub fn path(&self) -> PathBuf {
        self.path.clone()
    }

    /// Whether there is a seed already.
    pub fn exists(&self) -> bool {
        self.path().exists()
    }

    /// Encrypts `seed` into a new file, which appears whole and durable or not at all.
    pub fn create(&self, seed: &Seed, passphrase: &str) -> Result<(), SeedFileError> {
        let directory = self.path.with_file_name(".");
        let draft = self.draft(seed, passphrase, &directory)?;
        let written = draft.persist_noclobber(self.path()).map_err(io::Error::from);
        let written = written.and_then(|_| sync_directory(&directory));
        written.map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => SeedFileError::Exists(self.path()),
            _ => self.failed(cause),
        })
    }

    /// Encrypts the seed under `new` instead of `old`. Whatever happens, the file opens with one of the two.
    pub fn change_passphrase(&self, old: &str, new: &str) -> Result<(), SeedFileError> {
        self.replace(&self.unlock(old)?, new)
    }

    /// As [`Self::create`], but takes up a file that holds this very seed under this passphrase.
    pub(crate) fn create_or_keep(
        &self,
        seed: &Seed,
        passphrase: &str,
    ) -> Result<(), SeedFileError> {
        let has_words_of =
            |one: &Seed, other: &Seed| one.backup.is_some() || other.backup.is_none();
        match self.unlock(passphrase) {
            Ok(kept) if kept.includes(seed) && has_words_of(&kept, seed) => Ok(()),
            // Release 0.1.0 kept no words, and no Electrum keys for words that also pass as BIP39.
            Ok(kept) if seed.includes(&kept) => self.replace(seed, passphrase),
            _ => self.create(seed, passphrase),
        }
    }

    /// Reads and decrypts the seed.
    pub fn unlock(&self, passphrase: &str) -> Result<Seed, SeedFileError> {
        self.open(&self.path(), passphrase)
    }

    fn open(&self, path: &Path, passphrase: &str) -> Result<Seed, SeedFileError> {
        let bytes = read_bounded(path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => SeedFileError::Missing(self.path()),
            _ => self.failed(cause),
        })?;
        if let Some(&[version, ..]) = bytes.strip_prefix(MAGIC)
            && ![WITHOUT_WORDS, WITH_WORDS].contains(&version)
        {
            return Err(SeedFileError::Version(version));
        }
        let damaged = || SeedFileError::Damaged(self.path());
        let header = Header::decode(&bytes).ok_or_else(damaged)?;
        let (aad, msg) = bytes.split_at(HEADER_LENGTH);
        let cipher = header.cipher(passphrase).map_err(|_| damaged())?;
        let plain = cipher.decrypt(&header.nonce.into(), Payload { msg, aad });
        let plain = Zeroizing::new(plain.map_err(|_| SeedFileError::WrongPassphrase)?);
        contents::decode(header.version, &plain).ok_or_else(damaged)
    }

    fn replace(&self, seed: &Seed, passphrase: &str) -> Result<(), SeedFileError> {
        // If the file is a link, the old passphrase must not go on opening its target.
        let path = fs::canonicalize(self.path()).map_err(|cause| self.failed(cause))?;
        let directory = &path.with_file_name(".");
        let draft = self.draft(seed, passphrase, directory)?;
        // This may be the only copy, so it gives way only to a file that was seen to open.
        if !self.open(draft.path(), passphrase).is_ok_and(|read| read == *seed) {
            return Err(
                self.failed(io::Error::other("the new file did not read back; the old one stays"))
            );
        }
        let written = draft.persist(&path).map_err(io::Error::from);
        written.and_then(|_| sync_directory(directory)).map_err(|cause| self.failed(cause))
    }

    /// The encrypted seed, on disk under a temporary name.
    fn draft(
        &self,
        seed: &Seed,
        passphrase: &str,
        directory: &Path,
    ) -> Result<NamedTempFile, SeedFileError> {
        if passphrase.is_empty() {
            return Err(SeedFileError::EmptyPassphrase);
        }
        let write = || {
            // On Unix a temporary file is its owner's alone from the moment it exists.
            let mut file = NamedTempFile::new_in(directory)?;
            file.write_all(&seal(seed, passphrase)?)?;
            file.as_file().sync_all().map(|()| file)
        };
        write().map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: io::Error) -> SeedFileError {
        SeedFileError::Io { path: self.path(), cause }
    }
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}

fn file_length(version: u8) -> usize {
    HEADER_LENGTH + contents::length(version) + 16
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(file_length(WITH_WORDS) as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn seal(seed: &Seed, passphrase: &str) -> io::Result<Vec<u8>> {
    let (version, plain) = contents::encode(seed);
    let mut header = Header { version, costs: COSTS, salt: [0; 16], nonce: [0; 24] };
    SysRng.try_fill_bytes(&mut header.salt).map_err(io::Error::other)?;
    SysRng.try_fill_bytes(&mut header.nonce).map_err(io::Error::other)?;
    let aad = header.encode();
    let sealed = header
        .cipher(passphrase)
        .map_err(io::Error::other)?
        .encrypt(&header.nonce.into(), Payload { msg: &plain, aad: &aad })
        .map_err(io::Error::other)?;
    Ok([aad, sealed].concat())
}

struct Header {
    version: u8,
    costs: [u32; 3],
    salt: [u8; 16],
    nonce: [u8; 24],
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let costs = self.costs.map(u32::to_le_bytes);
        [MAGIC, &[self.version][..], costs.as_flattened(), &self.salt, &self.nonce].concat()
    }

    fn decode(file: &[u8]) -> Option<Self> {
        let (&version, rest) = file.strip_prefix(MAGIC)?.split_first()?;
        if file.len() != file_length(version) {
            return None;
        }
        let (costs, rest) = rest.split_first_chunk::<12>()?;
        let (salt, rest) = rest.split_first_chunk()?;
        let costs = costs.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
        let affordable = costs.iter().zip(MAX_COSTS).all(|(cost, max)| *cost <= max);
        affordable.then_some(Self { version, costs, salt: *salt, nonce: *rest.first_chunk()? })
    }

    fn cipher(&self, passphrase: &str) -> argon2::Result<XChaCha20Poly1305> {
        let [memory, passes, lanes] = self.costs;
        let params = Params::new(memory, passes, lanes, None)?;
        let mut blocks = Zeroizing::new(vec![Block::default(); params.block_count()]);
        let mut key = Zeroizing::new([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into_with_memory(
            normalise(passphrase).as_bytes(),
            &self.salt,
            &mut *key,
            &mut blocks[..],
        )?;
        Ok(XChaCha20Poly1305::new((&*key).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::{SeedFormat, SeedWords};

    #[test]
    fn a_file_of_version_1_gains_the_electrum_keys_of_its_words() {
        let words = "dust hammer erase equal common close illegal nest oval curtain energy input";
        let [whole, mut old] = [(); 2].map(|()| SeedWords::parse(words).unwrap().to_seed(""));
        old.roots.retain(|root| root.format == SeedFormat::Bip39);
        old.backup = None;
        let directory = tempfile::tempdir().unwrap();
        let file = SeedFile::in_directory(directory.path());
        file.create(&old, "x").unwrap();
        assert_eq!(fs::read(file.path()).unwrap()[MAGIC.len()], WITHOUT_WORDS);

        for seed in [&whole, &old] {
            file.create_or_keep(seed, "x").unwrap();
            assert_eq!(file.unlock("x").unwrap(), whole);
        }
    }
}
