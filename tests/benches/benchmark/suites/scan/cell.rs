//! Timing one chain over one route, in turn with its yardstick.

use std::net::SocketAddr;

use bloomlight_tests::{Bitcoind, Listener, Peer, Status, wait_until};
use serde_json::{Value, json};

use super::runs::Runs;
use crate::fixture::{Fixture, Service};
use crate::link::Link;
use crate::options::{Options, Route};
use crate::{kyoto, measure, wire_limit};

/// One chain, reached over one route.
pub(super) struct Cell<'a> {
    options: &'a Options,
    fixture: &'a Fixture,
    nodes: &'a [Bitcoind],
    route: Route,
    peers: Vec<SocketAddr>,
    _relays: Vec<Listener>,
}

impl<'a> Cell<'a> {
    pub(super) fn new(
        options: &'a Options,
        fixture: &'a Fixture,
        nodes: &'a [Bitcoind],
        route: Route,
    ) -> Self {
        let (direct, relays) = match route {
            Route::One => (&nodes[..1], Vec::new()),
            Route::Two => (nodes, Vec::new()),
            Route::Home => (&nodes[..0], nodes.iter().map(|node| Link::HOME.to(node)).collect()),
            Route::Slow => (&nodes[..1], vec![Link::SLOW.to(&nodes[1])]),
        };
        let peers = direct.iter().map(Peer::address).chain(relays.iter().map(Peer::address));
        Self { options, fixture, nodes, route, peers: peers.collect(), _relays: relays }
    }

    /// Takes turns with the yardstick, so that both meet the same conditions.
    pub(super) fn measure(&self, service: Service, as_descriptor: bool) -> Runs {
        let Self { options, fixture, route, peers, .. } = self;
        let mut runs = Runs::default();
        for turn in 0..options.repeats {
            match service {
                _ if options.alone => {}
                Service::Bloom => {
                    let time = |peers| wire_limit::time(peers, fixture.truth.tip);
                    runs.wire_limits.push(time(&peers[..1]));
                    if matches!(route, Route::Two | Route::Home) {
                        runs.splits.push(time(peers));
                    }
                }
                // Round trips decide Kyoto's time here, which is long and steady.
                Service::BloomAndCompact if turn > 0 && *route == Route::Home => {}
                Service::BloomAndCompact => {
                    runs.kyotos.push(kyoto::scan(fixture, peers, options.limit()));
                }
            }
            self.sync(as_descriptor, &mut runs);
            if runs.sync().cut_short {
                break;
            }
        }
        runs
    }

    fn sync(&self, as_descriptor: bool, runs: &mut Runs) {
        let client = self.options.client(&self.peers);
        let run = |args: &[&str]| measure::run(&client.command(args), self.options.limit());
        let (add, _) = if as_descriptor {
            run(&["add", &self.fixture.descriptor()])
        } else {
            run(&["add", "--file", &self.fixture.list()])
        };
        let before = self.bytes_sent();
        let (sync, status) = run(&["--json", "sync"]);
        runs.received.push(self.bytes_sent() - before);
        if !sync.cut_short {
            let status: Status = serde_json::from_str(&status).expect("a status");
            assert!(status.synced, "sync succeeded with {status:?}");
            self.fixture.check(&client);
        }
        runs.adds.push(add.time);
        runs.syncs.push(sync);
    }

    /// By the nodes' own count, once they have no client left to work for.
    fn bytes_sent(&self) -> u64 {
        let sent = |node: &Bitcoind| {
            node.disconnect_all();
            wait_until("the node to fall idle", || node.peers().is_empty());
            node.rpc::<Value>("getnettotals", json!([]))["totalbytessent"].as_u64()
        };
        self.nodes.iter().map(sent).sum::<Option<u64>>().expect("a count of bytes")
    }
}
