//! The wallet's accounts, its fresh addresses and its payments.
//!
//! [`Builder`] makes a [`Draft`] from coins and does no I/O. The rest are methods of
//! [`Store`](crate::Store), each one atomic. A payment takes two steps, so that no lock is held
//! while the user thinks:
//!
//! 1. `prepare_payment` or `prepare_bump` gives a [`Prepared`] to show, and changes nothing.
//! 2. `commit_signed` or `commit_psbt` builds it again under the write lock, and stores it if the
//!    recipients get the same and the fee is no higher. So two processes never pick the same coin.

mod accounts;
mod builder;
mod coin;
mod commit;
mod error;
mod funds;
mod lost;
mod prepare;
mod psbt;
mod receive;
mod select;
mod signed;

pub use builder::{Builder, Draft, Recipient, SendAmount};
pub use coin::{Coin, Derivation};
pub use commit::Outgoing;
pub use error::SpendError;
pub use prepare::{Payment, Prepared};
pub use psbt::PreviousTransactions;
pub use receive::{COMMON_GAP, FreshAddress};
pub use signed::decode_signed;
