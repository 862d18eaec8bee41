//! One intent, one payment, also when another program with the same keys pays it meanwhile.
//!
//! A *twin* of a payment pays one of its recipients the same from other coins, so both could
//! confirm. A payment that the network lacks gives way to a twin that the user did not know of.

use bitcoin::{Transaction, Txid};

use super::{Recipient, SendAmount};
use crate::db::{approvals, payments};
use crate::ledger::spent_by;
use crate::{Result, Store};

/// Notes that the user has agreed to `payment`, whatever twins it has now.
pub(super) fn approve(store: &Store, payment: &Transaction) -> Result<()> {
    approvals::record(store, payment, &twins_above(store, payment, store.tip_height()?)?)
}

/// A twin that has turned up since the user last agreed to `payment`.
pub(super) fn unapproved(store: &Store, payment: &Transaction) -> Result<Option<Txid>> {
    let Some((height, known)) = approvals::of(store, payment)? else { return Ok(None) };
    Ok(twins_above(store, payment, height)?.into_iter().find(|twin| !known.contains(twin)))
}

fn twins_above(store: &Store, payment: &Transaction, height: u32) -> Result<Vec<Txid>> {
    let recipients: Vec<_> =
        payments::roles_or_guess(store, payment)?.recipients(payment).collect();
    let is_twin = |other: &Transaction| {
        recipients.iter().any(|recipient| pays(other, recipient))
            && !spent_by(other).any(|coin| spent_by(payment).any(|ours| ours == coin))
    };
    let spends = approvals::foreign_spends_above(store, height)?.into_iter();
    Ok(spends.filter(|it| is_twin(&it.transaction)).map(|it| it.txid).collect())
}

fn pays(transaction: &Transaction, recipient: &Recipient) -> bool {
    let mut outputs = transaction.output.iter().filter(|it| it.script_pubkey == recipient.script);
    outputs.any(|output| match recipient.amount {
        SendAmount::Exactly(amount) => output.value == amount,
        SendAmount::All => transaction.output.len() == 1,
    })
}
