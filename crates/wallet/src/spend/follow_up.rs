//! Finds the coins from which a pending transaction is bumped, cancelled or lifted by a child.

use bitcoin::{OutPoint, Txid};

use super::guard::Guard;
use super::plan::{PlanSeed, Planner};
use super::{
    Consent, Draft, Fee, OpenPayment, OpenPayments, Signers, SpendError, Stage, owners, twins,
};
use crate::db::{funds, payments};
use crate::{Store, TxStatus, WatchId};

/// What can be done about a pending transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FollowUp {
    /// Replace a payment with one that pays the same recipients and a higher fee.
    Bump,
    /// Replace a payment with one that pays its coins back to us.
    Cancel,
    /// Spend our output of any transaction back to us, so that the two together pay the rate.
    Child,
}

impl FollowUp {
    pub(super) fn plan(
        self,
        store: &Store,
        txid: Txid,
        fee: Fee,
        signers: &Signers,
        plan_seed: PlanSeed,
    ) -> Result<Draft, SpendError> {
        let open = funds::open_payments_with_ancestors(store, txid)?;
        let original = match (open.get(txid), store.status(txid)?) {
            (Some(it), _) if matches!(it.stage, Stage::Pending | Stage::Offered) => it.clone(),
            (_, None | Some(TxStatus::Pending)) => return Err(SpendError::NotOurs(txid)),
            (_, Some(status)) => return Err(SpendError::NotPending(status)),
        };
        if self == Self::Child {
            let coin = our_largest_output(store, &original)?;
            let funds = funds::load(store, &sources(store, [coin])?, signers, open)?;
            return Planner::new(&funds, plan_seed, &[]).child(coin, fee);
        }

        // A peer can invent a spend of our coins, and a bump would sign its outputs.
        let is_built_here = payments::roles(store, &original.transaction)?.is_some();
        if !(is_built_here || original.is_local || original.is_verified) {
            return Err(SpendError::NotOurs(txid));
        }
        if self == Self::Bump {
            check_not_paid_elsewhere(store, &original, &open)?;
        }
        let sources = sources(store, original.inputs()).map_err(|error| match error {
            SpendError::UnknownCoin(_) | SpendError::Unspendable { .. } => {
                SpendError::NotOurs(txid)
            }
            other => other,
        })?;
        let mut change = None;
        if let Some(vout) = original.roles.change {
            let script = &original.transaction.output[vout as usize].script_pubkey;
            // What only looks like change may be a payment to another watched wallet.
            if is_built_here
                || store.holder_of(script)?.is_some_and(|it| sources.contains(&it.watch))
            {
                change = owners::derivation_of(store, script)?;
            }
        }
        let signers = match signers {
            Signers::Keys(_) => signers.clone(),
            _ => Signers::of(store, &original.transaction)?,
        };
        let funds = funds::load(store, &sources, &signers, open)?;
        let planner = Planner::new(&funds, plan_seed, &[txid]);
        match self {
            Self::Cancel => planner.cancel(&original, fee),
            _ => planner.bump(&original, change.as_ref(), fee),
        }
    }
}

/// The watches that own `coins` and, if one is an account, the rest of the wallet.
fn sources(
    store: &Store,
    coins: impl IntoIterator<Item = OutPoint>,
) -> Result<Vec<WatchId>, SpendError> {
    let (mut sources, accounts) =
        (owners::sources_of(store, coins.into_iter())?, store.accounts()?);
    if sources.iter().any(|source| accounts.contains(source)) {
        sources.extend(accounts);
    }
    Ok(sources)
}

/// The wallet's own outputs come before watch-only ones.
fn our_largest_output(store: &Store, parent: &OpenPayment) -> Result<OutPoint, SpendError> {
    let mut best = None;
    for (vout, output) in (0..).zip(&parent.transaction.output) {
        let holder = store.holder_of(&output.script_pubkey)?;
        best = best.max(holder.map(|holder| (holder.has_key, output.value, vout)));
    }
    let (_, _, vout) = best.ok_or(SpendError::NoOutputOfOurs(parent.txid))?;
    Ok(OutPoint::new(parent.txid, vout))
}

/// A bump pushes through a payment that the network lacks, so it must not be a second one.
fn check_not_paid_elsewhere(
    store: &Store,
    original: &OpenPayment,
    open: &OpenPayments,
) -> Result<(), SpendError> {
    if !store.is_queued(original.txid)? {
        return Ok(());
    }
    // The guard knows what is pending, whenever it came. Only `twins` knows what has been mined.
    let recipients = &Vec::from_iter(original.recipients());
    let consent = &Consent { replace: vec![original.txid], again: true };
    Guard { open, recipients, consent }.check_not_paid_elsewhere()?;
    let twin = twins::since_approval(store, &original.transaction)?;
    twin.map_or(Ok(()), |twin| Err(SpendError::PaidElsewhere(twin)))
}
