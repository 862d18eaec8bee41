//! Rival spenders, and the fall of a transaction together with its descendants.

use bitcoin::{Transaction, Txid};

use super::record::{Share, select_records, spent_by};
use super::{Ledger, Record, TxStatus};
use crate::store::sql::Wire;
use crate::{EventKind, StoreError};

/// What ends a transaction.
#[derive(Clone, Copy)]
enum Fate<'a> {
    Replaced { rival: Txid, share: &'a Share },
    Dropped,
}

impl Ledger<'_> {
    /// The other stored transactions that spend an input of this one.
    pub(super) fn rivals(
        &self,
        txid: Txid,
        transaction: &Transaction,
    ) -> Result<Vec<Record>, StoreError> {
        let mut rivals = Vec::new();
        for outpoint in spent_by(transaction) {
            rivals.extend(
                self.store.spenders(outpoint)?.into_iter().filter(|spender| spender.txid != txid),
            );
        }
        rivals.sort_by_key(|rival| rival.id);
        rivals.dedup_by_key(|rival| rival.id);
        Ok(rivals)
    }

    /// Replaces `losers` and their descendants by `rival`, and returns those that were ours.
    pub(super) fn displace(
        &mut self,
        losers: &[Record],
        rival: Txid,
        share: &Share,
    ) -> Result<Vec<Txid>, StoreError> {
        self.topple(
            losers.iter().map(|loser| loser.txid).collect(),
            Fate::Replaced { rival, share },
        )
    }

    /// Drops a pending transaction and its descendants. One that comes back is revived.
    pub fn drop_transaction(&mut self, txid: Txid) -> Result<(), StoreError> {
        self.topple(vec![txid], Fate::Dropped).map(drop)
    }

    fn topple(&mut self, mut falling: Vec<Txid>, fate: Fate<'_>) -> Result<Vec<Txid>, StoreError> {
        let mut fallen = Vec::new();
        falling.reverse();
        while let Some(txid) = falling.pop() {
            let Some(record) = self.store.record(txid)? else { continue };
            let (status, kind, rival) = match (record.status, fate) {
                (TxStatus::Pending, Fate::Dropped) => (TxStatus::Dropped, EventKind::Dropped, None),
                (TxStatus::Pending | TxStatus::Dropped, Fate::Replaced { rival, .. }) => {
                    (TxStatus::Replaced, EventKind::Replaced, Some(rival))
                }
                _ => continue,
            };
            let children =
                select_records!("WHERE id IN (SELECT spender FROM inputs WHERE txid = ?)");
            falling.extend(
                self.store
                    .all(children, [Wire(txid)], Record::read)?
                    .iter()
                    .map(|child| child.txid),
            );
            if !record.is_ours {
                self.delete(&record)?;
                continue;
            }
            self.store.run(
                "UPDATE transactions SET status = ?, place = ?, replaced_by = ? WHERE id = ?",
                (status, self.tip_height, rival.map(Wire), record.id),
            )?;
            self.pending_changed = true;
            let lost = self.stored_share(&record)?;
            let mut event = self.event(kind, &record, &lost)?;
            if let Fate::Replaced { share, .. } = fate {
                event.replaced_by = rival;
                event.still_paid_sat = Some(paid_to_same_scripts(&lost, share));
            }
            self.announce(&mut event)?;
            fallen.push(txid);
        }
        Ok(fallen)
    }
}

fn paid_to_same_scripts(lost: &Share, rival: &Share) -> u64 {
    let scripts: std::collections::BTreeSet<_> =
        lost.outputs.iter().map(|output| &output.script).collect();
    let kept = rival.outputs.iter().filter(|output| scripts.contains(&output.script));
    kept.map(|output| output.value_sat.cast_unsigned()).sum()
}
