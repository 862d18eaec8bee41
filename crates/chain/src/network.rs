//! The names that people and other programs give to networks.

use bitcoin::Network;

/// A name that no network goes by.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown network {0:?}: use mainnet, testnet3, testnet4, signet or regtest")]
pub struct UnknownNetwork(String);

/// Reads a network's name, ours or Bitcoin Core's or BDK's, in any letter case.
pub fn parse_network(name: &str) -> Result<Network, UnknownNetwork> {
    match name.trim().to_ascii_lowercase().as_str() {
        "mainnet" | "main" | "bitcoin" => Ok(Network::Bitcoin),
        "testnet3" | "test" | "testnet" => Ok(Network::Testnet),
        "testnet4" => Ok(Network::Testnet4),
        "signet" => Ok(Network::Signet),
        "regtest" => Ok(Network::Regtest),
        _ => Err(UnknownNetwork(name.to_owned())),
    }
}

/// The name that we print and store for a network.
pub fn network_name(network: Network) -> &'static str {
    match network {
        Network::Bitcoin => "mainnet",
        Network::Testnet => "testnet3",
        Network::Testnet4 => "testnet4",
        Network::Signet => "signet",
        Network::Regtest => "regtest",
    }
}
