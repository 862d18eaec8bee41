//! What a scan's time is compared with.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Yardstick {
    WireLimit,
    NodeWallet,
    Kyoto,
}

impl fmt::Display for Yardstick {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WireLimit => "the wire limit",
            Self::NodeWallet => "the node's wallet",
            Self::Kyoto => "Kyoto",
        })
    }
}
