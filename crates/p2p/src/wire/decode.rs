//! From a command and its payload to an [`Incoming`] message.

use bitcoin::block::Header;
use bitcoin::p2p::message_blockdata::Inventory;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bitcoin::{BlockHash, MerkleBlock, Txid};

use super::{
    Command, Cursor, MAX_BLOCK_TRANSACTIONS, MAX_FLAG_BYTES, MAX_HEADERS, MAX_INVENTORY,
    MAX_PAYLOAD_BYTES, gossip, transaction,
};
use crate::{Error, FilteredBlock, Incoming, RawBlock};

/// Decodes one message. A `merkleblock` comes out without its transactions.
pub(crate) fn decode(command: Command, payload: &[u8]) -> Result<Incoming, Error> {
    let cursor = &mut Cursor::new(command, payload);
    let message = match command {
        Command::Ping => Incoming::Ping(cursor.decode()?),
        Command::Pong => Incoming::Pong(cursor.decode()?),
        Command::FeeFilter => Incoming::FeeFilter(cursor.decode()?),
        Command::Headers => {
            Incoming::Headers(cursor.list(MAX_HEADERS, Header::SIZE + 1, header)?)
        }
        Command::Inv => {
            let (blocks, transactions) = inventory(cursor)?;
            Incoming::Inventory { blocks, transactions }
        }
        Command::NotFound => Incoming::NotFound(inventory(cursor)?.1),
        Command::GetData => Incoming::GetTransactions(inventory(cursor)?.1),
        Command::MerkleBlock => Incoming::FilteredBlock(FilteredBlock {
            proof: merkle_block(cursor)?,
            transactions: Vec::new(),
        }),
        Command::Block => Incoming::Block(RawBlock {
            header: cursor.decode()?,
            transactions: cursor.bytes(cursor.rest().len())?.to_vec(),
        }),
        Command::Tx => Incoming::Transaction(transaction::single(cursor)?),
        Command::Addr => Incoming::Addresses(gossip::addr(cursor)?),
        Command::AddrV2 => Incoming::Addresses(gossip::addr_v2(cursor)?),
        Command::CFHeaders => Incoming::FilterHeaders(CFHeaders {
            filter_type: cursor.decode()?,
            stop_hash: cursor.decode()?,
            previous_filter_header: cursor.decode()?,
            filter_hashes: cursor.list(MAX_HEADERS, 32, Cursor::decode)?,
        }),
        Command::CFilter => Incoming::Filter(CFilter {
            filter_type: cursor.decode()?,
            block_hash: cursor.decode()?,
            filter: cursor.prefixed_bytes(MAX_PAYLOAD_BYTES)?.to_vec(),
        }),
        _ => return Ok(Incoming::Ignored),
    };
    cursor.finish()?;
    Ok(message)
}

fn header(cursor: &mut Cursor<'_>) -> Result<Header, Error> {
    let header = cursor.decode()?;
    match cursor.decode::<u8>()? {
        0 => Ok(header),
        _ => Err(cursor.malformed("a header claims transactions")),
    }
}

/// The blocks and transactions of an inventory; items of other types are skipped.
fn inventory(cursor: &mut Cursor<'_>) -> Result<(Vec<BlockHash>, Vec<Txid>), Error> {
    let (mut blocks, mut transactions) = (Vec::new(), Vec::new());
    for _ in 0..cursor.count(MAX_INVENTORY, 36)? {
        match cursor.decode()? {
            Inventory::Block(hash) | Inventory::WitnessBlock(hash) => blocks.push(hash),
            Inventory::Transaction(id) | Inventory::WitnessTransaction(id) => transactions.push(id),
            _ => {}
        }
    }
    Ok((blocks, transactions))
}

fn merkle_block(cursor: &mut Cursor<'_>) -> Result<MerkleBlock, Error> {
    let mut ahead = cursor.clone();
    ahead.bytes(Header::SIZE + size_of::<u32>())?;
    let hashes = ahead.count(MAX_BLOCK_TRANSACTIONS, 32)?;
    ahead.bytes(hashes * 32)?;
    ahead.prefixed_bytes(MAX_FLAG_BYTES)?;
    cursor.decode()
}
