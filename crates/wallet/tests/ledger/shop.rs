//! A shop on the rig, its invoices and their payments.

use std::time::Duration;

use bitcoin::{Amount, Transaction};
use bloomlight_wallet::InvoiceStatus::New;
use bloomlight_wallet::keys::AccountKind;
use bloomlight_wallet::{AddOptions, Invoice, InvoiceKey, InvoiceRequest, InvoiceStatus, WatchId};

use crate::rig::{Rig, foreign, pay_scripts, target};
use crate::spending::account;

pub(crate) const PRICE: u64 = 10_000;
/// The rig's first block is stamped before an invoice's deadline, and its second after.
pub(crate) const TIME_TO_PAY: u64 = 900;

pub(crate) fn open_shop(rig: &mut Rig) -> WatchId {
    let options = AddOptions { gap: Some(5), ..AddOptions::default() };
    let watch = rig.add_one(&target(&account("shop", AccountKind::Bip84)), &options);
    rig.catch_up();
    watch
}

pub(crate) fn request(order: &str) -> InvoiceRequest {
    InvoiceRequest {
        amount: Amount::from_sat(PRICE),
        expires: Some(Duration::from_secs(TIME_TO_PAY)),
        order: Some(order.into()),
        ..InvoiceRequest::default()
    }
}

pub(crate) fn create(rig: &mut Rig, order: &str) -> Invoice {
    rig.change(|store, now| store.create_invoice(&request(order), now)).unwrap()
}

pub(crate) fn shop() -> (Rig, Invoice) {
    let mut rig = Rig::new();
    open_shop(&mut rig);
    let invoice = create(&mut rig, "1");
    assert_eq!(told(&mut rig), [(New, false)]);
    (rig, invoice)
}

/// Payments from the same `coin` are rivals.
pub(crate) fn payment(invoice: &Invoice, coin: u32, sat: u64) -> Transaction {
    pay_scripts(&[foreign(coin)], [(invoice.address.script_pubkey(), sat)])
}

pub(crate) fn bumped(payment: &Transaction) -> Transaction {
    let mut bumped = payment.clone();
    bumped.input[0].sequence.0 -= 1;
    bumped
}

pub(crate) fn pass_deadline(rig: &mut Rig) {
    rig.now += TIME_TO_PAY + 1;
    rig.syncer.expire_invoices(rig.now, rig.now).unwrap();
}

/// The status and `late` of each invoice event since the last call.
pub(crate) fn told(rig: &mut Rig) -> Vec<(InvoiceStatus, bool)> {
    rig.news()
        .into_iter()
        .filter_map(|event| event.invoice)
        .map(|it| (it.status, it.late))
        .collect()
}

pub(crate) fn stands(rig: &Rig, invoice: &Invoice) -> Invoice {
    rig.store().invoice(&InvoiceKey::Id(invoice.id.clone())).unwrap()
}
