//! Limiting a query to some watches.

use super::sql::json_array;
use crate::{Result, Store, WatchId};

/// Which watches a query is about.
#[derive(Clone, Debug, Default)]
pub enum Scope {
    /// All of them.
    #[default]
    All,
    /// These alone.
    Watches(Vec<WatchId>),
}

impl Scope {
    /// What "my money" means in `store`: the wallet where there are keys, and otherwise every watch.
    pub fn default_in(store: &Store) -> Result<Self> {
        let accounts = store.accounts()?;
        Ok(if accounts.is_empty() { Self::All } else { Self::Watches(accounts) })
    }
}

/// Opens a query with the table `mine`: the outputs of the watches in the JSON array `?1`.
pub(super) const WITH_MINE: &str = "WITH mine AS (SELECT * FROM outputs WHERE script IN
    (SELECT script FROM scripts WHERE watch IN (SELECT value FROM json_each(?1)))) ";

/// The same for any scope, with the value for `?1`.
pub(super) fn outputs_in(scope: &Scope) -> (&'static str, Option<String>) {
    match scope {
        Scope::All => ("WITH mine AS (SELECT * FROM outputs WHERE ?1 IS NULL) ", None),
        Scope::Watches(watches) => (WITH_MINE, Some(json_array(watches))),
    }
}

/// Follows `mine` with the table `nets`: what each transaction pays to those outputs less what it
/// spends of them. `total` is exact for real amounts and, unlike `sum`, does not fail on invented ones.
pub(super) const NETS: &str = ", nets AS (
    SELECT tx, CAST(total(value_sat) AS INTEGER) AS net FROM (
        SELECT tx, value_sat FROM mine
        UNION ALL SELECT i.spender, -o.value_sat FROM mine o JOIN transactions t ON t.id = o.tx
        JOIN inputs i ON i.txid = t.txid AND i.vout = o.vout)
    GROUP BY tx)";
