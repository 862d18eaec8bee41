//! A wallet with a chain of its own, and the transactions to put in it.

use std::slice;
use std::time::Duration;

use bitcoin::block::{self, Header};
use bitcoin::consensus::serialize;
use bitcoin::hashes::Hash;
use bitcoin::transaction::Version;
use bitcoin::{
    Address, Amount, Block, BlockHash, CompactTarget, MerkleBlock, Network, OutPoint, ScriptBuf,
    Transaction, TxIn, TxMerkleNode, TxOut, Txid, WPubkeyHash, absolute,
};
use bloomlight_chain::BlockId;
use bloomlight_wallet::input::{Birthday, NewWatch, Target};
use bloomlight_wallet::spend::{Fee, FollowUp, Payer, Prepared, Signers, SpendError};
use bloomlight_wallet::{
    AddOptions, Added, Allowance, Balance, ChainView, Dating, Event, EventKind, Merge, Page,
    PendingUpdate, ProvenBlock, ScanBatch, ScanId, ScanProgress, Scope, Store, SyncError, Syncer,
    TipChange, TxStatus, WatchError, WatchId, WatchSet,
};
use tempfile::TempDir;

/// The confirmations at which a transaction settles.
pub(crate) const DEPTH: u32 = 6;
/// The timestamp of block zero; blocks follow every ten minutes.
pub(crate) const START: u32 = 1_700_000_000;
/// A [`script`] that no test watches.
pub(crate) const STRANGER: u8 = 200;

pub(crate) fn script(owner: u8) -> ScriptBuf {
    ScriptBuf::new_p2wpkh(&WPubkeyHash::from_byte_array([owner; 20]))
}

pub(crate) fn target(text: &str) -> NewWatch {
    Target::parse(text, Network::Regtest).unwrap().into()
}

pub(crate) fn address(script: &ScriptBuf) -> NewWatch {
    target(&Address::from_script(script, Network::Regtest).unwrap().to_string())
}

pub(crate) fn since(height: u32) -> AddOptions {
    AddOptions { since: Some(Birthday::Height(height)), ..AddOptions::default() }
}

/// Somebody else's coin.
pub(crate) fn foreign(number: u32) -> OutPoint {
    OutPoint { txid: Txid::hash(&number.to_le_bytes()), vout: 0 }
}

pub(crate) fn output(transaction: &Transaction, vout: u32) -> OutPoint {
    OutPoint { txid: transaction.compute_txid(), vout }
}

pub(crate) fn pay_scripts(
    inputs: &[OutPoint],
    outputs: impl IntoIterator<Item = (ScriptBuf, u64)>,
) -> Transaction {
    let input = |&previous_output| TxIn { previous_output, ..TxIn::default() };
    let output = |(script_pubkey, sat)| TxOut { script_pubkey, value: Amount::from_sat(sat) };
    Transaction {
        version: Version::TWO,
        lock_time: absolute::LockTime::ZERO,
        input: inputs.iter().map(input).collect(),
        output: outputs.into_iter().map(output).collect(),
    }
}

/// A transaction that pays each owner's [`script`] so many satoshis.
pub(crate) fn pay(inputs: &[OutPoint], outputs: &[(u8, u64)]) -> Transaction {
    pay_scripts(inputs, outputs.iter().map(|&(owner, sat)| (script(owner), sat)))
}

pub(crate) fn coinbase(tag: u32, owner: u8, sat: u64) -> Transaction {
    let mut coinbase = pay(&[OutPoint::null()], &[(owner, sat)]);
    coinbase.input[0].script_sig = ScriptBuf::from_bytes(tag.to_le_bytes().into());
    coinbase
}

pub(crate) fn block(height: u32, parent: BlockHash, txdata: Vec<Transaction>) -> Block {
    let header = Header {
        version: block::Version::TWO,
        prev_blockhash: parent,
        merkle_root: TxMerkleNode::all_zeros(),
        time: START + 600 * height,
        bits: CompactTarget::from_consensus(0x207f_ffff),
        nonce: 0,
    };
    let mut block = Block { header, txdata };
    block.header.merkle_root = block.compute_merkle_root().unwrap();
    block
}

/// Each event's kind, transaction and amount.
pub(crate) fn outline(events: &[Event]) -> Vec<(EventKind, Txid, i64)> {
    events.iter().map(|event| (event.kind, event.txid, event.net_sat)).collect()
}

/// The rig's blocks, indexed by height.
struct Headers<'a>(&'a [Block]);

