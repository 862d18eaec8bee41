//! Drafting the replacement of a pending payment: the same recipients, at a higher fee.

use std::collections::HashSet;

use bitcoin::{FeeRate, OutPoint, Transaction, Txid};
use rand::Rng;

use super::builder::{Builder, minimum_bump_rate};
use super::coin::Coin;
use super::draft::unsigned_id;
use super::owners::Owner;
use super::{Draft, Recipient, SendAmount, SpendError};
use crate::ledger::spent_by;
use crate::store::sql::{Columns, Wire};
use crate::{BranchId, Store, StoreError, TxStatus};

/// The outputs of a payment that a higher fee may come out of.
struct Roles {
    change: Option<u32>,
    sweep: Option<u32>,
}

impl Store {
    /// The replacement of `txid`, and the branch that takes its change.
    pub(super) fn draft_bump(
        &self,
        txid: Txid,
        fee_rate: Option<FeeRate>,
        rng: &mut impl Rng,
    ) -> Result<(Draft, BranchId), SpendError> {
        let (original, roles) = self.bumpable(txid)?;
        let (required, payer) = self.own_inputs(&original)?.ok_or(SpendError::NotOurs(txid))?;
        let sources =
            if payer.is_account { self.accounts()? } else { self.sources_of(spent_by(&original))? };
        let mut optional = self.free_coins(&sources)?;
        let spent: HashSet<OutPoint> = spent_by(&original).collect();
        optional.retain(|coin| !spent.contains(&coin.outpoint));

        let (recipients, change_owner) = self.split_outputs(&original, &roles)?;
        let (change_branch, change) = match change_owner {
            Some(owner) => (owner.branch, owner.derivation),
            None => {
                let branch = self.change_branch(&payer)?;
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

    /// The coins that `original` spends and the owner of the first, if all are ours.
    fn own_inputs(&self, original: &Transaction) -> Result<Option<(Vec<Coin>, Owner)>, StoreError> {
        let (mut coins, mut payer) = (Vec::new(), None);
        for outpoint in spent_by(original) {
            let Some((output, owner)) = self.owned_output(outpoint)? else { return Ok(None) };
            let derivation = owner.derivation.clone();
            coins.push(Coin { outpoint, output, derivation, is_safe: true });
            payer.get_or_insert(owner);
        }
        Ok(payer.map(|payer| (coins, payer)))
    }

    /// The recipients of `original`, and the owner of its change. Change no longer watched stays whole.
    fn split_outputs(
        &self,
        original: &Transaction,
        roles: &Roles,
    ) -> Result<(Vec<Recipient>, Option<Owner>), StoreError> {
        let (mut recipients, mut change) = (Vec::new(), None);
        for (vout, output) in (0..).zip(&original.output) {
            let script = output.script_pubkey.clone();
            if roles.change == Some(vout)
                && let Some(owner) = self.owner(&script)?
            {
                change = Some(owner);
            } else if roles.sweep == Some(vout) {
                recipients.push(Recipient { script, amount: SendAmount::All });
            } else {
                recipients.push(Recipient { script, amount: SendAmount::Exactly(output.value) });
            }
        }
        Ok((recipients, change))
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

    /// For an imported payment, takes the first output on a change branch for its change.
    fn infer_roles(&self, transaction: &Transaction) -> Result<Roles, StoreError> {
        for (vout, output) in (0..).zip(&transaction.output) {
            if self.owner(&output.script_pubkey)?.is_some_and(|owner| owner.is_change) {
                return Ok(Roles { change: Some(vout), sweep: None });
            }
        }
        Ok(Roles { change: None, sweep: None })
    }
}
