//! Turns a request into a draft from the store's coins, changing nothing.

use std::collections::{BTreeSet, HashSet};

use bitcoin::{FeeRate, OutPoint, Transaction, Txid};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::builder::minimum_bump_rate;
use super::funds::Owner;
use super::{Builder, Coin, Derivation, Draft, Recipient, SendAmount, SpendError};
use crate::ledger::spent_by;
use crate::store::sql::{Columns, Wire};
use crate::{BranchId, Store, TxStatus, WatchId};

/// What the user asks to pay.
#[derive(Debug, Clone)]
pub struct Payment {
    /// Who gets what.
    pub recipients: Vec<Recipient>,
    /// The least rate to pay.
    pub fee_rate: FeeRate,
    /// The watches to spend from. If none: the wallet, or else the descriptors of the only owner.
    pub from: Vec<WatchId>,
    /// If any, exactly these coins are spent.
    pub coins: Vec<OutPoint>,
}

#[derive(Debug, Clone)]
pub(super) enum Request {
    Pay(Payment),
    Bump { txid: Txid, fee_rate: Option<FeeRate> },
}

/// A payment to show for confirmation. It reserves nothing until it is committed.
#[derive(Debug, Clone)]
pub struct Prepared {
    pub(super) draft: Draft,
    pub(super) change_branch: BranchId,
    pub(super) request: Request,
    /// Repeats the draft's random choices when it is built again.
    pub(super) randomness: u64,
    can_sign: bool,
}

impl Prepared {
    /// The amounts, the fee and the change.
    pub fn draft(&self) -> &Draft {
        &self.draft
    }

    /// Whether the seed file holds the keys of all coins. If not, only a PSBT can be made.
    pub fn can_sign(&self) -> bool {
        self.can_sign
    }
}

impl Store {
    /// Builds `payment` from confirmed coins of fully scanned watches and from our own change.
    pub fn prepare_payment(&self, payment: Payment) -> Result<Prepared, SpendError> {
        self.snapshot(|| self.prepare(Request::Pay(payment), rand::random()))
    }

    /// Builds a replacement for a pending payment, at `fee_rate` or else the least that nodes take.
    pub fn prepare_bump(
        &self,
        txid: Txid,
        fee_rate: Option<FeeRate>,
    ) -> Result<Prepared, SpendError> {
        self.snapshot(|| self.prepare(Request::Bump { txid, fee_rate }, rand::random()))
    }

    pub(super) fn prepare(
        &self,
        request: Request,
        randomness: u64,
    ) -> Result<Prepared, SpendError> {
        let rng = &mut StdRng::seed_from_u64(randomness);
        let (draft, change_branch) = match &request {
            Request::Pay(payment) => self.draft_payment(payment, rng)?,
            Request::Bump { txid, fee_rate } => self.draft_bump(*txid, *fee_rate, rng)?,
        };
        let mut can_sign = true;
        for coin in &draft.coins {
            can_sign &= self.value::<bool>(
                "SELECT EXISTS (SELECT 1 FROM scripts JOIN accounts USING (watch) WHERE script = ?)",
                [coin.output.script_pubkey.as_bytes()],
            )?;
        }
        Ok(Prepared { draft, change_branch, request, randomness, can_sign })
    }

    fn draft_payment(
        &self,
        payment: &Payment,
        rng: &mut StdRng,
    ) -> Result<(Draft, BranchId), SpendError> {
        let sources = match (&payment.from[..], &payment.coins[..]) {
            ([], []) => self.default_sources()?,
            ([], chosen) => self.sources_of(chosen.iter().copied())?,
            (from, _) => from.to_vec(),
        };
        let free = self.free_coins(&sources)?;
        let wanted = self.coins_to_require(payment, &free)?;
        let (required, mut optional): (Vec<_>, Vec<_>) =
            free.into_iter().partition(|coin| wanted.contains(&coin.outpoint));
        if !payment.coins.is_empty() {
            optional.clear();
        }

        let largest = required.iter().chain(&optional).max_by_key(|coin| coin.output.value);
        let change_branch = match largest {
            Some(coin) => self.change_branch(&self.owner_of(coin.outpoint)?.0)?,
            // With no coins any branch will do: the builder only has to say what is lacking.
            None => self.branches_of(sources[0])?[0].id,
        };
        let builder = Builder {
            required: &required,
            optional: &optional,
            change: &self.next_unused(change_branch)?,
            fee_rate: payment.fee_rate,
            tip_height: self.tip_height()?,
        };
        Ok((builder.pay(&payment.recipients, rng)?, change_branch))
    }

