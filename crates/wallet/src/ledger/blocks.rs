//! What the chain does to confirmed transactions: settling them, and taking them back.

use super::{Ledger, announce, share};
use crate::db::payments;
use crate::{EventKind, StoreError, db};

pub(super) fn set_tip(ledger: &mut Ledger<'_>, height: u32, depth: u32) -> Result<(), StoreError> {
    ledger.tip_height = height;
    db::wallet::set_tip_height(ledger.store, height)?;
    for record in
        db::transactions::unsettled_up_to(ledger.store, i64::from(height) + 1 - i64::from(depth))?
    {
        db::transactions::set_settled(ledger.store, record.id)?;
        if record.is_ours {
            announce::emit(
                ledger,
                announce::event_about(
                    ledger,
                    EventKind::Settled,
                    &record,
                    &share::stored_share(ledger.store, &record)?,
                )?,
            )?;
        }
    }
    Ok(())
}

pub(super) fn disconnect_above(ledger: &mut Ledger<'_>, height: u32) -> Result<(), StoreError> {
    // The blocks that take these heights are mined after every watch was added.
    db::watches::lower_history_height(ledger.store, height)?;
    ledger.pending_changed |= db::transactions::lower_seen_heights(ledger.store, height)?;
    let records = db::transactions::confirmed_above(ledger.store, height)?;
    for record in &records {
        let share = share::stored_share(ledger.store, record)?;
        ledger.outputs.mark_spent(&share.coins, None)?;
        ledger.proofs.release(record)?;
        ledger.outputs.unconfirm(record.id)?;
        db::transactions::unconfirm(ledger.store, record.id, ledger.now, height)?;
        ledger.pending_changed = true;
        if record.is_ours {
            let mut event = announce::event_about(ledger, EventKind::Reorged, record, &share)?;
            (event.confirmations, event.historical) = (0, false);
            announce::emit(ledger, event)?;
        }
    }
    let mut coinbases = records.iter().filter(|record| record.transaction.is_coinbase());
    coinbases.try_for_each(|coinbase| ledger.drop_transaction(coinbase.txid))
}

pub(super) fn forget_unconfirmed(ledger: &mut Ledger<'_>) -> Result<(), StoreError> {
    for pending in ledger.store.pending()? {
        ledger.drop_transaction(pending.txid)?;
    }
    let records = db::transactions::unconfirmed(ledger.store)?;
    records.iter().try_for_each(|record| share::delete(ledger, record))?;
    payments::forget_unrecorded(ledger.store)
}
