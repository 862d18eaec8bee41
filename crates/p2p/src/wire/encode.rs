//! From an [`Outgoing`] message to commands and payloads.

use bitcoin::BlockHash;
use bitcoin::consensus::serialize;
use bitcoin::hashes::Hash;
use bitcoin::p2p::message_blockdata::Inventory;

use super::{Command, MAX_INVENTORY};
use crate::Outgoing;
use crate::version::PROTOCOL_VERSION;

/// The only filter type that BIP158 defines.
const BASIC_FILTER: u8 = 0;
/// BIP37's type of inventory item, which the library has no name for.
const FILTERED_BLOCK: u32 = 3;

/// Calls `emit` with each command and payload that `message` amounts to.
pub(crate) fn encode(message: &Outgoing, mut emit: impl FnMut(Command, &[u8])) {
    match message {
        Outgoing::Ping(nonce) => emit(Command::Ping, &nonce.to_le_bytes()),
        Outgoing::Pong(nonce) => emit(Command::Pong, &nonce.to_le_bytes()),
        Outgoing::SendHeaders => emit(Command::SendHeaders, &[]),
        Outgoing::GetHeaders { locator, stop } => {
            let stop = stop.unwrap_or_else(BlockHash::all_zeros);
            emit(Command::GetHeaders, &serialize(&(PROTOCOL_VERSION, locator, stop)));
        }
        Outgoing::FilterLoad(filter) => emit(Command::FilterLoad, &serialize(filter)),
        Outgoing::FilterAdd(element) => emit(Command::FilterAdd, &serialize(element)),
        Outgoing::FilterClear => emit(Command::FilterClear, &[]),
        Outgoing::GetFilteredBlocks(hashes) => {
            let filtered = |hash: BlockHash| Inventory::Unknown {
                inv_type: FILTERED_BLOCK,
                hash: hash.to_byte_array(),
            };
            inventory(Command::GetData, hashes, filtered, emit);
        }
        Outgoing::GetBlocks { hashes, witness } => {
            let item = if *witness { Inventory::WitnessBlock } else { Inventory::Block };
            inventory(Command::GetData, hashes, item, emit);
        }
        Outgoing::GetTransactions(txids) => {
            inventory(Command::GetData, txids, Inventory::WitnessTransaction, emit);
        }
        Outgoing::Mempool => emit(Command::Mempool, &[]),
        Outgoing::Announce(txids) => inventory(Command::Inv, txids, Inventory::Transaction, emit),
        Outgoing::Transaction(transaction) => emit(Command::Tx, &serialize(transaction)),
        Outgoing::GetAddresses => emit(Command::GetAddr, &[]),
        Outgoing::GetFilterHeaders { start_height, stop } => {
            emit(Command::GetCFHeaders, &serialize(&(BASIC_FILTER, start_height, stop)));
        }
        Outgoing::GetFilters { start_height, stop } => {
            emit(Command::GetCFilters, &serialize(&(BASIC_FILTER, start_height, stop)));
        }
    }
}

fn inventory<H: Copy>(
    command: Command,
    hashes: &[H],
    item: impl Fn(H) -> Inventory,
    mut emit: impl FnMut(Command, &[u8]),
) {
    for hashes in hashes.chunks(MAX_INVENTORY) {
        emit(command, &serialize(&Vec::from_iter(hashes.iter().copied().map(&item))));
    }
}
