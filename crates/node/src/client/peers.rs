//! Whom to dial, so that no connection is a surprise.
//!
//! A data directory remembers its named peers, its proxy and its scan mode. While it has named peers
//! nothing else is dialled unless discovery is asked for. Peers that worked are given up only for others that work.

use std::net::{Ipv4Addr, SocketAddr};

use bitcoin::Network;
use bloomlight_p2p::PeerAddress;
use bloomlight_wallet::{Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::{Client, Config, Error, ScanMode, Status};

const SETTING: &str = "connections";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Remembered {
    /// The named peers that last served.
    working: Vec<PeerAddress>,
    /// Peers named since, which get the next try.
    untried: Vec<PeerAddress>,
    /// Whether the working peers answer in pairs, and the untried ones unless that is said apart.
    cross_check: bool,
    untried_cross_check: Option<bool>,
    proxy: Option<PeerAddress>,
    scan: Option<ScanMode>,
}

impl Remembered {
    fn read(store: &Store) -> Result<Self, StoreError> {
        Ok(store.setting(SETTING)?.unwrap_or_default())
    }

    /// The peers that get the next try, and whether they answer in pairs.
    fn next_peers(&self) -> (&[PeerAddress], bool) {
        match &self.untried[..] {
            [] => (&self.working, self.cross_check),
            untried => (untried, self.untried_cross_check.unwrap_or(self.cross_check)),
        }
    }

    /// Writes only if `change` changes something, which is rare.
    fn update(store: &Store, change: impl Fn(&mut Self)) -> Result<(), StoreError> {
        let before = Self::read(store)?;
        let mut after = before.clone();
        change(&mut after);
        if after == before { Ok(()) } else { store.update_setting(SETTING, change) }
    }
}

/// A setting that another process's node must share before we work beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// Connecting through a proxy.
    Proxy,
    /// Giving peers no Bloom filter.
    CompactScan,
    /// Having named peers answer in pairs.
    CrossCheck,
}

/// Changes to the connections that a data directory remembers. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct PeerOptions {
    /// Peers to name from now on, if they work.
    pub peers: Vec<PeerAddress>,
    /// Whether to forget those named so far.
    pub forget_peers: bool,
    /// Whether to find strangers in this run. By default only public test networks without named peers do.
    pub discover: Option<bool>,
    /// Whether the named peers must answer in pairs.
    pub cross_check: Option<bool>,
    /// A proxy from now on, or `Some(None)` for none.
    pub proxy: Option<Option<PeerAddress>>,
    /// The scan mode from now on.
    pub scan: Option<ScanMode>,
    /// The settings that are not remembered.
    pub base: Config,
}

impl PeerOptions {
    /// The configuration that a node for `client` would get, or `None` with nobody to dial.
    pub fn config(&self, client: &Client) -> Result<Option<Config>, Error> {
        let remembered = self.applied_to(client)?;
        let (peers, cross_check) = remembered.next_peers();
        let (mut peers, network) = (peers.to_vec(), client.network());
        let is_public_test = network != Network::Bitcoin && !client.params().dns_seeds().is_empty();
        let discover = self.discover.unwrap_or(peers.is_empty() && is_public_test);
        if peers.is_empty() && network == Network::Regtest {
            peers.push(SocketAddr::from((Ipv4Addr::LOCALHOST, client.params().port())).into());
        }
        let (proxy, scan) = (remembered.proxy, remembered.scan.unwrap_or_default());
        let config = Config { peers, discover, proxy, cross_check, scan, ..self.base.clone() };
        Ok((discover || !config.peers.is_empty()).then_some(config))
    }

    /// The scan mode that a node for `client` would get.
    pub fn scan(&self, client: &Client) -> Result<ScanMode, Error> {
        Ok(self.applied_to(client)?.scan.unwrap_or_default())
    }

    /// The proxy that a node for `client` would get.
    pub fn proxy(&self, client: &Client) -> Result<Option<PeerAddress>, Error> {
        Ok(self.applied_to(client)?.proxy)
    }

    /// Has the data directory remember these changes. Whatever is stored, a running process soon
    /// tells its peers, so this fails if that one's connections protect less than ours would.
    pub fn remember(&self, client: &Client) -> Result<(), Error> {
        let link = client.link();
        self.check_safeguards(client, &link.stores.run_here(|store| link.status(store))?)?;
        self.store(client)
    }

