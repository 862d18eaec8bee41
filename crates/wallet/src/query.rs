//! Reading the ledger: balance, coins and history, of all watches or of some.

mod balance;
mod coins;
mod history;
mod pending;

use bitcoin::{Address, Network, Script};

pub use self::balance::Balance;
pub use self::coins::{Coin, Holder, Receipt};
pub use self::history::{HistoryEntry, HistoryPart, Page};
pub use self::pending::{OwnPayment, Pending, SourceLoad};
use crate::spend::COINBASE_CONFIRMATIONS;
use crate::store::sql::json_array;
use crate::{Store, StoreError, WatchId};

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
    pub fn default_in(store: &Store) -> Result<Self, StoreError> {
        let accounts = store.accounts()?;
        Ok(if accounts.is_empty() { Self::All } else { Self::Watches(accounts) })
    }
}

/// Opens a query with the table `mine`: the outputs of the watches in the JSON array `?1`.
macro_rules! with_my_outputs {
    ($rest:expr) => {
        concat!(
            "WITH mine AS (SELECT * FROM outputs WHERE script IN
                 (SELECT script FROM scripts WHERE watch IN (SELECT value FROM json_each(?1)))) ",
            $rest
        )
    };
}
use with_my_outputs;

pub(crate) fn address_of(script: &Script, network: Network) -> Option<String> {
    Address::from_script(script, network).ok().map(|address| address.to_string())
}