impl Headers<'_> {
    fn id(&self, height: u32) -> BlockId {
        let index = height as usize;
        let from_child = self.0.get(index + 1).map(|child| child.header.prev_blockhash);
        BlockId { height, hash: from_child.unwrap_or_else(|| self.0[index].block_hash()) }
    }

    fn end(&self) -> u32 {
        self.0.len() as u32
    }
}

impl ChainView for Headers<'_> {
    fn checkpoint_height(&self) -> u32 {
        0
    }

    fn tip(&self) -> Option<BlockId> {
        Some(self.id(self.end() - 1))
    }

    fn tip_time(&self) -> Option<u32> {
        self.0.last().map(|block| block.header.time)
    }

    fn median_time(&mut self) -> Result<Option<u32>, SyncError> {
        Ok(self.0.iter().nth_back(5).map(|block| block.header.time))
    }

    /// Above the tip lies another branch, so that blocks taken off are a reorg even after a restart.
    fn hash_at(&mut self, height: u32) -> Result<Option<BlockHash>, SyncError> {
        Ok(Some(if height < self.end() { self.id(height).hash } else { BlockHash::all_zeros() }))
    }

    /// Has no gaps, so that a reorg takes the scans back to the fork and no further.
    fn locator(&mut self, from: BlockId) -> Result<Vec<BlockId>, SyncError> {
        Ok((0..=from.height).rev().map(|height| self.id(height)).collect())
    }

    fn first_height_since(&mut self, time: u32) -> Result<Option<u32>, SyncError> {
        Ok(Some(self.0.partition_point(|block| block.header.time < time) as u32))
    }
}

