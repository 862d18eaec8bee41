//! The wallet's accounts, its fresh addresses and its payments.
//!
//! A payment takes two steps through a [`Payer`], so that no lock is held while the user thinks:
//!
//! 1. `prepare` or `prepare_follow_up` gives a [`Prepared`] to show, and changes nothing.
//! 2. `commit_signed` or `commit_psbt` plans it again under the write lock, and stores it only if
//!    the transaction comes out the same. So two processes never pick the same coin.
//!
//! Planning is pure: `Funds` and a request go in, and a [`Draft`] comes out.

pub(crate) mod accounts;
mod availability;
mod builder;
mod coin;
mod draft;
mod error;
mod fee;
mod follow_up;
mod foreign;
mod guard;
mod imported;
mod open;
pub(crate) mod owners;
mod package;
mod path;
mod payer;
mod plan;
mod psbt;
pub(crate) mod receive;
mod request;
mod select;
mod signed;
mod signers;
mod timelock;
mod twins;

pub use accounts::{WALLET_LABEL, create_wallet, restore_wallet};
pub use availability::Hindrance;
pub(crate) use availability::{COINBASE_CONFIRMATIONS, CoinFacts, hindrance};
pub(crate) use coin::Coin;
pub use draft::Draft;
pub(crate) use draft::{unsigned_id, without_script_sigs};
pub use error::SpendError;
pub use fee::sat_per_vb;
pub(crate) use fee::{Cost, total};
pub use follow_up::FollowUp;
pub use foreign::check_foreign;
pub(crate) use open::{OpenPayment, OpenPayments, Roles, Stage};
pub(crate) use path::PathFinder;
pub use path::SpendPath;
pub use payer::{Outgoing, Payer, Prepared, Verdict};
pub(crate) use plan::Funds;
pub use psbt::{
    Cosigner, MAX_PSBT_BYTES, PsbtError, Review, ReviewedInput, ReviewedOutput, Signed, Warning,
    combine_psbts, is_encoded_psbt, read_psbt,
};
pub use receive::{COMMON_GAP, FreshAddress};
pub use request::{Consent, Fee, Notes, Payment, Recipient, RecipientError, SendAmount};
pub use signed::decode_signed;
pub(crate) use signed::is_validly_signed;
pub(crate) use signers::SeedNames;
pub use signers::Signers;
pub(crate) use timelock::Moment;
pub use timelock::{Timelock, Unlock};
