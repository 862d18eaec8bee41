//! Answers from one state of the ledger and the node.

use std::collections::HashMap;
use std::ops::Range;

use bloomlight_node::bitcoin::block::Header;
use bloomlight_node::bitcoin::consensus::encode::serialize_hex;
use bloomlight_node::bitcoin::{BlockHash, ScriptBuf, Txid};
use bloomlight_node::chain::BlockId;
use bloomlight_node::wallet::{
    Extent, MerkleBranches, PublicTransaction, Revision, ScriptIndex, Store, StoreError,
};
use bloomlight_node::{Client, HeaderReader, Status};
use serde_json::{Value, json};

use super::Failure;
use super::call::{MAX_HEADERS, Query, SERVER_NAME};
use super::history::{History, ScriptHash};
use super::network::per_kvb;
use super::version::Version;

/// The highest relay fee that nodes have by default, in sat/kvB.
const USUAL_RELAY_FEE: u64 = 1_000;

/// What all clients share, because it is slow to work out again.
pub(super) struct Caches {
    /// Every script that was watched while we ran; the store says whether it still is.
    scripts: HashMap<ScriptHash, ScriptBuf>,
    script_cursor: i64,
    branches: MerkleBranches,
    headers: HeaderReader,
    genesis: BlockHash,
}

impl Caches {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            scripts: HashMap::new(),
            script_cursor: 0,
            branches: MerkleBranches::default(),
            headers: client.headers(),
            genesis: client.params().genesis().hash,
        }
    }
}

pub(super) struct View<'a> {
    store: &'a Store,
    index: ScriptIndex<'a>,
    status: &'a Status,
    caches: &'a mut Caches,
    /// The height that a finished history reaches, if the network's tip is known.
    goal: Option<u32>,
    /// The heights of the lowest and the highest scan, or `None` for one that has not started.
    scanned: [Option<u32>; 2],
}

impl<'a> View<'a> {
    /// `store` must be within a snapshot that began after `status` was read.
    pub(super) fn new(
        store: &'a Store,
        status: &'a Status,
        caches: &'a mut Caches,
    ) -> Result<Self, StoreError> {
        let (index, scripts) = (ScriptIndex::new(store), &mut caches.scripts);
        index.visit_new_scripts(&mut caches.script_cursor, |script| {
            scripts.insert(ScriptHash::of(&script), script);
        })?;
        // After a reorg, the store has the new tip before the status does.
        let goal = Some(status.height.max(store.tip_height()?)).filter(|_| status.has_network_tip);
        let scans = store.scans()?;
        let scanned =
            [scans.first(), scans.last()].map(|it| it.map_or(goal, |it| it.progress.height()));
        Ok(Self { store, index, status, caches, goal, scanned })
    }

    pub(super) fn answer(&mut self, query: &Query, version: Version) -> Result<Value, Failure> {
        // A peer's floor rises when its mempool is full, but Electrum derives its dust limit from this.
        let floor = self.status.fee_floor_sat_per_kvb.unwrap_or(USUAL_RELAY_FEE);
        let relay_fee = || per_kvb(floor.min(USUAL_RELAY_FEE));
        Ok(match *query {
            Query::Constant(ref value) => value.clone(),
            Query::Features => json!({
                "genesis_hash": self.caches.genesis,
                "hash_function": "sha256",
                "hosts": {},
                "protocol_min": Version::LOWEST.0,
                "protocol_max": Version::HIGHEST.0,
                "pruning": null,
                "server_version": SERVER_NAME,
            }),
            Query::RelayFee => relay_fee(),
            Query::MempoolInfo => json!({
                "mempoolminfee": per_kvb(floor),
                "minrelaytxfee": relay_fee(),
                "incrementalrelayfee": per_kvb(USUAL_RELAY_FEE),
            }),
            Query::Header(height) => self.header(height)?.into(),
            Query::Headers(ref heights) => {
                let headers =
                    Vec::from_iter(self.headers(heights.clone())?.iter().map(serialize_hex));
                let count = headers.len();
                match version.lists_headers() {
                    true => json!({"count": count, "headers": headers, "max": MAX_HEADERS}),
                    false => json!({"count": count, "hex": headers.concat(), "max": MAX_HEADERS}),
                }
            }
            Query::History(script) => self.history(script)?.entries(),
            Query::Mempool(script) => self.history(script)?.mempool_entries(),
            Query::Balance(script) => self.history(script)?.balance(),
            Query::Unspent(script) => self.history(script)?.unspent(),
            Query::Transaction { txid, is_verbose } => self.transaction(txid, is_verbose)?,
            Query::Merkle { txid, height } => self.merkle(txid, height)?,
        })
    }