pub(crate) struct Rig {
    pub(crate) syncer: Syncer,
    /// The best chain, indexed by height.
    pub(crate) chain: Vec<Block>,
    pub(crate) now: u64,
    pub(crate) directory: Option<TempDir>,
    blocks_made: u32,
    last_event: u64,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::around(Store::in_memory(Network::Regtest, 0).unwrap(), None)
    }

    pub(crate) fn on_disk() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(directory.path(), Network::Regtest).unwrap();
        Self::around(store, Some(directory))
    }

    /// A wallet that watches these owners' scripts from the start.
    pub(crate) fn watching(owners: &[u8]) -> Self {
        let mut rig = Self::new();
        let watches: Vec<_> = owners.iter().map(|&owner| address(&script(owner))).collect();
        rig.add(&watches, &AddOptions::default()).unwrap();
        rig.catch_up();
        rig
    }

    fn around(store: Store, directory: Option<TempDir>) -> Self {
        let chain = vec![block(0, BlockHash::all_zeros(), vec![coinbase(0, STRANGER, 1)])];
        let (syncer, now) = (Syncer::new(store, DEPTH).unwrap(), START.into());
        let mut rig = Self { syncer, chain, now, directory, blocks_made: 0, last_event: 0 };
        rig.follow_store();
        rig
    }

    pub(crate) fn store(&self) -> &Store {
        self.syncer.store()
    }

    pub(crate) fn set(&self) -> &WatchSet {
        self.syncer.watch_set()
    }

    pub(crate) fn set_mut(&mut self) -> &mut WatchSet {
        self.syncer.watch_set_mut()
    }

    pub(crate) fn restart(&mut self) {
        let empty = Syncer::new(Store::in_memory(Network::Regtest, 0).unwrap(), DEPTH).unwrap();
        let mut store = std::mem::replace(&mut self.syncer, empty).into_store();
        if let Some(directory) = &self.directory {
            store = Store::open(directory.path()).unwrap();
        }
        self.syncer = Syncer::new(store, DEPTH).unwrap();
        self.follow_store();
    }

    /// The wallet's file as a backup would hold it, for a rig on disk.
    pub(crate) fn backup(&self) -> Vec<u8> {
        self.store().make_whole().unwrap();
        let directory = self.directory.as_ref().unwrap();
        std::fs::read(directory.path().join("wallet.sqlite")).unwrap()
    }

    /// Goes on with an empty wallet, or with a backup whose chain is ours up to `fork`.
    pub(crate) fn restore(&mut self, backup: Option<&[u8]>, fork: u32) {
        let directory = tempfile::tempdir().unwrap();
        if let Some(bytes) = backup {
            std::fs::write(directory.path().join("wallet.sqlite"), bytes).unwrap();
        }
        let store = Store::open_or_create(directory.path(), Network::Regtest).unwrap();
        self.syncer = Syncer::new(store, DEPTH).unwrap();
        self.directory = Some(directory);
        self.restart();
        let chain = self.chain.clone();
        self.reorg(fork);
        self.chain = chain;
        self.commit(Vec::new());
        self.catch_up();
    }

    fn follow_store(&mut self) {
        drop(self.syncer.refresh(|_| Ok(())).unwrap());
        self.check_pending();
    }

    /// The syncer reads only what changed, which must come to the same as reading everything.
    fn check_pending(&self) {
        assert_eq!(self.syncer.pending(), self.store().pending().unwrap());
    }

    fn follow_chain(&mut self) {
        let chain = &mut Headers(&self.chain);
        drop(self.syncer.follow_chain(chain, true, self.now, |_| Ok(())).unwrap());
        self.follow_store();
    }

    /// With no progress, this stores the tip alone.
    pub(crate) fn commit(&mut self, progress: Vec<ScanBatch>) {
        let changes = self.syncer.commit(progress, &mut Headers(&self.chain), self.now).unwrap();
        assert!(!changes.is_commit_refused);
        self.follow_store();
    }

    /// Writes as another process would, and has the syncer catch up.
    pub(crate) fn change<T>(&mut self, change: impl FnOnce(&Store, u64) -> T) -> T {
        let result = change(self.store(), self.now);
        self.follow_store();
        result
    }

    pub(crate) fn rescan(&mut self) {
        self.change(|store, _| store.rescan(None)).unwrap();
    }

    /// Has new blocks scanned for the watches that are behind, as a node soon does.
    pub(crate) fn go_live(&mut self) {
        for uptime in [0, 60].map(Duration::from_secs) {
            let chain = &mut Headers(&self.chain);
            drop(self.syncer.go_live(true, None, chain, uptime, self.now).unwrap());
        }
        self.follow_store();
    }

    /// Forgets the blocks above `fork` with all that they held, as `rescan --reset` does.
    pub(crate) fn reset(&mut self, fork: u32) {
        self.chain.truncate(fork as usize + 1);
        drop(self.syncer.note_tip_change(TipChange::Reset));
        self.follow_chain();
    }

    pub(crate) fn update(&mut self, txid: Txid, update: PendingUpdate) {
        self.syncer.update_pending([(txid, update)], self.now).unwrap();
        self.check_pending();
    }

    pub(crate) fn date(&mut self, watch: WatchId, dating: Dating) {
        self.syncer.date_watches(&[(watch, dating)], self.now).unwrap();
    }

    /// Stores watches, without starting their scan.
    pub(crate) fn add(
        &mut self,
        watches: &[NewWatch],
        options: &AddOptions,
    ) -> Result<Vec<Added>, WatchError> {
        self.change(|store, now| store.add_watches(watches, options, now))
    }

    pub(crate) fn add_one(&mut self, watch: &NewWatch, options: &AddOptions) -> WatchId {
        self.add(slice::from_ref(watch), options).unwrap()[0].id
    }

    pub(crate) fn remove(&mut self, watch: WatchId) {
        self.change(|store, now| store.remove_watch(watch, now)).unwrap();
    }

    pub(crate) fn payer(&self) -> Payer<'_> {
        Payer::seeded(self.store(), self.store().own_version())
    }

    pub(crate) fn prepare_bump(&self, txid: Txid, fee: Fee) -> Result<Prepared, SpendError> {
        self.payer().prepare_follow_up(FollowUp::Bump, txid, fee, Signers::Any)
    }

    pub(crate) fn tip(&self) -> u32 {
        self.chain.len() as u32 - 1
    }

    fn id(&self, height: u32) -> BlockId {
        Headers(&self.chain).id(height)
    }

    /// Extends the chain by a block stamped `time`, of which the wallet hears nothing yet.
    pub(crate) fn mine_unseen(&mut self, transactions: &[&Transaction], time: u32) {
        self.blocks_made += 1;
        let mut txdata: Vec<_> = transactions.iter().copied().cloned().collect();
        if !txdata.first().is_some_and(Transaction::is_coinbase) {
            txdata.insert(0, coinbase(self.blocks_made, STRANGER, 1));
        }
        let mut block = block(self.tip() + 1, self.id(self.tip()).hash, txdata);
        block.header.time = time;
        self.chain.push(block);
    }

    /// Hears of the blocks that were mined unseen, and scans them.
    pub(crate) fn come_back(&mut self) {
        self.commit(Vec::new());
        self.catch_up();
    }

    /// Extends the chain, and scans the block for the watches that had reached its parent.
    pub(crate) fn mine(&mut self, transactions: &[&Transaction]) {
        let (parent, height) = (self.id(self.tip()), self.tip() + 1);
        self.mine_unseen(transactions, START + 600 * height);
        self.commit(Vec::new());
        for scan in self.store().scans().unwrap() {
            if scan.progress == ScanProgress::At(parent) {
                self.scan_block(scan.id, height);
            }
        }
    }

    pub(crate) fn mine_empty(&mut self, blocks: u32) {
        (0..blocks).for_each(|_| self.mine(&[]));
    }

    /// Takes both ways into the ledger, by turns.
    fn scan_block(&mut self, scan: ScanId, height: u32) {
        let (id, block) = (self.id(height), self.chain[height as usize].clone());
        let proven = if height.is_multiple_of(2) {
            ProvenBlock::from_whole(id, block.header, serialize(&block.txdata))
        } else {
            let proof = MerkleBlock::from_block_with_predicate(&block, |_| true);
            ProvenBlock::from_filtered(id, &proof, block.txdata)
        };
        let matches = self.set_mut().sight(scan, &proven.unwrap()).unwrap().matches;
        self.commit(vec![ScanBatch { scan, height, matches }]);
    }

    /// Brings every scan that is behind `height` up to it.
    pub(crate) fn scan_to(&mut self, height: u32) {
        let scans = self.store().scans().unwrap();
        self.follow_chain();
        for id in scans.iter().map(|scan| scan.id) {
            let started = self.syncer.scans().iter().find(|scan| scan.id == id).unwrap();
            (started.next_height().unwrap()..=height).for_each(|next| self.scan_block(id, next));
        }
    }

    /// Brings every scan to the tip, where they join.
    pub(crate) fn catch_up(&mut self) {
        self.scan_to(self.tip());
        let scans = self.store().scans().unwrap();
        for &from in scans.iter().skip(1) {
            let changes = self.syncer.merge(vec![Merge { from, into: scans[0].id }], self.now);
            assert_eq!(changes.unwrap().merged.len(), 1);
            self.follow_store();
        }
    }

    /// Takes the blocks above `fork` off the chain.
    pub(crate) fn reorg(&mut self, fork: u32) {
        self.chain.truncate(fork as usize + 1);
        drop(self.syncer.note_tip_change(TipChange::Reorg));
        self.follow_chain();
        self.commit(Vec::new());
    }

    /// Has a peer relay `transaction`, and returns whether it became pending.
    pub(crate) fn relay(&mut self, transaction: &Transaction) -> bool {
        self.relay_all(slice::from_ref(transaction), u64::MAX)
    }

    /// The same for a peer that has `room` slots left.
    pub(crate) fn relay_all(&mut self, transactions: &[Transaction], room: u64) -> bool {
        self.follow_store();
        let sent = transactions.iter().map(|it| (it.compute_txid(), it.clone()));
        let allowance = Allowance { pending: room, today: room };
        let (outcome, _) = self.syncer.relay(sent, "peer", allowance, self.now).unwrap();
        self.check_pending();
        !outcome.parents.is_empty()
    }

    pub(crate) fn send(&mut self, transaction: &Transaction) -> bool {
        self.change(|store, now| store.record_own(transaction, now)).unwrap()
    }

    /// The events since the last call.
    pub(crate) fn news(&mut self) -> Vec<Event> {
        let events = self.store().events(self.last_event, u32::MAX).unwrap();
        for event in &events {
            assert!(event.id > self.last_event);
            self.last_event = event.id;
        }
        events
    }

    /// The confirmed, pending and immature balance of all watches.
    pub(crate) fn balance(&self) -> (u64, i64, u64) {
        let Balance { confirmed, pending, immature } = self.store().balance(&Scope::All).unwrap();
        (confirmed.to_sat(), pending.to_sat(), immature.to_sat())
    }

    /// The amounts in the history, newest first.
    pub(crate) fn amounts(&self, scope: &Scope) -> Vec<i64> {
        let history = self.store().history(scope, Page::default()).unwrap();
        history.iter().map(|entry| entry.net.to_sat()).collect()
    }

    /// The rows of the table of proofs, for a rig on disk.
    pub(crate) fn stored_proofs(&self) -> u32 {
        let file = self.directory.as_ref().unwrap().path().join("wallet.sqlite");
        let db = rusqlite::Connection::open(file).unwrap();
        db.query_row("SELECT count(*) FROM proofs", [], |row| row.get(0)).unwrap()
    }

    pub(crate) fn status(&self, transaction: &Transaction) -> Option<TxStatus> {
        self.store().status(transaction.compute_txid()).unwrap()
    }
}
