//! The stored watches: finding, listing and removing them.

pub(crate) mod add;
mod caveat;
pub(crate) mod discover;
mod relatives;
pub(crate) mod rescan;

use std::collections::BTreeSet;

use serde::Serialize;
use utoipa::ToSchema;

pub(crate) use self::add::checked_label;
pub use self::add::{AddOptions, Added, MAX_GAP, MAX_LABEL_BYTES, MAX_SCRIPTS};
pub use self::caveat::Caveat;
use self::relatives::Relatives;
use crate::db::{payments, row_id};
use crate::input::{Target, spelling};
use crate::ledger::share;
use crate::{Ledger, Store, StoreError, db};

row_id! {
    /// Names a watch. The id of a removed watch is not used again.
    pub WatchId
}

/// Why watches could not be added, found or removed.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum WatchError {
    /// Nothing has that id, label or target. The text is not repeated, in case it was a secret.
    #[error("no watch has that id, label or target")]
    #[strum(serialize = "unknown_watch")]
    Unknown,
    /// Several watches answer to the name.
    #[error("{0} watches answer to that name; give the target of one")]
    #[strum(serialize = "ambiguous_watch")]
    Ambiguous(usize),
    /// The store would pass [`MAX_SCRIPTS`].
    #[error(
        "that would make at least {0} watched scripts, and the limit is {MAX_SCRIPTS}; split them over several data directories"
    )]
    TooManyScripts(u64),
    /// The look-ahead is zero or passes [`MAX_GAP`].
    #[error("the gap must be between 1 and {MAX_GAP}")]
    #[strum(serialize = "bad_gap")]
    Gap,
    /// A label passes [`MAX_LABEL_BYTES`].
    #[error("a label may be at most {MAX_LABEL_BYTES} bytes long")]
    LabelTooLong,
    /// The store failed.
    #[error(transparent)]
    #[strum(transparent)]
    Store(#[from] StoreError),
}

/// A stored watch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Watch {
    /// Its id.
    #[schema(value_type = u64)]
    pub id: WatchId,
    /// What it watches, in canonical form.
    pub target: String,
    /// The user's name for it.
    pub label: Option<String>,
    /// The height up to which its history is known, once its scan has started.
    pub scanned_height: Option<u32>,
}

pub(crate) fn find_watches(store: &Store, name: &str) -> Result<Vec<WatchId>, WatchError> {
    let target = Target::parse(name, store.network()).ok().map(|target| target.to_string());
    let labelled = db::watches::with_label(store, name)?;
    // A target that an earlier release stored may be refused now.
    let mut named =
        db::watches::with_id_or_target(store, name.parse().ok(), target.as_deref().or(Some(name)))?;
    if let Some(target) =
        target.filter(|it| named.is_empty() && spelling::keys(it).next().is_some())
    {
        named.extend(Relatives::load(store)?.covering(&target).map(|watch| watch.id));
    }
    match (labelled.is_empty(), named.is_empty()) {
        (true, true) => Err(WatchError::Unknown),
        (true, false) => Ok(named),
        // An order number used as a label must not select the watch with that id, nor the reverse.
        (false, false) if !labelled.contains(&named[0]) => {
            Err(WatchError::Ambiguous(labelled.len() + 1))
        }
        (false, _) => Ok(labelled),
    }
}

pub(crate) fn remove_watch(ledger: &mut Ledger<'_>, id: WatchId) -> Result<Watch, WatchError> {
    let store = ledger.store;
    let watch = store.watch(id)?;
    rescan::restart_sharers(store, id)?;
    payments::forget_decided(store)?;
    let coins = db::outputs::only_of(store, id)?;
    coins.iter().try_for_each(|coin| ledger.outputs.delete(coin))?;
    let mut touched = BTreeSet::from_iter(coins.iter().map(|coin| coin.outpoint.txid));
    let spenders = db::transactions::spenders(store, coins.iter().map(|coin| coin.outpoint))?;
    touched.extend(spenders.into_iter().map(|spender| spender.txid));
    touched.into_iter().try_for_each(|txid| share::reassess(ledger, txid))?;
    db::watches::delete(store, id)?;
    db::scans::request_reload(store)?;
    Ok(watch)
}
