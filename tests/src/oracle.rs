//! The right answer: what a full node's wallet would show for a set of scripts.
//!
//! It is worked out from scratch each time, and shares no code with the product.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;

use bitcoin::constants::COINBASE_MATURITY;
use bitcoin::{Address, Network, ScriptBuf, Transaction};
use serde::{Deserialize, Serialize};

use crate::{Balance, Chain, CoinRow, HistoryRow, TxStatus};

/// A source of truth to compare Bloomlight with.
pub trait Oracle {
    /// The ledger of a wallet that watches `scripts`.
    fn ledger(&self, scripts: &BTreeSet<ScriptBuf>) -> Ledger;
}

impl Oracle for Chain {
    fn ledger(&self, scripts: &BTreeSet<ScriptBuf>) -> Ledger {
        Ledger::replay(self, &[], scripts)
    }
}

/// A wallet's coins, history and balance, in a form that can be compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Ledger {
    /// The unspent outputs. An unconfirmed spend does not take a confirmed coin off the list.
    pub coins: BTreeSet<CoinRow>,
    /// The confirmed and pending transactions. A node has no memory of replaced or dropped ones.
    pub history: BTreeSet<HistoryRow>,
    /// The totals.
    pub balance: Balance,
}

impl Ledger {
    /// Goes through every transaction of `chain` and `mempool`.
    pub(crate) fn replay(
        chain: &Chain,
        mempool: &[Transaction],
        scripts: &BTreeSet<ScriptBuf>,
    ) -> Self {
        let mined = (chain.blocks())
            .flat_map(|(height, block)| block.txdata.iter().map(move |tx| (tx, Some(height))));
        let txs: Vec<_> = mined.chain(mempool.iter().map(|tx| (tx, None))).collect();
        let confirmations = |height: Option<u32>| height.map_or(0, |h| chain.height() - h + 1);

        let mut ours = HashMap::new();
        let mut immature = HashSet::new();
        for &(tx, height) in &txs {
            for coin in coins_made(tx, height, scripts) {
                // Core's wallet waits one block longer than consensus requires.
                if tx.is_coinbase() && confirmations(height) <= COINBASE_MATURITY {
                    immature.insert(coin.txid);
                }
                ours.insert(coin.outpoint(), coin);
            }
        }

        let mut ledger = Self { coins: ours.values().cloned().collect(), ..Self::default() };
        for &(tx, height) in &txs {
            let made = coins_made(tx, height, scripts);
            let spent: Vec<_> =
                tx.input.iter().filter_map(|input| ours.get(&input.previous_output)).collect();
            if made.is_empty() && spent.is_empty() {
                continue;
            }
            let net_sat = total(&made) - total(spent.iter().copied());
            for coin in spent.into_iter().filter(|coin| height.is_some() || coin.height.is_none()) {
                ledger.coins.remove(coin);
            }
            let status = if height.is_some() {
                TxStatus::Confirmed
            } else {
                ledger.balance.pending_sat += net_sat;
                TxStatus::Pending
            };
            let (txid, confirmations) = (tx.compute_txid(), confirmations(height));
            ledger.history.insert(HistoryRow { txid, status, height, confirmations, net_sat });
        }

        let confirmed = ledger.coins.iter().filter(|coin| coin.height.is_some());
        let (young, mature): (Vec<_>, Vec<_>) =
            confirmed.partition(|coin| immature.contains(&coin.txid));
        ledger.balance.immature_sat = total(young);
        ledger.balance.confirmed_sat = total(mature);
        ledger
    }

    /// The same ledger without anything unconfirmed.
    #[must_use]
    pub fn confirmed(mut self) -> Self {
        self.coins.retain(|coin| coin.height.is_some());
        self.history.retain(|row| row.status == TxStatus::Confirmed);
        self.balance.pending_sat = 0;
        self
    }

    /// Panics with the differences, if there are any.
    #[track_caller]
    pub fn assert_is(&self, expected: &Self) {
        assert!(
            self == expected,
            "the ledger is wrong\n{}{}   found {:?}\nexpected {:?}",
            differences(&self.history, &expected.history),
            differences(&self.coins, &expected.coins),
            self.balance,
            expected.balance,
        );
    }
}

fn coins_made(
    tx: &Transaction,
    height: Option<u32>,
    scripts: &BTreeSet<ScriptBuf>,
) -> Vec<CoinRow> {
    let mut txid = None;
    (0..)
        .zip(&tx.output)
        .filter(|(_, output)| scripts.contains(&output.script_pubkey))
        .map(|(vout, output)| CoinRow {
            txid: *txid.get_or_insert_with(|| tx.compute_txid()),
            vout,
            value_sat: output.value.to_sat(),
            address: Address::from_script(&output.script_pubkey, Network::Regtest)
                .ok()
                .map(|address| address.to_string()),
            height,
        })
        .collect()
}

fn total<'a>(coins: impl IntoIterator<Item = &'a CoinRow>) -> i64 {
    coins.into_iter().map(|coin| coin.value_sat.cast_signed()).sum()
}

fn differences<T: Ord + Debug>(found: &BTreeSet<T>, expected: &BTreeSet<T>) -> String {
    const SHOWN: usize = 20;
    let missing = expected.difference(found).map(|row| format!(" missing {row:?}\n"));
    let extra = found.difference(expected).map(|row| format!("   extra {row:?}\n"));
    missing.take(SHOWN).chain(extra.take(SHOWN)).collect()
}
