//! Making payments.

mod builder;
mod coin;
mod error;
mod psbt;
mod select;
mod signed;

pub use builder::{Builder, Draft, Recipient, SendAmount};
pub use coin::{Coin, Derivation};
pub use error::SpendError;
pub use psbt::PreviousTransactions;
pub use signed::decode_signed;
