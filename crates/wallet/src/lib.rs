//! Watches, Merkle proofs, ledger and spending for a Bitcoin light client.
//!
//! A block reaches the ledger in three steps: [`ProvenBlock`] verifies a peer's answer, the
//! [`WatchSet`] picks out each [`Match`], and [`Syncer::commit`] records it together with its
//! events. The [`Store`] answers queries. Nothing here opens a socket, and the ledger is told the time.

pub mod backup;
mod db;
mod events;
mod history;
pub mod input;
mod invoices;
pub mod keys;
mod labels;
mod ledger;
mod lookahead;
mod lookup;
mod proof;
mod scans;
pub mod spend;
mod spent_script;
mod sync;
mod watch_set;
mod watches;

pub use bitcoin;

pub use self::db::addresses::AddressReport;
pub use self::db::balance::Balance;
pub use self::db::balance_history::BalancePoint;
pub use self::db::changed::Revision;
pub use self::db::coins::{Coin, Holder, Receipt};
pub use self::db::dating::Dating;
pub use self::db::history::Entries;
pub use self::db::page::Page;
pub use self::db::pending::{LocalPayment, Pending, SourceLoad};
pub use self::db::scope::Scope;
pub use self::db::script_history::{
    Extent, Place, Placed, PublicTransaction, ScriptIndex, ScriptOutput,
};
pub use self::db::{Store, StoreError};
pub use self::events::{Event, EventKind, EventOutput};
pub use self::history::{HistoryEntry, HistoryPart, PartKind, Payout, TxDetails, TxInput};
pub use self::invoices::{
    CHECKOUT_PREFIX, DEFAULT_EXPIRY, ImportRefusal, Invoice, InvoiceError, InvoiceImport,
    InvoiceKey, InvoiceLog, InvoicePage, InvoicePayment, InvoiceRequest, InvoiceStatus, LogFlaw,
    MAX_EXPIRY, MAX_ORDER_BYTES, PaymentLoss, RefusedInvoice,
};
pub use self::labels::{Imported, Labels};
use self::ledger::Ledger;
pub use self::ledger::{PollAnswers, Presence, TxStatus};
pub use self::lookahead::DEFAULT_GAP;
use self::lookahead::{BranchId, Derivation, Lookahead};
pub use self::lookup::LookupError;
pub use self::proof::{MerkleBranch, MerkleBranches, ProofError, ProvenBlock, proven_txids};
use self::scans::LiveStart;
pub use self::scans::{Scan, ScanId, ScanProgress, Since};
pub use self::sync::{
    Allowance, ChainView, Changes, HeadersNeeded, Merge, PendingUpdate, RelayOutcome, ScanBatch,
    ScannedScripts, SyncError, Syncer, TipChange,
};
pub use self::watch_set::{Evidence, Generation, Match, NewCoin, SetChange, Sighting, WatchSet};
pub use self::watches::{
    AddOptions, Added, Caveat, MAX_GAP, MAX_LABEL_BYTES, MAX_SCRIPTS, Watch, WatchError, WatchId,
};

/// Most calls can fail only because the store does.
type Result<T, E = StoreError> = std::result::Result<T, E>;
