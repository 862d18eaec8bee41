//! Recording a proven transaction, and keeping its proof.

use super::{Ledger, TxStatus, announce, confirmations, conflicts, share, unconfirmed};
use crate::db::transactions;
use crate::{Event, EventKind, Match, Result};

/// Records a proven transaction, settling it at once if it has `depth` confirmations.
/// Recording it again changes nothing.
pub(crate) fn confirm(ledger: &mut Ledger<'_>, found: Match, depth: u32) -> Result<()> {
    let store = ledger.store;
    let Match { mut proven, vouts, .. } = found;
    let (txid, height) = (proven.txid, proven.inclusion.block.height);
    let known = transactions::record(store, txid)?;
    let mut shown = std::mem::take(&mut proven.shown_coins);
    // The unknown coins noted earlier rest on a peer's witnesses, so verified ones overrule them.
    if let Some(record) = known.as_ref().filter(|_| !proven.has_witnesses) {
        shown.extend(transactions::unknown_coins(store, record)?);
    }
    let share = share::share_of(store, &proven.transaction, known.as_ref(), &vouts, shown)?;
    let rivals = conflicts::rivals_of(store, txid, &proven.transaction)?;
    if known.is_none() && share.is_empty() && rivals.is_empty() {
        return Ok(());
    }
    let mut replaces = conflicts::displace(ledger, &rivals, &proven.transaction)?;
    if known.as_ref().is_some_and(|record| !record.affects_wallet) {
        // It displaced these before it was known to be ours, so no event of its own names them.
        let earlier =
            rivals.iter().filter(|rival| rival.affects_wallet && rival.replaced_by == Some(txid));
        replaces.extend(earlier.map(|rival| rival.txid));
    }

    let kind = EventKind::Confirmed;
    let (record, event) = match known {
        Some(mut record) if record.status == TxStatus::Confirmed => {
            let event = announce::event_for_new_part(ledger, kind, &record, &share)?;
            transactions::store_share(store, &mut record, &share)?;
            (record, event)
        }
        _ => {
            let proof = ledger.proofs.insert(proven.proof())?;
            let is_settled = confirmations(height, ledger.tip_height) >= depth;
            let mut record = transactions::store_confirmed(
                store,
                proven,
                proof,
                known.as_ref(),
                &share,
                is_settled,
            )?;
            record.is_local |=
                !share.coins.is_empty() && unconfirmed::recognise_local(store, txid)?;
            let event = record
                .affects_wallet
                .then(|| announce::event_about(ledger, kind, &record, &share))
                .transpose()?;
            (record, event)
        }
    };

    // Only the outputs that this scan matched are confirmed. The others wait for their own scan,
    // which will then look for their spends.
    if share.added.len() < vouts.len() {
        ledger.outputs.confirm(record.id, &vouts, height)?;
    }
    let early_spenders = share::add_outputs(ledger, &record, &share, Some(height))?;
    ledger.outputs.mark_spent(&share.coins, Some(height))?;
    if let Some(event) = event {
        ledger.emit_settling(Event { replaces, ..event }, record.is_settled)?;
    }
    unconfirmed::debit_spenders(ledger, early_spenders)
}
