//! Backups: one state of the wallet, with the files beside it that cannot be made again.
//!
//! Neither making nor restoring one replaces a file, and each file appears whole or not at all.

mod archive;
mod scratch;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use bitcoin::{Network, Txid};
use bloomlight_chain::network_name;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use self::archive::Archive;
use self::scratch::Scratch;
use crate::db::file::{self, FILE_NAME};
use crate::keys::SeedFile;
use crate::spend::Payer;
use crate::{Store, StoreError, db};

/// A backup takes these along, and a restore writes no other names.
const COMPANIONS: [&str; 4] = ["wallet.seed", "api.token", "webhook.secret", "config.toml"];

/// What a backup holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupSummary {
    /// The name of its network.
    pub network: String,
    /// When it was made, in Unix seconds.
    pub created_at: u64,
    /// The height up to which every watch was scanned.
    pub scanned_height: Option<u32>,
    /// How many watches.
    pub watches: u32,
    /// How many invoices.
    pub invoices: u32,
    /// The names of its files.
    pub files: Vec<String>,
    /// The gap that a restore from the descriptors alone would need, if the default would not do.
    pub restore_gap: Option<u32>,
}

/// What a restore did.
#[derive(Clone, Debug, Serialize)]
pub struct Restored {
    /// The backup.
    #[serde(flatten)]
    pub backup: BackupSummary,
    /// Those of its files that were left out, since the directory has others of that name.
    pub kept: Vec<String>,
    /// The payments that were queued in it, and are now given up.
    pub abandoned: Vec<Txid>,
}

/// Why a backup could not be made or restored. No file was replaced.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case", prefix = "backup_")]
pub enum BackupError {
    /// A backup never replaces a file.
    #[error("{} exists", .0.display())]
    Exists(PathBuf),
    /// The file would lie in the data directory, or below it.
    #[error("a backup in the data directory would be lost with it")]
    InDataDirectory,
    /// The directory to restore into has a wallet, or another seed.
    #[error("{} exists, and a restore never replaces it", .0.display())]
    Occupied(PathBuf),
    /// The file is something else.
    #[error("{} is not a Bloomlight backup", .0.display())]
    Unrecognised(PathBuf),
    /// The file fails its checksum.
    #[error("{} is damaged or cut short; nothing was restored", .0.display())]
    Damaged(PathBuf),
    /// The backup is of another network than was asked for.
    #[error("this backup is for {saved}, not {wanted}")]
    WrongNetwork {
        /// The backup's.
        saved: String,
        /// The one that was asked for.
        wanted: &'static str,
    },
    /// The file system failed.
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The wallet could not be read, or is not one for this release.
    #[error(transparent)]
    #[strum(transparent)]
    Store(#[from] StoreError),
}

/// Writes one state of `store`, which is in `directory`, to the new file `path`.
pub fn back_up(
    store: &Store,
    directory: &Path,
    path: &Path,
    now: u64,
) -> Result<BackupSummary, BackupError> {
    if path.symlink_metadata().is_ok() {
        return Err(BackupError::Exists(path.to_owned()));
    }
    let folder = path.with_file_name(".").canonicalize().map_err(failed_at(path))?;
    if folder.starts_with(directory.canonicalize().map_err(failed_at(directory))?) {
        return Err(BackupError::InDataDirectory);
    }
    let scratch = Scratch::new_in(&folder).map_err(failed_at(&folder))?;
    let copy = db::backup::copy_into(store, scratch.path())?;
    // A seed is stored before its watches, so one that the copy needs is there by now.
    let mut companions = BTreeMap::new();
    for name in COMPANIONS {
        companions.extend(read(&directory.join(name))?.map(|bytes| (name.to_owned(), bytes)));
    }
    let (watches, invoices) = db::backup::counts(&copy)?;
    let summary = BackupSummary {
        network: network_name(copy.network()).into(),
        created_at: now,
        scanned_height: copy.scanned_height()?,
        watches,
        invoices,
        files: [FILE_NAME.to_owned()].into_iter().chain(companions.keys().cloned()).collect(),
        restore_gap: copy.restore_gap()?.max(db::backup::widened_gap(&copy)?),
    };
    drop(copy);
    let archive = Archive { summary, companions };
    create(path, &scratch, |file| {
        archive.write(File::open(scratch.path().join(FILE_NAME))?, file)
    })?;
    Ok(archive.summary)
}

/// Unpacks the backup at `path` into `directory`, which must hold no wallet. With `expected`, only
/// a backup of that network is taken.
///
/// Its queued payments are given up, since the user may have abandoned them after it was made.
///
/// The wallet's file comes last, so a restore that was cut off can be run again.
pub fn restore(
    path: &Path,
    directory: &Path,
    expected: Option<Network>,
    now: u64,
) -> Result<Restored, BackupError> {
    let (Archive { summary, companions }, mut wallet) = Archive::open(path)?;
    if let Some(wanted) = expected.map(network_name).filter(|it| *it != summary.network) {
        return Err(BackupError::WrongNetwork { saved: summary.network, wanted });
    }
    let (target, seed) = (directory.join(FILE_NAME), SeedFile::in_directory(directory).path());
    if target.symlink_metadata().is_ok() {
        return Err(BackupError::Occupied(target));
    }
    let (mut kept, mut missing) = (Vec::new(), Vec::new());
    for name in COMPANIONS {
        let (place, saved) = (directory.join(name), companions.get(name));
        match (read(&place)?, saved) {
            (None, Some(saved)) => missing.push((place, saved)),
            (Some(present), _) if place == seed && saved != Some(&present) => {
                return Err(BackupError::Occupied(seed));
            }
            (Some(present), Some(saved)) if present != *saved => kept.push(name.to_owned()),
            _ => {}
        }
    }

    file::prepare_directory(directory)?;
    let scratch = Scratch::new_in(directory).map_err(failed_at(directory))?;
    let draft = scratch.path().join(FILE_NAME);
    create(&draft, &scratch, |file| io::copy(&mut wallet, file).map(drop))?;
    // This refuses the file of a later release, and upgrades that of an earlier one.
    let store = Store::open(scratch.path())?;
    let abandoned = Payer::new(&store).abandon_queued(now)?;
    db::backup::note_restored_payments(&store)?;
    drop(store);
    for (place, bytes) in missing {
        create(&place, &scratch, |file| file.write_all(bytes))?;
    }
    create(&target, &scratch, |file| io::copy(&mut File::open(&draft)?, file).map(drop))?;
    Ok(Restored { backup: summary, kept, abandoned })
}

fn failed_at(path: &Path) -> impl Fn(io::Error) -> BackupError {
    move |cause| BackupError::Io { path: path.to_owned(), cause }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, BackupError> {
    match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(failed_at(path)),
    }
}

/// Creates `path` for its owner alone, whole and durable or not at all.
fn create(
    path: &Path,
    scratch: &Scratch,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), BackupError> {
    let folder = path.with_file_name(".");
    let write = || {
        let mut draft = NamedTempFile::new_in(scratch.path())?;
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path)?;
        if cfg!(unix) { File::open(&folder)?.sync_all() } else { Ok(()) }
    };
    write().map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => BackupError::Exists(path.to_owned()),
        _ => failed_at(path)(cause),
    })
}
