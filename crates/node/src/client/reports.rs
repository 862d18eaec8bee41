//! What a client is asked and answers, in the form that the command line and the HTTP API print.

use bitcoin::{Address, Amount, Txid};
use bloomlight_wallet::input::{PaymentUri, TxRef};
use bloomlight_wallet::spend::{COMMON_GAP, Payer};
use bloomlight_wallet::{Balance, LookupError, Scope, Store, TxDetails};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::watches;
use crate::{Error, Status, unix_time};

/// Which watches a query is about.
#[derive(Clone, Debug, Default)]
pub enum Selection {
    /// The wallet where there are keys, and otherwise every watch.
    #[default]
    Mine,
    /// Every watch.
    All,
    /// Those with these ids, labels or targets.
    Named(Vec<String>),
}

impl Selection {
    /// The watches that are `named` if there are any, and otherwise `all` or the default.
    pub fn new(named: Vec<String>, all: bool) -> Self {
        match (named.is_empty(), all) {
            (false, _) => Self::Named(named),
            (true, true) => Self::All,
            (true, false) => Self::Mine,
        }
    }

    pub(super) fn scope(&self, store: &Store) -> Result<Scope, Error> {
        Ok(match self {
            Self::Mine => Scope::default_in(store)?,
            Self::All => Scope::All,
            Self::Named(names) => Scope::Watches(watches::named(store, names)?),
        })
    }

    /// One of their transactions. By default it may also be one of the other watches.
    pub(super) fn transaction(&self, store: &Store, reference: &TxRef) -> Result<TxDetails, Error> {
        let txid = store.find_txid(reference)?;
        let mut found = store.transaction(&self.scope(store)?, txid)?;
        if found.is_none() && matches!(self, Self::Mine) {
            found = store.transaction(&Scope::All, txid)?;
        }
        Ok(found.ok_or(LookupError::UnknownTransaction)?)
    }
}

/// A node's status, and what in the wallet needs attention.
#[derive(Debug, Serialize, ToSchema)]
pub struct StatusReport {
    /// The node's part.
    #[serde(flatten)]
    pub node: Status,
    /// The exported PSBTs that reserve coins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub open_psbts: Vec<Txid>,
    /// The payments made here that no peer has shown.
    #[schema(value_type = Vec<String>)]
    pub queued: Vec<Txid>,
    /// The gap that a restore needs, if the default would not do.
    pub restore_gap: Option<u32>,
}

impl StatusReport {
    pub(super) fn read(store: &Store, node: Status) -> Result<Self, Error> {
        let open_psbts = Payer::new(store).open_psbts()?;
        Ok(Self { node, open_psbts, queued: store.queued()?, restore_gap: store.restore_gap()? })
    }
}

/// A balance, and how far it can be relied on.
#[derive(Debug, Serialize, ToSchema)]
pub struct BalanceReport {
    /// The money of the watches in question.
    #[serde(flatten)]
    pub balance: Balance,
    /// What can be spent now, if this is the balance of a wallet with keys.
    #[serde(rename = "spendable_sat", with = "bitcoin::amount::serde::as_sat::opt")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub spendable: Option<Amount>,
    /// The confirmed money of the other watches, if this is the balance of a wallet with keys.
    #[serde(rename = "watch_only_sat", with = "bitcoin::amount::serde::as_sat")]
    #[schema(value_type = u64)]
    pub watch_only: Amount,
    /// Whether every watch is scanned up to the peers' tip.
    pub synced: bool,
}

impl BalanceReport {
    pub(super) fn read(
        store: &Store,
        selection: &Selection,
        status: &Status,
    ) -> Result<Self, Error> {
        store.snapshot(|| {
            let scope = selection.scope(store)?;
            let balance = store.balance(&scope)?;
            let (mut spendable, mut watch_only) = (None, Amount::ZERO);
            if let (Selection::Mine, Scope::Watches(_)) = (selection, &scope) {
                let coins = store.coins(&scope)?.into_iter().filter(|coin| coin.spendable);
                spendable = Some(coins.map(|coin| coin.value).sum());
                watch_only = store.balance(&Scope::All)?.confirmed - balance.confirmed;
            }
            // The status may be older than a watch that was just added.
            let synced = status.synced && store.scanned_height()? >= Some(status.height);
            Ok(Self { balance, spendable, watch_only, synced })
        })
    }
}

/// What kind of address to hand out.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddressRequest {
    /// The descriptor to take it from, if not the wallet or the only one.
    pub watch: Option<String>,
    /// A name for the address, which its events and its URI carry.
    pub label: Option<String>,
    /// The amount that the URI asks for.
    #[serde(rename = "amount_sat", with = "bitcoin::amount::serde::as_sat::opt", default)]
    #[schema(value_type = Option<u64>)]
    pub amount: Option<Amount>,
    /// The index to go on from.
    pub skip_to: Option<u32>,
}

/// An address that has been handed out.
#[derive(Debug, Serialize, ToSchema)]
pub struct NewAddress {
    /// The address.
    #[schema(value_type = String)]
    pub address: Address,
    /// The same as a BIP21 URI, with the label and the amount.
    pub uri: String,
    /// Its index in the receiving branch.
    pub index: u32,
    /// What could keep a restore or another wallet from finding a payment to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The gap that a restore needs, if the default would not do. `warning` then ends with that.
    #[serde(skip)]
    pub restore_gap: Option<u32>,
}

impl NewAddress {
    pub(super) fn hand_out(store: &Store, request: AddressRequest) -> Result<Self, Error> {
        let AddressRequest { watch, label, amount, skip_to } = request;
        if amount > Some(Amount::MAX_MONEY) {
            return Err(Error::AmountTooLarge);
        }
        let watch = watch.map(|name| store.find_watch(&name)).transpose()?;
        let fresh = store.receive(watch, skip_to, label.as_deref(), unix_time())?;
        let mut warnings = Vec::new();
        if fresh.skipped > 0 {
            warnings.push(format!(
                "left out {} addresses that may have been handed out elsewhere or before a restore; \
                 if more were, skip to an index beyond them",
                fresh.skipped
            ));
        }
        if fresh.is_past_common_gap() {
            warnings.push(format!(
                "{} addresses in a row are unused; other wallets with these keys stop looking after \
                 {COMMON_GAP}, and would miss a payment to this one",
                fresh.unused
            ));
        }
        let restore_gap = store.restore_gap()?;
        if let Some(gap) = restore_gap {
            warnings
                .push(format!("so many addresses are unpaid that a restore needs a gap of {gap}"));
        }
        let warning = (!warnings.is_empty()).then(|| warnings.join(". Also, "));
        let uri = PaymentUri { amount, label, ..fresh.address.into() };
        Ok(Self {
            uri: uri.to_string(),
            address: uri.address,
            index: fresh.index,
            warning,
            restore_gap,
        })
    }
}
