//! Checking a transaction that another wallet has made, and only asks us to pass on.
//!
//! That wallet's user has seen all that the network has, so signing is their consent to repeat or
//! replace any of it. They cannot see our queued payments, and so are guarded against those alone.

use bitcoin::{FeeRate, Transaction};

use super::signed::{check_against, check_form};
use super::{Cost, SpendError};
use crate::db::{funds, payments};
use crate::ledger::spent_by;
use crate::{Store, TxStatus};

/// Refuses `signed` if it cannot confirm, or would repeat or cancel a queued payment. Returns its fee
/// rate, if all that it spends is stored. Nothing is written.
pub fn check_foreign(store: &Store, signed: &Transaction) -> Result<Option<FeeRate>, SpendError> {
    check_form(signed)?;
    store.snapshot(|| {
        let spent = payments::spent_outputs(store, signed)?;
        spent.iter().try_for_each(|spent| check_against(signed, spent).map(drop))?;
        let txid = signed.compute_txid();
        if store.status(txid)? != Some(TxStatus::Confirmed) && funds::is_decided(store, signed)? {
            return Err(SpendError::Superseded);
        }
        let recipients =
            Vec::from_iter(payments::roles_or_guess(store, signed)?.recipients(signed));
        let open = funds::open_payments(store)?;
        for queued in store.queued()?.into_iter().filter_map(|queued| open.get(queued)) {
            let is_rival = queued.inputs().any(|coin| spent_by(signed).any(|it| it == coin));
            if is_rival && queued.txid != txid && !queued.is_paid_by(signed) {
                return Err(SpendError::Conflicts(queued.txid));
            }
            if !is_rival && recipients.iter().any(|to| queued.is_repeated_by(to)) {
                return Err(SpendError::Repeated(queued.txid));
            }
        }
        Ok(spent.and_then(|spent| Cost::of(signed, &spent)).map(Cost::rate))
    })
}
