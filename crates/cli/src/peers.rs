//! Whom to dial, so that no connection is a surprise.
//!
//! A data directory remembers its named peers, its proxy and its scan mode. While it has named peers
//! nothing else is dialled without `--discover`. Peers that worked are given up only for others that work.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context as _, Result, bail};
use bloomlight_node::bitcoin::Network;
use bloomlight_node::chain::Params;
use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::wallet::{Store, StoreError};
use bloomlight_node::{Config, ScanMode, Status};
use serde::{Deserialize, Serialize};

use crate::config::Options;
use crate::failure::{OrBadInput, bad_input};

const SETTING: &str = "connections";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Remembered {
    /// The named peers that last served.
    working: Vec<String>,
    /// Peers named since, which get the next try.
    untried: Vec<String>,
    /// Whether the peers were named with `--cross-check`.
    cross_check: bool,
    proxy: Option<String>,
    scan: Option<String>,
}

impl Remembered {
    fn read(store: &Store) -> Result<Self, StoreError> {
        Ok(store.setting(SETTING)?.unwrap_or_default())
    }

    /// Writes only if `change` changes something, which is rare.
    fn update(store: &Store, change: impl Fn(&mut Self)) -> Result<(), StoreError> {
        let changed = || -> Result<Option<Self>, StoreError> {
            let before = Self::read(store)?;
            let mut after = before.clone();
            change(&mut after);
            Ok((after != before).then_some(after))
        };
        if changed()?.is_none() {
            return Ok(());
        }
        store.update_setting(SETTING, change)
    }

    fn scan(&self) -> Result<ScanMode> {
        Ok(self.scan.as_deref().map_or(Ok(Config::default().scan), str::parse)?)
    }

    fn peers(&self) -> &[String] {
        if self.untried.is_empty() { &self.working } else { &self.untried }
    }
}

/// What this run's options say about connections.
pub(crate) struct Given<'a> {
    options: &'a Options,
    network: Network,
    peers: Vec<String>,
}

impl<'a> Given<'a> {
    pub(crate) fn new(options: &'a Options, network: Network) -> Result<Self> {
        let port = Params::new(network).port();
        let peers = options.peer.iter().map(|peer| PeerAddress::parse(peer, port));
        let peers: Vec<_> = peers.collect::<Result<_, _>>().context("--peer").or_bad_input()?;
        let mut peers = names(&peers);
        peers.sort();
        peers.dedup();
        Ok(Self { options, network, peers })
    }

    pub(crate) fn remember(&self, store: &Store) -> Result<(), StoreError> {
        Remembered::update(store, |remembered| self.apply(remembered))
    }

    fn apply(&self, remembered: &mut Remembered) {
        if self.options.forget_peers == Some(true) {
            remembered.working.clear();
            remembered.untried.clear();
        }
        if self.peers == remembered.working && !self.peers.is_empty() {
            remembered.untried.clear();
        } else if !self.peers.is_empty() {
            remembered.untried.clone_from(&self.peers);
        }
        let keeps_peers = self.peers.is_empty() && self.options.forget_peers != Some(true);
        remembered.cross_check =
            self.options.cross_check.unwrap_or(remembered.cross_check && keeps_peers);
        remembered.scan = self.options.scan.map(|scan| scan.to_string()).or(remembered.scan.take());
        if self.options.proxy.is_some() || self.options.no_proxy == Some(true) {
            remembered.proxy = self.options.proxy.as_ref().map(ToString::to_string);
        }
    }

    /// What `store` remembers, as these options leave it.
    fn applied_to(&self, store: Option<&Store>) -> Result<Remembered, StoreError> {
        let mut remembered = store.map(Remembered::read).transpose()?.unwrap_or_default();
        self.apply(&mut remembered);
        Ok(remembered)
    }

    pub(crate) fn scan(&self, store: Option<&Store>) -> Result<ScanMode> {
        self.applied_to(store)?.scan()
    }

    /// Refuses to work beside another process whose connections protect less than ours would.
    pub(crate) fn check_safeguards(&self, store: Option<&Store>, other: &Status) -> Result<()> {
        let wanted = self.applied_to(store)?;
        let compact = ScanMode::Compact.to_string();
        let lacks = [
            (wanted.proxy.is_some() && other.proxy.is_none(), "--proxy"),
            (wanted.scan.as_ref() == Some(&compact) && other.scan != compact, "--scan compact"),
            (wanted.cross_check && !other.cross_check, "--cross-check"),
        ];
        if let Some((_, option)) = lacks.iter().find(|(is_lacking, _)| *is_lacking && other.running)
        {
            bail!(
                "another process is talking to the peers without {option}; stop it, or restart it with that"
            );
        }
        Ok(())
    }

