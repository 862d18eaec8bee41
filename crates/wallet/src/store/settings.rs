//! The store's identity, and small named values that must last as long as the wallet.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sql::Json;
use super::{Store, StoreError};
use crate::Ledger;

impl Store {
    /// A random name for this store, which a rebuilt data directory does not share.
    pub fn instance(&self) -> Result<String, StoreError> {
        self.value("SELECT instance FROM wallet", [])
    }

    /// The BIP37 tweak, which is the same for every peer and restart.
    pub fn filter_tweak(&self) -> Result<u32, StoreError> {
        self.value("SELECT filter_tweak FROM wallet", [])
    }

    /// The value stored under `name`, if any.
    pub fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        let sql = "SELECT value FROM settings WHERE name = ?";
        self.first(sql, [name], |row| row.get(0).map(|Json(value)| value))
    }
}

impl Ledger<'_> {
    /// Stores `value` under `name`.
    pub fn set_setting(&mut self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        self.store
            .run("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, Json(value)))
            .map(drop)
    }
}
