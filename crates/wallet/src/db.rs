//! All SQL, and every use of SQLite: the schema, its migrations, and a module for each table or topic.
//!
//! Functions that write must be called inside [`Store::write`].

pub(crate) mod accounts;
pub(crate) mod address_use;
pub(crate) mod addresses;
pub(crate) mod approvals;
pub(crate) mod backup;
pub(crate) mod balance;
pub(crate) mod balance_history;
pub(crate) mod branches;
pub(crate) mod changed;
pub(crate) mod coins;
pub(crate) mod dating;
mod entries;
mod error;
pub(crate) mod event_log;
pub(crate) mod file;
mod file_id;
pub(crate) mod funds;
pub(crate) mod history;
pub(crate) mod invoices;
pub(crate) mod labels;
mod migrate;
pub(crate) mod outputs;
pub(crate) mod page;
pub(crate) mod payments;
pub(crate) mod pending;
pub(crate) mod proofs;
pub(crate) mod scans;
pub(crate) mod scope;
pub(crate) mod script_history;
pub(crate) mod scripts;
mod sql;
mod store;
pub(crate) mod transactions;
pub(crate) mod wallet;
pub(crate) mod watches;

pub use self::error::StoreError;
pub(crate) use self::sql::row_id;
pub use self::store::Store;

const SCHEMA: &str = include_str!("db/schema.sql");
const SCHEMA_VERSION: u32 = 2;
