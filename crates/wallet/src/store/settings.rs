//! The store's identity, and small named values that must last as long as the wallet.

use serde::Serialize;
use serde::de::DeserializeOwned;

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
        self.first("SELECT value FROM settings WHERE name = ?", [name], |row| {
            row.get::<_, String>(0)
        })?
        .map(|json| serde_json::from_str(&json))
        .transpose()
        .map_err(|error| StoreError::Damaged(format!("setting {name}: {error}")))
    }
}

impl Ledger<'_> {
    /// Stores `value` under `name`.
    pub fn set_setting(&mut self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let json = serde_json::to_string(value)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        self.store.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, json)).map(drop)
    }
}