    /// The whole history of a script, or else a failure; never a part.
    pub(super) fn history(&self, script: ScriptHash) -> Result<History, Failure> {
        let script = self.caches.scripts.get(&script);
        match (script, script.map(|script| self.index.extent(script)).transpose()?) {
            (Some(script), Some(Extent::UpTo(height))) => {
                self.require_finished(height)?;
                if self.index.starts_too_late(script)? {
                    return Err(Failure::LateBirthday);
                }
                if !self.status.mempool_read.contains(self.store, script)? {
                    return Err(Failure::NotYet("waiting for the peers' mempools".into()));
                }
                Ok(History(self.index.outputs(script)?))
            }
            (_, Some(Extent::Partial)) => Err(Failure::Partial),
            // A scan that is under way may yet bring it into a descriptor's look-ahead.
            _ => self.require_finished(self.scanned[0]).and(Err(Failure::Unwatched)),
        }
    }

    pub(super) fn revision(&self) -> Result<Revision, StoreError> {
        self.store.revision()
    }

    /// The scripts whose history may have changed, or `None` for all.
    pub(super) fn changed_since(
        &self,
        revision: Revision,
    ) -> Result<Option<Vec<ScriptHash>>, StoreError> {
        let scripts = self.index.changed_since(revision)?;
        Ok(scripts.map(|scripts| scripts.iter().map(|script| ScriptHash::of(script)).collect()))
    }

    /// The tip, while the peers agree on it.
    pub(super) fn tip(&self) -> Result<BlockId, Failure> {
        let tip = BlockId { height: self.status.height, hash: self.status.best_block };
        self.goal.map(|_| tip).ok_or_else(|| self.not_yet())
    }

    /// A header in hex.
    pub(super) fn header(&mut self, height: u32) -> Result<String, Failure> {
        let headers = self.headers(height..height.saturating_add(1))?;
        headers.first().map(serialize_hex).ok_or(Failure::BeyondTip(height))
    }

    fn headers(&mut self, heights: Range<u32>) -> Result<Vec<Header>, Failure> {
        let tip = self.tip()?;
        self.caches
            .headers
            .read(heights, tip)?
            .ok_or_else(|| Failure::NotYet("fetching headers".into()))
    }

    fn transaction(&self, txid: Txid, is_verbose: bool) -> Result<Value, Failure> {
        let PublicTransaction { transaction, block } =
            self.index.transaction(txid)?.ok_or(Failure::UnknownTransaction(txid))?;
        let hex = serialize_hex(&transaction);
        if !is_verbose {
            return Ok(hex.into());
        }
        // Core's sizes and `hash` would need the witnesses.
        let (version, locktime) = (transaction.version.0, transaction.lock_time.to_consensus_u32());
        let mut verbose =
            json!({"txid": txid, "hex": hex, "version": version, "locktime": locktime});
        if let Some((height, header)) = block {
            verbose["blockhash"] = json!(header.block_hash());
            verbose["confirmations"] = json!(self.tip()?.height.saturating_sub(height) + 1);
            (verbose["time"], verbose["blocktime"]) = (header.time.into(), header.time.into());
        }
        Ok(verbose)
    }

    fn merkle(&mut self, txid: Txid, height: u32) -> Result<Value, Failure> {
        // In the middle of a reorg a proof may be about to go, or about to come back.
        self.require_tip_scanned()?;
        let branch = self.caches.branches.read(self.store, txid)?.filter(|it| it.height == height);
        let branch = branch.ok_or(Failure::NoProof(txid, height))?;
        Ok(json!({"block_height": height, "pos": branch.position, "merkle": branch.siblings}))
    }

    /// Fails unless the highest scan has reached the network's tip.
    pub(super) fn require_tip_scanned(&self) -> Result<(), Failure> {
        self.require_finished(self.scanned[1])
    }

    fn require_finished(&self, scanned: Option<u32>) -> Result<(), Failure> {
        if self.goal.is_some() && scanned >= self.goal { Ok(()) } else { Err(self.not_yet()) }
    }

    fn not_yet(&self) -> Failure {
        Failure::NotYet(self.status.waiting.clone().unwrap_or("scanning blocks".into()))
    }
}
