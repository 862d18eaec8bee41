//! Remembering which scripts had a whole history at some moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use bitcoin::Script;

use crate::{Result, ScanId, Store, Syncer, WatchId, db};

/// The scripts that the highest scan held at some moment, so that their coins were known. By default
/// there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScannedScripts {
    /// The id of the newest script. Later ones have higher ids.
    newest: u64,
    scans: Vec<ScanId>,
    /// The watches of the lower scans.
    behind: Arc<BTreeSet<WatchId>>,
}

impl ScannedScripts {
    /// Moves on to the present, unless `syncer` has yet to read what others have written.
    pub fn follow(&mut self, syncer: &Syncer) -> Result<()> {
        let store = syncer.store();
        let newest = db::scripts::highest_id(store)?;
        let scans = Vec::from_iter(syncer.scans().iter().map(|scan| scan.id));
        if (newest, &scans) == (self.newest, &self.scans) {
            return Ok(());
        }
        let mut behind = BTreeSet::new();
        for &scan in scans.iter().rev().skip(1) {
            behind.extend(db::watches::of_scan(store, scan)?);
        }
        if !syncer.has_changed()? {
            *self = Self { newest, scans, behind: Arc::new(behind) };
        }
        Ok(())
    }

    /// Whether `script` is among them, in every watch that was added for its history.
    pub fn contains(&self, store: &Store, script: &Script) -> Result<bool> {
        let holders = db::scripts::holders(store, script)?;
        Ok(holders.iter().all(|(id, watch)| *id <= self.newest && !self.behind.contains(watch)))
    }
}
