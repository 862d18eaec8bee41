//! An invoice as it is stored, and the rules that give its status.

use std::collections::HashMap;

use bitcoin::{Address, Amount, Txid};

use super::credit::{Credit, Standing, supersede_logged, total};
use super::log::LoggedInvoice;
use super::{CHECKOUT_PREFIX, Invoice, InvoicePayment, InvoiceStatus};
use crate::WatchId;
use crate::db::invoices::Paying;
use crate::input::{BLOCK_TIME_MARGIN, PaymentUri};
use crate::ledger::confirmations;

/// Anybody can send an address any number of payments, and each event would list them all.
const MAX_PAYMENTS_SHOWN: usize = 100;
/// Unconfirmed payments cost nothing to invent, and each that is taken in makes an event.
const MAX_UNCONFIRMED: usize = 50;

/// Where the ledger stands as an invoice is worked out.
#[derive(Clone, Copy)]
pub(crate) struct Occasion {
    pub(crate) now: u64,
    /// The median time of the tip.
    pub(crate) chain_time: u32,
    /// The blocks above this height have just been taken off the chain.
    pub(crate) fork: Option<u32>,
}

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
    /// Blocks up to this height were mined before it was made. Unknown if it was imported.
    pub(crate) created_height: Option<u32>,
    /// The watches up to this one were ours when it was made.
    pub(crate) newest_watch: WatchId,
    pub(crate) progress: Progress,
}

/// The part of an invoice that changes.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// Whether the network has been followed past the deadline. The clock alone does not say that.
    pub(crate) is_overdue: bool,
    /// Oldest first.
    pub(crate) credits: Vec<Credit>,
    /// The event that told its last change.
    pub(crate) event_id: u64,
}

impl StoredInvoice {
    /// Takes in the transactions of the ledger that pay its address, oldest first.
    pub(crate) fn follow(&mut self, transactions: &[Paying], occasion: Occasion) {
        let mut credits = std::mem::take(&mut self.progress.credits);
        // A payment is missing from the ledger if its watch was removed. It then lasts as long as its block.
        for credit in &mut credits {
            let has_lost_block = |height| occasion.fork.is_some_and(|fork| height > fork);
            if credit.standing == Standing::Pending || credit.height().is_some_and(has_lost_block) {
                credit.standing = Standing::Void;
            }
        }
        let known = credits.len();
        let mut places: HashMap<_, _> = credits.iter().map(|it| it.txid).zip(0..).collect();
        let mut bequests = HashMap::<Txid, (Amount, Amount)>::new();
        for paying in transactions {
            let place = *places.entry(paying.txid).or_insert_with(|| {
                credits.push(Credit {
                    txid: paying.txid,
                    value: paying.value,
                    standing: Standing::Void,
                    first_seen: paying.first_seen.unwrap_or(occasion.now),
                    inherited: Amount::ZERO,
                    is_excluded: self.is_newer_than(paying, occasion),
                    beside_logged: Amount::ZERO,
                });
                credits.len() - 1
            });
            let credit = &mut credits[place];
            let mined_at = paying.block_time.map_or(u64::MAX, |it| self.created_at.max(it.into()));
            credit.first_seen = credit.first_seen.min(mined_at);
            let (timely, beside_logged) = bequests.remove(&paying.txid).unwrap_or_default();
            credit.inherited = credit.inherited.max(timely);
            credit.beside_logged = credit.beside_logged.max(beside_logged);
            credit.is_excluded |= paying.is_ours;
            credit.value = paying.value;
            credit.standing = paying.standing();
            if let Some(heir) = paying.heir {
                let (timely, beside_logged) = bequests.entry(heir).or_default();
                *timely = total([*timely, credit.bequest(self.expires_at)]);
                *beside_logged = total([*beside_logged, credit.beside_logged]);
            }
        }
        let new = credits.split_off(known);
        self.progress.credits = credits;
        self.admit(new);
        let has_late = self.counted().any(|credit| credit.first_seen > self.expires_at);
        self.progress.is_overdue |= has_late;
    }

    /// Takes in the payments that a log shows, and when they arrived.
    pub(crate) fn recall(&mut self, logged: &LoggedInvoice) {
        let credits = &mut self.progress.credits;
        let mut places: HashMap<_, _> = credits.iter().map(|it| it.txid).zip(0..).collect();
        let states = logged.states.iter().enumerate();
        for (payment, is_last) in
            states.flat_map(|(age, state)| state.payments.iter().map(move |it| (it, age == 0)))
        {
            let &InvoicePayment { txid, value, first_seen, late, .. } = payment;
            let place = *places.entry(txid).or_insert_with(|| {
                credits.push(Credit {
                    txid,
                    value,
                    standing: if is_last { Standing::Logged } else { Standing::Void },
                    first_seen,
                    inherited: Amount::ZERO,
                    is_excluded: false,
                    beside_logged: Amount::ZERO,
                });
                credits.len() - 1
            });
            let credit = &mut credits[place];
            credit.first_seen = credit.first_seen.min(first_seen);
            if is_last {
                credit.beside_logged = value;
            }
            if !late {
                // It may be a fee bump, of a payment that the ledger will never find.
                credit.inherited = credit.inherited.max(value);
            }
        }
    }

