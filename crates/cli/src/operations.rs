//! The operations and JSON types that the command line and the HTTP API share.

mod watches;

use anyhow::Result;
use bloomlight_node::Status;
use bloomlight_node::bitcoin::consensus::encode::serialize_hex;
use bloomlight_node::bitcoin::{Amount, Txid};
use bloomlight_node::wallet::input::PaymentUri;
use bloomlight_node::wallet::spend::{COMMON_GAP, Payer};
use bloomlight_node::wallet::{Balance, Scope, Store, WatchId};
use serde::{Deserialize, Serialize};

pub(crate) use self::watches::{AddedWatch, NewWatches, parse_targets, remove};
use crate::context::now;
use crate::failure::{Failure, bad_input};
use crate::webhook::Backlog;

#[derive(Debug, Serialize)]
pub(crate) struct StatusReport {
    #[serde(flatten)]
    pub(crate) node: Status,
    #[serde(flatten)]
    pub(crate) webhook: Option<Backlog>,
    /// The exported PSBTs that reserve coins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) open_psbts: Vec<Txid>,
    /// The payments made here that no peer has shown.
    pub(crate) queued: Vec<Txid>,
    /// The `--gap` that a restore needs, if the default would not do.
    pub(crate) restore_gap: Option<u32>,
}

pub(crate) fn status(store: &Store, node: Status) -> Result<StatusReport> {
    Ok(StatusReport {
        node,
        webhook: Backlog::read(store)?,
        open_psbts: Payer::new(store).open_psbts()?,
        queued: store.queued()?,
        restore_gap: store.restore_gap()?,
    })
}

pub(crate) fn restore_advice(gap: u32) -> String {
    format!(
        "so many addresses are unpaid that a restore needs --gap {gap}; note that with the backup"
    )
}

#[derive(Debug, Serialize)]
pub(crate) struct BalanceReport {
    #[serde(flatten)]
    pub(crate) balance: Balance,
    /// What `send` can spend now, if this is the balance of a wallet with keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) spendable_sat: Option<u64>,
    /// The confirmed money of the other watches, if this is the balance of a wallet with keys.
    pub(crate) watch_only_sat: u64,
    pub(crate) synced: bool,
}

pub(crate) fn balance(
    store: &Store,
    selection: &Selection,
    status: &Status,
) -> Result<BalanceReport> {
    store.snapshot(|| {
        let scope = selection.scope(store)?;
        let balance = store.balance(&scope)?;
        let (mut spendable_sat, mut watch_only_sat) = (None, 0);
        if selection.watch.is_empty() && matches!(scope, Scope::Watches(_)) {
            let spendable = store.coins(&scope)?.into_iter().filter(|coin| coin.spendable);
            spendable_sat = Some(spendable.map(|coin| coin.value_sat).sum());
            watch_only_sat = store.balance(&Scope::All)?.confirmed_sat - balance.confirmed_sat;
        }
        // The status may be older than a watch that was just added.
        let synced = status.synced && store.scanned_height()? >= Some(status.height);
        Ok(BalanceReport { balance, spendable_sat, watch_only_sat, synced })
    })
}

/// Which watches a query is about.
#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// Only this watch: an id, a label or a target; repeatable
    #[arg(long)]
    pub(crate) watch: Vec<String>,
    /// Every watch, also where there is a wallet with keys
    #[arg(long, conflicts_with = "watch")]
    pub(crate) all: bool,
}

impl Selection {
    pub(crate) fn scope(&self, store: &Store) -> Result<Scope> {
        Ok(match (&self.watch[..], self.all) {
            ([], true) => Scope::All,
            ([], false) => Scope::default_in(store)?,
            (names, _) => Scope::Watches(watches_named(store, names)?),
        })
    }
}

/// The watches with these ids, labels or targets.
pub(crate) fn watches_named(store: &Store, names: &[String]) -> Result<Vec<WatchId>> {
    let mut watches = Vec::new();
    for name in names {
        watches.extend(store.find_watches(name)?);
    }
    Ok(watches)
}

#[derive(Debug, Serialize)]
pub(crate) struct Proof {
    pub(crate) proof: String,
}

pub(crate) fn proof(store: &Store, txid: Txid) -> Result<Proof> {
    let proof = store.proof(txid)?.ok_or_else(|| {
        Failure::NotFound(format!(
            "{txid} is not a confirmed transaction of this wallet; `history` lists them"
        ))
    })?;
    Ok(Proof { proof: serialize_hex(&proof) })
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AddressRequest {
    pub(crate) watch: Option<String>,
    pub(crate) label: Option<String>,
    pub(crate) amount_sat: Option<u64>,
    pub(crate) skip_to: Option<u32>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Invoice {
    pub(crate) address: String,
    pub(crate) uri: String,
    index: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) warning: Option<String>,
}

pub(crate) fn receive(store: &Store, request: AddressRequest) -> Result<Invoice> {
    let AddressRequest { watch, label, amount_sat, skip_to } = request;
    let amount = amount_sat.map(Amount::from_sat);
    if amount > Some(Amount::MAX_MONEY) {
        return Err(bad_input("the amount is more than 21 million bitcoins"));
    }
    let watch = watch.map(|name| store.find_watch(&name)).transpose()?;
    let fresh = match skip_to {
        Some(index) => store.receive_at(watch, index, label.as_deref(), now())?,
        None => store.receive(watch, label.as_deref(), now())?,
    };
    let mut warnings = Vec::new();
    if fresh.skipped > 0 {
        warnings.push(format!(
            "left out {} addresses that may have been handed out elsewhere or before a restore; if \
             more were, skip to an index beyond them",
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
    warnings.extend(store.restore_gap()?.map(restore_advice));
    let warning = (!warnings.is_empty()).then(|| warnings.join(". Also, "));
    let uri = PaymentUri { amount, label, ..fresh.address.into() };
    Ok(Invoice {
        address: uri.address.to_string(),
        uri: uri.to_string(),
        index: fresh.index,
        warning,
    })
}
