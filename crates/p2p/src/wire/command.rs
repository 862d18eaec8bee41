//! The commands in use: their names, BIP324 short ids and size limits.

use super::{
    MAX_ADDRESS_BYTES, MAX_ADDRESSES, MAX_BLOCK_TRANSACTIONS, MAX_FLAG_BYTES, MAX_HEADERS,
    MAX_INVENTORY, MAX_PAYLOAD_BYTES,
};
use crate::Error;

/// The width to which a command's name is padded with zeros.
pub(crate) const NAME_BYTES: usize = 12;

/// Defines [`Command`] from one row each of variant, name and short id (0 if it has none).
macro_rules! commands {
    ($($variant:ident $name:literal $id:literal,)*) => {
        /// The type of a message. `Other` stands for all that are neither sent nor decoded.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Command {
            $($variant,)*
            Other,
        }

        impl Command {
            const KNOWN: &[Self] = &[$(Self::$variant,)*];

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other => "message",
                }
            }

            pub(crate) fn short_id(self) -> Option<u8> {
                let id = match self {
                    $(Self::$variant => $id,)*
                    Self::Other => 0,
                };
                (id != 0).then_some(id)
            }

            pub(crate) fn from_padded_name(name: &[u8; NAME_BYTES]) -> Self {
                $(if *name == const { Self::$variant.padded_name() } {
                    return Self::$variant;
                })*
                Self::Other
            }
        }
    };
}

// Look-ups go from the top, so what arrives in bulk is listed first.
commands! {
    MerkleBlock "merkleblock" 16,
    Tx "tx" 21,
    CFilter "cfilter" 23,
    Addr "addr" 1,
    Block "block" 2,
    FeeFilter "feefilter" 5,
    FilterAdd "filteradd" 6,
    FilterClear "filterclear" 7,
    FilterLoad "filterload" 8,
    GetData "getdata" 11,
    GetHeaders "getheaders" 12,
    Headers "headers" 13,
    Inv "inv" 14,
    Mempool "mempool" 15,
    NotFound "notfound" 17,
    Ping "ping" 18,
    Pong "pong" 19,
    GetCFilters "getcfilters" 22,
    GetCFHeaders "getcfheaders" 24,
    CFHeaders "cfheaders" 25,
    AddrV2 "addrv2" 28,
    GetAddr "getaddr" 0,
    SendAddrV2 "sendaddrv2" 0,
    SendHeaders "sendheaders" 0,
    Verack "verack" 0,
    Version "version" 0,
}

impl Command {
    pub(crate) fn from_short_id(id: u8) -> Self {
        let known = Self::KNOWN.iter().copied().find(|command| command.short_id() == Some(id));
        known.unwrap_or(Self::Other)
    }

    pub(crate) const fn padded_name(self) -> [u8; NAME_BYTES] {
        let name = self.name().as_bytes();
        let mut padded = [0; NAME_BYTES];
        padded.split_at_mut(name.len()).0.copy_from_slice(name);
        padded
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
        Error::check_size(self.name(), length, limit)
    }
}
