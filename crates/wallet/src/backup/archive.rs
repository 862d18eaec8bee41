//! The backup's file.
//!
//! | Bytes | Content |
//! |---|---|
//! | A line | `bloomlight backup 1` |
//! | A line | The summary and the small files, as JSON |
//! | The rest, but 32 | `wallet.sqlite` |
//! | 32 | The SHA-256 of all before |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader, Read, Seek as _, Write as _};
use std::path::Path;

use bitcoin::hashes::{Hash as _, sha256};
use serde::{Deserialize, Serialize};

use super::{BackupError, BackupSummary, failed_at};

const MAGIC: &[u8] = b"bloomlight backup 1\n";
const CHECKSUM_BYTES: u64 = 32;

/// All of a backup but the wallet's file, which is too large to hold in memory.
#[derive(Serialize, Deserialize)]
pub(super) struct Archive {
    pub(super) summary: BackupSummary,
    pub(super) companions: BTreeMap<String, Vec<u8>>,
}

impl Archive {
    pub(super) fn write(&self, mut wallet: File, file: &mut File) -> io::Result<()> {
        file.write_all(&[MAGIC, &serde_json::to_vec(self)?, b"\n"].concat())?;
        io::copy(&mut wallet, file)?;
        file.rewind()?;
        let checksum = checksum(&mut *file)?;
        file.write_all(&checksum)
    }

    /// Checks the whole backup at `path`, and returns it with a reader of the wallet's file.
    pub(super) fn open(path: &Path) -> Result<(Self, impl Read + use<>), BackupError> {
        let failed = failed_at(path);
        let mut file = File::open(path).map_err(&failed)?;
        let mut magic = [0; MAGIC.len()];
        if file.read_exact(&mut magic).is_err() || magic != MAGIC {
            return Err(BackupError::Unrecognised(path.to_owned()));
        }
        let read = || {
            let length = file.metadata()?.len().saturating_sub(CHECKSUM_BYTES);
            let mut stated = Vec::new();
            file.rewind()?;
            let found = checksum((&mut file).take(length))?;
            file.read_to_end(&mut stated)?;
            if stated != found {
                return Ok(None);
            }
            file.rewind()?;
            let (mut rest, mut line) = (BufReader::new(file.take(length)), Vec::new());
            rest.skip_until(b'\n')?;
            rest.read_until(b'\n', &mut line)?;
            Ok(serde_json::from_slice(&line).ok().map(|archive| (archive, rest)))
        };
        read().map_err(failed)?.ok_or_else(|| BackupError::Damaged(path.to_owned()))
    }
}

fn checksum(mut source: impl Read) -> io::Result<[u8; 32]> {
    let mut engine = sha256::Hash::engine();
    io::copy(&mut source, &mut engine)?;
    Ok(sha256::Hash::from_engine(engine).to_byte_array())
}
