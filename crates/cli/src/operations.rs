//! The operations and JSON types that the command line and the HTTP API share.

use anyhow::Result;
use bloomlight_node::Status;
use bloomlight_node::bitcoin::consensus::encode::serialize_hex;
use bloomlight_node::bitcoin::{Amount, Network, Txid};
use bloomlight_node::wallet::input::{Birthday, NewWatch, PaymentUri, Target};
use bloomlight_node::wallet::spend::COMMON_GAP;
use bloomlight_node::wallet::{
    AddOptions, Balance, DEFAULT_GAP, Ledger, MAX_GAP, MAX_LABEL_BYTES, MAX_SCRIPTS, Scope, Store,
    Watch, WatchError,
};
use serde::{Deserialize, Serialize};

use crate::context::now;
use crate::failure::{Failure, bad_input};
use crate::webhook::Backlog;

/// How many addresses of each receiving branch a new descriptor shows, to check against its wallet.
const ADDRESSES_SHOWN: u32 = 3;

#[derive(Debug, Serialize)]
pub(crate) struct StatusReport {
    #[serde(flatten)]
    pub(crate) node: Status,
    #[serde(flatten)]
    pub(crate) webhook: Option<Backlog>,
    /// The exported PSBTs that reserve coins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) open_psbts: Vec<Txid>,
}

pub(crate) fn status(store: &Store, node: Status) -> Result<StatusReport> {
    Ok(StatusReport { node, webhook: Backlog::read(store)?, open_psbts: store.open_psbts()? })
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
    let AddressRequest { watch, label, amount_sat } = request;
    let amount = amount_sat.map(Amount::from_sat);
    if amount > Some(Amount::MAX_MONEY) {
        return Err(bad_input("the amount is more than 21 million bitcoins"));
    }
    let watch = watch.map(|name| store.find_watch(&name)).transpose()?;
    let fresh = store.receive(watch, label.as_deref(), now())?;
    let warning = fresh.is_past_common_gap().then(|| {
        format!(
            "{} addresses in a row are unused; other wallets with these keys stop looking after \
             {COMMON_GAP}, and would miss a payment to this one",
            fresh.unused
        )
    });
    let uri = PaymentUri { amount, label, ..fresh.address.into() };
    Ok(Invoice {
        address: uri.address.to_string(),
        uri: uri.to_string(),
        index: fresh.index,
        warning,
    })
}

pub(crate) fn remove(store: &Store, name: &str) -> Result<Watch> {
    Ok(store.write(now(), |ledger| ledger.remove_watch(store.find_watch(name)?))?)
}

/// Parses targets, naming a bad one by its place, since its text may be a secret.
///
/// A label in `options` outranks the one inside a URI.
pub(crate) fn parse_targets(
    texts: &[String],
    network: Network,
    options: &AddOptions,
) -> Result<Vec<NewWatch>> {
    let parse = |(place, text): (usize, &String)| match Target::parse(text, network) {
        Ok(target) if options.label.is_some() => Ok(NewWatch { label: None, ..target.into() }),
        Ok(target) => Ok(target.into()),
        Err(error) if texts.len() == 1 => Err(bad_input(error)),
        Err(error) => Err(bad_input(format!("target {place}: {error}"))),
    };
    (1..).zip(texts).map(parse).collect()
}

/// Watches that are fit to be stored.
#[derive(Debug)]
pub(crate) struct NewWatches {
    watches: Vec<NewWatch>,
    options: AddOptions,
}

#[derive(Debug, Serialize)]
pub(crate) struct AddedWatch {
    #[serde(flatten)]
    pub(crate) watch: Watch,
    #[serde(rename = "new")]
    pub(crate) is_new: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) first_addresses: Vec<String>,
}

impl NewWatches {
    /// Refuses what even an empty store would, so that no data directory is made in vain.
    pub(crate) fn new(watches: Vec<NewWatch>, options: AddOptions) -> Result<Self, WatchError> {
        let gap = options.gap.unwrap_or(DEFAULT_GAP);
        let mut labels = watches.iter().flat_map(|watch| &watch.label).chain(&options.label);
        let scripts = |watch: &NewWatch| match watch.target.script() {
            Some(_) => 1,
            None if !watch.target.to_string().contains('*') => 1,
            None => watch.target.branches().len() as u64 * u64::from(gap),
        };
        match watches.iter().map(scripts).sum() {
            _ if !(1..=MAX_GAP).contains(&gap) => Err(WatchError::Gap),
            _ if labels.any(|label| label.len() > MAX_LABEL_BYTES) => Err(WatchError::LabelTooLong),
            total if total > MAX_SCRIPTS => Err(WatchError::TooManyScripts(total)),
            _ => Ok(Self { watches, options }),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.watches.is_empty()
    }

    /// Whether a key of unknown script type is among them.
    pub(crate) fn has_bare_key(&self) -> bool {
        self.watches.iter().any(|watch| watch.target.is_ambiguous())
    }

    pub(crate) fn add(mut self, store: &Store) -> Result<Vec<AddedWatch>> {
        store.write(now(), |ledger| {
            for watch in &mut self.watches {
                let setting = short_history_setting(&watch.target);
                if store.setting(&setting)? == Some(true) {
                    watch.birthday.get_or_insert_default();
                    ledger.set_setting(&setting, &false)?;
                }
            }
            let added = ledger.add_watches(&self.watches, &self.options)?;
            let report = |(added, new): (&bloomlight_node::wallet::Added, &NewWatch)| {
                let first_addresses = match new.target.script() {
                    Some(_) => Vec::new(),
                    None => store.first_addresses(added.id, ADDRESSES_SHOWN)?,
                };
                let watch = store.watch(added.id)?;
                Ok(AddedWatch { watch, is_new: added.is_new, first_addresses })
            };
            added.iter().zip(&self.watches).map(report).collect()
        })
    }
}

/// Watches `target` from `since` only, until an ordinary add asks for its whole history.
pub(crate) fn add_with_short_history(
    ledger: &mut Ledger<'_>,
    target: Target,
    since: Birthday,
) -> Result<(), WatchError> {
    let setting = short_history_setting(&target);
    let options = AddOptions { since: Some(since), ..AddOptions::default() };
    if ledger.add_watches(&[target.into()], &options)?.iter().any(|added| added.is_new) {
        ledger.set_setting(&setting, &true)?;
    }
    Ok(())
}

fn short_history_setting(target: &Target) -> String {
    format!("short history of {target}")
}
