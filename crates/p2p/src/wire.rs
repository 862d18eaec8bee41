//! Commands and payloads, which are the same on both transports.

mod command;
mod cursor;
mod decode;
mod encode;
mod gossip;
mod transaction;

pub(crate) use command::{Command, NAME_BYTES};
pub(crate) use cursor::Cursor;
pub(crate) use decode::decode;
pub(crate) use encode::encode;
pub(crate) use transaction::block_transactions;

/// The largest payload (Core's `MAX_PROTOCOL_MESSAGE_LENGTH`).
pub(crate) const MAX_PAYLOAD_BYTES: usize = 4_000_000;
/// The most that a block holds, not counting witnesses (BIP141).
pub(crate) const MAX_STRIPPED_BYTES: usize = 1_000_000;
/// As many of the smallest valid transactions as fit a block.
const MAX_BLOCK_TRANSACTIONS: usize = MAX_STRIPPED_BYTES / 60;
/// A partial Merkle tree has a flag bit for each node: two a leaf, and an odd one for each level.
const MAX_FLAG_BYTES: usize = (2 * MAX_BLOCK_TRANSACTIONS + 16).div_ceil(8);
/// Core's `MAX_INV_SZ`.
const MAX_INVENTORY: usize = 50_000;
/// Core's `MAX_HEADERS_RESULTS`, and BIP157's limit for `cfheaders`.
const MAX_HEADERS: usize = 2_000;
/// The most entries in `addr` or `addrv2` (BIP155).
const MAX_ADDRESSES: usize = 1_000;
/// The longest address in `addrv2` (BIP155).
const MAX_ADDRESS_BYTES: usize = 512;
