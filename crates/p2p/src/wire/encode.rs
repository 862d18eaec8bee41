//! From an [`Outgoing`] message to commands and payloads.

use bitcoin::consensus::serialize;
use bitcoin::hashes::Hash;
use bitcoin::{BlockHash, VarInt};

use super::{Command, MAX_INVENTORY, item};
use crate::Outgoing;
use crate::version::PROTOCOL_VERSION;

/// The only filter type that BIP158 defines.
const BASIC_FILTER: u8 = 0;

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
            inventory(Command::GetData, item::FILTERED_BLOCK, hashes, emit);
        }
        Outgoing::GetBlocks { hashes, witness } => {
            let flag = if *witness { item::WITNESS_FLAG } else { 0 };
            inventory(Command::GetData, item::BLOCK | flag, hashes, emit);
        }
        Outgoing::GetTransactions(txids) => {
            inventory(Command::GetData, item::TRANSACTION | item::WITNESS_FLAG, txids, emit);
        }
        Outgoing::Mempool => emit(Command::Mempool, &[]),
        Outgoing::Announce(txids) => inventory(Command::Inv, item::TRANSACTION, txids, emit),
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

fn inventory(
    command: Command,
    item_type: u32,
    hashes: &[impl Hash<Bytes = [u8; 32]>],
    mut emit: impl FnMut(Command, &[u8]),
) {
    for hashes in hashes.chunks(MAX_INVENTORY) {
        let mut payload = serialize(&VarInt::from(hashes.len()));
        payload.reserve(hashes.len() * 36);
        for hash in hashes {
            payload.extend_from_slice(&item_type.to_le_bytes());
            payload.extend_from_slice(hash.as_byte_array());
        }
        emit(command, &payload);
    }
}
