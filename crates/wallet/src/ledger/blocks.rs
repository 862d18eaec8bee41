//! What the chain does to confirmed transactions: settling them, and taking them back.

use super::{Ledger, announce, conflicts, share};
use crate::db::{payments, transactions};
use crate::{EventKind, Result, db};

/// Moves the tip, and settles what now has `depth` confirmations.
pub(crate) fn set_tip(ledger: &mut Ledger<'_>, height: u32, depth: u32) -> Result<()> {
    let store = ledger.store;
    ledger.tip_height = height;
    db::wallet::set_tip_height(store, height)?;
    let last_settled = i64::from(height) + 1 - i64::from(depth);
    for record in transactions::unsettled_up_to(store, last_settled)? {
        transactions::set_settled(store, record.id)?;
        if record.affects_wallet {
            let share = share::stored_share(store, &record)?;
            let event = announce::event_about(ledger, EventKind::Settled, &record, &share)?;
            ledger.emit(event)?;
        }
    }
    Ok(())
}

/// Makes everything confirmed above `height` pending again. Coinbases and their descendants are dropped.
pub(crate) fn disconnect_above(ledger: &mut Ledger<'_>, height: u32) -> Result<()> {
    let store = ledger.store;
    // The blocks that replace these are newer than every watch, so they are not `historical`.
    db::watches::lower_history_height(store, height)?;
    db::invoices::lower_created_heights(store, height)?;
    ledger.fork = Some(height);
    if let Some(outdated) = &mut ledger.outdated_invoices {
        outdated.extend(db::invoices::paid_above(store, height)?);
    }
    payments::withdraw_beaten(store)?;
    transactions::lower_seen_heights(store, height)?;
    let records = transactions::confirmed_above(store, height)?;
    for record in &records {
        let share = share::stored_share(store, record)?;
        ledger.outputs.mark_spent(&share.coins, None)?;
        ledger.proofs.release(record)?;
        ledger.outputs.unconfirm(record.id)?;
        transactions::unconfirm(store, record.id, ledger.now, height)?;
        if record.affects_wallet {
            let mut event = announce::event_about(ledger, EventKind::Reorged, record, &share)?;
            (event.confirmations, event.historical) = (0, false);
            ledger.emit(event)?;
        }
    }
    let mut coinbases = records.iter().filter(|record| record.transaction.is_coinbase());
    coinbases.try_for_each(|coinbase| conflicts::drop_transaction(ledger, coinbase.txid))
}

/// Drops and then erases every unconfirmed transaction, because the chain they were made for is gone.
pub(crate) fn forget_unconfirmed(ledger: &mut Ledger<'_>) -> Result<()> {
    for pending in ledger.store.pending()? {
        conflicts::drop_transaction(ledger, pending.txid)?;
    }
    let records = transactions::unconfirmed(ledger.store)?;
    records.iter().try_for_each(|record| share::delete(ledger, record))?;
    payments::forget_unrecorded(ledger.store)
}
