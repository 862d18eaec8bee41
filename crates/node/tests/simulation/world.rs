//! A random block tree with payments to a wallet, and what a full node's wallet would make of it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use bloomlight_node::bitcoin::bip32::{Xpriv, Xpub};
use bloomlight_node::bitcoin::bip158::FilterHeader;
use bloomlight_node::bitcoin::block::{Header, Version};
use bloomlight_node::bitcoin::constants::genesis_block;
use bloomlight_node::bitcoin::hashes::Hash;
use bloomlight_node::bitcoin::p2p::message_filter::CFilter;
use bloomlight_node::bitcoin::secp256k1::Secp256k1;
use bloomlight_node::bitcoin::{
    Address, Amount, Block, BlockHash, Network, OutPoint, ScriptBuf, Transaction, TxIn, TxOut,
    Txid, WPubkeyHash, absolute, transaction,
};
use bloomlight_node::wallet::input::Target;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

/// The simulated wall clock at the start.
pub(crate) const EPOCH: u64 = 1_800_000_000;
/// Each block is stamped this, plus its height.
const FIRST_TIME: u32 = EPOCH as u32 - 10_000;
/// The descriptor's look-ahead, small so that scans outgrow it.
pub(crate) const GAP: u32 = 3;
const ADDRESSES: u8 = 5;
const CHILDREN: u32 = 60;

/// The confirmed transactions with their heights and net amounts, and the unspent coins.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    pub(crate) history: BTreeMap<Txid, (u32, i64)>,
    pub(crate) coins: BTreeMap<OutPoint, u64>,
}

pub(crate) struct World {
    pub(crate) targets: Vec<Target>,
    pub(crate) blocks: BTreeMap<BlockHash, Block>,
    /// The honest chain, and a weaker one with a payment that never happened.
    pub(crate) best: Vec<BlockHash>,
    pub(crate) fake: Vec<BlockHash>,
    /// Blocks that no node sends for now.
    pub(crate) unserved: BTreeSet<BlockHash>,
    pub(crate) mempool: Vec<Transaction>,
    /// Other people's transactions, which come first in the mempool and are never mined.
    pub(crate) backlog: BTreeMap<Txid, Transaction>,
    /// What the coinbases of further blocks pay, if it matters.
    pub(crate) reward: Option<Amount>,
    pub(crate) scripts_of: BTreeMap<OutPoint, ScriptBuf>,
    /// Each block's BIP158 filter once it has been built, and the filter header before it, by whether it is a false one.
    pub(crate) compact_filters: RefCell<BTreeMap<(BlockHash, bool), (CFilter, FilterHeader)>>,
    /// A transaction whose first output every node leaves out of its compact filters.
    pub(crate) half_hidden: Option<Transaction>,
    pub(crate) addresses: Vec<ScriptBuf>,
    children: Vec<ScriptBuf>,
    /// The chance that a block has something for the wallet.
    pub(crate) busyness: f64,
    is_crowded: bool,
    rng: StdRng,
}

pub(crate) fn script(bytes: [u8; 20]) -> ScriptBuf {
    ScriptBuf::new_p2wpkh(&WPubkeyHash::from_byte_array(bytes))
}

impl World {
    /// With `is_crowded`, stretches of blocks are full enough to be worth fetching whole.
    pub(crate) fn new(mut rng: StdRng, is_crowded: bool) -> Self {
        let parse = |text: String| Target::parse(&text, Network::Regtest).unwrap();
        let addresses: Vec<_> = (1..=ADDRESSES).map(|byte| script([byte; 20])).collect();
        let mut targets: Vec<_> = addresses
            .iter()
            .map(|script| {
                parse(Address::from_script(script, Network::Regtest).unwrap().to_string())
            })
            .collect();
        static DESCRIPTOR: std::sync::OnceLock<(Target, Vec<ScriptBuf>)> =
            std::sync::OnceLock::new();
        let (descriptor, children) = DESCRIPTOR.get_or_init(|| {
            let key = Xpub::from_priv(
                &Secp256k1::new(),
                &Xpriv::new_master(Network::Regtest, &[7; 32]).unwrap(),
            );
            let descriptor = parse(format!("wpkh({key}/0/*)"));
            let children = descriptor.branches()[0].scripts(0..CHILDREN).unwrap();
            (descriptor, children)
        });
        targets.push(descriptor.clone());

        let genesis = genesis_block(Network::Regtest);
        let mut world = Self {
            targets,
            best: vec![genesis.block_hash()],
            fake: Vec::new(),
            blocks: BTreeMap::from([(genesis.block_hash(), genesis)]),
            unserved: BTreeSet::new(),
            mempool: Vec::new(),
            backlog: BTreeMap::new(),
            reward: None,
            scripts_of: BTreeMap::new(),
            compact_filters: RefCell::default(),
            half_hidden: None,
            addresses,
            children: children.clone(),
            busyness: *[0.03, 0.2, 0.8].choose(&mut rng).unwrap(),
            is_crowded,
            rng,
        };
        for _ in 0..world.rng.random_range(20..120) {
            world.mine();
        }
        world.fake = world.best[..world.rng.random_range(1..world.best.len() - 8)].to_vec();
        for _ in 0..4 {
            let invented = world.transaction(None, vec![world.addresses[0].clone()]);
            let hash = world.block_on(world.fake[world.fake.len() - 1], vec![invented]);
            world.fake.push(hash);
        }
        world
    }

