//! What a sync found, whichever process did the scanning.

use std::fmt::Write as _;

use bloomlight_node::wallet::{Balance, EventKind, Scope, Store, StoreError};

use crate::output::Btc;

/// Where the wallet stood at one moment.
pub(super) struct Mark {
    last_event: u64,
    balance: Balance,
}

impl Mark {
    pub(super) fn read(store: &Store) -> Result<Self, StoreError> {
        store.snapshot(|| {
            Ok(Self { last_event: store.last_event_id()?, balance: store.balance(&Scope::All)? })
        })
    }

    /// What has changed since, in one line.
    pub(super) fn findings(&self, store: &Store) -> Result<String, StoreError> {
        store.snapshot(|| {
            let news = news(&store.tally_events(self.last_event)?);
            let amounts = amounts(self.balance, store.balance(&Scope::All)?);
            Ok(format!("{news}; all watches hold {amounts}"))
        })
    }
}

fn news(tally: &[(Option<EventKind>, u32)]) -> String {
    let name = |kind: Option<EventKind>| kind.map_or("corrected", EventKind::name);
    let Some((&(kind, count), rest)) = tally.split_first() else { return "nothing new".into() };
    let noun = if count == 1 { "transaction" } else { "transactions" };
    let first = format!("{count} {noun} {}", name(kind));
    rest.iter().fold(first, |text, &(kind, count)| format!("{text}, {count} {}", name(kind)))
}

/// The parts stay apart, since a pending amount may be a peer's invention.
fn amounts(before: Balance, after: Balance) -> String {
    let parts = |it: Balance| -> [i128; 3] {
        [it.confirmed.to_sat().into(), it.pending.to_sat().into(), it.immature.to_sat().into()]
    };
    let changes = parts(before).into_iter().zip(parts(after));
    let mut text = String::new();
    for (name, (before, after)) in ["confirmed", "pending", "immature"].into_iter().zip(changes) {
        if text.is_empty() || (before, after) != (0, 0) {
            let comma = if text.is_empty() { "" } else { ", " };
            let _ = write!(text, "{comma}{} BTC {name}", Btc(after));
        }
        if before != after {
            let _ = write!(text, " ({:+})", Btc(after - before));
        }
    }
    text
}
