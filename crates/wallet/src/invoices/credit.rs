//! A transaction that pays an invoice's address.

use bitcoin::{Amount, Txid};
use serde::{Deserialize, Serialize};

/// What a transaction pays to an invoice's address, and what must be remembered to judge it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Credit {
    pub(crate) txid: Txid,
    pub(crate) value: Amount,
    pub(crate) standing: Standing,
    /// The earliest time at which it is known to have existed.
    pub(crate) first_seen: u64,
    /// What the payments that it followed on the same coins had paid in time.
    pub(crate) inherited: Amount,
    /// It spends a coin of ours, or was mined before the invoice was made, and so never counts.
    pub(crate) is_excluded: bool,
    /// What it, or what it replaced, paid beside the logged payments. That much takes the place of none.
    pub(crate) beside_logged: Amount,
}

/// Where a credit's transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Standing {
    /// It was replaced or dropped, or seems to be our own change. That may yet be undone.
    Void,
    /// An imported log shows it. It counts as pending until the network has been searched for it.
    Logged,
    /// That search found neither it nor what may be its fee bump. Other nodes may still have it.
    Unfound,
    Pending,
    Confirmed(u32),
    Settled(u32),
}

impl Credit {
    pub(crate) fn counts(&self) -> bool {
        !self.is_excluded && !matches!(self.standing, Standing::Void | Standing::Unfound)
    }

    pub(crate) fn height(&self) -> Option<u32> {
        match self.standing {
            Standing::Confirmed(height) | Standing::Settled(height) => Some(height),
            Standing::Void | Standing::Logged | Standing::Unfound | Standing::Pending => None,
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.standing, Standing::Settled(_))
    }

    /// The part of its value that was paid by `deadline`. So a fee bump is not late, but replacing
    /// a token payment with the whole amount is.
    pub(crate) fn timely(&self, deadline: u64) -> Amount {
        if self.first_seen <= deadline { self.value } else { self.inherited.min(self.value) }
    }

    /// What its heir may count as paid in time. A smaller payment in between takes nothing from that.
    pub(crate) fn bequest(&self, deadline: u64) -> Amount {
        self.timely(deadline).max(self.inherited)
    }

    pub(crate) fn is_late(&self, deadline: u64) -> bool {
        self.timely(deadline) < self.value
    }
}

/// Lets what `payments` pay beyond a log take the place, and the time, of those that only it shows.
///
/// A log lacks the inputs of its payments, so any other may be a version of one of them.
pub(crate) fn supersede_logged(payments: &mut [Credit], deadline: u64) {
    let (mut logged, others): (Vec<_>, Vec<_>) =
        payments.iter_mut().partition(|it| it.standing == Standing::Logged);
    for heir in others {
        let mut rest = heir.value.checked_sub(heir.beside_logged).unwrap_or_default();
        let mut bequest = heir.inherited.min(heir.beside_logged);
        for original in &mut logged {
            let share = rest.min(original.value);
            bequest += share.min(original.timely(deadline));
            original.value -= share;
            rest -= share;
        }
        heir.inherited = heir.inherited.max(bequest);
    }
}

/// A sum that stops at all the money there is, since a peer can invent any unconfirmed amount.
pub(crate) fn total(amounts: impl IntoIterator<Item = Amount>) -> Amount {
    let add = |sum: Amount, amount| sum.checked_add(amount).unwrap_or(Amount::MAX);
    amounts.into_iter().fold(Amount::ZERO, add).min(Amount::MAX_MONEY)
}
