//! The commands in use: their names, BIP324 short ids and size limits.

use strum::{EnumString, FromRepr, IntoStaticStr};

use super::{
    MAX_ADDRESS_BYTES, MAX_ADDRESSES, MAX_BLOCK_TRANSACTIONS, MAX_FLAG_BYTES, MAX_HEADERS,
    MAX_INVENTORY, MAX_PAYLOAD_BYTES,
};
use crate::Error;

/// The width to which a command's name is padded with zeros.
pub(crate) const NAME_BYTES: usize = 12;

/// The type of a message, which is its name in lower case. A number below 256 is its short id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, FromRepr, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[repr(u16)]
pub(crate) enum Command {
    Addr = 1,
    Block = 2,
    FeeFilter = 5,
    FilterAdd = 6,
    FilterClear = 7,
    FilterLoad = 8,
    GetData = 11,
    GetHeaders = 12,
    Headers = 13,
    Inv = 14,
    Mempool = 15,
    MerkleBlock = 16,
    NotFound = 17,
    Ping = 18,
    Pong = 19,
    Tx = 21,
    GetCFilters = 22,
    CFilter = 23,
    GetCFHeaders = 24,
    CFHeaders = 25,
    AddrV2 = 28,
    GetAddr = 256,
    SendAddrV2,
    SendHeaders,
    Verack,
    Version,
    /// All that are neither sent nor decoded.
    #[strum(serialize = "message")]
    Other,
}

impl Command {
    pub(crate) fn from_short_id(id: u8) -> Self {
        Self::from_repr(id.into()).unwrap_or(Self::Other)
    }

    pub(crate) fn short_id(self) -> Option<u8> {
        (self as u16).try_into().ok()
    }

    pub(crate) fn from_padded_name(name: &[u8; NAME_BYTES]) -> Self {
        str::from_utf8(name).unwrap_or("").trim_end_matches('\0').parse().unwrap_or(Self::Other)
    }

    pub(crate) fn padded_name(self) -> [u8; NAME_BYTES] {
        let name = <&str>::from(self).as_bytes();
        std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
    }

    /// Refuses a payload longer than any valid one of this command.
    pub(crate) fn check_length(self, length: u64) -> Result<usize, Error> {
        /// Every count that is limited here fits a three-byte CompactSize.
        const COUNT: usize = 3;
        let limit = match self {
            Self::Ping | Self::Pong | Self::FeeFilter => 8,
            // About 350 bytes are defined; the rest is room for later fields.
            Self::Version => 1024,
            Self::Headers => COUNT + MAX_HEADERS * 81,
            Self::CFHeaders => 65 + COUNT + MAX_HEADERS * 32,
            Self::Inv | Self::GetData | Self::NotFound => COUNT + MAX_INVENTORY * 36,
            Self::Addr => COUNT + MAX_ADDRESSES * 30,
            Self::AddrV2 => COUNT + MAX_ADDRESSES * (19 + MAX_ADDRESS_BYTES),
            Self::MerkleBlock => 84 + COUNT + MAX_BLOCK_TRANSACTIONS * 32 + COUNT + MAX_FLAG_BYTES,
            _ => MAX_PAYLOAD_BYTES,
        };
        Error::check_size(self.into(), length, limit)
    }
}