    pub(crate) fn is_ours(&self, script: &ScriptBuf) -> bool {
        self.addresses.contains(script) || self.children.contains(script)
    }

    pub(crate) fn height(&self, block: &BlockHash) -> usize {
        self.blocks[block].header.time.saturating_sub(FIRST_TIME) as usize
    }

    pub(crate) fn height_in(&self, chain: &[BlockHash], block: &BlockHash) -> Option<usize> {
        let height = self.blocks.contains_key(block).then(|| self.height(block))?;
        (chain.get(height) == Some(block)).then_some(height)
    }

    pub(crate) fn expected(&self) -> Ledger {
        let mut ledger = Ledger::default();
        for (height, hash) in (0..).zip(&self.best) {
            for transaction in &self.blocks[hash].txdata {
                let txid = transaction.compute_txid();
                let spent = transaction
                    .input
                    .iter()
                    .filter_map(|input| ledger.coins.remove(&input.previous_output));
                let mut flows: Vec<_> = spent.map(|value| -value.cast_signed()).collect();
                for (vout, output) in (0..)
                    .zip(&transaction.output)
                    .filter(|(_, output)| self.is_ours(&output.script_pubkey))
                {
                    ledger.coins.insert(OutPoint { txid, vout }, output.value.to_sat());
                    flows.push(output.value.to_sat().cast_signed());
                }
                if !flows.is_empty() {
                    ledger.history.insert(txid, (height, flows.iter().sum()));
                }
            }
        }
        ledger
    }

    /// The transactions in the mempool that concern us, with their net amounts.
    pub(crate) fn expected_pending(&self) -> BTreeMap<Txid, i64> {
        let (mut coins, mut pending) = (self.expected().coins, BTreeMap::new());
        for transaction in &self.mempool {
            let txid = transaction.compute_txid();
            let spent = coins.get(&transaction.input[0].previous_output).copied();
            let output = &transaction.output[0];
            let paid = self.is_ours(&output.script_pubkey).then_some(output.value.to_sat());
            coins.extend(paid.map(|value| (OutPoint { txid, vout: 0 }, value)));
            if spent.or(paid).is_some() {
                pending.insert(
                    txid,
                    paid.unwrap_or(0).cast_signed() - spent.unwrap_or(0).cast_signed(),
                );
            }
        }
        pending
    }

    /// Takes the newest transaction out of the mempool. With `is_cancelled`, returns a rival in its place.
    pub(crate) fn evict(&mut self, is_cancelled: bool) -> Option<Transaction> {
        let evicted = self.mempool.pop()?;
        is_cancelled.then(|| self.submit(&[evicted.input[0].previous_output], None))
    }

    /// Mines the mempool and some more.
    pub(crate) fn mine(&mut self) {
        while self.rng.random_bool(self.busyness) {
            self.transact();
        }
        let crowd = if self.is_crowded && self.best.len() % 40 >= 20 { 40 } else { 0 };
        for _ in 0..crowd + self.rng.random_range(0..3) {
            let stranger = script(self.rng.random());
            let noise = self.transaction(None, vec![stranger]);
            self.mempool.push(noise);
        }
        let transactions = std::mem::take(&mut self.mempool);
        let hash = self.block_on(self.best[self.best.len() - 1], transactions);
        self.best.push(hash);
    }

    /// Replaces the newest blocks by more. Of what they held, some is mined again and some double-spent.
    pub(crate) fn reorganise(&mut self) {
        let depth = self.rng.random_range(1..14);
        let lost = self.best.split_off(self.best.len() - depth);
        let mut candidates: Vec<_> =
            lost.iter().flat_map(|hash| self.blocks[hash].txdata[1..].to_vec()).collect();
        candidates.append(&mut self.mempool);
        let mut dead = BTreeSet::new();
        for transaction in candidates {
            let input = transaction.input[0].previous_output;
            if dead.contains(&input.txid) {
                dead.insert(transaction.compute_txid());
            } else if self.pays_child(&transaction) || self.rng.random_bool(0.6) {
                self.mempool.push(transaction);
            } else {
                dead.insert(transaction.compute_txid());
                let elsewhere = script(self.rng.random());
                let rival = self.transaction(Some(input), vec![elsewhere]);
                self.mempool.push(rival);
            }
        }
        (0..=depth).for_each(|_| self.mine());
    }

