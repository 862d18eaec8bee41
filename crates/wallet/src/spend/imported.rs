//! Holding a transaction that comes from a file to the guards of one that is planned here.

use std::collections::HashSet;

use bitcoin::{OutPoint, Transaction};

use super::guard::{Guard, bumped_by};
use super::{Consent, Payer, Roles, SpendError, Stage, twins, unsigned_id};
use crate::Store;
use crate::db::{funds, payments};
use crate::ledger::spent_by;

/// Refuses what would repeat or cancel a payment beyond `consent`, and beyond what was agreed to at
/// its export. It may be signed or not.
pub(super) fn check(
    store: &Store,
    imported: &Transaction,
    mut consent: Consent,
) -> Result<(), SpendError> {
    let id = unsigned_id(imported);
    let open = funds::open_payments(store)?;
    let forms: Vec<_> = open.iter().filter(|it| unsigned_id(&it.transaction) == id).collect();
    // A stale file must not push aside a bump, or a later payment that took its coins.
    let is_stale = !forms.is_empty() && forms.iter().all(|form| form.stage == Stage::Lost);
    let approved: Vec<_> = forms.iter().map(|form| form.txid).collect();
    if let Some(twin) = twins::since_approval(store, imported)?.filter(|_| !consent.again) {
        return Err(SpendError::PaidElsewhere(twin));
    }
    let mut may_be_paid_elsewhere = consent.again;
    if !is_stale {
        let exported = payments::consent_of(store, id)?.unwrap_or_default();
        let bumped = bumped_by(imported, &open);
        for &original in &bumped {
            may_be_paid_elsewhere |= Payer::new(store).is_out(original)?;
        }
        consent.again |= exported.again || bumped.iter().any(|it| !approved.contains(it));
        consent.replace.extend(exported.replace.into_iter().chain(bumped));
    }
    consent.replace.retain(|txid| !approved.contains(txid));
    let open = open.without(|payment| approved.contains(&payment.txid));

    // Its amounts are fixed by now, even that of a sweep.
    let roles = payments::roles_or_guess(store, imported)?;
    let roles = Roles { sweep: roles.asked.and(roles.sweep), ..roles };
    let recipients: Vec<_> = roles.recipients(imported).collect();
    let guard = Guard { open: &open, recipients: &recipients, consent: &consent };
    let inputs: Vec<_> = spent_by(imported).collect();
    let change: HashSet<_> =
        open.iter().filter_map(|it| Some(OutPoint::new(it.txid, it.roles.change?))).collect();
    let conflicts = guard.check_conflicts(&inputs, |coin| change.contains(coin));
    conflicts.map_err(|error| if is_stale { SpendError::Superseded } else { error })?;
    guard.check_repeat()?;
    if !may_be_paid_elsewhere {
        guard.check_not_paid_elsewhere()?;
    }
    guard.check_lost(&inputs.into_iter().collect(), |_| false)
}
