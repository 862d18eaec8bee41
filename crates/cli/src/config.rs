//! The global options, layered from flags, `BLOOMLIGHT_*` variables and a TOML file.

mod file;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bloomlight_node::bitcoin::Network;
use bloomlight_node::chain::{Params, SignetChallenge, parse_network};
use bloomlight_node::filter::FalsePositiveRate;
use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::{Config, PeerOptions, ScanMode};
use clap::builder::BoolishValueParser;
use clap::{Arg, Args, FromArgMatches};
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use crate::failure::{OrBadInput, bad_input};
use crate::logging::LogFormat;
use crate::values;

/// Read from the data directory when no other file is named.
const DEFAULT_FILE: &str = "config.toml";

// One layer of global options; what it leaves unset falls to the next. Clap would print a doc
// comment here as help.
#[derive(Debug, Default, Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Options {
    /// Where the wallet and headers are kept [default: ~/.bloomlight]
    #[arg(long, env = "BLOOMLIGHT_DATADIR", value_name = "DIR")]
    pub(crate) datadir: Option<PathBuf>,
    /// mainnet, testnet3, testnet4, signet or regtest; named once for a data directory
    #[arg(long, env = "BLOOMLIGHT_NETWORK", value_parser = parse_network)]
    #[serde(deserialize_with = "file::network")]
    pub(crate) network: Option<Network>,
    /// The -signetchallenge of a custom signet; named once for a data directory
    #[arg(long, env = "BLOOMLIGHT_SIGNET_CHALLENGE", value_name = "HEX")]
    #[serde(alias = "signet_challenge", deserialize_with = "file::parsed")]
    pub(crate) signet_challenge: Option<SignetChallenge>,
    /// A TOML file of these options [default: config.toml in the data directory]
    #[arg(long, env = "BLOOMLIGHT_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long, env = "BLOOMLIGHT_JSON", switch = ())]
    pub(crate) json: Option<bool>,
    /// A node to trust not to omit payments; repeatable, and remembered
    #[arg(long, env = "BLOOMLIGHT_PEER", value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[serde(alias = "peers", deserialize_with = "file::one_or_many")]
    pub(crate) peer: Vec<String>,
    /// Forget the remembered peers
    #[arg(long, env = "BLOOMLIGHT_FORGET_PEERS", switch = ())]
    #[serde(alias = "forget_peers")]
    pub(crate) forget_peers: Option<bool>,
    /// Also find peers on the public network
    #[arg(long, env = "BLOOMLIGHT_DISCOVER", switch = ())]
    pub(crate) discover: Option<bool>,
    /// Have two named peers answer for each block
    #[arg(long, env = "BLOOMLIGHT_CROSS_CHECK", switch = ())]
    #[serde(alias = "cross_check")]
    pub(crate) cross_check: Option<bool>,
    /// Connect only through this SOCKS5 proxy; remembered
    #[arg(long, env = "BLOOMLIGHT_PROXY", value_name = "HOST[:PORT]", value_parser = values::proxy)]
    #[serde(deserialize_with = "file::proxy")]
    pub(crate) proxy: Option<PeerAddress>,
    /// Forget the remembered proxy and connect directly
    #[arg(long, env = "BLOOMLIGHT_NO_PROXY", switch = (), conflicts_with = "proxy")]
    #[serde(alias = "no_proxy")]
    pub(crate) no_proxy: Option<bool>,
    /// auto, bloom (least data) or compact (no Bloom filter, no mempool) [default: auto]
    #[arg(long, env = "BLOOMLIGHT_SCAN", value_name = "MODE")]
    #[serde(deserialize_with = "file::parsed")]
    pub(crate) scan: Option<ScanMode>,
    /// The Bloom filter's false-positive rate [default: 0.00001]
    #[arg(long, env = "BLOOMLIGHT_FP_RATE", value_name = "RATE", allow_negative_numbers = true)]
    #[serde(alias = "fp_rate", deserialize_with = "file::parsed")]
    pub(crate) fp_rate: Option<FalsePositiveRate>,
    /// The confirmations at which a transaction is settled [default: 6]
    #[arg(long, env = "BLOOMLIGHT_CONFIRMATIONS", value_name = "N")]
    pub(crate) confirmations: Option<u32>,
    /// How long peers must deny a pending transaction before it is dropped [default: 10m]
    #[arg(long, env = "BLOOMLIGHT_DROP_AFTER", value_name = "DURATION", value_parser = values::duration)]
    #[serde(alias = "drop_after", deserialize_with = "file::duration")]
    pub(crate) drop_after: Option<Duration>,
    /// Log every component at this level: off, error, warn, info, debug or trace
    #[arg(long, env = "BLOOMLIGHT_LOG_LEVEL", value_name = "LEVEL")]
    #[serde(alias = "log_level", deserialize_with = "file::parsed")]
    pub(crate) log_level: Option<LevelFilter>,
    /// How to write logs [default: text]
    #[arg(long, env = "BLOOMLIGHT_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log_format")]
    pub(crate) log_format: Option<LogFormat>,

    // Only the file sets these here. Their flags and variables belong to the commands that serve.
    #[arg(skip)]
    #[serde(deserialize_with = "file::listen_address")]
    pub(crate) listen: Option<SocketAddr>,
    #[arg(skip)]
    #[serde(alias = "api_token_file")]
    pub(crate) api_token_file: Option<PathBuf>,
    #[arg(skip)]
    pub(crate) webhook: Option<String>,
    #[arg(skip)]
    #[serde(alias = "webhook_secret_file")]
    pub(crate) webhook_secret_file: Option<PathBuf>,
    #[arg(skip)]
    #[serde(alias = "webhook_ca_file")]
    pub(crate) webhook_ca_file: Option<PathBuf>,
    #[arg(skip)]
    #[serde(alias = "webhook_historical")]
    pub(crate) webhook_historical: Option<bool>,
    #[arg(skip)]
    #[serde(deserialize_with = "file::listen_address")]
    pub(crate) electrum: Option<SocketAddr>,
}