    /// The chosen coins, or else a coin of each abandoned payment, so that it cannot confirm too.
    fn coins_to_require(
        &self,
        payment: &Payment,
        free: &[Coin],
    ) -> Result<HashSet<OutPoint>, SpendError> {
        let available: HashSet<OutPoint> = free.iter().map(|coin| coin.outpoint).collect();
        if let Some(coin) = payment.coins.iter().find(|coin| !available.contains(coin)) {
            return Err(SpendError::Unspendable(*coin));
        }
        let mut required: HashSet<OutPoint> = payment.coins.iter().copied().collect();
        for lost in self.lost_payments()? {
            if lost.coins.iter().any(|coin| required.contains(coin)) {
                continue;
            }
            if let Some(rival) = payment.recipients.iter().find_map(|to| lost.rival_to_await(to)) {
                return Err(SpendError::AwaitRival(rival));
            }
            if lost.has_rival() {
                continue;
            }
            let at_hand = lost.coins.iter().copied().find(|coin| available.contains(coin));
            if let Some(coin) = at_hand.filter(|_| payment.coins.is_empty()) {
                required.insert(coin);
            } else if payment.recipients.iter().any(|to| lost.pays(to))
                && let Some(coin) = at_hand.or(self.confirmed_coin_among(&lost.coins)?)
            {
                return Err(SpendError::MustReuse(coin));
            }
        }
        Ok(required)
    }

    /// A confirmed coin of whichever watch.
    fn confirmed_coin_among(&self, coins: &[OutPoint]) -> Result<Option<OutPoint>, SpendError> {
        for &coin in coins {
            let is_confirmed =
                matches!(self.acceptance(coin.txid)?, Some((TxStatus::Confirmed, _)));
            if let Some(output) = self.output(coin)?.filter(|_| is_confirmed)
                && self.owner(&output.script_pubkey)?.is_some()
            {
                return Ok(Some(coin));
            }
        }
        Ok(None)
    }

    fn draft_bump(
        &self,
        txid: Txid,
        fee_rate: Option<FeeRate>,
        rng: &mut StdRng,
    ) -> Result<(Draft, BranchId), SpendError> {
        let (original, Roles { change, sweep }) = self.bumpable(txid)?;
        let mut required = Vec::new();
        let mut first_owner = None;
        for outpoint in spent_by(&original) {
            let (owner, coin) = self.owner_of(outpoint).map_err(|error| match error {
                SpendError::Unspendable(_) => SpendError::NotOurs(txid),
                other => other,
            })?;
            first_owner.get_or_insert(owner);
            required.push(coin);
        }
        let first_owner = first_owner.ok_or(SpendError::NotOurs(txid))?;
        let sources = if first_owner.is_account {
            self.accounts()?
        } else {
            self.sources_of(spent_by(&original))?
        };
        let mut optional = self.free_coins(&sources)?;
        let spent: HashSet<OutPoint> = spent_by(&original).collect();
        optional.retain(|coin| !spent.contains(&coin.outpoint));

        let mut recipients = Vec::new();
        let mut old_change: Option<(BranchId, Derivation)> = None;
        for (vout, output) in (0..).zip(&original.output) {
            let script = output.script_pubkey.clone();
            if change == Some(vout)
                && let Some(owner) = self.owner(&script)?
            {
                old_change = Some((owner.branch, owner.derivation));
            } else if sweep == Some(vout) {
                recipients.push(Recipient { script, amount: SendAmount::All });
            } else {
                recipients.push(Recipient { script, amount: SendAmount::Exactly(output.value) });
            }
        }
        let (change_branch, change) = match old_change {
            Some(change) => change,
            None => {
                let branch = self.change_branch(&first_owner)?;
                (branch, self.next_unused(branch)?)
            }
        };
        let builder = Builder {
            required: &required,
            optional: &optional,
            change: &change,
            fee_rate: fee_rate.map_or_else(|| minimum_bump_rate(&original, &required), Ok)?,
            tip_height: self.tip_height()?,
        };
        Ok((builder.replace(&original, &recipients, rng)?, change_branch))
    }

