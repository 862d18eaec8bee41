//! Creating and restoring the wallet whose keys are kept here.
//!
//! The seed file is on disk before the watches commit, so no address is ever handed out without its
//! key. A crash between the two leaves a seed file that a restore from the same words takes up.

use super::SpendError;
use crate::input::{Birthday, NewWatch};
use crate::keys::{AccountKind, Seed, SeedFile};
use crate::watches::add;
use crate::watches::discover::{self, MAX_ACCOUNTS};
use crate::{AddOptions, DEFAULT_GAP, Ledger, Store, WatchId, db};

/// The label of the wallet's watches.
pub const WALLET_LABEL: &str = "wallet";
/// How far below the stored tip a reorg could still put a new wallet's first payment.
const REORG_MARGIN: u32 = 144;

/// Keeps a newly generated `seed` in `file` and watches its account of `kind`.
///
/// Show the user the words first: they are the only way back after a crash.
pub fn create_wallet(
    store: &Store,
    file: &SeedFile,
    seed: &Seed,
    passphrase: &str,
    kind: AccountKind,
    now: u64,
) -> Result<WatchId, SpendError> {
    store.write(now, |ledger| {
        // The clock may be wrong, but no payment can be in a block that already exists.
        let height = store
            .tip_height()?
            .saturating_sub(REORG_MARGIN)
            .max(store.params()?.last_checkpoint().height);
        // New keys have no history to search widely.
        let options = AddOptions { gap: Some(DEFAULT_GAP), ..options(Birthday::Height(height)) };
        let main = watch_accounts(ledger, seed, &[kind], &options, true)?;
        file.create(seed, passphrase)?;
        Ok(main)
    })
}

/// Keeps a used `seed` in `file` and watches its accounts of every kind from `since`.
///
/// The second account of each kind is watched too, and each that turns out to be used brings the next.
/// Returns the watch of `kind`, which gives the addresses. A `file` that already holds this
/// seed under this passphrase is kept, and gains the words if it lacks them.
pub fn restore_wallet(
    store: &Store,
    file: &SeedFile,
    seed: &Seed,
    passphrase: &str,
    kind: AccountKind,
    since: Birthday,
    now: u64,
) -> Result<WatchId, SpendError> {
    let mut kinds = seed.kinds();
    kinds.retain(|other| *other != kind);
    kinds.insert(0, kind);
    let mut further = Vec::new();
    for &kind in kinds.iter().filter(|kind| kind.is_numbered()) {
        let accounts =
            (1..MAX_ACCOUNTS).map(|number| seed.descriptor(kind, number, store.network()));
        further.push(accounts.collect::<Result<Vec<_>, _>>()?);
    }
    store.write(now, |ledger| {
        let main = watch_accounts(ledger, seed, &kinds, &options(since), false)?;
        for descriptors in &further {
            discover::try_next(ledger, descriptors, Some(WALLET_LABEL.to_owned()), since.into())?;
        }
        // An earlier restore may have found some of them in use already.
        discover::follow_use(ledger)?;
        file.create_or_keep(seed, passphrase)?;
        Ok(main)
    })
}

fn options(since: Birthday) -> AddOptions {
    AddOptions { since: Some(since), gap: None, label: Some(WALLET_LABEL.to_owned()) }
}

pub(crate) fn watch_accounts(
    ledger: &mut Ledger<'_>,
    seed: &Seed,
    kinds: &[AccountKind],
    options: &AddOptions,
    is_new: bool,
) -> Result<WatchId, SpendError> {
    let network = ledger.store.network();
    let watches = kinds.iter().map(|kind| seed.account(*kind, network).map(NewWatch::from));
    let added = add::add_in_write(ledger, &watches.collect::<Result<Vec<_>, _>>()?, options)?;
    let main = added.first().ok_or(SpendError::NoWallet)?.id;
    // The accounts of a seed file that was taken away stay on as watch-only.
    db::accounts::replace(ledger.store, &added, main, is_new)?;
    Ok(main)
}
