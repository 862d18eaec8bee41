//! Taking back from a log what a restore lacks: the later invoices, and when payments arrived.

use std::collections::BTreeSet;

use bitcoin::hex::FromHex as _;
use bitcoin::{Address, Amount};
use serde::Serialize;

use super::log::LoggedInvoice;
use super::request::is_valid_order;
use super::stored::{Progress, StoredInvoice};
use super::{CHECKOUT_PREFIX, Invoice, InvoiceLog, MAX_EXPIRY};
use crate::input::{BLOCK_TIME_MARGIN, Birthday};
use crate::ledger::invoicing;
use crate::lookahead::DerivedScripts;
use crate::spend::receive;
use crate::watches::rescan;
use crate::{InvoiceError, Ledger, MAX_LABEL_BYTES, WatchId, db};

/// What became of the invoices in a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct InvoiceImport {
    /// How many were missing, and are back.
    pub added: u32,
    /// How many were here already. They too have taken the log's times.
    pub known: u32,
    /// Those that could not be taken.
    pub refused: Vec<RefusedInvoice>,
}

/// An invoice of a log that could not be taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RefusedInvoice {
    /// Its id.
    pub id: String,
    /// Its order.
    pub order: Option<String>,
    /// Where it was to be paid.
    pub address: Address,
    /// Why.
    pub reason: ImportRefusal,
}

/// Why an invoice of a log could not be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum ImportRefusal {
    /// No watched descriptor has its address.
    #[error("no watched descriptor has its address")]
    Unwatched,
    /// Its order, address or id now belongs to a different invoice.
    #[error("a different invoice has its order or address")]
    Taken,
    /// Bloomlight would not have made it.
    #[error("its id, path, texts, amounts or times are out of range")]
    Malformed,
}

/// One import, inside the write that is open.
pub(crate) struct Importer<'a, 'b> {
    ledger: &'a mut Ledger<'b>,
    derived: DerivedScripts,
    rescanned: BTreeSet<WatchId>,
}

impl<'a, 'b> Importer<'a, 'b> {
    pub(crate) fn run(
        ledger: &'a mut Ledger<'b>,
        log: InvoiceLog,
    ) -> Result<InvoiceImport, InvoiceError> {
        let mut importer =
            Self { ledger, derived: DerivedScripts::default(), rescanned: BTreeSet::new() };
        let mut done = InvoiceImport::default();
        for mut logged in log.into_oldest_first() {
            importer.drop_own_states(&mut logged)?;
            match importer.take(&logged)? {
                Outcome::Added => done.added += 1,
                Outcome::Known => done.known += 1,
                Outcome::Refused(reason) => {
                    let Invoice { id, order, address, .. } = logged.terms;
                    done.refused.push(RefusedInvoice { id, order, address, reason });
                }
            }
        }
        Ok(done)
    }

    /// What this directory has told is no news to it and, if told since the restore, rests on less than the log.
    fn drop_own_states(&self, logged: &mut LoggedInvoice) -> Result<(), InvoiceError> {
        for state in std::mem::take(&mut logged.states) {
            let last_own = db::event_log::last_up_to(self.ledger.store, state.event_id)?;
            if state.event_id != last_own.id {
                logged.states.push(state);
            }
        }
        Ok(())
    }

    fn take(&mut self, all: &LoggedInvoice) -> Result<Outcome, InvoiceError> {
        let (store, logged) = (self.ledger.store, &all.terms);
        let script = logged.address.script_pubkey();
        if let Some(row) = db::invoices::same_as(store, &logged.id, &script)? {
            invoicing::recall(self.ledger, row, all)?;
            return Ok(Outcome::Known);
        }
        let is_here = logged.address.as_unchecked().is_valid_for_network(store.network());
        let derivation = db::scripts::derivation(store, &script)?;
        let Some((watch, branch, index)) = derivation.filter(|_| is_here) else {
            return Ok(Outcome::Refused(ImportRefusal::Unwatched));
        };
        let lookahead = db::branches::lookahead(store, branch)?;
        // Somebody has this address, even if the invoice is refused.
        receive::hand_out(store, &lookahead.at(index), None, &mut self.derived)?;
        let unpaid_run = (index + 1).saturating_sub(lookahead.paid);
        db::address_use::note_given_elsewhere(store, branch, unpaid_run)?;
        let Some(token) = checked_token(logged) else {
            return Ok(Outcome::Refused(ImportRefusal::Malformed));
        };
        // It may have been beyond the look-ahead. The oldest invoice comes first, so once is enough.
        if self.rescanned.insert(watch) {
            let since = logged.created_at.saturating_add_signed(-BLOCK_TIME_MARGIN);
            rescan::rescan_watch(store, watch, u32::try_from(since).ok().map(Birthday::Time))?;
        }

        let mut invoice = StoredInvoice {
            id: logged.id.clone(),
            token: token.to_owned(),
            order: logged.order.clone(),
            label: logged.label.clone(),
            address: logged.address.clone(),
            amount: logged.amount,
            created_at: logged.created_at,
            expires_at: logged.expires_at,
            created_height: None,
            newest_watch: db::invoices::newest_watch_at(store, logged.created_at)?,
            progress: Progress::default(),
        };
        if db::invoices::clashes(store, &invoice)? {
            return Ok(Outcome::Refused(ImportRefusal::Taken));
        }
        let label = logged.label.as_deref().or(logged.order.as_deref());
        db::address_use::note_handed_out(store, &script, label)?;
        invoice.recall(all);
        invoicing::add(self.ledger, invoice)?;
        Ok(Outcome::Added)
    }
}

enum Outcome {
    Added,
    Known,
    Refused(ImportRefusal),
}

/// The secret of its checkout page, if it is an invoice that Bloomlight could have made.
fn checked_token(logged: &Invoice) -> Option<&str> {
    let token = logged.checkout_path.strip_prefix(CHECKOUT_PREFIX)?;
    let time_to_pay = logged.expires_at.checked_sub(logged.created_at)?;
    let is_sound = <[u8; 8]>::from_hex(&logged.id).is_ok()
        && <[u8; 16]>::from_hex(token).is_ok()
        && logged.order.as_deref().is_none_or(is_valid_order)
        && logged.label.as_ref().is_none_or(|label| label.len() <= MAX_LABEL_BYTES)
        && (Amount::ONE_SAT..=Amount::MAX_MONEY).contains(&logged.amount)
        && time_to_pay <= MAX_EXPIRY.as_secs()
        && i64::try_from(logged.expires_at).is_ok();
    is_sound.then_some(token)
}
