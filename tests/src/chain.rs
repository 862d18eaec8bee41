//! Valid regtest and signet chains, made in memory.

use std::collections::HashMap;
use std::sync::Arc;

use bitcoin::absolute::LockTime;
use bitcoin::block::{self, Header};
use bitcoin::consensus::serialize;
use bitcoin::constants::{COINBASE_MATURITY, genesis_block};
use bitcoin::hashes::{Hash, HashEngine, sha256d};
use bitcoin::opcodes::all::OP_RETURN;
use bitcoin::p2p::Magic;
use bitcoin::script::{Builder, PushBytesBuf};
use bitcoin::{
    Amount, Block, BlockHash, CompactTarget, Network, OutPoint, ScriptBuf, Sequence, Transaction,
    TxIn, TxMerkleNode, TxOut, Witness, transaction,
};

use crate::spend::Faucet;
use crate::{Coin, Key, Payee, Spend, unix_time};

const HALVING_INTERVAL: u32 = 150;
/// What precedes the witness commitment in its output (BIP141).
const COMMITMENT_PREFIX: [u8; 6] = [0x6a, 0x24, 0xaa, 0x21, 0xa9, 0xed];

/// What precedes a signet block's signature in that output (BIP325).
const SOLUTION_TAG: [u8; 4] = [0xec, 0xc7, 0xda, 0xa2];

/// A chain from genesis, by default of regtest. Headers and coinbases are valid; other transactions are mined as
/// given. Clones share their blocks.
#[derive(Clone, Debug)]
pub struct Chain {
    best: Vec<BlockHash>,
    /// Every block with its height, including those that a reorg left behind.
    known: HashMap<BlockHash, (u32, Arc<Block>)>,
    next_time: u32,
    miner: ScriptBuf,
    faucet: Faucet,
    magic: Magic,
    signer: Option<Key>,
}

impl Default for Chain {
    /// Only genesis, with the clock an hour ago, which leaves room for 10,000 blocks.
    fn default() -> Self {
        Self::starting_at(unix_time() - 3600)
    }
}

impl Chain {
    /// Only genesis. The next block is stamped `time`, and each later one a second more.
    pub fn starting_at(time: u32) -> Self {
        Self::upon(genesis_block(Network::Regtest), time)
    }

    /// The genesis of the signet whose challenge is the script of `signer`, at the difficulty `bits`.
    pub fn signet(signer: Key, bits: CompactTarget) -> Self {
        let mut genesis = genesis_block(Network::Signet);
        genesis.header.bits = bits;
        let [a, b, c, d, ..] = sha256d::Hash::hash(&serialize(&signer.script())).to_byte_array();
        let magic = Magic::from_bytes([a, b, c, d]);
        Self { magic, signer: Some(signer), ..Self::upon(genesis, unix_time() - 3600) }
    }

    /// Has later blocks signed by `signer`, or by nobody.
    pub fn sign_with(&mut self, signer: Option<Key>) {
        self.signer = signer;
    }

    pub(crate) fn magic(&self) -> Magic {
        self.magic
    }

    fn upon(genesis: Block, time: u32) -> Self {
        let mut chain = Self {
            magic: Magic::REGTEST,
            signer: None,
            best: Vec::new(),
            known: HashMap::new(),
            next_time: time,
            miner: Key::stranger().script(),
            faucet: Faucet::default(),
        };
        chain.push(genesis);
        chain
    }

    /// A recent chain of 102 blocks with a full faucet.
    pub fn funded() -> Self {
        let mut chain = Self::default();
        chain.fund();
        chain
    }

    /// Mines 102 blocks, which fill the faucet.
    pub fn fund(&mut self) {
        let coinbase = self.mine_to(&Faucet::key(), []).txdata[0].clone();
        self.mine(COINBASE_MATURITY);
        let (faucet, split) = Faucet::fill(&coinbase);
        self.mine_only([split]);
        self.faucet = faucet;
    }

    /// A confirmed coin that nothing else spends.
    #[track_caller]
    pub fn faucet(&mut self) -> Coin {
        self.faucet.take()
    }

    /// Mines a block with a payment to `key`.
    #[track_caller]
    pub fn pay(&mut self, key: &Key, sat: u64) -> Coin {
        let payment = Spend::of(&self.faucet()).pay(key, sat).sign();
        key.coin(&self.mine_only([payment]).txdata[1])
    }

    /// Mines `count` empty blocks.
    pub fn mine(&mut self, count: u32) {
        for _ in 0..count {
            self.mine_only([]);
        }
    }

    /// Mines a block of `txs`.
    pub fn mine_only(&mut self, txs: impl IntoIterator<Item = Transaction>) -> &Block {
        self.mine_to(&self.miner.clone(), txs)
    }

    /// Mines a block of `txs` whose coinbase pays `miner`.
    pub fn mine_to(
        &mut self,
        miner: &impl Payee,
        txs: impl IntoIterator<Item = Transaction>,
    ) -> &Block {
        let height = self.height() + 1;
        let coinbase = coinbase(height, self.known.len() as u64, miner.script());
        let txdata = [coinbase].into_iter().chain(txs).collect();
        self.push(solve(&self.block(height - 1).header, self.next_time, txdata, self.signer));
        self.next_time += 1;
        self.block(height)
    }

    /// Stamps the next block with `time`.
    pub fn set_time(&mut self, time: u32) {
        self.next_time = time;
    }

    /// Takes the last `depth` blocks off the best chain. They can still be looked up by hash.
    pub fn rewind(&mut self, depth: u32) {
        self.best.truncate(self.best.len() - depth as usize);
    }

