//! What is measured, one table for each suite.

pub(crate) mod electrum;
pub(crate) mod headers;
pub(crate) mod http;
pub(crate) mod invoices;
pub(crate) mod mempool;
pub(crate) mod payment;
pub(crate) mod scan;
pub(crate) mod send;
pub(crate) mod wallet;
