//! Small named values that must last as long as the wallet.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sql::{Json, Sql};
use crate::{Result, Store};

pub(crate) fn get<T: DeserializeOwned>(store: &Store, name: &str) -> Result<Option<T>> {
    let sql = "SELECT value FROM settings WHERE name = ?";
    store.first(sql, [name], |row| row.get(0).map(|Json(value)| value))
}

pub(crate) fn set(store: &Store, name: &str, value: &impl Serialize) -> Result<()> {
    store.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, Json(value)))
}
