//! Labels and freezes: what the user knows and the chain does not.

use bitcoin::{Script, Transaction};
use serde::Serialize;
use utoipa::ToSchema;

use crate::db::labels::{self, Key};
use crate::db::{outputs, payments};
use crate::input::{CoinRef, LabelRecord, Reference, Subject};
use crate::spend::Notes;
use crate::watches::checked_label;
use crate::{LookupError, MAX_LABEL_BYTES, Page, Result, Store, lookup};

/// The labels and freezes of a [`Store`].
#[derive(Clone, Copy, Debug)]
pub struct Labels<'a> {
    store: &'a Store,
}

/// What an import did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Imported {
    /// The records that were read, all of which are kept.
    pub records: usize,
    /// Those of another type than `tx`, `addr` or `output`, which are kept only for the next export.
    pub unused: usize,
    /// The labels that took the place of a different one.
    pub replaced: usize,
    /// The coins that became frozen.
    pub frozen: usize,
    /// The coins that were frozen, and no longer are.
    pub unfrozen: usize,
}

impl<'a> Labels<'a> {
    /// Those in `store`.
    pub fn new(store: &'a Store) -> Self {
        Self { store }
    }

    /// The label that was given to the address of `script`.
    pub fn of_script(&self, script: &Script) -> Result<Option<String>> {
        labels::get(self.store, &Key::of_script(script))
    }

    /// Labels any address, or a transaction or output that is stored. Empty text removes the label.
    pub fn set(&self, reference: &Reference, text: &str) -> Result<LabelRecord, LookupError> {
        let (store, label) = (self.store, checked_label(Some(text))?);
        store.write(0, |_| {
            let subject = match reference {
                Reference::Address(address) => Subject::Address(address.clone()),
                Reference::Transaction(id) => Subject::Transaction(lookup::txid(store, id)?),
                Reference::Coin(coin) => Subject::Coin(lookup::outpoint(store, coin)?),
            };
            let key = Key::of(&subject);
            if labels::get(store, &key)?.is_none() {
                self.check_exists(&subject)?;
            }
            labels::set(store, &key, label)?;
            Ok(self.record_of(subject)?)
        })
    }

    /// A mistyped id must not take a label in silence.
    fn check_exists(&self, subject: &Subject) -> Result<(), LookupError> {
        match *subject {
            Subject::Transaction(txid) => lookup::known_txid(self.store, &txid.into()).map(drop),
            Subject::Coin(coin) => {
                payments::output(self.store, coin)?.map(drop).ok_or(LookupError::UnknownCoin(coin))
            }
            Subject::Address(_) | Subject::Other { .. } => Ok(()),
        }
    }

    /// Keeps new payments from spending these coins, or lets them again. All change, or none.
    pub fn set_frozen(
        &self,
        coins: &[CoinRef],
        is_frozen: bool,
    ) -> Result<Vec<LabelRecord>, LookupError> {
        let store = self.store;
        let set = |coin| {
            let coin = lookup::outpoint(store, coin)?;
            let was_frozen =
                labels::set_frozen(store, &Key::of_coin(coin.txid, coin.vout), is_frozen)?;
            if !was_frozen && !outputs::is_unspent(store, coin)? {
                return Err(LookupError::UnknownCoin(coin));
            }
            Ok(self.record_of(Subject::Coin(coin))?)
        };
        store.write(0, |_| coins.iter().map(set).collect())
    }

    fn record_of(&self, subject: Subject) -> Result<LabelRecord> {
        let key = Key::of(&subject);
        let (label, is_frozen) =
            (labels::get(self.store, &key)?, labels::is_frozen(self.store, &key)?);
        let label = match (label, &subject) {
            (None, Subject::Address(it)) => labels::of_lone_watch(self.store, &it.script_pubkey())?,
            (label, _) => label,
        };
        let spendable = matches!(subject, Subject::Coin(_)).then_some(!is_frozen);
        Ok(LabelRecord { subject, label, origin: None, spendable, rest: Default::default() })
    }