    /// Adds a payment or a spend to the mempool. Most spends have no change, so only an outpoint shows them.
    pub(crate) fn transact(&mut self) {
        let mut coins: BTreeSet<_> = self.expected().coins.into_keys().collect();
        let mut used = BTreeSet::new();
        for transaction in
            self.best.iter().flat_map(|hash| &self.blocks[hash].txdata).chain(&self.mempool)
        {
            used.extend(transaction.output.iter().filter_map(|output| {
                self.children.iter().position(|child| *child == output.script_pubkey)
            }));
        }
        for transaction in &self.mempool {
            coins.remove(&transaction.input[0].previous_output);
            if self.is_ours(&transaction.output[0].script_pubkey) {
                coins.insert(OutPoint { txid: transaction.compute_txid(), vout: 0 });
            }
        }
        let coin = coins.into_iter().choose(&mut self.rng).filter(|_| self.rng.random_bool(0.45));
        let next_child =
            used.last().map_or(0, |last| last + 1) + self.rng.random_range(0..GAP as usize);
        let payee = match self.children.get(next_child) {
            _ if coin.is_some() && self.rng.random_bool(0.7) => script(self.rng.random()),
            Some(child) if coin.is_none() && self.rng.random_bool(0.4) => child.clone(),
            _ => self.addresses.choose(&mut self.rng).unwrap().clone(),
        };
        let transaction = self.transaction(coin, vec![payee]);
        self.mempool.push(transaction);
    }

    /// Adds to the mempool a transaction that spends `coins` and pays one of our addresses, or a stranger.
    pub(crate) fn submit(&mut self, coins: &[OutPoint], address: Option<usize>) -> Transaction {
        let payee =
            address.map_or(script(self.rng.random()), |index| self.addresses[index].clone());
        let mut transaction = self.transaction(coins.first().copied(), vec![payee]);
        transaction.input.extend(
            coins
                .iter()
                .skip(1)
                .map(|&previous_output| TxIn { previous_output, ..TxIn::default() }),
        );
        self.mempool.push(transaction.clone());
        transaction
    }

    /// Adds to the mempool a transaction of about so many bytes that pays one of our addresses, or a stranger.
    pub(crate) fn submit_large(&mut self, bytes: usize, address: Option<usize>) -> Txid {
        self.submit(&[], address);
        let transaction = self.mempool.last_mut().unwrap();
        let script_pubkey = ScriptBuf::from_bytes(vec![0x6a; bytes]);
        transaction.output.push(TxOut { value: Amount::ZERO, script_pubkey });
        transaction.compute_txid()
    }

    /// Losing such a payment could leave a later one beyond the gap, where no wallet finds it.
    fn pays_child(&self, transaction: &Transaction) -> bool {
        self.children.contains(&transaction.output[0].script_pubkey)
    }

    pub(crate) fn transaction(
        &mut self,
        coin: Option<OutPoint>,
        payees: Vec<ScriptBuf>,
    ) -> Transaction {
        let previous_output =
            coin.unwrap_or(OutPoint { txid: Txid::from_byte_array(self.rng.random()), vout: 0 });
        self.scripts_of.entry(previous_output).or_insert(script([0xee; 20]));
        let pay = |script_pubkey| TxOut {
            value: Amount::from_sat(self.rng.random_range(1_000..100_000)),
            script_pubkey,
        };
        let transaction = Transaction {
            version: transaction::Version::TWO,
            lock_time: absolute::LockTime::ZERO,
            input: vec![TxIn { previous_output, ..TxIn::default() }],
            output: payees.into_iter().map(pay).collect(),
        };
        let txid = transaction.compute_txid();
        for (vout, output) in (0..).zip(&transaction.output) {
            self.scripts_of.insert(OutPoint { txid, vout }, output.script_pubkey.clone());
        }
        transaction
    }

    fn block_on(&mut self, tip: BlockHash, transactions: Vec<Transaction>) -> BlockHash {
        let miner = script(self.rng.random());
        let mut coinbase = self.transaction(Some(OutPoint::null()), vec![miner]);
        coinbase.output[0].value = self.reward.unwrap_or(coinbase.output[0].value);
        let parent = self.blocks[&tip].header;
        let time = FIRST_TIME + self.height(&tip) as u32 + 1;
        let header = Header {
            version: Version::from_consensus(4),
            prev_blockhash: parent.block_hash(),
            time,
            ..parent
        };
        let mut block =
            Block { header, txdata: [coinbase].into_iter().chain(transactions).collect() };
        block.header.merkle_root = block.compute_merkle_root().unwrap();
        while !block.header.target().is_met_by(block.block_hash()) {
            block.header.nonce += 1;
        }
        let hash = block.block_hash();
        self.blocks.insert(hash, block);
        hash
    }
}
