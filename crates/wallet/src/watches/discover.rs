//! BIP44's account discovery: once an account is seen to be used, the next one is looked for.
//!
//! The seed is locked during a scan, so a restore stores the descriptors of the further accounts.

use super::{WatchError, add};
use crate::input::Target;
use crate::lookahead::unusable;
use crate::{AddOptions, DEFAULT_GAP, Ledger, Result, Since, StoreError, WatchId, db};

/// How many accounts of each kind can be found.
pub(crate) const MAX_ACCOUNTS: u32 = 50;
/// The look-ahead of an account that is not known to be used. It is five times BIP44's, and still
/// leaves a restored wallet within one Bloom filter.
const TRIAL_GAP: u32 = 100;

/// Watches the first of `descriptors` on trial, and keeps the others for when it turns out to be used.
pub(crate) fn try_next(
    ledger: &Ledger<'_>,
    descriptors: &[String],
    label: Option<String>,
    since: Since,
) -> Result<()> {
    let Some((next, further)) = descriptors.split_first() else { return Ok(()) };
    let id = watch(ledger, next, &AddOptions { since: None, gap: Some(TRIAL_GAP), label }, since)?;
    db::accounts::insert_on_trial(ledger.store, id, further)
}

/// Gives each account on trial that was paid the full look-ahead, and tries the next. Returns whether any was.
pub(crate) fn follow_use(ledger: &Ledger<'_>) -> Result<bool> {
    let mut is_any_used = false;
    while let Some((used, further)) = db::accounts::end_trial_of_used(ledger.store)? {
        let Some(state) = db::watches::state(ledger.store, used.id)? else { continue };
        let options = AddOptions { gap: Some(DEFAULT_GAP), ..AddOptions::default() };
        watch(ledger, &used.target, &options, state.birthday)?;
        try_next(ledger, &further, used.label, state.birthday)?;
        is_any_used = true;
    }
    Ok(is_any_used)
}

fn watch(
    ledger: &Ledger<'_>,
    descriptor: &str,
    options: &AddOptions,
    since: Since,
) -> Result<WatchId> {
    let target = Target::parse(descriptor, ledger.store.network()).map_err(|it| unusable(&it))?;
    add::add_discovered(ledger, &target.into(), options, since).map_err(|error| match error {
        WatchError::Store(error) => error,
        refusal => StoreError::Damaged(refusal.to_string()),
    })
}
