//! One intent, one payment, also when another program with the same keys pays it meanwhile.
//!
//! A *twin* of a payment pays one of its recipients the same from other coins, so both could
//! confirm. A payment is withheld while it has a twin that the user did not know of.

use bitcoin::{Transaction, Txid};

use super::fee::highest_fee;
use super::{Recipient, SendAmount, owners};
use crate::db::{approvals, payments, pending};
use crate::ledger::spent_by;
use crate::{Result, Store};

/// Notes that the user has agreed to `payment`. One that is knowingly made `again` is never withheld.
pub(super) fn approve(store: &Store, payment: &Transaction, again: bool) -> Result<()> {
    approvals::record(store, payment)?;
    if again || since_approval(store, payment)?.is_some() {
        approvals::forget(store, payment)?;
    }
    Ok(())
}

/// Keeps the queued payments' twins on record. One that is bumped or broadcast here no longer looks foreign.
pub(super) fn remember(store: &Store) -> Result<()> {
    for (_, queued) in pending::queued_payments(store)? {
        if let Some(twin) = since_approval(store, &queued.transaction)? {
            approvals::set_twin(store, &queued.transaction, twin)?;
        }
    }
    Ok(())
}

/// A twin that has turned up since the user last agreed to `payment`.
pub(super) fn since_approval(store: &Store, payment: &Transaction) -> Result<Option<Txid>> {
    let recipients = Vec::from_iter(payments::roles_or_guess(store, payment)?.recipients(payment));
    for (txid, other) in approvals::foreign_spends_since(store, payment)? {
        if recipients.iter().any(|recipient| pays(&other, recipient))
            && !spent_by(&other).any(|coin| spent_by(payment).any(|ours| ours == coin))
            && spends_wallet(store, &other)? == spends_wallet(store, payment)?
        {
            return Ok(Some(txid));
        }
    }
    approvals::twin(store, payment)
}

/// Whether it spends the seed's coins rather than watch-only ones, which are somebody else's.
fn spends_wallet(store: &Store, transaction: &Transaction) -> Result<bool> {
    Ok(owners::holders_of(store, transaction)?.iter().any(|holder| holder.has_key))
}

fn pays(transaction: &Transaction, recipient: &Recipient) -> bool {
    let mut outputs = transaction.output.iter().filter(|it| it.script_pubkey == recipient.script);
    let has_change = transaction.output.len() > 1;
    outputs.any(|it| recipient.amount.may_be(it.value, highest_fee(transaction)))
        && !(recipient.amount == SendAmount::All && has_change)
}
