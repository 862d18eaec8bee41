//! Addresses, checked against the network in use.

use bitcoin::address::NetworkUnchecked;
use bitcoin::{Address, Network};
use bloomlight_chain::network_name;

/// Why an address was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// The encoding or the checksum is wrong.
    #[error("not a valid address: a character is wrong, missing or in mixed case; copy it again")]
    Invalid,
    /// It names a way to pay that is not an address on the chain.
    #[error("{0} are not supported; ask for an ordinary Bitcoin address")]
    Unsupported(&'static str),
    /// The address is valid elsewhere.
    #[error("this is a {found} address, but the network is {expected}; use a {expected} address")]
    WrongNetwork {
        /// The networks that the address could belong to.
        found: &'static str,
        /// The network in use.
        expected: &'static str,
    },
}

/// Parses an address of `network`.
pub(super) fn parse_address(text: &str, network: Network) -> Result<Address, AddressError> {
    let address: Address<NetworkUnchecked> =
        super::trim(text).parse().map_err(|_| refusal(super::trim(text)))?;
    let valid_on = |network| address.is_valid_for_network(network);
    if valid_on(network) {
        return Ok(address.assume_checked());
    }
    let found = match (valid_on(Network::Testnet), valid_on(Network::Regtest)) {
        (true, true) => ANY_TEST_NETWORK,
        (true, false) => "testnet or signet",
        (false, true) => network_name(Network::Regtest),
        (false, false) => network_name(Network::Bitcoin),
    };
    Err(AddressError::WrongNetwork { found, expected: network_name(network) })
}

fn refusal(text: &str) -> AddressError {
    const OTHER_WAYS: [(&[&str], &str); 3] = [
        (&["sp1", "tsp1", "sprt1"], "silent payments"),
        (&["lightning:", "lnbc", "lntb", "lno1", "lnurl"], "Lightning payments"),
        (&["pm8t"], "payment codes (BIP47)"),
    ];
    let way = OTHER_WAYS.iter().find(|(starts, _)| super::has_any_start(text, starts));
    way.map_or(AddressError::Invalid, |(_, name)| AddressError::Unsupported(name))
}

/// The test networks share their Base58 prefixes.
pub(super) const ANY_TEST_NETWORK: &str = "testnet, signet or regtest";
