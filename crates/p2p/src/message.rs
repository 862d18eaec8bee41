//! The messages that a light client sends and receives after the handshake.

use bitcoin::block::Header;
use bitcoin::consensus::serialize;
use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message_bloom::FilterLoad;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bitcoin::{Block, BlockHash, MerkleBlock, Transaction, Txid};

use crate::wire::block_transactions;
use crate::{Error, PeerAddress};

/// A message to a peer.
///
/// A list of blocks or transactions goes out as however many messages the protocol's limit of
/// 50,000 items requires, and as none if it is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outgoing {
    /// Asks for a [`Incoming::Pong`], which a node sends after serving all earlier block requests.
    Ping(u64),
    /// Answers a ping.
    Pong(u64),
    /// Asks that new blocks be announced by their headers (BIP130).
    SendHeaders,
    /// Asks for up to 2,000 headers.
    GetHeaders {
        /// At most 101 hashes, newest first. The reply starts after the first on the peer's chain.
        locator: Vec<BlockHash>,
        /// The last header wanted.
        stop: Option<BlockHash>,
    },
    /// Replaces the connection's Bloom filter, and starts transaction announcements (BIP37).
    FilterLoad(FilterLoad),
    /// Adds an element of at most 520 bytes to the loaded filter.
    FilterAdd(Vec<u8>),
    /// Removes the filter, after which the peer announces every transaction.
    FilterClear,
    /// Asks for blocks through the loaded filter.
    GetFilteredBlocks(Vec<BlockHash>),
    /// Asks for whole blocks.
    GetBlocks {
        /// The blocks wanted.
        hashes: Vec<BlockHash>,
        /// Whether they should come with witnesses.
        witness: bool,
    },
    /// Asks for unconfirmed transactions.
    GetTransactions(Vec<Txid>),
    /// Asks the peer to announce the transactions of its mempool that match the filter (BIP35).
    Mempool,
    /// Offers transactions, which the peer may then ask for.
    Announce(Vec<Txid>),
    /// A transaction, with its witnesses.
    Transaction(Transaction),
    /// Asks for the addresses of other nodes.
    GetAddresses,
    /// Asks for the hashes of up to 2,000 basic filters (BIP157).
    GetFilterHeaders {
        /// The height of the first block.
        start_height: u32,
        /// The last block.
        stop: BlockHash,
    },
    /// Asks for up to 1,000 basic filters (BIP157).
    GetFilters {
        /// The height of the first block.
        start_height: u32,
        /// The last block.
        stop: BlockHash,
    },
}

/// A message from a peer: well-formed and within limits, but otherwise unverified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incoming {
    /// Must be answered with [`Outgoing::Pong`].
    Ping(u64),
    /// The answer to a ping.
    Pong(u64),
    /// Headers, asked for or announced.
    Headers(Vec<Header>),
    /// An announcement.
    Inventory {
        /// The blocks announced.
        blocks: Vec<BlockHash>,
        /// The transactions announced.
        transactions: Vec<Txid>,
    },
    /// A `merkleblock` with its transactions.
    FilteredBlock(FilteredBlock),
    /// A whole block.
    Block(RawBlock),
    /// A transaction that is no part of a filtered block. Its witnesses prove nothing, and are
    /// left out if they have over 20,000 items.
    Transaction(Transaction),
    /// Transactions that were asked for and that the peer will not serve.
    NotFound(Vec<Txid>),
    /// The peer asks for these transactions.
    GetTransactions(Vec<Txid>),
    /// The lowest fee rate that the peer accepts, in satoshis per 1,000 virtual bytes (BIP133).
    FeeFilter(u64),
    /// The IPv4, IPv6 and Tor v3 entries of an `addr` or `addrv2` message.
    Addresses(Vec<Gossip>),
    /// Filter hashes (BIP157).
    FilterHeaders(CFHeaders),
    /// One block's compact filter (BIP157).
    Filter(CFilter),
    /// Any other message, or a BIP324 decoy: undecoded, and reported so that floods can be counted.
    Ignored,
}

/// A `merkleblock`, joined with the matched transactions that followed it.
///
/// It is delivered as soon as the last of them has arrived, or incomplete if another message comes
/// first. One that is still waiting when the connection ends is not delivered. The caller must
/// verify the proof, and check that no transaction is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilteredBlock {
    /// The header and partial Merkle tree.
    pub proof: MerkleBlock,
    /// Matched transactions in order of arrival, without witnesses; none if the tree is invalid.
    pub transactions: Vec<Transaction>,
}

/// A block whose transactions are left as they came, since a scan decodes only those that it wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawBlock {
    /// Its header.
    pub header: Header,
    /// What follows the header: supposedly a count, and that many transactions.
    pub transactions: Vec<u8>,
}

impl RawBlock {
    /// Decodes every transaction.
    ///
    /// From the transaction that takes the block past 500,000 witness items, witnesses are left out,
    /// since they would take many times their size in memory. Txids and the Merkle root are unaffected.
    pub fn decode(&self) -> Result<Block, Error> {
        Ok(Block { header: self.header, txdata: block_transactions(&self.transactions)? })
    }

    /// The block as a filter that matches only its first transaction, the coinbase, would show it.
    pub fn filter_coinbase(&self) -> Result<FilteredBlock, Error> {
        let block = self.decode()?;
        let empty = Error::Malformed { what: "block", reason: "it has no transactions" };
        let coinbase = block.coinbase().ok_or(empty)?.clone();
        let txid = coinbase.compute_txid();
        let proof = MerkleBlock::from_block_with_predicate(&block, |it| *it == txid);
        Ok(FilteredBlock { proof, transactions: vec![coinbase] })
    }

    /// As [`Self::decode`], but `None` for a block that would lose witnesses, and may well be valid.
    pub fn decode_exactly(&self) -> Result<Option<Block>, Error> {
        let size = Header::SIZE + self.transactions.len();
        Ok(Some(self.decode()?).filter(|block| block.total_size() == size))
    }
}

impl From<&Block> for RawBlock {
    fn from(block: &Block) -> Self {
        Self { header: block.header, transactions: serialize(&block.txdata) }
    }
}

/// What a peer says of another node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gossip {
    /// Where it listens.
    pub address: PeerAddress,
    /// What it is said to offer.
    pub services: ServiceFlags,
    /// When it was last seen, in seconds since 1970.
    pub time: u32,
}