/// Service files and shell profiles turn a variable off by leaving it empty.
pub(crate) fn ignore_empty_variable(arg: Arg) -> Arg {
    let value = arg.get_env().and_then(std::env::var_os);
    if value.is_some_and(|value| value.is_empty()) { arg.env(None) } else { arg }
}

pub(crate) trait Switch {
    /// A flag that `--flag=false` turns off again, over a variable or the file.
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    fn switch(self, _: ()) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
    }
}

impl Options {
    /// Fills what these flags leave unset from the environment, and then from the file.
    pub(crate) fn resolve(self) -> Result<Self> {
        let given = self.or(Self::from_environment()?);
        let default_file = given.datadir().ok().map(|datadir| datadir.join(DEFAULT_FILE));
        let mut options = match given.config.clone().or(default_file.filter(|file| file.exists())) {
            Some(path) => given.or(file::read(&path)?),
            None => given,
        };
        if options.signet_challenge.is_some()
            && *options.network.get_or_insert(Network::Signet) != Network::Signet
        {
            return Err(bad_input("`signet-challenge` is for the network signet alone"));
        }
        if options.confirmations == Some(0) {
            return Err(bad_input("`confirmations` must be at least 1"));
        }
        if options.proxy.is_some() && options.no_proxy == Some(true) {
            return Err(bad_input("`proxy` and `no-proxy` contradict each other; keep one"));
        }
        Ok(options)
    }

    pub(crate) fn datadir(&self) -> Result<PathBuf> {
        let default = || Some(std::env::home_dir()?.join(".bloomlight"));
        let datadir = self.datadir.clone().or_else(default);
        datadir.context("there is no home directory; give --datadir").or_bad_input()
    }