    /// Every label and freeze, with all that was imported.
    pub fn export(&self) -> Result<Vec<LabelRecord>> {
        self.page(&Page::default())
    }

    /// A part of those. The records of one subject stay together, even past the limit.
    pub fn page(&self, page: &Page<Subject>) -> Result<Vec<LabelRecord>> {
        labels::records(self.store, page)
    }

    /// Stores `records`, all or none, also those about what no scan has found yet.
    pub fn import(&self, records: &[LabelRecord]) -> Result<Imported> {
        let store = self.store;
        store.write(0, |_| {
            let mut imported = Imported { records: records.len(), ..Imported::default() };
            for record in records {
                imported.unused += usize::from(matches!(record.subject, Subject::Other { .. }));
                let key = Key::of(&record.subject);
                if let Some(spendable) = record.spendable {
                    let was_frozen = labels::is_frozen(store, &key)?;
                    imported.frozen += usize::from(!was_frozen && !spendable);
                    imported.unfrozen += usize::from(was_frozen && spendable);
                }
                let old = labels::get(store, &key)?;
                labels::merge(store, record)?;
                imported.replaced += usize::from(old.is_some() && old != labels::get(store, &key)?);
            }
            Ok(imported)
        })
    }

    /// Keeps what the user and the payees' URIs say about a new payment.
    pub(crate) fn note_payment(&self, payment: &Transaction, notes: &Notes) -> Result<()> {
        let txid = payment.compute_txid();
        let messages = notes.requests.iter().filter_map(|request| request.message.as_deref());
        let messages = Vec::from_iter(messages).join("; ");
        self.suggest(&Key::of_transaction(txid), Some(&messages))?;
        if let Some(label) = notes.label.as_deref().filter(|label| !label.is_empty()) {
            labels::set(self.store, &Key::of_transaction(txid), Some(label))?;
        }
        for request in &notes.requests {
            let script = request.address.script_pubkey();
            // A payee's word must not rename an address that is watched.
            if !self.store.is_watched(&script)? {
                self.suggest(&Key::of_script(&script), request.label.as_deref())?;
            }
            for (vout, _) in (0..).zip(&payment.output).filter(|(_, it)| it.script_pubkey == script)
            {
                self.suggest(&Key::of_coin(txid, vout), request.message.as_deref())?;
            }
        }
        Ok(())
    }

    /// Gives `new`, which is `old` signed or bumped, the labels and freezes of that and its outputs.
    pub(crate) fn carry_over(&self, old: &Transaction, new: &Transaction) -> Result<()> {
        let (store, from, to) = (self.store, old.compute_txid(), new.compute_txid());
        let label = labels::get(store, &Key::of_transaction(from))?;
        self.suggest(&Key::of_transaction(to), label.as_deref())?;
        for (vout, output) in (0..).zip(&old.output) {
            let key = Key::of_coin(from, vout);
            let (label, is_frozen) = (labels::get(store, &key)?, labels::is_frozen(store, &key)?);
            if label.is_none() && !is_frozen {
                continue;
            }
            let heirs =
                (0..).zip(&new.output).filter(|(_, it)| it.script_pubkey == output.script_pubkey);
            for heir in heirs.map(|(vout, _)| Key::of_coin(to, vout)) {
                self.suggest(&heir, label.as_deref())?;
                is_frozen.then(|| labels::set_frozen(store, &heir, true)).transpose()?;
            }
        }
        Ok(())
    }

    /// Sets a label unless there is one. It is cut to fit, since it must not stop a payment.
    fn suggest(&self, key: &Key, text: Option<&str>) -> Result<()> {
        let text = text.map(|text| &text[..text.floor_char_boundary(MAX_LABEL_BYTES)]);
        if text.is_none_or(str::is_empty) || labels::get(self.store, key)?.is_some() {
            return Ok(());
        }
        labels::set(self.store, key, text)
    }
}
