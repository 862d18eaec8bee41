//! Timing one watch on one chain over one route, in turn with its yardstick.

use bloomlight_tests::{Bitcoind, Status, wait_until};
use serde_json::{Value, json};

use super::Goal;
use super::outcome::{Outcome, Run};
use super::yardstick::Yardstick;
use crate::fixture::Fixture;
use crate::link::{Peers, Route};
use crate::measure::{self, Cost};
use crate::options::{Mode, Options, name};
use crate::shape::Standard;
use crate::watch::Watch;
use crate::{kyoto, node_wallet, wire_limit};

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) chain: Standard,
    pub(super) route: Route,
    pub(super) watch: Watch,
}

/// The nodes of one chain, reached over one route.
pub(super) struct Rig<'a> {
    options: &'a Options,
    fixture: &'a Fixture,
    nodes: &'a [Bitcoind],
    peers: Peers,
}

impl<'a> Rig<'a> {
    pub(super) fn new(
        options: &'a Options,
        fixture: &'a Fixture,
        nodes: &'a [Bitcoind],
        route: Route,
    ) -> Self {
        Self { options, fixture, nodes, peers: route.to(nodes) }
    }

    /// The yardstick and the modes take turns, so that all meet the same conditions.
    pub(super) fn measure(&self, cell: Cell, goal: Goal, modes: &[Mode]) -> Outcome {
        let scans = modes.iter().map(|&mode| (mode, Vec::new())).collect();
        let mut outcome = Outcome { cell, goal, yardstick: Vec::new(), scans };
        for turn in 0..self.options.runs {
            match goal.yardstick.filter(|_| !self.options.alone) {
                // Round trips decide Kyoto's time here, which is long and steady.
                Some(Yardstick::Kyoto) if turn > 0 && cell.route != Route::Local => {}
                Some(yardstick) => outcome.yardstick.push(self.time(yardstick, cell.watch)),
                None => {}
            }
            for (mode, runs) in &mut outcome.scans {
                if !runs.iter().any(|run| run.cost.cut_short) {
                    runs.push(self.scan(cell.watch, *mode));
                }
            }
        }
        outcome
    }

    fn time(&self, yardstick: Yardstick, watch: Watch) -> Cost {
        let Self { options, fixture, nodes, peers } = self;
        let time = match yardstick {
            Yardstick::Kyoto => return kyoto::scan(fixture, &peers.addresses, options.limit()),
            Yardstick::WireLimit => wire_limit::time(peers.addresses[0], fixture.truth.tip),
            Yardstick::NodeWallet => {
                let descriptors = fixture.wallet().descriptors(watch).expect("not a list");
                node_wallet::import(&nodes[0], &descriptors, fixture.truth.ledger_of(watch))
            }
        };
        Cost { time, ..Cost::default() }
    }

    fn scan(&self, watch: Watch, mode: Mode) -> Run {
        let Self { options, fixture, peers, .. } = self;
        let mut client = options.client(&peers.addresses);
        if mode != Mode::Auto {
            client = client.with(&["--scan", &name(&mode)]);
        }
        let target = fixture.wallet().target(watch, &client, options);
        let run = |args: &[&str]| measure::run(&client.command(args), options.limit());

        let before = self.bytes_sent();
        let (add, _) = run(&["add", &target]);
        assert!(!add.cut_short, "add reached the time limit");
        let (sync, status) = run(&["--json", "sync"]);
        let received = self.bytes_sent() - before;
        if !sync.cut_short {
            let status: Status = serde_json::from_str(&status).expect("a status");
            assert!(status.synced, "sync succeeded with {status:?}");
            fixture.check_watch(&client, watch);
        }
        Run { cost: add.then(sync), add: add.time, received }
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