    pub(super) fn store(&self, client: &Client) -> Result<(), Error> {
        client.link().stores.run_here(|store| Remembered::update(store, |it| self.apply(it)))
    }

    pub(super) fn check_safeguards(&self, client: &Client, other: &Status) -> Result<(), Error> {
        let wanted = self.applied_to(client)?;
        let wants_compact = wanted.scan == Some(ScanMode::Compact);
        let lacks = [
            (wanted.proxy.is_some() && other.proxy.is_none(), Safeguard::Proxy),
            (wants_compact && other.scan != ScanMode::Compact, Safeguard::CompactScan),
            (wanted.next_peers().1 && !other.cross_check, Safeguard::CrossCheck),
        ];
        let lacking = lacks.into_iter().find(|(is_lacking, _)| *is_lacking && other.running);
        lacking.map_or(Ok(()), |(_, safeguard)| Err(Error::Unprotected(safeguard)))
    }

    fn applied_to(&self, client: &Client) -> Result<Remembered, Error> {
        let mut remembered = client.link().stores.run_here(Remembered::read)?;
        self.apply(&mut remembered);
        Ok(remembered)
    }

    fn apply(&self, remembered: &mut Remembered) {
        let mut peers = self.peers.clone();
        peers.sort_by_key(ToString::to_string);
        peers.dedup();
        let keeps_peers = peers.is_empty() && !self.forget_peers;
        let cross_check = self.cross_check.unwrap_or(keeps_peers && remembered.next_peers().1);
        if self.forget_peers {
            remembered.working.clear();
            remembered.untried.clear();
        }
        if !peers.is_empty() {
            remembered.untried = if peers == remembered.working { Vec::new() } else { peers };
        }
        if remembered.untried.is_empty() {
            remembered.cross_check = cross_check;
        } else {
            remembered.untried_cross_check = Some(cross_check);
        }
        remembered.scan = self.scan.or(remembered.scan);
        remembered.proxy = self.proxy.clone().unwrap_or(remembered.proxy.take());
    }
}

/// Named peers, which are remembered as working only once they have served.
pub(crate) struct PeerTrial {
    peers: Vec<PeerAddress>,
    cross_check: bool,
    start_height: u32,
}

impl PeerTrial {
    /// Notes that the untried peers are having their try, after which those that worked come back.
    pub(super) fn begin(client: &Client, config: &Config) -> Result<Self, Error> {
        client.link().stores.run_here(|store| {
            Remembered::update(store, |remembered| {
                if !remembered.working.is_empty() {
                    remembered.untried.clear();
                }
            })
        })?;
        let start_height = client.statuses().borrow().scanned_height;
        Ok(Self { peers: config.peers.clone(), cross_check: config.cross_check, start_height })
    }

    pub(crate) fn is_passed(&self, status: &Status) -> bool {
        (status.synced || status.scanned_height > self.start_height)
            && status.peer_details.iter().any(|peer| peer.named && !peer.user_agent.is_empty())
    }

