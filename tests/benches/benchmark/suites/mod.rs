//! What is measured, one table for each suite.

pub(crate) mod address;
pub(crate) mod headers;
pub(crate) mod http;
pub(crate) mod payment;
pub(crate) mod scan;
pub(crate) mod wallet;
