//! The wallet's accounts, its fresh addresses and its payments.
//!
//! The operations are methods of [`Store`](crate::Store), each one atomic. A payment takes two
//! steps, so that no lock is held while the user thinks:
//!
//! 1. `prepare_payment` or `prepare_bump` gives a [`Prepared`] to show, and changes nothing.
//! 2. `commit_signed` or `commit_psbt` builds it again under the write lock, and stores it if the
//!    recipients get the same and the fee is no higher. So two processes never pick the same coin.

mod abandon;
mod accounts;
mod builder;
mod bump;
mod coin;
mod commit;
mod draft;
mod error;
mod exports;
mod fee;
mod funds;
mod lost;
mod owners;
mod prepare;
mod psbt;
mod receive;
mod select;
mod signed;

pub use builder::{Recipient, SendAmount};
pub use commit::Outgoing;
pub use draft::Draft;
pub use error::SpendError;
pub use prepare::{Payment, Prepared};
pub use receive::{COMMON_GAP, FreshAddress};
pub use signed::decode_signed;
