//! Which watch and branch a script or coin belongs to, and where its change goes.

use std::collections::BTreeSet;

use bitcoin::{OutPoint, Script, Transaction};

use super::{Hindrance, SpendError, receive};
use crate::db::payments;
use crate::ledger::spent_by;
use crate::{Derivation, Holder, Lookahead, Result, Store, WatchId, db};

/// The branches of `watch`, of which there is at least one.
pub(crate) fn branches_of(store: &Store, watch: WatchId) -> Result<Vec<Lookahead>, SpendError> {
    store.watch(watch)?;
    let branches = db::branches::of_watch(store, watch)?;
    if branches.is_empty() { Err(SpendError::NotADescriptor(watch)) } else { Ok(branches) }
}

/// Where `script` comes from, if a descriptor derives it.
pub(super) fn derivation_of(store: &Store, script: &Script) -> Result<Option<Derivation>> {
    let Some((_, id, index)) = db::scripts::derivation(store, script)? else { return Ok(None) };
    Ok(Some(db::branches::lookahead(store, id)?.at(index)))
}

fn owner_of_coin(store: &Store, coin: OutPoint) -> Result<WatchId, SpendError> {
    let script = payments::output(store, coin)?.ok_or(SpendError::UnknownCoin(coin))?.script_pubkey;
    match db::scripts::derivation(store, &script)? {
        Some((watch, ..)) => Ok(watch),
        None if store.is_watched(&script)? => {
            Err(SpendError::Unspendable { coin, why: Hindrance::NoDescriptor })
        }
        None => Err(SpendError::UnknownCoin(coin)),
    }
}

/// Who holds each watched coin that `transaction` spends.
pub(super) fn holders_of(store: &Store, transaction: &Transaction) -> Result<Vec<Holder>> {
    let mut holders = Vec::new();
    for coin in spent_by(transaction) {
        if let Some(output) = payments::output(store, coin)? {
            holders.extend(store.holder_of(&output.script_pubkey)?);
        }
    }
    Ok(holders)
}

pub(crate) fn require_scanned(store: &Store, watch: WatchId) -> Result<(), SpendError> {
    let is_scanned = store.watch(watch)?.scanned_height >= Some(db::wallet::known_tip(store)?);
    if is_scanned { Ok(()) } else { Err(SpendError::Unscanned(watch)) }
}

/// The watches that own `coins`, each once.
pub(super) fn sources_of(
    store: &Store,
    coins: impl Iterator<Item = OutPoint>,
) -> Result<Vec<WatchId>, SpendError> {
    let watches = coins.map(|coin| owner_of_coin(store, coin));
    Ok(watches.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
}

/// The wallet's accounts, or else every descriptor if all have the same signers.
pub(super) fn default_sources(store: &Store) -> Result<Vec<WatchId>, SpendError> {
    let accounts = store.accounts()?;
    if !accounts.is_empty() {
        return Ok(accounts);
    }
    let watches = db::branches::descriptor_watches(store)?;
    let mut signers = None;
    for &watch in &watches {
        let branches = branches_of(store, watch)?;
        let keys = branches[0].branch.descriptor().iter_pk();
        let masters: BTreeSet<_> = keys.map(|key| key.master_fingerprint()).collect();
        if *signers.get_or_insert_with(|| masters.clone()) != masters {
            return Err(SpendError::ChooseWatch);
        }
    }
    if watches.is_empty() { Err(SpendError::NoWallet) } else { Ok(watches) }
}

/// Where the change from the seed file's coins goes, if there is one.
pub(crate) fn wallet_change(store: &Store) -> Result<Option<Derivation>, SpendError> {
    let Some(&main) = store.accounts()?.first() else { return Ok(None) };
    let branch = branches_of(store, main)?.into_iter().find(|branch| branch.is_change);
    branch.map(|branch| receive::next_unused(store, &branch)).transpose()
}

/// Where the change from a watch-only coin on `source` goes. `siblings` are the branches of its watch.
pub(crate) fn change_beside(
    store: &Store,
    source: &Lookahead,
    siblings: &[Lookahead],
) -> Result<Derivation, SpendError> {
    let sibling =
        siblings.iter().find(|it| it.is_change && it.script_type() == source.script_type());
    // The two branches of an account may be separate watches.
    let other = db::branches::other_of_account(store, &source.branch)?.filter(|it| it.is_change);
    receive::next_unused(store, sibling.or(other.as_ref()).unwrap_or(source))
}