    /// What these options say about a node on `network`.
    pub(crate) fn peer_options(&self, network: Network) -> Result<PeerOptions> {
        let port = Params::new(network).port();
        let peers = self.peer.iter().map(|peer| PeerAddress::parse(peer, port));
        let defaults = Config::default();
        Ok(PeerOptions {
            peers: peers.collect::<Result<_, _>>().context("--peer").or_bad_input()?,
            forget_peers: self.forget_peers == Some(true),
            discover: self.discover,
            cross_check: self.cross_check,
            proxy: (self.proxy.is_some() || self.no_proxy == Some(true))
                .then(|| self.proxy.clone()),
            scan: self.scan,
            base: Config {
                false_positive_rate: self.fp_rate.unwrap_or(defaults.false_positive_rate),
                confirmations: self.confirmations.unwrap_or(defaults.confirmations),
                drop_after: self.drop_after.unwrap_or(defaults.drop_after),
                ..defaults
            },
        })
    }

    /// These options, with `lower`'s for those that are unset.
    pub(crate) fn or(self, lower: Self) -> Self {
        let (proxy, no_proxy) = match (self.proxy, self.no_proxy) {
            (None, None | Some(false)) => (lower.proxy, self.no_proxy.or(lower.no_proxy)),
            decided => decided,
        };
        Self {
            datadir: self.datadir.or(lower.datadir),
            network: self.network.or(lower.network),
            signet_challenge: self.signet_challenge.or(lower.signet_challenge),
            config: self.config.or(lower.config),
            json: self.json.or(lower.json),
            peer: if self.peer.is_empty() { lower.peer } else { self.peer },
            forget_peers: self.forget_peers.or(lower.forget_peers),
            discover: self.discover.or(lower.discover),
            cross_check: self.cross_check.or(lower.cross_check),
            proxy,
            no_proxy,
            scan: self.scan.or(lower.scan),
            fp_rate: self.fp_rate.or(lower.fp_rate),
            confirmations: self.confirmations.or(lower.confirmations),
            drop_after: self.drop_after.or(lower.drop_after),
            log_level: self.log_level.or(lower.log_level),
            log_format: self.log_format.or(lower.log_format),
            listen: self.listen.or(lower.listen),
            api_token_file: self.api_token_file.or(lower.api_token_file),
            webhook: self.webhook.or(lower.webhook),
            webhook_secret_file: self.webhook_secret_file.or(lower.webhook_secret_file),
            webhook_ca_file: self.webhook_ca_file.or(lower.webhook_ca_file),
            webhook_historical: self.webhook_historical.or(lower.webhook_historical),
            electrum: self.electrum.or(lower.electrum),
        }
    }

    fn from_environment() -> Result<Self> {
        let grammar = Self::augment_args(clap::Command::new("")).mut_args(ignore_empty_variable);
        let matches = grammar.try_get_matches_from(["bloomlight"]).map_err(|error| {
            let text = error.to_string();
            let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            bad_input(format!("in a BLOOMLIGHT_* variable: {cause}"))
        })?;
        Ok(Self::from_arg_matches(&matches)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer(text: &str) -> Options {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn the_higher_layer_decides_about_the_proxy() {
        let direct = layer("no-proxy = true").or(layer("proxy = 'tor'"));
        assert_eq!((direct.proxy, direct.no_proxy), (None, Some(true)));
        let proxied = layer("proxy = 'tor'").or(layer("no-proxy = true"));
        assert_eq!((proxied.proxy, proxied.no_proxy), ("tor:9050".parse().ok(), None));
    }

    #[test]
    fn peers_of_a_higher_layer_replace_those_of_a_lower_one() {
        assert_eq!(layer("peer = 'a'").or(layer("peer = ['b', 'c']")).peer, ["a"]);
        assert_eq!(layer("").or(layer("peers = ['b', 'c']")).peer, ["b", "c"]);
    }
}
