//! Reading the ledger: balance, coins and history, of all watches or of some.

mod balance;
mod coins;
mod history;
mod pending;

use bitcoin::{Address, Network, Script};

pub use self::balance::Balance;
pub use self::coins::{Coin, Receipt};
pub use self::history::{HistoryEntry, HistoryPart, Page};
pub use self::pending::{Pending, SourceLoad};
use crate::WatchId;
use crate::store::sql::json_array;

/// As in Bitcoin Core's wallet, which waits one block longer than consensus requires.
pub(crate) const COINBASE_CONFIRMATIONS: u32 = 101;

/// Which watches a query is about.
#[derive(Clone, Debug, Default)]
pub enum Scope {
    /// All of them.
    #[default]
    All,
    /// These alone.
    Watches(Vec<WatchId>),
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
