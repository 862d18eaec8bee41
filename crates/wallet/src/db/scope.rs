//! Limiting a query to some watches.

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
pub(super) use with_my_outputs;