    /// Stops counting the payments that only a log shows. Those that took their place keep their time.
    pub(crate) fn forget_logged(&mut self) {
        let shown: HashMap<_, _> =
            self.payments().iter().map(|it| (it.txid, it.inherited)).collect();
        for credit in &mut self.progress.credits {
            let inherited = shown.get(&credit.txid);
            credit.inherited = *inherited.unwrap_or(&credit.inherited);
            if credit.standing == Standing::Logged {
                credit.standing = inherited.map_or(Standing::Void, |_| Standing::Unfound);
            }
        }
    }

    /// Whether `paying` was surely mined before the invoice was made, perhaps by a wallet that was behind.
    fn is_newer_than(&self, paying: &Paying, Occasion { now, chain_time, .. }: Occasion) -> bool {
        // Our clock may be ahead, so the chain's own time, less the invoice's age, must say so too.
        let age = now.checked_sub(self.created_at);
        let made_at = age.map_or(0, |age| u64::from(chain_time).saturating_sub(age));
        let made_at = made_at.min(self.created_at).cast_signed();
        let is_stamped_before = |time: u32| i64::from(time) + BLOCK_TIME_MARGIN < made_at;
        paying.height.zip(self.created_height).is_some_and(|(mined, made)| mined <= made)
            || paying.first_seen.is_none() && paying.block_time.is_some_and(is_stamped_before)
    }

    /// Keeps `new` credits. Past [`MAX_UNCONFIRMED`], one waits in the ledger until it is mined, unless
    /// it pays the whole invoice and no other does.
    fn admit(&mut self, new: Vec<Credit>) {
        let pays_all = |it: &Credit| it.counts() && it.timely(self.expires_at) >= self.amount;
        let credits = &mut self.progress.credits;
        let mut unconfirmed = credits.iter().filter(|it| it.height().is_none()).count();
        let mut is_paid = credits.iter().any(pays_all);
        for credit in new {
            let is_mined = credit.height().is_some();
            if is_mined || unconfirmed < MAX_UNCONFIRMED || !is_paid && pays_all(&credit) {
                unconfirmed += usize::from(!is_mined);
                is_paid |= pays_all(&credit);
                credits.push(credit);
            }
        }
    }

    fn counted(&self) -> impl Iterator<Item = &Credit> {
        self.progress.credits.iter().filter(|credit| credit.counts())
    }

    /// The credits that count, with no payment beside what may be its fee bump.
    fn payments(&self) -> Vec<Credit> {
        let mut payments = Vec::from_iter(self.counted().cloned());
        supersede_logged(&mut payments, self.expires_at);
        payments.retain(|it| it.standing != Standing::Logged || it.value > Amount::ZERO);
        payments
    }

    fn is_covered_by<'a>(&self, payments: impl IntoIterator<Item = &'a Credit>) -> bool {
        total(payments.into_iter().map(|it| it.timely(self.expires_at))) >= self.amount
    }

    pub(crate) fn status(&self) -> InvoiceStatus {
        let payments = self.payments();
        if self.is_covered_by(payments.iter().filter(|it| it.is_settled())) {
            InvoiceStatus::Settled
        } else if self.is_covered_by(&payments) {
            InvoiceStatus::Processing
        // What passes for the bump of a logged payment may yet turn out to be a second part.
        } else if self.progress.is_overdue && !self.is_covered_by(self.counted()) {
            InvoiceStatus::Expired
        } else {
            InvoiceStatus::New
        }
    }

    /// Its public form, with the chain at `tip_height`.
    pub(crate) fn shown(&self, tip_height: u32) -> Invoice {
        let payments = self.payments();
        let sum = |is_mined| {
            let payments = payments.iter().filter(|credit| credit.height().is_some() == is_mined);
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
                && payments.iter().any(|credit| credit.is_late(self.expires_at)),
            created_at: self.created_at,
            expires_at: self.expires_at,
            payments: payments.iter().take(MAX_PAYMENTS_SHOWN).map(payment).collect(),
            checkout_path: [CHECKOUT_PREFIX, &self.token].concat(),
            event_id: self.progress.event_id,
        }
    }
}
