//! The operations and JSON types that the command line and the HTTP API share.

mod watches;

use anyhow::Result;
use bloomlight_node::Status;
use bloomlight_node::bitcoin::consensus::encode::serialize_hex;
use bloomlight_node::bitcoin::{Amount, Txid};
use bloomlight_node::wallet::input::PaymentUri;
use bloomlight_node::wallet::spend::COMMON_GAP;
use bloomlight_node::wallet::{Balance, Scope, Store};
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
    /// The `--gap` that a restore needs, if the default would not do.
    pub(crate) restore_gap: Option<u32>,
}

pub(crate) fn status(store: &Store, node: Status) -> Result<StatusReport> {
    Ok(StatusReport {
        node,
        webhook: Backlog::read(store)?,
        open_psbts: store.open_psbts()?,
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
    pub(crate) synced: bool,
}

pub(crate) fn balance(store: &Store, scope: &Scope, status: &Status) -> Result<BalanceReport> {
    // The status may be older than a watch that was just added.
    let is_scanned = store.scanned_height()? >= Some(status.height);
    Ok(BalanceReport { balance: store.balance(scope)?, synced: status.synced && is_scanned })
}

/// The watches with these ids, labels or targets, or all of them if none is named.
pub(crate) fn scope(store: &Store, names: &[String]) -> Result<Scope> {
    let mut watches = Vec::new();
    for name in names {
        watches.extend(store.find_watches(name)?);
    }
    Ok(if names.is_empty() { Scope::All } else { Scope::Watches(watches) })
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
