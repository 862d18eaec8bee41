//! The subcommands, each with its own arguments.

pub(crate) mod backup;
pub(crate) mod events;
pub(crate) mod invoice;
pub(crate) mod labels;
pub(crate) mod psbt;
pub(crate) mod query;
pub(crate) mod receive;
pub(crate) mod seed;
pub(crate) mod spend;
pub(crate) mod sync;
pub(crate) mod wait;
pub(crate) mod wallet;
pub(crate) mod watch;
pub(crate) mod watches;
pub(crate) mod webhook;
