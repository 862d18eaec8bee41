//! Tests of the whole crate, and the mining peer that they share.

mod damage;
mod forks;
mod model;
mod params;
mod real_headers;
mod rules;
mod search;
mod signet;
mod stretches;

use std::path::PathBuf;

use bitcoin::block::{Header, Version};
use bitcoin::hashes::Hash;
use bitcoin::{CompactTarget, Network, TxMerkleNode};
use tempfile::TempDir;

use crate::*;

/// A clock that no timestamp is ahead of.
const NOW: u64 = u32::MAX as u64;

fn bits(bits: u32) -> CompactTarget {
    CompactTarget::from_consensus(bits)
}

fn regtest() -> Params {
    Params::new(Network::Regtest)
}

/// The rules of `network` at regtest's difficulty.
fn easy(network: Network) -> Params {
    Params::new(network).with_pow_limit(regtest().pow_limit())
}

/// A path for a header file, which lasts as long as the directory.
fn scratch_file() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("headers");
    (directory, path)
}

fn solve(mut header: Header) -> Header {
    while !header.target().is_met_by(header.block_hash()) {
        header.nonce += 1;
    }
    header
}

/// A full node: it mines on its own chain, by its own copy of the rules, and serves it.
#[derive(Clone)]
struct Peer {
    params: Params,
    headers: Vec<Header>,
    /// Goes into each header, so that rival branches differ.
    tag: u32,
}

impl Peer {
    fn new(params: &Params) -> Self {
        Self { params: params.clone(), headers: vec![params.genesis_header()], tag: 0 }
    }

    /// A peer that has this one's blocks up to `height`, and mines others from there.
    fn fork(&self, height: u32, tag: u32) -> Self {
        Self {
            params: self.params.clone(),
            headers: self.headers[..=height as usize].to_vec(),
            tag,
        }
    }

    fn id(&self, height: u32) -> BlockId {
        BlockId { height, hash: self.headers[height as usize].block_hash() }
    }

    fn tip(&self) -> BlockId {
        self.id(self.headers.len() as u32 - 1)
    }

    /// The peer's rules, with checkpoints at these heights of its chain.
    fn checkpointed(&self, heights: &[u32]) -> Params {
        self.params
            .clone()
            .with_checkpoints(heights.iter().map(|&height| self.id(height)).collect())
    }

    /// Mines `count` blocks, each `gap` seconds after its parent.
    fn mine(mut self, count: u32, gap: i32) -> Self {
        for _ in 0..count {
            self.headers.push(solve(self.draft(gap)));
        }
        self
    }

    /// The next header, without its proof of work.
    fn draft(&self, gap: i32) -> Header {
        let parent = self.headers.last().unwrap();
        Header {
            version: Version::from_consensus(4),
            prev_blockhash: parent.block_hash(),
            merkle_root: TxMerkleNode::hash(&self.tag.to_le_bytes()),
            time: parent.time.strict_add_signed(gap),
            bits: self.next_bits(gap),
            nonce: 0,
        }
    }

    fn next_bits(&self, gap: i32) -> CompactTarget {
        let (network, limit) = (self.params.network(), self.params.pow_limit());
        let (height, period) = (self.headers.len(), self.params.period() as usize);
        let this_period = &self.headers[(height - 1) / period * period..];
        let (first, parent) = (this_period[0], self.headers[height - 1]);
        if network == Network::Regtest {
            limit
        } else if height % period == 0 {
            // Four bytes lower, where the library's arithmetic does not overflow.
            let lower = |high: CompactTarget| bits(high.to_consensus() - 0x0400_0000);
            let mut rules = bitcoin::params::Params::new(Network::Bitcoin);
            rules.pow_target_timespan = 600 * period as u64;
            rules.max_attainable_target = lower(limit).into();
            let base = if network == Network::Testnet4 { first.bits } else { parent.bits };
            let span = parent.time.saturating_sub(first.time).into();
            let next = CompactTarget::from_next_work_required(lower(base), span, rules);
            bits(next.to_consensus() + 0x0400_0000)
        } else if matches!(network, Network::Bitcoin | Network::Signet) {
            parent.bits
        } else if gap > 1200 {
            limit
        } else {
            this_period.iter().rfind(|header| header.bits != limit).unwrap_or(&first).bits
        }
    }

    /// Answers a `getheaders`.
    fn answer(&self, request: &HeaderRequest) -> &[Header] {
        assert!(request.locator.len() <= 101, "nodes hang up on longer locators");
        let tip = self.tip();
        let height_of = |&hash| match hash == tip.hash {
            true => Some(tip.height as usize),
            false => self.headers[1..].iter().position(|child| child.prev_blockhash == hash),
        };
        let start = request.locator.iter().find_map(height_of).unwrap_or(0) + 1;
        let stop = request.stop.as_ref().and_then(height_of).filter(|&stop| stop >= start);
        let end = stop.map_or(self.headers.len(), |stop| stop + 1);
        &self.headers[start..end.min(start + FULL_BATCH)]
    }

    /// One request and its reply.
    fn exchange(
        &self,
        chain: &mut Chain,
        follower: &mut Follower,
        reach: Reach,
    ) -> Result<Accepted, Error> {
        let request = chain.request(follower, reach)?;
        chain.accept(follower, self.answer(&request), NOW)
    }

    /// Answers until the chain has no more to ask. Returns the changes that it made.
    #[track_caller]
    fn serve(&self, chain: &mut Chain, follower: &mut Follower) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in 0..100 {
            let accepted = self.exchange(chain, follower, Reach::All).unwrap();
            changes.extend(Some(accepted.change).filter(|&change| change != Change::None));
            if !accepted.more {
                return changes;
            }
        }
        panic!("the requests never end");
    }

    fn serve_stretch(&self, chain: &mut Chain, stretch: Stretch) -> Result<StretchProgress, Error> {
        let mut download = StretchDownload::new(stretch);
        loop {
            let reply = self.answer(&download.request());
            match chain.accept_stretch(&mut download, reply)? {
                StretchProgress::More => {}
                progress => return Ok(progress),
            }
        }
    }

    /// Serves every missing stretch and then the tail, as a new connection.
    #[track_caller]
    fn sync(&self, chain: &mut Chain) -> Follower {
        for stretch in chain.missing_stretches(0).rev() {
            assert_eq!(self.serve_stretch(chain, stretch).unwrap(), StretchProgress::Complete);
        }
        let mut follower = Follower::default();
        self.serve(chain, &mut follower);
        follower
    }

    /// A chain in memory that has all this peer's headers, and its follower.
    fn synced_chain(&self) -> (Chain, Follower) {
        let mut chain = Chain::in_memory(self.params.clone());
        let follower = self.sync(&mut chain);
        assert_eq!(chain.tip(), Some(self.tip()));
        (chain, follower)
    }

    /// Checks that `chain` holds exactly this peer's headers.
    #[track_caller]
    fn assert_held_by(&self, chain: &mut Chain) {
        assert_eq!(chain.tip(), Some(self.tip()));
        let held = chain.read(0..u32::MAX).unwrap();
        assert!(held.iter().map(|held| &held.header).eq(&self.headers));
    }
}
