//! Paying, mining and reorganising on a real node, and reading back what it holds.

use std::collections::{BTreeMap, BTreeSet};

use bitcoin::consensus::Decodable;
use bitcoin::consensus::encode::{deserialize_hex, serialize_hex};
use bitcoin::constants::COINBASE_MATURITY;
use bitcoin::{Amount, Block, BlockHash, OutPoint, ScriptBuf, Transaction, Txid};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Bitcoind;
use crate::spend::Faucet;
use crate::{Chain, Coin, Key, Ledger, Oracle, Payee, Spend, wait_until};

impl Bitcoind {
    /// Mines 102 blocks, which fill the faucet.
    pub(super) fn fund(&self) {
        let coinbase = self.mine_to(&Faucet::key());
        self.mine(COINBASE_MATURITY);
        let (faucet, split) = Faucet::fill(&coinbase);
        self.mine_only([split]);
        *self.faucet.lock().unwrap() = faucet;
    }

    /// A confirmed coin that nothing else spends.
    #[track_caller]
    pub fn faucet(&self) -> Coin {
        self.faucet.lock().unwrap().take()
    }

    /// Puts a payment to `key` in the mempool.
    #[track_caller]
    pub fn pay(&self, key: &Key, sat: u64) -> Coin {
        let payment = Spend::of(&self.faucet()).pay(key, sat).sign();
        self.send(&payment);
        key.coin(&payment)
    }

    /// Mines a block of nothing but a payment to `payee`, and returns the coin that it makes.
    #[track_caller]
    pub fn mine_payment(&self, payee: &impl Payee, sat: u64) -> OutPoint {
        let payment = Spend::of(&self.faucet()).pay(payee, sat).sign();
        let coin = OutPoint::new(payment.compute_txid(), 0);
        self.mine_only([payment]);
        coin
    }

    /// Puts `tx` in the mempool, where it may replace others.
    #[track_caller]
    pub fn send(&self, tx: &Transaction) -> Txid {
        let no_fee_limit = 0;
        self.rpc("sendrawtransaction", json!([serialize_hex(tx), no_fee_limit]))
    }

    /// Mines `count` blocks from the mempool, and returns the new tip.
    pub fn mine(&self, count: u32) -> BlockHash {
        self.call("generatetoaddress", json!([count, new_miner().address()]));
        self.tip()
    }

    /// Mines a block from the mempool whose reward goes to `miner`, and returns its coinbase.
    pub fn mine_to(&self, miner: &impl Payee) -> Transaction {
        let [hash] = self.rpc("generatetoaddress", json!([1, miner.address()]));
        self.block(hash).txdata.swap_remove(0)
    }

    /// Mines a block of exactly `txs`, whatever the mempool holds.
    #[track_caller]
    pub fn mine_only(&self, txs: impl IntoIterator<Item = Transaction>) -> BlockHash {
        let txs: Vec<_> = txs.into_iter().map(|tx| serialize_hex(&tx)).collect();
        self.call("generateblock", json!([new_miner().address(), txs]));
        self.tip()
    }

    /// Replaces the last `depth` blocks with a branch that is one longer, as a rival miner would.
    /// Its first block holds exactly `txs`, and the others are empty.
    #[track_caller]
    pub fn reorg(&self, depth: u32, txs: impl IntoIterator<Item = Transaction>) {
        let mut rival = self.chain();
        rival.set_time(rival.blocks().map(|(_, block)| block.header.time).max().unwrap_or(0) + 1);
        rival.rewind(depth);
        rival.mine_to(&new_miner(), txs);
        rival.mine(depth);
        self.submit(&rival);
    }

    /// Hands the node the blocks of `chain` that it lacks, which must become its best chain.
    #[track_caller]
    pub fn submit(&self, chain: &Chain) {
        let own = self.chain();
        for (height, block) in chain.blocks() {
            if own.find(chain.hash(height)).is_none() {
                let verdict = self.call("submitblock", json!([serialize_hex(block)]));
                // A branch is not judged until it has the most work.
                let accepted = verdict.is_null() || verdict == "inconclusive";
                assert!(accepted, "bitcoind refused block {height}: {verdict}");
            }
        }
        assert_eq!(self.tip(), chain.tip(), "bitcoind did not adopt the chain");
    }