    /// The node's configuration, or `None` on mainnet with nobody to dial.
    pub(crate) fn node_config(&self, store: Option<&Store>) -> Result<Option<Config>> {
        let remembered = self.applied_to(store)?;
        let mut peers: Vec<PeerAddress> =
            remembered.peers().iter().map(|peer| peer.parse()).collect::<Result<_, _>>()?;
        let is_public_test = !matches!(self.network, Network::Bitcoin | Network::Regtest);
        let discover = self.options.discover.unwrap_or(peers.is_empty() && is_public_test);
        if peers.is_empty() && self.network == Network::Regtest {
            let port = Params::new(self.network).port();
            peers.push(SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into());
        }
        if peers.is_empty() && !discover {
            return Ok(None);
        }
        let defaults = Config::default();
        Ok(Some(Config {
            peers,
            discover,
            proxy: remembered.proxy.as_deref().map(str::parse).transpose()?,
            cross_check: remembered.cross_check,
            false_positive_rate: self.options.fp_rate.unwrap_or(defaults.false_positive_rate),
            scan: remembered.scan()?,
            confirmations: self.options.confirmations.unwrap_or(defaults.confirmations),
            drop_after: self.options.drop_after.unwrap_or(defaults.drop_after),
            ..defaults
        }))
    }
}

pub(crate) fn nobody_to_dial() -> anyhow::Error {
    bad_input(
        "there is no peer to ask: name your own node with --peer HOST, or allow --discover, which \
         lets strangers' nodes work out what you watch",
    )
}

/// Notes that the untried peers are having their try, after which those that worked come back.
pub(crate) fn note_tried(store: &Store) -> Result<(), StoreError> {
    Remembered::update(store, |remembered| {
        if !remembered.working.is_empty() {
            remembered.untried.clear();
        }
    })
}

/// Notes that the named `peers` served.
pub(crate) fn note_working(store: &Store, peers: &[PeerAddress]) -> Result<(), StoreError> {
    Remembered::update(store, |remembered| {
        remembered.working = names(peers);
        if remembered.untried == remembered.working {
            remembered.untried.clear();
        }
    })
}

fn names(peers: &[PeerAddress]) -> Vec<String> {
    peers.iter().map(ToString::to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The configuration of a run with these options, which is then taken to have dialled.
    fn run(store: &Store, options: &str) -> Option<Config> {
        let options: Options = toml::from_str(options).unwrap();
        let given = Given::new(&options, store.network()).unwrap();
        let config = given.node_config(Some(store)).unwrap();
        given.remember(store).unwrap();
        note_tried(store).unwrap();
        config
    }

    fn dialled(store: &Store, options: &str) -> (Vec<String>, bool) {
        let config = run(store, options).unwrap();
        (names(&config.peers), config.discover)
    }

    fn store(network: Network) -> Store {
        Store::in_memory(network, 0).unwrap()
    }

    #[test]
    fn each_network_has_its_default() {
        assert_eq!(dialled(&store(Network::Regtest), ""), (vec!["127.0.0.1:18444".into()], false));
        assert_eq!(dialled(&store(Network::Testnet4), ""), (vec![], true));
        assert!(run(&store(Network::Bitcoin), "").is_none());
        assert_eq!(dialled(&store(Network::Bitcoin), "discover = true"), (vec![], true));
    }

    #[test]
    fn a_named_peer_ends_discovery_even_if_it_never_answered() {
        let store = store(Network::Testnet4);
        let own = vec!["own:48333".to_owned()];
        run(&store, "peer = 'own'");
        assert_eq!(dialled(&store, "discover = true"), (own.clone(), true));
        assert_eq!(dialled(&store, ""), (own, false));
        assert_eq!(dialled(&store, "forget-peers = true"), (vec![], true));
    }

    #[test]
    fn only_a_peer_that_works_replaces_one_that_worked() {
        let store = store(Network::Bitcoin);
        note_working(&store, &run(&store, "peer = 'old'").unwrap().peers).unwrap();
        assert_eq!(dialled(&store, "peer = 'typo'").0, ["typo:8333"]);
        assert_eq!(dialled(&store, "").0, ["old:8333"]);
        note_working(&store, &run(&store, "peer = 'new'").unwrap().peers).unwrap();
        assert_eq!(dialled(&store, "").0, ["new:8333"]);
    }

    #[test]
    fn safeguards_stay_for_commands_that_do_not_repeat_them() {
        let store = store(Network::Signet);
        run(&store, "peer = ['one', 'two']\ncross-check = true\nscan = 'compact'");
        let plain = run(&store, "").unwrap();
        assert_eq!((plain.cross_check, plain.scan), (true, ScanMode::Compact));

        let mut other = Status {
            running: true,
            cross_check: true,
            ..Status::at(Network::Signet, Params::new(Network::Signet).genesis())
        };
        let options = Options::default();
        let given = Given::new(&options, Network::Signet).unwrap();
        let refusal = given.check_safeguards(Some(&store), &other).unwrap_err();
        assert!(refusal.to_string().contains("--scan compact"));
        other.scan = "compact".into();
        given.check_safeguards(Some(&store), &other).unwrap();

        let changed = run(&store, "peer = 'own'\nscan = 'auto'").unwrap();
        assert_eq!((changed.cross_check, changed.scan), (false, ScanMode::Auto));
    }

    #[test]
    fn the_proxy_stays_until_it_is_turned_off() {
        let store = store(Network::Signet);
        run(&store, "proxy = 'tor'");
        assert_eq!(run(&store, "peer = 'own'").unwrap().proxy, "tor:9050".parse().ok());
        assert_eq!(run(&store, "no-proxy = true").unwrap().proxy, None);
    }
}
