//! What a watch may leave out of the wallet that it was taken from.

use std::fmt;

use serde::Serialize;
use utoipa::ToSchema;

use crate::input::spelling::{self, RECEIVE_AND_CHANGE};
use crate::{Result, Store, WatchId, db};

/// A reason why a watch's balance may not be its wallet's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    /// Only the receiving branch is watched.
    NoChange,
    /// Only the change branch is watched.
    OnlyChange,
    /// A master key, from which hardened accounts cannot be derived.
    MasterKey,
    /// The children of an account's key are watched, and not those of its branches.
    NoBranch,
}

impl Caveat {
    pub(crate) fn of(store: &Store, id: WatchId, target: &str) -> Result<Option<Self>> {
        let branches = db::branches::of_watch(store, id)?;
        let Some(first) = branches.first() else { return Ok(None) };
        let caveat = if branches.iter().all(|it| it.branch.is_receiving()) {
            Self::NoChange
        } else if branches.iter().all(|it| it.is_change) {
            Self::OnlyChange
        } else if first.branch.skips_branch_step() {
            return Ok(Some(Self::NoBranch));
        } else {
            // A bare ypub or zpub is stored as the descriptor that it stands for.
            let key = target.trim_start_matches("sh(").trim_start_matches("wpkh(");
            let is_bare = spelling::keys(key).all(|it| ["", RECEIVE_AND_CHANGE].contains(&it.path));
            let is_master = is_bare && !key.contains('(') && first.branch.is_below_master();
            return Ok(is_master.then_some(Self::MasterKey));
        };
        Ok(db::branches::other_of_account(store, &first.branch)?.is_none().then_some(caveat))
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoChange => {
                "this is only the receiving branch of a wallet, so its change is not seen and the \
                 balance may be too low; add the account's key with /<0;1>/* after it, or its /1/* too"
            }
            Self::OnlyChange => {
                "this is only the change branch of a wallet, so payments to it are not seen; add the \
                 account's key with /<0;1>/* after it, or its /0/* too"
            }
            Self::NoBranch => {
                "/* follows an account's key here, but wallets keep their addresses one step further \
                 down; unless the first addresses are your wallet's, add it with /<0;1>/* instead"
            }
            Self::MasterKey => {
                "this is a master key, which shows the coins of an Electrum legacy wallet only; for \
                 any other wallet give the account's key or descriptor"
            }
        })
    }
}