    /// Waits until the filter index, if there is one, has reached the tip.
    pub fn wait_for_indexes(&self) {
        wait_until("the node's indexes", || {
            let indexes: BTreeMap<String, Value> = self.rpc("getindexinfo", json!([]));
            let is_current = |index: &Value| {
                index["synced"] == true && index["best_block_height"] == self.height()
            };
            indexes.values().all(is_current)
        });
    }

    /// The height of the tip.
    pub fn height(&self) -> u32 {
        self.rpc("getblockcount", json!([]))
    }

    /// The hash of the tip.
    pub fn tip(&self) -> BlockHash {
        self.rpc("getbestblockhash", json!([]))
    }

    /// A block of any branch.
    fn block(&self, hash: BlockHash) -> Block {
        self.decode("getblock", json!([hash, 0]))
    }

    /// A copy of the node's best chain, which a [`ScriptedPeer`](crate::ScriptedPeer) can serve.
    pub fn chain(&self) -> Chain {
        let mut mirror = self.mirror.lock().unwrap();
        let mut missing = Vec::new();
        let mut hash = self.tip();
        let fork = loop {
            if let Some(height) = mirror.height_of(hash) {
                break height;
            }
            let block = self.block(hash);
            hash = block.header.prev_blockhash;
            missing.push(block);
        };
        let stale = mirror.height() - fork;
        mirror.rewind(stale);
        missing.into_iter().rev().for_each(|block| mirror.push(block));
        mirror.clone()
    }

    /// The ids of the transactions in the mempool, in no particular order.
    pub fn mempool_ids(&self) -> Vec<Txid> {
        self.rpc("getrawmempool", json!([]))
    }

    /// The transactions in the mempool, in no particular order.
    pub fn mempool(&self) -> Vec<Transaction> {
        self.mempool_ids()
            .iter()
            .map(|txid| self.decode("getrawtransaction", json!([txid])))
            .collect()
    }

    /// The outpoint, value and height of each coin of `scripts` in the node's UTXO set.
    fn unspent(&self, scripts: &BTreeSet<ScriptBuf>) -> BTreeSet<(OutPoint, u64, u32)> {
        #[derive(Deserialize)]
        struct Scan {
            unspents: Vec<Unspent>,
        }
        #[derive(Deserialize)]
        struct Unspent {
            txid: Txid,
            vout: u32,
            #[serde(with = "bitcoin::amount::serde::as_btc")]
            amount: Amount,
            height: u32,
        }
        let descriptors: Vec<_> = scripts.iter().map(|script| format!("raw({script:x})")).collect();
        let scan: Scan = self.rpc("scantxoutset", json!(["start", descriptors]));
        (scan.unspents.iter())
            .map(|coin| (OutPoint::new(coin.txid, coin.vout), coin.amount.to_sat(), coin.height))
            .collect()
    }

    fn decode<T: Decodable>(&self, method: &str, params: Value) -> T {
        deserialize_hex(&self.rpc::<String>(method, params)).expect("valid consensus encoding")
    }
}

impl Oracle for Bitcoind {
    /// Replays the node's blocks and mempool, and checks the result against its own UTXO set.
    fn ledger(&self, scripts: &BTreeSet<ScriptBuf>) -> Ledger {
        let ledger = Ledger::replay(&self.chain(), &self.mempool(), scripts);
        let confirmed: BTreeSet<_> = (ledger.coins.iter())
            .filter_map(|coin| Some((coin.outpoint(), coin.value_sat, coin.height?)))
            .collect();
        assert_eq!(confirmed, self.unspent(scripts), "the replay disagrees with scantxoutset");
        ledger
    }
}

/// A new key each time, so that no block is ever mined twice, even after a wipe.
fn new_miner() -> Key {
    Key::segwit(rand::random())
}
