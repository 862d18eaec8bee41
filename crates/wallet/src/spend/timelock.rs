//! When a timelock lets a coin be spent.

use std::fmt;

use bitcoin::{OutPoint, Sequence, Transaction, absolute, relative};
use miniscript::policy::Liftable;
use serde::Serialize;
use utoipa::ToSchema;

use super::{SpendError, owners};
use crate::input::Branch;
use crate::{Store, db};

const SECONDS_PER_BLOCK: u64 = 600;
/// The unit of a relative time (BIP68).
const SECONDS_PER_INTERVAL: u32 = 512;

/// An `older` or an `after` of a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timelock {
    /// The coin must have reached this age.
    Older(relative::LockTime),
    /// The chain must have reached this height or time.
    After(absolute::LockTime),
}

/// A block's place in the chain and in time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) height: u32,
    /// Of the tip, the median time that timelocks go by (BIP113).
    pub(crate) time: u32,
}

/// From when a timelocked coin can be spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unlock {
    /// Once the block at this height is mined.
    Height(u32),
    /// Once the median time of the last eleven blocks has reached this.
    Time(u32),
    /// That is counted from its confirmation, which has yet to come.
    Unconfirmed,
}

impl Timelock {
    /// Those that the descriptor of `branch` has.
    pub(super) fn all_of(branch: &Branch) -> Result<Vec<Self>, SpendError> {
        let policy = branch.descriptor().lift().map_err(SpendError::descriptor)?;
        let ages = policy
            .relative_timelocks()
            .into_iter()
            .filter_map(|age| Sequence(age).to_relative_lock_time());
        let times = policy.absolute_timelocks().into_iter().map(absolute::LockTime::from_consensus);
        Ok(ages.map(Self::Older).chain(times.map(Self::After)).collect())
    }

    /// When it ends for a coin that was mined in `block`.
    pub(super) fn unlock(self, block: Option<Moment>) -> Unlock {
        match (self, block) {
            (Self::After(absolute::LockTime::Blocks(height)), _) => {
                Unlock::Height(height.to_consensus_u32())
            }
            (Self::After(absolute::LockTime::Seconds(time)), _) => {
                Unlock::Time(time.to_consensus_u32().saturating_add(1))
            }
            (Self::Older(_), None) => Unlock::Unconfirmed,
            (Self::Older(relative::LockTime::Blocks(age)), Some(block)) => {
                Unlock::Height((block.height + u32::from(age.value())).saturating_sub(1))
            }
            // Nodes count from the median time before the block, which is about an hour earlier.
            (Self::Older(relative::LockTime::Time(age)), Some(block)) => Unlock::Time(
                block.time.saturating_add(u32::from(age.value()) * SECONDS_PER_INTERVAL),
            ),
        }
    }

    /// Whether an input with this `sequence`, in a transaction with this `lock_time`, meets it.
    pub(super) fn is_met_by(self, sequence: Sequence, lock_time: absolute::LockTime) -> bool {
        match self {
            Self::Older(age) => age.is_implied_by_sequence(sequence),
            Self::After(when) => {
                sequence.enables_absolute_lock_time() && when.is_implied_by(lock_time)
            }
        }
    }
}

impl Unlock {
    /// Roughly how many seconds are left, which is zero once the time has come.
    pub(super) fn seconds_from(self, tip: Moment) -> u64 {
        match self {
            Self::Height(height) => {
                u64::from(height.saturating_sub(tip.height)) * SECONDS_PER_BLOCK
            }
            Self::Time(time) => time.saturating_sub(tip.time).into(),
            Self::Unconfirmed => u64::MAX,
        }
    }
}

/// The stored coin whose timelock `transaction` must wait longest for, if there is one.
pub(super) fn awaited(
    store: &Store,
    transaction: &Transaction,
) -> Result<Option<(OutPoint, Unlock)>, SpendError> {
    let (tip, mut unlocks) = (db::wallet::tip(store)?, Vec::new());
    for input in &transaction.input {
        let coin = input.previous_output;
        let Some(output) = db::payments::output(store, coin)? else { continue };
        let Some(derivation) = owners::derivation_of(store, &output.script_pubkey)? else {
            continue;
        };
        for lock in Timelock::all_of(&derivation.branch).unwrap_or_default() {
            if lock.is_met_by(input.sequence, transaction.lock_time) {
                let block = db::transactions::record(store, coin.txid)?.and_then(|it| it.inclusion);
                unlocks.push((
                    coin,
                    lock.unlock(block.map(|it| Moment { height: it.block.height, time: it.time })),
                ));
            }
        }
    }
    let last = unlocks.into_iter().max_by_key(|(_, unlock)| unlock.seconds_from(tip));
    Ok(last.filter(|(_, unlock)| unlock.seconds_from(tip) > 0))
}

/// When the lock time of `transaction` ends, if that is more than a day after a tip that we know.
pub(super) fn postponement(
    store: &Store,
    transaction: &Transaction,
) -> Result<Option<Unlock>, SpendError> {
    let (tip, unlock) =
        (db::wallet::tip(store)?, Timelock::After(transaction.lock_time).unlock(None));
    let is_far = tip.height > 0 && unlock.seconds_from(tip) > 144 * SECONDS_PER_BLOCK;
    Ok(Some(unlock).filter(|_| is_far && transaction.is_lock_time_enabled()))
}

fn date(time: u32) -> jiff::Timestamp {
    jiff::Timestamp::from_second(time.into()).unwrap_or_default()
}

impl fmt::Display for Timelock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Older(relative::LockTime::Blocks(age)) => write!(f, "after {age} confirmations"),
            Self::Older(relative::LockTime::Time(age)) => {
                write!(
                    f,
                    "{} seconds after confirming",
                    u32::from(age.value()) * SECONDS_PER_INTERVAL
                )
            }
            Self::After(absolute::LockTime::Blocks(height)) => write!(f, "after block {height}"),
            Self::After(absolute::LockTime::Seconds(time)) => {
                write!(f, "after {}", date(time.to_consensus_u32()))
            }
        }
    }
}

impl fmt::Display for Unlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Height(height) => write!(f, "until block {height}"),
            Self::Time(time) => write!(f, "until the chain's median time is {}", date(time)),
            Self::Unconfirmed => f.write_str("for a time that starts with its confirmation"),
        }
    }
}
