//! An invoice as it is stored, and the rules that give its status.

use std::collections::HashMap;

use bitcoin::{Address, Amount, Txid};

use super::credit::{Credit, Standing, total};
use super::{CHECKOUT_PREFIX, Invoice, InvoicePayment, InvoiceStatus};
use crate::db::invoices::Paying;
use crate::input::PaymentUri;
use crate::ledger::confirmations;

/// Anybody can send an address any number of payments, and each event would list them all.
const MAX_PAYMENTS_SHOWN: usize = 100;

#[derive(Debug)]
pub(crate) struct StoredInvoice {
    pub(crate) id: String,
    pub(crate) token: String,
    pub(crate) order: Option<String>,
    pub(crate) label: Option<String>,
    pub(crate) address: Address,
    pub(crate) amount: Amount,
    pub(crate) created_at: u64,
    pub(crate) expires_at: u64,
    /// Blocks up to this height were mined before it was made.
    pub(crate) created_height: u32,
    pub(crate) progress: Progress,
}

/// The part of an invoice that changes.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// Whether the network has been followed past the deadline. The clock alone does not say that.
    pub(crate) is_overdue: bool,
    /// Oldest first.
    pub(crate) credits: Vec<Credit>,
}

impl StoredInvoice {
    /// Takes in the transactions of the ledger that pay its address, oldest first, as they are at `now`.
    pub(crate) fn follow(&mut self, transactions: &[Paying], now: u64) {
        let Progress { is_overdue, credits } = &mut self.progress;
        // A payment is missing from the ledger if its watch was removed, and perhaps added again.
        for credit in credits.iter_mut().filter(|credit| !credit.is_settled()) {
            credit.standing = Standing::Void;
        }
        let mut places: HashMap<_, _> = credits.iter().map(|it| it.txid).zip(0..).collect();
        let mut bequests = HashMap::<Txid, Amount>::new();
        for paying in transactions {
            let place = *places.entry(paying.txid).or_insert_with(|| {
                credits.push(Credit {
                    txid: paying.txid,
                    value: paying.value,
                    standing: Standing::Void,
                    first_seen: now,
                    inherited: Amount::ZERO,
                    is_excluded: paying.height.is_some_and(|it| it <= self.created_height),
                });
                credits.len() - 1
            });
            let credit = &mut credits[place];
            let mined_at = paying.block_time.map_or(u64::MAX, |it| self.created_at.max(it.into()));
            credit.first_seen = credit.first_seen.min(mined_at);
            credit.inherited =
                credit.inherited.max(bequests.remove(&paying.txid).unwrap_or_default());
            credit.is_excluded |= paying.is_ours;
            credit.standing = paying.standing();
            *is_overdue |= credit.counts() && credit.first_seen > self.expires_at;
            if let Some(rival) = paying.replaced_by.filter(|_| !credit.is_excluded) {
                let bequest = bequests.entry(rival).or_default();
                *bequest = total([*bequest, credit.timely(self.expires_at)]);
            }
        }
    }

    fn payments(&self) -> impl Iterator<Item = &Credit> {
        self.progress.credits.iter().filter(|credit| credit.counts())
    }

    pub(crate) fn status(&self) -> InvoiceStatus {
        let is_covered_by = |which: fn(&Credit) -> bool| {
            let payments = self.payments().filter(|credit| which(credit));
            total(payments.map(|credit| credit.timely(self.expires_at))) >= self.amount
        };
        if is_covered_by(Credit::is_settled) {
            InvoiceStatus::Settled
        } else if is_covered_by(|_| true) {
            InvoiceStatus::Processing
        } else if self.progress.is_overdue {
            InvoiceStatus::Expired
        } else {
            InvoiceStatus::New
        }
    }

    /// Its public form, with the chain at `tip_height`.
    pub(crate) fn shown(&self, tip_height: u32) -> Invoice {
        let sum = |is_mined| {
            let payments = self.payments().filter(|credit| credit.height().is_some() == is_mined);
            total(payments.map(|credit| credit.value))
        };
        let payment = |credit: &Credit| InvoicePayment {
            txid: credit.txid,
            value: credit.value,
            height: credit.height(),
            confirmations: credit.height().map_or(0, |height| confirmations(height, tip_height)),
            settled: credit.is_settled(),
            first_seen: credit.first_seen,
            late: credit.is_late(self.expires_at),
        };
        let (status, address, label) = (self.status(), self.address.clone(), self.label.clone());
        let uri = PaymentUri { amount: Some(self.amount), label, ..address.into() };
        Invoice {
            id: self.id.clone(),
            order: self.order.clone(),
            uri: uri.to_string(),
            label: uri.label,
            address: uri.address,
            amount: self.amount,
            received: sum(true),
            pending: sum(false),
            status,
            late: status == InvoiceStatus::Expired
                && self.payments().any(|credit| credit.is_late(self.expires_at)),
            created_at: self.created_at,
            expires_at: self.expires_at,
            payments: self.payments().take(MAX_PAYMENTS_SHOWN).map(payment).collect(),
            checkout_path: [CHECKOUT_PREFIX, &self.token].concat(),
        }
    }
}
