//! Copying the wallet's file while it is in use.

use std::collections::BTreeSet;
use std::path::Path;

use bitcoin::Txid;

use super::file::FILE_NAME;
use super::sql::{Columns, Sql};
use super::store::SYNCED_FILE;
use crate::{DEFAULT_GAP, Result, Store, StoreError};

/// The setting that marks a file which came from a backup.
const FROM_BACKUP: &str = "from backup";
/// The setting that lists the payments which were out in the network when the backup was made.
const RESTORED_PAYMENTS: &str = "restored payments";

/// Copies one state of `store` into the empty `directory`, and opens the copy.
pub(crate) fn copy_into(store: &Store, directory: &Path) -> Result<Store> {
    let path = directory.join(FILE_NAME);
    let not_text = || StoreError::Disk(format!("{} is not UTF-8", path.display()));
    store.run("VACUUM INTO ?", [path.to_str().ok_or_else(not_text)?])?;
    let copy = Store::open(directory)?;
    // A restored file may get the inode of the lost one, and must still be known for a copy.
    copy.transact(|| {
        copy.run("UPDATE branches SET file_id = NULL", [])?;
        copy.run("UPDATE accounts SET made_in = NULL", [])?;
        copy.run("DELETE FROM settings WHERE name = ?", [SYNCED_FILE])?;
        copy.set_setting(FROM_BACKUP, &true)
    })?;
    copy.value::<String>("PRAGMA journal_mode = WAL", [])?;
    Ok(copy)
}

pub(crate) fn is_restored(store: &Store) -> Result<bool> {
    Ok(store.setting(FROM_BACKUP)?.unwrap_or(false))
}

/// Notes our pending payments as coming from a backup.
pub(crate) fn note_restored_payments(store: &Store) -> Result<()> {
    let sql = "SELECT txid FROM transactions WHERE is_local AND status = 'pending'";
    let txids: Vec<Txid> = store.all(sql, [], |row| row.wire(0))?;
    store.set_setting(RESTORED_PAYMENTS, &txids)
}

pub(crate) fn is_restored_payment(store: &Store, txid: Txid) -> Result<bool> {
    Ok(store.setting::<Vec<Txid>>(RESTORED_PAYMENTS)?.is_some_and(|txids| txids.contains(&txid)))
}

/// Whether a payment came from a backup. It then no longer does, so that the user can make it again.
pub(crate) fn take_restored_payment(store: &Store, txid: Txid) -> Result<bool> {
    store.update_setting(RESTORED_PAYMENTS, |txids: &mut BTreeSet<Txid>| txids.remove(&txid))
}

/// How many watches and invoices there are.
pub(crate) fn counts(store: &Store) -> Result<(u32, u32)> {
    let count = |sql| store.value(sql, []);
    Ok((count("SELECT count(*) FROM watches")?, count("SELECT count(*) FROM invoices")?))
}

/// The widest look-ahead that a descriptor was given, if that is wider than the default.
pub(crate) fn widened_gap(store: &Store) -> Result<Option<u32>> {
    let sql = "SELECT max(gap) FROM branches b JOIN watches w ON w.id = b.watch WHERE gap > ?";
    store.value(sql, [DEFAULT_GAP])
}
