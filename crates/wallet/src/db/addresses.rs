//! What each of our addresses has received and holds.

use bitcoin::{Address, Amount, Script};
use serde::Serialize;
use utoipa::ToSchema;

use super::coins::receipts;
use super::labels::label_of;
use super::scope::outputs_in;
use super::sql::{Columns, Sql};
use crate::{Page, Receipt, Result, Scope, Store, StoreError};

/// A watched address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct AddressReport {
    /// The address.
    #[schema(value_type = String)]
    pub address: Address,
    /// Its label, or else its watch's.
    pub label: Option<String>,
    /// Whether it is on a change branch.
    pub change: bool,
    /// The sum of its confirmed payments.
    #[serde(rename = "received_sat")]
    #[schema(value_type = u64)]
    pub received: Amount,
    /// The sum of its pending payments.
    #[serde(rename = "pending_sat")]
    #[schema(value_type = u64)]
    pub pending: Amount,
    /// Its confirmed coins that no confirmed transaction spends.
    #[serde(rename = "balance_sat")]
    #[schema(value_type = u64)]
    pub balance: Amount,
    /// Its pending and confirmed payments, oldest first.
    pub payments: Vec<Receipt>,
}

/// Those that were handed out or paid, in the order of their watches and indexes.
pub(crate) fn used(
    store: &Store,
    scope: &Scope,
    page: &Page<Address>,
) -> Result<Vec<AddressReport>> {
    let sql = "SELECT script FROM scripts s
               WHERE (?1 IS NULL OR watch IN (SELECT value FROM json_each(?1)))
                   AND (script IN handed_out OR EXISTS (SELECT 1 FROM outputs WHERE script = s.script))
               GROUP BY script ORDER BY min(watch), branch, child";
    let (_, watches) = outputs_in(scope);
    store.snapshot(|| {
        let scripts = store.all(sql, [watches], |row| row.script(0))?;
        let mut rest = scripts.iter();
        if let Some(last) = page.after.as_ref().map(Address::script_pubkey) {
            rest.find(|script| **script == last).ok_or(StoreError::UnknownCursor)?;
        }
        rest.filter_map(|script| report(store, script).transpose()).take(page.size()).collect()
    })
}

/// None unless `script` is watched and has an address.
pub(crate) fn report(store: &Store, script: &Script) -> Result<Option<AddressReport>> {
    let sql = concat!(
        "SELECT coalesce(", label_of!(addr "?1"), ", w.label), coalesce(b.is_change, 0),
             (SELECT coalesce(sum(value_sat), 0) FROM outputs
              WHERE script = ?1 AND spent_height IS NULL AND height IS NOT NULL)
         FROM scripts s CROSS JOIN watches w ON w.id = s.watch LEFT JOIN branches b ON b.id = s.branch
         WHERE s.script = ?1 ORDER BY s.id"
    );
    store.snapshot(|| {
        let found = store.first(sql, [script.as_bytes()], |row| {
            Ok((row.get(0)?, row.get(1)?, row.amount(2)?))
        })?;
        let address = Address::from_script(script, store.network()).ok();
        let Some(((label, change, balance), address)) = found.zip(address) else { return Ok(None) };
        let payments = receipts(store, script)?;
        // The pending ones come last.
        let (mined, unmined) =
            payments.split_at(payments.partition_point(|it| it.height.is_some()));
        let (received, pending) = (Receipt::total(mined), Receipt::total(unmined));
        Ok(Some(AddressReport { address, label, change, received, pending, balance, payments }))
    })
}
