//! The schema, the migrations to it, and the statements for each of its parts.

mod address_use;
mod event_log;
pub(crate) mod funds;
mod migrate;
pub(crate) mod payments;

pub(crate) use self::event_log::EventLog;
pub(crate) use self::migrate::upgrade;

pub(crate) const SCHEMA: &str = include_str!("db/schema.sql");
pub(crate) const SCHEMA_VERSION: u32 = 2;