    /// A pending payment of ours that no later one depends on.
    fn bumpable(&self, txid: Txid) -> Result<(Transaction, Roles), SpendError> {
        let record = self.record(txid)?.ok_or(SpendError::NotOurs(txid))?;
        if record.status != TxStatus::Pending {
            return Err(SpendError::NotPending(record.status));
        }
        let sql = "SELECT t.txid FROM inputs i JOIN transactions t ON t.id = spender
                   WHERE i.txid = ? AND status = 'pending' AND is_own";
        let signed_child = self.first(sql, [Wire(txid)], |row| row.wire(0))?;
        let exported_child = self
            .reserving_exports()?
            .find(|export| spent_by(&export.transaction).any(|coin| coin.txid == txid));
        if let Some(child) = signed_child.or(exported_child.map(|export| export.txid)) {
            return Err(SpendError::HasChild(child));
        }

        let sql = "SELECT change_vout, sweep_vout FROM payments WHERE txid = ?";
        let built_here = self.first(sql, [Wire(unsigned_id(&record.transaction))], |row| {
            Ok(Roles { change: row.get(0)?, sweep: row.get(1)? })
        })?;
        let roles = match built_here {
            Some(roles) => roles,
            None if record.is_own => self.infer_roles(&record.transaction)?,
            // A peer can invent a spend of our coins, and a bump would sign its outputs.
            None => return Err(SpendError::NotOurs(txid)),
        };
        Ok((record.transaction, roles))
    }

    fn infer_roles(&self, transaction: &Transaction) -> Result<Roles, SpendError> {
        for (vout, output) in (0..).zip(&transaction.output) {
            if self.owner(&output.script_pubkey)?.is_some_and(|owner| owner.is_change) {
                return Ok(Roles { change: Some(vout), sweep: None });
            }
        }
        Ok(Roles { change: None, sweep: None })
    }

    fn owner_of(&self, outpoint: OutPoint) -> Result<(Owner, Coin), SpendError> {
        let output = self.output(outpoint)?.ok_or(SpendError::Unspendable(outpoint))?;
        let owner = self.owner(&output.script_pubkey)?.ok_or(SpendError::Unspendable(outpoint))?;
        let derivation = owner.derivation.clone();
        Ok((owner, Coin { outpoint, output, derivation, is_safe: true }))
    }

    fn sources_of(
        &self,
        coins: impl Iterator<Item = OutPoint>,
    ) -> Result<Vec<WatchId>, SpendError> {
        let watches = coins.map(|coin| Ok(self.owner_of(coin)?.0.watch));
        Ok(watches.collect::<Result<BTreeSet<_>, SpendError>>()?.into_iter().collect())
    }
}

/// The outputs of a payment that a higher fee may come out of.
struct Roles {
    change: Option<u32>,
    sweep: Option<u32>,
}

/// The id before signing, which differs from the final one if an input has a `scriptSig`.
pub(super) fn unsigned_id(transaction: &Transaction) -> Txid {
    let mut unsigned = transaction.clone();
    unsigned.input.iter_mut().for_each(|input| input.script_sig = bitcoin::ScriptBuf::new());
    unsigned.compute_txid()
}