    /// Appends a block that was made elsewhere.
    pub(crate) fn push(&mut self, block: Block) {
        let hash = block.block_hash();
        self.next_time = self.next_time.max(block.header.time);
        self.known.insert(hash, (self.best.len() as u32, Arc::new(block)));
        self.best.push(hash);
    }

    /// The height of the tip.
    pub fn height(&self) -> u32 {
        self.best.len() as u32 - 1
    }

    /// The hash of the tip.
    pub fn tip(&self) -> BlockHash {
        self.hash(self.height())
    }

    /// The hash of the best chain's block at `height`.
    pub fn hash(&self, height: u32) -> BlockHash {
        self.best[height as usize]
    }

    /// The best chain's block at `height`.
    pub fn block(&self, height: u32) -> &Block {
        &self.known[&self.hash(height)].1
    }

    /// The best chain after genesis, with heights.
    pub fn blocks(&self) -> impl Iterator<Item = (u32, &Block)> {
        (1..=self.height()).map(|height| (height, self.block(height)))
    }

    /// A block of any branch.
    pub(crate) fn find(&self, hash: BlockHash) -> Option<&Block> {
        self.known.get(&hash).map(|(_, block)| &**block)
    }

    /// The height of a block, if it is on the best chain.
    pub fn height_of(&self, hash: BlockHash) -> Option<u32> {
        let &(height, _) = self.known.get(&hash)?;
        (self.best.get(height as usize) == Some(&hash)).then_some(height)
    }
}

/// A coinbase that claims the subsidy. `salt` tells rival blocks of one height apart.
fn coinbase(height: u32, salt: u64, script_pubkey: ScriptBuf) -> Transaction {
    let script_sig = Builder::new().push_int(height.into()).push_slice(salt.to_le_bytes());
    let subsidy = Amount::from_int_btc(50).to_sat().unbounded_shr(height / HALVING_INTERVAL);
    Transaction {
        version: transaction::Version::TWO,
        lock_time: LockTime::ZERO,
        input: vec![TxIn { script_sig: script_sig.into_script(), ..TxIn::default() }],
        output: vec![TxOut { value: Amount::from_sat(subsidy), script_pubkey }],
    }
}

/// Commits to `txdata`, signs, and finds the proof of work.
fn solve(parent: &Header, time: u32, txdata: Vec<Transaction>, signer: Option<Key>) -> Block {
    let header = Header {
        version: block::Version::NO_SOFT_FORK_SIGNALLING,
        prev_blockhash: parent.block_hash(),
        merkle_root: TxMerkleNode::all_zeros(),
        time,
        bits: parent.bits,
        nonce: 0,
    };
    let mut block = Block { header, txdata };
    if block.txdata.len() > 1 || signer.is_some() {
        commit_to_witnesses(&mut block);
    }
    if let Some(signer) = signer {
        sign(&mut block, signer);
    }
    block.header.merkle_root = block.compute_merkle_root().expect("a block has a coinbase");

    // A real signet takes millions of tries, so all but the nonce is hashed only once.
    let (mut start, target) = (BlockHash::engine(), block.header.target());
    start.input(&serialize(&block.header)[..Header::SIZE - 4]);
    let top_byte = target.to_le_bytes()[31];
    let is_enough = |nonce: &u32| {
        let mut engine = start.clone();
        engine.input(&nonce.to_le_bytes());
        let hash = sha256d::Hash::from_engine(engine);
        hash.as_byte_array()[31] <= top_byte && target.is_met_by(hash.into())
    };
    block.header.nonce = (0..).find(is_enough).expect("a nonce");
    block
}

/// Appends BIP325's signature to the witness commitment.
fn sign(block: &mut Block, signer: Key) {
    let commitment = block.txdata[0].output.pop().expect("a commitment");
    let mut root_with = |solution: &[u8]| {
        let mut output = commitment.clone();
        output.script_pubkey.push_slice(push([&SOLUTION_TAG, solution].concat()));
        block.txdata[0].output.truncate(1);
        block.txdata[0].output.push(output);
        (block.header, block.compute_merkle_root().expect("a block has a coinbase"))
    };
    let link = |previous_output, script_sig, script_pubkey| Transaction {
        version: transaction::Version(0),
        lock_time: LockTime::ZERO,
        input: vec![TxIn {
            previous_output,
            script_sig,
            sequence: Sequence::ZERO,
            ..TxIn::default()
        }],
        output: vec![TxOut { value: Amount::ZERO, script_pubkey }],
    };
    let (header, root) = root_with(&[]);
    let signed = push(serialize(&(header.version, header.prev_blockhash, root, header.time)));
    let signed = Builder::new().push_int(0).push_slice(signed).into_script();
    let to_spend = link(OutPoint::null(), signed, signer.script());
    let spent = OutPoint::new(to_spend.compute_txid(), 0);
    let mut to_sign = link(spent, ScriptBuf::new(), vec![OP_RETURN.to_u8()].into());
    signer.sign(&mut to_sign, 0, &[&to_spend.output[0]]);
    let TxIn { script_sig, witness, .. } = to_sign.input.remove(0);
    root_with(&serialize(&(script_sig, witness)));
}

fn push(bytes: Vec<u8>) -> PushBytesBuf {
    bytes.try_into().expect("a short push")
}

fn commit_to_witnesses(block: &mut Block) {
    let reserved = [0; 32];
    let root = block.witness_root().expect("a block has a coinbase");
    let commitment = Block::compute_witness_commitment(&root, &reserved);
    let script = [&COMMITMENT_PREFIX[..], commitment.as_ref()].concat();
    let coinbase = &mut block.txdata[0];
    coinbase.input[0].witness = Witness::from_slice(&[reserved]);
    coinbase.output.push(TxOut { value: Amount::ZERO, script_pubkey: script.into() });
}
