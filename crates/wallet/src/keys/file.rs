//! The seed file: the seed under Argon2id and XChaCha20-Poly1305.
//!
//! | Bytes | Content |
//! |---|---|
//! | 15 | `bloomlight seed` |
//! | 1 | format version, 1 |
//! | 3 x 4 | Argon2id memory in KiB, passes and lanes, little-endian |
//! | 16, 24 | salt, nonce |
//! | 64, 16 | encrypted seed, tag |
//!
//! The tag also covers everything before the seed.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use argon2::{Algorithm, Argon2, Block, Params, Version};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use rand::TryRng;
use rand::rngs::SysRng;
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use super::seed::SEED_LENGTH;
use super::{Seed, normalise};

const FILE_NAME: &str = "wallet.seed";
const MAGIC: &[u8; 15] = b"bloomlight seed";
const VERSION: u8 = 1;
const HEADER_LENGTH: usize = MAGIC.len() + 1 + 3 * 4 + 16 + 24;
const FILE_LENGTH: usize = HEADER_LENGTH + SEED_LENGTH + 16;

/// Memory in KiB, passes and lanes: RFC 9106's second recommendation.
const COSTS: [u32; 3] = [64 * 1024, 3, 4];
/// The costs are read before they can be authenticated, so a damaged file must not exhaust memory.
const MAX_COSTS: [u32; 3] = [1024 * 1024, 16, 16];

/// Where a wallet's seed is, or will be, kept.
#[derive(Debug, Clone)]
pub struct SeedFile {
    directory: PathBuf,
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
        Self { directory: directory.into() }
    }

    /// The file's path.
    pub fn path(&self) -> PathBuf {
        self.directory.join(FILE_NAME)
    }

    /// Whether there is a seed already.
    pub fn exists(&self) -> bool {
        self.path().exists()
    }

    /// Encrypts `seed` into a new file, which appears whole and durable or not at all.
    pub fn create(&self, seed: &Seed, passphrase: &str) -> Result<(), SeedFileError> {
        if passphrase.is_empty() {
            return Err(SeedFileError::EmptyPassphrase);
        }
        let written = seal(seed, passphrase).and_then(|bytes| self.write_new(&bytes));
        written.map_err(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => SeedFileError::Exists(self.path()),
            _ => SeedFileError::Io { path: self.path(), cause },
        })
    }

    /// Reads and decrypts the seed.
    pub fn unlock(&self, passphrase: &str) -> Result<Seed, SeedFileError> {
        let bytes = read_bounded(&self.path()).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => SeedFileError::Missing(self.path()),
            _ => SeedFileError::Io { path: self.path(), cause },
        })?;
        if let Some(&[version, ..]) = bytes.strip_prefix(MAGIC)
            && version != VERSION
        {
            return Err(SeedFileError::Version(version));
        }
        let damaged = || SeedFileError::Damaged(self.path());
        let header = Header::decode(&bytes).ok_or_else(damaged)?;
        let (aad, msg) = bytes.split_at(HEADER_LENGTH);
        let cipher = header.cipher(passphrase).map_err(|_| damaged())?;
        let plain = cipher.decrypt(&header.nonce.into(), Payload { msg, aad });
        let plain = Zeroizing::new(plain.map_err(|_| SeedFileError::WrongPassphrase)?);
        let mut seed = Seed(Zeroizing::new([0; SEED_LENGTH]));
        seed.0.copy_from_slice(&plain);
        Ok(seed)
    }

    fn write_new(&self, bytes: &[u8]) -> io::Result<()> {
        // On Unix a temporary file is its owner's alone from the moment it exists.
        let mut file = NamedTempFile::new_in(&self.directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(self.path())?;
        if cfg!(unix) {
            File::open(&self.directory)?.sync_all()?;
        }
        Ok(())
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_LENGTH as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn seal(seed: &Seed, passphrase: &str) -> io::Result<Vec<u8>> {
    let mut header = Header { costs: COSTS, salt: [0; 16], nonce: [0; 24] };
    SysRng.try_fill_bytes(&mut header.salt).map_err(io::Error::other)?;
    SysRng.try_fill_bytes(&mut header.nonce).map_err(io::Error::other)?;
    let aad = header.encode();
    let sealed = header
        .cipher(passphrase)
        .map_err(io::Error::other)?
        .encrypt(&header.nonce.into(), Payload { msg: &*seed.0, aad: &aad })
        .map_err(io::Error::other)?;
    Ok([aad, sealed].concat())
}

struct Header {
    costs: [u32; 3],
    salt: [u8; 16],
    nonce: [u8; 24],
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let costs = self.costs.map(u32::to_le_bytes);
        [MAGIC, &[VERSION][..], costs.as_flattened(), &self.salt, &self.nonce].concat()
    }

    fn decode(file: &[u8]) -> Option<Self> {
        if file.len() != FILE_LENGTH {
            return None;
        }
        let rest = file.strip_prefix(MAGIC)?.strip_prefix(&[VERSION])?;
        let (costs, rest) = rest.split_first_chunk::<12>()?;
        let (salt, rest) = rest.split_first_chunk()?;
        let costs = costs.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
        let affordable = costs.iter().zip(MAX_COSTS).all(|(cost, max)| *cost <= max);
        affordable.then_some(Self { costs, salt: *salt, nonce: *rest.first_chunk()? })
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
