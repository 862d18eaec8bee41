//! Histories end soon, however watches are added.

use std::time::Duration;

use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{Address, Network as Bitcoin, ScriptBuf};
use bloomlight_node::wallet::AddOptions;
use bloomlight_node::wallet::input::{Birthday, Target};

use crate::network::Network;
use crate::server::Conduct;
use crate::stories::{PATIENCE, sync, synced_with};
use crate::world::EPOCH;

/// A machine that is synced with a chain of 1,000 blocks, and the time of one pass over that.
fn synced(conduct: Conduct, latency: Duration) -> (Network, Duration) {
    let mut network = synced_with(conduct, ServiceFlags::BLOOM);
    (network.world.best.len()..1_000).for_each(|_| network.world.mine());
    network.remotes[0].latency = latency;
    let mut network = network.crash(false);
    sync(&mut network);
    let start = network.now().uptime;
    add(&mut network, 0, 0);
    sync(&mut network);
    let pass = network.now().uptime - start;
    (network, pass)
}

fn add(network: &mut Network, number: u32, since: u32) {
    let script = ScriptBuf::from_bytes(number.to_le_bytes().into());
    let address = Address::p2wsh(&script, Bitcoin::Regtest).to_string();
    let watches = [Target::parse(&address, Bitcoin::Regtest).unwrap().into()];
    let options = AddOptions { since: Some(Birthday::Height(since)), ..AddOptions::default() };
    network.machine.store().add_watches(&watches, &options, EPOCH).unwrap();
    network.machine.handle_store_change();
}

#[test]
fn no_stream_of_adds_starves_a_scan() {
    // Birthdays that are all the same, that alternate between long and short, and that spread.
    let patterns: [fn(u32) -> u32; 3] = [|_| 0, |n| n % 2 * 900, |n| n * 377 % 1_000];
    for (pattern, adds_per_pass) in patterns.into_iter().flat_map(|it| [(it, 3), (it, 25)]) {
        let (mut network, pass) = synced(Conduct::Honest, Duration::from_millis(50));
        let allowed = 3 * adds_per_pass;
        for number in 1..=3 * allowed {
            add(&mut network, number, pattern(number));
            network.run(pass / adds_per_pass, |_| false);
            let watches = network.machine.store().watches().unwrap();
            let due = &watches[..watches.len().saturating_sub(allowed as usize)];
            assert!(
                due.iter().all(|watch| watch.scanned_height == Some(999)),
                "after {number}: {due:?}"
            );
        }
    }
}

#[test]
fn many_birthdays_take_about_one_pass() {
    let (mut network, pass) = synced(Conduct::Honest, Duration::from_millis(50));
    let start = network.now().uptime;
    (1..=200).for_each(|number| add(&mut network, number, 5 * number - 5));
    sync(&mut network);
    assert!(
        network.now().uptime - start < 2 * pass,
        "{:?} against {pass:?}",
        network.now().uptime - start
    );
}

#[test]
fn a_watch_that_is_taken_along_still_begins_at_its_birthday() {
    let (mut network, _) = synced(Conduct::Honest, Duration::from_millis(1));
    let early = network.world.submit(&[], Some(1)).compute_txid();
    network.world.mine();
    let born = network.world.best.len();
    let late = network.world.submit(&[], Some(1)).compute_txid();
    (0..600).for_each(|_| network.world.mine());
    sync(&mut network);
    add(&mut network, 1, 0);
    crate::stories::watch(&mut network, 1, born);
    network.run(Duration::from_millis(50), |_| false);
    assert_eq!(network.machine.store().scans().unwrap().len(), 2);

    let mut network = network.crash(false);
    assert!(network.run(PATIENCE, Network::is_at_tip));
    let is_found = |txid| network.machine.store().status(txid).unwrap().is_some();
    assert_eq!([early, late].map(is_found), [false, true]);
}