    pub(crate) fn note_passed(&self, store: &Store) -> Result<(), StoreError> {
        Remembered::update(store, |remembered| {
            (remembered.working, remembered.cross_check) = (self.peers.clone(), self.cross_check);
            if remembered.untried == remembered.working {
                remembered.untried.clear();
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming(peers: &[&str]) -> PeerOptions {
        let peers = peers.iter().map(|peer| PeerAddress::parse(peer, 1).unwrap()).collect();
        PeerOptions { peers, ..PeerOptions::default() }
    }

    /// The configuration of a run with these options, which is then taken to have dialled.
    fn run(client: &Client, options: &PeerOptions) -> (Config, PeerTrial) {
        let config = options.config(client).unwrap().unwrap();
        options.remember(client).unwrap();
        let trial = PeerTrial::begin(client, &config).unwrap();
        (config, trial)
    }

    fn dialled(client: &Client, options: &PeerOptions) -> (Vec<String>, bool) {
        let (config, _) = run(client, options);
        (config.peers.iter().map(ToString::to_string).collect(), config.discover)
    }

    fn client(network: Network) -> Client {
        Client::stand_in("nowhere", network).unwrap()
    }

    fn discovering() -> PeerOptions {
        PeerOptions { discover: Some(true), ..naming(&[]) }
    }

    #[test]
    fn each_network_has_its_default() {
        let plain = &naming(&[]);
        assert_eq!(
            dialled(&client(Network::Regtest), plain),
            (vec!["127.0.0.1:18444".into()], false)
        );
        assert_eq!(dialled(&client(Network::Testnet4), plain), (vec![], true));
        assert!(plain.config(&client(Network::Bitcoin)).unwrap().is_none());
        assert_eq!(dialled(&client(Network::Bitcoin), &discovering()), (vec![], true));
    }

    #[test]
    fn a_custom_signet_has_nobody_to_dial() {
        let directory = tempfile::tempdir().unwrap();
        let params = bloomlight_chain::Params::signet("51".parse().unwrap());
        Client::open_or_create_for(directory.path(), &params).unwrap();
        let reopened = Client::open_or_create(directory.path(), Network::Signet).unwrap();
        assert!(naming(&[]).config(&reopened).unwrap().is_none());
    }

    #[test]
    fn a_named_peer_ends_discovery_even_if_it_never_answered() {
        let (client, own) = (client(Network::Testnet4), vec!["own:1".to_owned()]);
        run(&client, &naming(&["own"]));
        assert_eq!(dialled(&client, &discovering()), (own.clone(), true));
        assert_eq!(dialled(&client, &naming(&[])), (own, false));
        assert_eq!(
            dialled(&client, &PeerOptions { forget_peers: true, ..naming(&[]) }),
            (vec![], true)
        );
    }

    #[test]
    fn only_a_peer_that_works_replaces_one_that_worked() {
        let client = client(Network::Bitcoin);
        let pass = |peer| {
            let (_, trial) = run(&client, &naming(&[peer]));
            client.link().stores.run_here(|store| trial.note_passed(store)).unwrap();
        };
        pass("old");
        assert_eq!(dialled(&client, &naming(&["typo"])).0, ["typo:1"]);
        assert_eq!(dialled(&client, &naming(&[])).0, ["old:1"]);
        pass("new");
        assert_eq!(dialled(&client, &naming(&[])).0, ["new:1"]);
    }

    #[test]
    fn the_peers_that_worked_come_back_with_the_trust_that_they_had() {
        for was_paired in [true, false] {
            let client = client(Network::Bitcoin);
            let pass = |options: &PeerOptions| {
                let (config, trial) = run(&client, options);
                client.link().stores.run_here(|store| trial.note_passed(store)).unwrap();
                config.cross_check
            };
            let paired = |is_so: bool, peers| PeerOptions {
                cross_check: is_so.then_some(true),
                ..naming(peers)
            };
            pass(&paired(was_paired, &["one", "two"]));
            assert_eq!(run(&client, &paired(!was_paired, &["typo"])).0.cross_check, !was_paired);
            assert_eq!(pass(&naming(&[])), was_paired);

            // A command that dials nobody leaves the try to the next.
            paired(!was_paired, &["new"]).remember(&client).unwrap();
            assert_eq!([pass(&naming(&[])), pass(&naming(&[]))], [!was_paired; 2]);
        }
    }

    #[test]
    fn safeguards_stay_for_runs_that_do_not_repeat_them() {
        let (client, scan) = (client(Network::Signet), Some(ScanMode::Compact));
        run(&client, &PeerOptions { cross_check: Some(true), scan, ..naming(&["one", "two"]) });
        let (plain, _) = run(&client, &naming(&[]));
        assert_eq!((plain.cross_check, plain.scan), (true, ScanMode::Compact));

        let mut other =
            Status { running: true, cross_check: true, ..client.statuses().borrow().clone() };
        let refusal = naming(&[]).check_safeguards(&client, &other);
        assert!(matches!(refusal, Err(Error::Unprotected(Safeguard::CompactScan))));
        other.scan = ScanMode::Compact;
        naming(&[]).check_safeguards(&client, &other).unwrap();

        let (changed, _) =
            run(&client, &PeerOptions { scan: Some(ScanMode::Auto), ..naming(&["own"]) });
        assert_eq!((changed.cross_check, changed.scan), (false, ScanMode::Auto));
    }

    #[test]
    fn the_proxy_stays_until_it_is_turned_off() {
        let (client, tor) = (client(Network::Signet), "tor:9050".parse().ok());
        run(&client, &PeerOptions { proxy: Some(tor.clone()), ..naming(&[]) });
        assert_eq!(run(&client, &naming(&["own"])).0.proxy, tor);
        assert_eq!(run(&client, &PeerOptions { proxy: Some(None), ..naming(&[]) }).0.proxy, None);
    }
}
