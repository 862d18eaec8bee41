//! Adding and removing watches.

use std::collections::BTreeSet;

use bitcoin::{Address, Network};
use bloomlight_wallet::input::{Branch, NewWatch, Target, TargetReader};
use bloomlight_wallet::{
    AddOptions, Added, Caveat, MAX_GAP, MAX_LABEL_BYTES, MAX_SCRIPTS, Store, Watch, WatchError,
    WatchId,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Error, unix_time};

/// How many addresses of each receiving branch a new descriptor shows, to check against its wallet.
const ADDRESSES_SHOWN: u32 = 3;

pub(super) fn named(store: &Store, names: &[String]) -> Result<Vec<WatchId>, WatchError> {
    let found: Result<Vec<_>, _> = names.iter().map(|name| store.find_watches(name)).collect();
    Ok(found?.concat())
}

pub(super) fn remove(store: &Store, name: &str) -> Result<Watch, WatchError> {
    let accounts = store.accounts()?;
    let removed = store.remove_watch(store.find_watch(name)?, unix_time())?;
    if accounts.contains(&removed.id) {
        tracing::warn!("that was an account of the wallet; restoring the wallet watches it again");
    }
    if let stranded @ 1.. = store.stranded_invoices()? {
        tracing::warn!(
            "open invoices that will see no payment until their watch is back: {stranded}"
        );
    }
    Ok(removed)
}

/// Parses targets, naming a bad one by its place, since its text may be a secret.
///
/// A label in `options` outranks the one inside a URI.
pub fn parse_targets(
    texts: &[String],
    network: Network,
    options: &AddOptions,
) -> Result<Vec<NewWatch>, Error> {
    let mut targets = TargetReader::new(network);
    let parse = |(place, text): (usize, &String)| match targets.parse(text) {
        Ok(target) if options.label.is_some() => Ok(NewWatch { label: None, ..target.into() }),
        Ok(target) => Ok(target.into()),
        Err(error) if texts.len() == 1 => Err(error.into()),
        Err(source) => Err(Error::OneOfTargets { place, source }),
    };
    (1..).zip(texts).map(parse).collect()
}

/// A watch as it stands after being added.
#[derive(Debug, Serialize, ToSchema)]
pub struct AddedWatch {
    /// The watch.
    #[serde(flatten)]
    pub watch: Watch,
    /// Whether it was not there before.
    #[serde(rename = "new")]
    pub is_new: bool,
    /// For a descriptor, addresses to compare with its wallet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub first_addresses: Vec<Address>,
    /// Why it may show less than its wallet has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<Caveat>,
}

/// Refuses what any store would, so that no data directory need be made in vain.
pub fn check_watches(watches: &[NewWatch], options: &AddOptions) -> Result<(), WatchError> {
    // Without a gap, a descriptor that is stored already keeps its own, however small.
    let gap = options.gap.unwrap_or(1);
    let mut labels = watches.iter().flat_map(|watch| &watch.label).chain(&options.label);
    let scripts = watches.iter().map(|watch| script_count(&watch.target, gap)).sum();
    if !(1..=MAX_GAP).contains(&gap) {
        Err(WatchError::Gap)
    } else if labels.any(|label| label.len() > MAX_LABEL_BYTES) {
        Err(WatchError::LabelTooLong)
    } else if scripts > MAX_SCRIPTS {
        Err(WatchError::TooManyScripts(scripts))
    } else {
        Ok(())
    }
}

pub(super) fn add(
    store: &Store,
    watches: &[NewWatch],
    options: &AddOptions,
) -> Result<Vec<AddedWatch>, WatchError> {
    let added = store.add_watches(watches, options, unix_time())?;
    let report = |(added, new): (&Added, &NewWatch)| {
        let watch = store.watch(added.id)?;
        let (first_addresses, caveat) = match new.target.script() {
            Some(_) => (Vec::new(), None),
            None => (store.first_addresses(added.id, ADDRESSES_SHOWN)?, store.caveat(&watch)?),
        };
        Ok(AddedWatch { watch, is_new: added.is_new, first_addresses, caveat })
    };
    let reports: Vec<_> = store
        .snapshot(|| added.iter().zip(watches).map(report).collect::<Result<_, WatchError>>())?;
    let mut told = BTreeSet::new();
    for report in &reports {
        if let Some(caveat) = report.caveat.filter(|caveat| told.insert(*caveat)) {
            tracing::warn!("watch {}: {caveat}", report.watch.id);
        }
    }
    Ok(reports)
}

/// The least number of scripts that watching `target` takes.
fn script_count(target: &Target, gap: u32) -> u64 {
    let is_ranged = target.branches().iter().any(Branch::is_ranged);
    if is_ranged { target.branches().len() as u64 * u64::from(gap) } else { 1 }
}
