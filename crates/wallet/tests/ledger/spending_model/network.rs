//! A chain and a mempool that keeps to BIP125, sharing no code with the wallet.

use std::collections::{HashMap, HashSet};

use bitcoin::{OutPoint, ScriptBuf, Transaction, Txid};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

#[derive(Default)]
pub(super) struct Network {
    /// Every transaction that was ever made.
    known: HashMap<Txid, Transaction>,
    /// The blocks from height 1 on.
    blocks: Vec<Vec<Txid>>,
    /// Parents before children.
    mempool: Vec<Txid>,
}

fn inputs(transaction: &Transaction) -> impl Iterator<Item = OutPoint> {
    transaction.input.iter().map(|input| input.previous_output)
}

impl Network {
    pub(super) fn learn(&mut self, transaction: &Transaction) -> Txid {
        let txid = transaction.compute_txid();
        // An unsigned copy must not take the place of the signed one.
        if self.known.get(&txid).is_none_or(|known| known.total_size() <= transaction.total_size())
        {
            self.known.insert(txid, transaction.clone());
        }
        txid
    }

    pub(super) fn fund(&mut self, funding: Transaction) {
        self.mempool.push(funding.compute_txid());
        self.known.insert(funding.compute_txid(), funding);
    }

    pub(super) fn holds(&self, txid: Txid) -> bool {
        self.mempool.contains(&txid)
    }

    pub(super) fn mempool(&self) -> Vec<Transaction> {
        self.mempool.iter().map(|txid| self.known[txid].clone()).collect()
    }

    pub(super) fn mined(&self) -> impl Iterator<Item = &Transaction> {
        self.blocks.iter().flatten().map(|txid| &self.known[txid])
    }

    fn is_mined(&self, txid: Txid) -> bool {
        self.blocks.iter().flatten().any(|mined| *mined == txid)
    }

    pub(super) fn fee(&self, transaction: &Transaction) -> u64 {
        let value =
            |coin: OutPoint| self.known[&coin.txid].output[coin.vout as usize].value.to_sat();
        let paid: u64 = transaction.output.iter().map(|output| output.value.to_sat()).sum();
        inputs(transaction).map(value).sum::<u64>() - paid
    }

    /// The transactions of the mempool that are `roots` or descend from them.
    fn family(&self, is_root: impl Fn(Txid) -> bool) -> Vec<Txid> {
        let mut family = Vec::new();
        for &txid in &self.mempool {
            if is_root(txid) || inputs(&self.known[&txid]).any(|coin| family.contains(&coin.txid)) {
                family.push(txid);
            }
        }
        family
    }

    /// What `transaction` would evict, if it pays enough for that.
    fn outbid_by(&self, transaction: &Transaction) -> Option<Vec<Txid>> {
        let own = transaction.compute_txid();
        let is_rival = |txid: Txid| {
            txid != own && inputs(&self.known[&txid]).any(|a| inputs(transaction).any(|b| a == b))
        };
        let evicted = self.family(is_rival);
        let fees: u64 = evicted.iter().map(|txid| self.fee(&self.known[txid])).sum();
        let rate = |it: &Transaction| self.fee(it) as f64 / it.vsize() as f64;
        let is_denser =
            |txid: &Txid| !is_rival(*txid) || rate(transaction) > rate(&self.known[txid]);
        let is_enough = self.fee(transaction) >= fees + transaction.vsize() as u64;
        (is_enough && evicted.iter().all(is_denser)).then_some(evicted)
    }

    /// A wallet that has just seen the mempool signs nothing that it would refuse for its fee.
    pub(super) fn check_fees(&self, transaction: &Transaction) {
        assert!(self.outbid_by(transaction).is_some(), "it does not pay for what it evicts");
    }

    /// Takes `transaction` into the mempool, and returns what that evicted.
    pub(super) fn submit(&mut self, transaction: &Transaction) -> Result<Vec<Transaction>, ()> {
        let txid = self.learn(transaction);
        let evicted = self.outbid_by(transaction).ok_or(())?;
        let is_there = |coin: OutPoint| {
            (self.is_mined(coin.txid) || self.holds(coin.txid) && !evicted.contains(&coin.txid))
                && !self.mined().flat_map(inputs).any(|spent| spent == coin)
        };
        if self.holds(txid) || !inputs(transaction).all(is_there) {
            return Err(());
        }
        self.mempool.retain(|held| !evicted.contains(held));
        self.mempool.push(txid);
        Ok(evicted.iter().map(|txid| self.known[txid].clone()).collect())
    }

    pub(super) fn evict(&mut self, rng: &mut StdRng) {
        let Some(&victim) = self.mempool.choose(rng) else { return };
        println!("evicted {victim}");
        let family = self.family(|txid| txid == victim);
        self.mempool.retain(|held| !family.contains(held));
    }

    pub(super) fn mine(&mut self) -> Vec<Transaction> {
        let block = self.mempool();
        self.blocks.push(std::mem::take(&mut self.mempool));
        block
    }

    /// Returns the height below it. The first block, which holds the funding, stays.
    pub(super) fn empty_last_block(&mut self) -> Option<u32> {
        let [_, .., last] = &mut self.blocks[..] else { return None };
        self.mempool.splice(..0, std::mem::take(last));
        Some(self.blocks.len() as u32 - 1)
    }

    /// Whether the chain could be extended with both, and the ancestors that they need.
    pub(super) fn could_mine_both(&self, a: Txid, b: Txid) -> bool {
        let (mut needed, mut unchecked) = (HashSet::new(), vec![a, b]);
        let mut spent: HashSet<_> = self.mined().flat_map(inputs).collect();
        while let Some(txid) = unchecked.pop() {
            if !self.is_mined(txid) && needed.insert(txid) {
                if !inputs(&self.known[&txid]).all(|coin| spent.insert(coin)) {
                    return false;
                }
                unchecked.extend(inputs(&self.known[&txid]).map(|coin| coin.txid));
            }
        }
        true
    }

    pub(super) fn unspent_sat(&self, affects_wallet: impl Fn(&ScriptBuf) -> bool) -> u64 {
        let spent: HashSet<_> = self.mined().flat_map(inputs).collect();
        let unspent = self.blocks.iter().flatten().flat_map(|&txid| {
            let outputs = (0..).zip(&self.known[&txid].output);
            outputs.map(move |(vout, output)| (OutPoint { txid, vout }, output))
        });
        let ours =
            unspent.filter(|(coin, it)| !spent.contains(coin) && affects_wallet(&it.script_pubkey));
        ours.map(|(_, output)| output.value.to_sat()).sum()
    }
}
