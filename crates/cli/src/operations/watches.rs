//! Adding and removing watches.

use anyhow::Result;
use bloomlight_node::bitcoin::Network;
use bloomlight_node::wallet::input::{NewWatch, Target};
use bloomlight_node::wallet::{
    AddOptions, Added, MAX_GAP, MAX_LABEL_BYTES, MAX_SCRIPTS, Store, Watch, WatchError,
};
use serde::Serialize;

use crate::context::now;
use crate::failure::bad_input;

/// How many addresses of each receiving branch a new descriptor shows, to check against its wallet.
const ADDRESSES_SHOWN: u32 = 3;

pub(crate) fn remove(store: &Store, name: &str) -> Result<Watch> {
    Ok(store.remove_watch(store.find_watch(name)?, now())?)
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
    /// Refuses what any store would, so that no data directory is made in vain.
    pub(crate) fn new(watches: Vec<NewWatch>, options: AddOptions) -> Result<Self, WatchError> {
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
            Ok(Self { watches, options })
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.watches.is_empty()
    }

    /// Whether a key of unknown script type is among them.
    pub(crate) fn has_bare_key(&self) -> bool {
        self.watches.iter().any(|watch| watch.target.is_ambiguous())
    }

    pub(crate) fn add(self, store: &Store) -> Result<Vec<AddedWatch>> {
        let added = store.add_watches(&self.watches, &self.options, now())?;
        store.snapshot(|| {
            let report = |(added, new): (&Added, &NewWatch)| {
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

/// The least number of scripts that watching `target` takes.
fn script_count(target: &Target, gap: u32) -> u64 {
    let is_ranged = target.script().is_none() && target.to_string().contains('*');
    if is_ranged { target.branches().len() as u64 * u64::from(gap) } else { 1 }
}
