//! Listing mempools that are large, or whose nodes ration it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use bloomlight_node::MEMPOOL_WAIT;
use bloomlight_node::bitcoin::hashes::{Hash, hash160};
use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{Address, Network as Bitcoin, OutPoint, ScriptBuf, Txid};
use bloomlight_node::p2p::Outgoing;
use bloomlight_node::wallet::input::{Birthday, NewWatch, Target};
use bloomlight_node::wallet::{AddOptions, EventKind};

use crate::network::Network;
use crate::server::Conduct;
use crate::stories::{PATIENCE, story, sync, synced_among, unstarted, watch};
use crate::world::{EPOCH, script};

const BACKLOG: usize = 130_000;

fn numbered(number: u32) -> ScriptBuf {
    script(hash160::Hash::hash(&number.to_le_bytes()).to_byte_array())
}

/// Watches these of the [`numbered`] scripts, from the next block on.
fn watch_list(network: &mut Network, numbers: Range<u32>) {
    let target = |number| {
        let address = Address::from_script(&numbered(number), Bitcoin::Regtest).unwrap();
        Target::parse(&address.to_string(), Bitcoin::Regtest).unwrap().into()
    };
    let watches: Vec<NewWatch> = numbers.map(target).collect();
    let since = Some(Birthday::Height(network.world.best.len() as u32));
    let options = AddOptions { since, ..AddOptions::default() };
    network.machine.store().add_watches(&watches, &options, EPOCH).unwrap();
    network.machine.handle_store_change();
}

#[track_caller]
fn see_within(seconds: u64, network: &mut Network, txid: Txid) {
    let is_seen = (0..seconds).any(|_| {
        network.run(Duration::from_secs(1), |_| false);
        !story(network, txid).is_empty()
    });
    assert!(is_seen, "not seen within {seconds} s");
}

fn fetched(network: &Network) -> Vec<Txid> {
    let asked = network.requests.iter().flat_map(|(_, request)| match request {
        Outgoing::GetTransactions(txids) => &txids[..],
        _ => &[],
    });
    asked.filter(|txid| network.world.backlog.contains_key(*txid)).copied().collect()
}

fn fill_mempool(network: &mut Network, transactions: usize) {
    for number in (1_000_000..).step_by(3).take(transactions) {
        let other = network.world.transaction(None, (number..number + 3).map(numbered).collect());
        network.world.backlog.insert(other.compute_txid(), other);
    }
}

/// Has a list of `scripts` find payments at the end of a full mempool. Returns how much else it fetched.
fn follow_full_mempool(scripts: u32) -> usize {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    network.remotes[0].latency = Duration::from_millis(50);
    watch_list(&mut network, 1..scripts);
    fill_mempool(&mut network, BACKLOG);
    let [old, later] =
        [0, 1].map(|address| network.world.submit(&[], Some(address)).compute_txid());
    let spend = network.world.submit(&[OutPoint::new(later, 0)], None).compute_txid();
    see_within(50, &mut network, old);

    watch_list(&mut network, 0..1);
    let new = network.world.transaction(None, vec![numbered(scripts - 1)]);
    network.world.mempool.push(new.clone());
    network.run(Duration::from_secs(1), |_| false);
    network.announce_transaction(&new);
    see_within(1, &mut network, new.compute_txid());

    // These two were of no interest when they were first listed.
    let next = network.world.best.len();
    watch(&mut network, 1, next);
    see_within(130, &mut network, spend);
    assert!(!story(&network, later).is_empty());

    let fetched = fetched(&network);
    assert_eq!(fetched.len(), BTreeSet::from_iter(&fetched).len(), "some were fetched twice");
    fetched.len()
}

#[test]
fn a_list_beyond_one_filter_fetches_little_of_a_full_mempool_and_nothing_twice() {
    assert!(follow_full_mempool(20_001) < BACKLOG / 100);
}

#[test]
fn a_list_that_fills_any_filter_reaches_the_end_of_a_full_mempool_and_fetches_nothing_twice() {
    assert!(follow_full_mempool(90_000) > 100_000, "the filter is not full");
}

/// Whether a payment behind so many `others` is seen by the end of the wait, or else said to be unread.
fn is_seen_once_known(mut network: Network, (others, latency): (usize, Duration)) -> bool {
    network.remotes.iter_mut().for_each(|remote| remote.latency = latency);
    let mut network = network.crash(false);
    watch_list(&mut network, 0..60_000);
    fill_mempool(&mut network, others);
    let payment = network.world.submit(&[], Some(0)).compute_txid();
    let awaited_since = |it: &Network| it.machine.status(it.now()).mempool_awaited_since;
    assert!(network.run(PATIENCE, |it| awaited_since(it).is_some()));
    assert!(network.run(PATIENCE, |it| it.machine.status(it.now()).mempool_backlog));
    assert!(network.run(PATIENCE, |it| {
        awaited_since(it).is_none_or(|since| it.now().unix > since + MEMPOOL_WAIT.as_secs())
    }));
    let is_seen = !story(&network, payment).is_empty();
    assert_eq!(network.machine.status(network.now()).mempool_unread, !is_seen);
    is_seen
}

#[test]
fn a_mempool_is_awaited_while_it_is_being_fetched_and_is_unread_if_strangers_take_minutes() {
    // Fetching these takes about one minute, and over four.
    let (far, very_far) = ((20_000, Duration::from_secs(2)), (45_000, Duration::from_secs(4)));
    assert!(is_seen_once_known(unstarted(Conduct::Honest, ServiceFlags::BLOOM), very_far));
    assert!(is_seen_once_known(synced_among(2, ServiceFlags::BLOOM), far));
    assert!(!is_seen_once_known(synced_among(2, ServiceFlags::BLOOM), very_far));
}

#[test]
fn a_mempool_is_not_heard_while_a_short_listing_is_being_fetched() {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    // The listing comes after 8 s, and its payment after 16.
    network.remotes[0].latency = Duration::from_secs(4);
    network.config.mempool_wait = Duration::from_secs(10);
    let mut network = network.crash(false);
    watch_list(&mut network, 0..1);
    let payment = network.world.transaction(None, vec![numbered(0)]);
    network.world.mempool.push(payment.clone());
    assert!(network.run(PATIENCE, |it| it.machine.status(it.now()).hears_since == Some(0)));
    assert_eq!(story(&network, payment.compute_txid()), [EventKind::Seen]);
}

#[test]
fn a_backlog_lasts_until_the_listing_of_what_was_passed_over_is_answered() {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    network.remotes[0].latency = Duration::from_secs(1);
    watch_list(&mut network, 1..90_000);
    fill_mempool(&mut network, 15_000);
    let payment = network.world.transaction(None, vec![numbered(0)]);
    network.world.mempool.push(payment.clone());
    let has_backlog = |it: &Network| it.machine.status(it.now()).mempool_backlog;
    assert!(network.run(PATIENCE, has_backlog) && network.run(PATIENCE, |it| !has_backlog(it)));

    watch_list(&mut network, 0..1);
    assert!(network.run(PATIENCE, has_backlog) && network.run(PATIENCE, |it| !has_backlog(it)));
    assert_eq!(story(&network, payment.compute_txid()), [EventKind::Seen]);
}

#[test]
fn new_watches_bring_back_no_backlog_once_a_mempool_is_empty() {
    let mut network = with_backlog();
    let has_backlog = |it: &Network| it.machine.status(it.now()).mempool_backlog;
    assert!(network.run(PATIENCE, |it| !has_backlog(it)));
    network.run(Duration::from_secs(60), |_| false);
    watch_list(&mut network, 4..5);
    assert!(!network.run(MEMPOOL_WAIT, has_backlog));
}

#[test]
fn strangers_who_never_stop_announcing_put_off_no_expiry_for_good() {
    let mut network = synced_among(2, ServiceFlags::BLOOM);
    network.remotes.iter_mut().for_each(|remote| remote.latency = Duration::from_secs(1));
    let mut network = network.crash(false);
    let hears_since = |it: &Network| it.machine.status(it.now()).hears_since;
    assert!(network.run(PATIENCE, |it| hears_since(it).is_some()));
    assert!((0..200).any(|_| {
        network.announce_unknown(1);
        network.run(Duration::from_secs(1), |it| hears_since(it) == Some(0))
    }));
}

/// The times of the listings, if a watch is added every five seconds, for five minutes.
fn listings_while_adding(user_agent: &'static str) -> Vec<Duration> {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    network.user_agent = user_agent;
    for number in 0..60 {
        watch_list(&mut network, number..number + 1);
        network.run(Duration::from_secs(5), |_| false);
    }
    let listings = network.requests.iter().filter(|(_, request)| *request == Outgoing::Mempool);
    listings.map(|(time, _)| *time).collect()
}

const BTCD: &str = "/btcwire:0.5.0/btcd:0.24.2/";

#[test]
fn btcd_is_asked_for_its_mempool_no_faster_than_it_allows_and_others_at_once() {
    let (listings, mut score, mut last) = (listings_while_adding(BTCD), 0.0, Duration::ZERO);
    for &time in &listings {
        score = score * 0.5_f64.powf((time - last).as_secs_f64() / 60.0) + 33.0;
        last = time;
        assert!(score <= 100.0, "banned at {time:?}");
    }
    assert!(listings.len() >= 7);
    assert!(listings_while_adding("/Satoshi:29.0.0/").len() >= 60);
}

#[test]
fn a_mempool_is_not_known_while_its_listing_is_held_back() {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    network.user_agent = BTCD;
    sync(&mut network);
    let payment = network.world.transaction(None, vec![numbered(3)]);
    network.world.mempool.push(payment.clone());
    for number in 0..4 {
        watch_list(&mut network, number..number + 1);
        network.run(Duration::from_secs(1), |_| false);
    }
    for _ in 0..50 {
        network.run(Duration::from_secs(1), |_| false);
        let since = network.machine.status(network.now()).mempool_awaited_since;
        assert!(since >= Some(network.now().unix));
    }
    see_within(10, &mut network, payment.compute_txid());
    assert_eq!(network.machine.status(network.now()).mempool_awaited_since, None);
}

#[test]
fn a_split_list_with_nothing_to_scan_clears_no_filter_that_was_never_loaded() {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    network.machine.set_filter_capacity(2);
    watch_list(&mut network, 0..4);
    sync(&mut network);
    let mut network = network.crash(false);
    network.machine.set_filter_capacity(2);
    let payment = network.world.submit(&[], Some(0));
    see_within(5, &mut network, payment.compute_txid());
}

#[test]
fn a_parent_that_came_as_unrelated_is_still_watched_for_a_rival() {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    network.machine.set_filter_capacity(2);
    watch_list(&mut network, 0..4);
    sync(&mut network);
    let parent = network.world.submit(&[], None);
    let payment = network.world.submit(&[OutPoint::new(parent.compute_txid(), 0)], Some(0));
    network.deliver(vec![parent.clone(), payment.clone()]);
    network.run(Duration::from_secs(1), |_| false);

    let rival = network.world.submit(&[parent.input[0].previous_output], None);
    network.announce_transaction(&rival);
    network.run(Duration::from_secs(1), |_| false);
    assert_eq!(story(&network, payment.compute_txid()), [EventKind::Seen, EventKind::Replaced]);
}

/// A machine with a split list, which needs over half a minute to fetch what its peer has announced.
fn with_backlog() -> Network {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    network.remotes[0].latency = Duration::from_millis(100);
    network.machine.set_filter_capacity(2);
    watch_list(&mut network, 0..4);
    sync(&mut network);
    network.run(Duration::from_secs(2), |_| false);
    network.announce_unknown(200_000);
    network.run(Duration::from_secs(1), |_| false);
    network
}

#[test]
fn a_broadcast_is_asked_after_during_a_backlog() {
    let mut network = with_backlog();
    let signed = network.world.submit(&[], None);
    network.machine.handle_foreign(signed.clone(), None, PATIENCE);
    network.run(Duration::from_secs(1), |_| false);
    assert_eq!(network.machine.poll_verdict(), Some((signed.compute_txid(), true)));
}

#[test]
fn a_payments_parent_is_fetched_ahead_of_a_backlog() {
    let mut network = with_backlog();
    let parent = network.world.submit(&[], None).compute_txid();
    let payment = network.world.submit(&[OutPoint::new(parent, 0)], Some(0));
    network.deliver(vec![payment]);
    let is_asked = |(_, request): &(_, Outgoing)| matches!(request, Outgoing::GetTransactions(txids) if txids.contains(&parent));
    assert!(network.run(Duration::from_secs(1), |it| it.requests.iter().any(is_asked)));
}

#[test]
fn a_repeated_broadcast_gets_its_whole_time() {
    let mut network = unstarted(Conduct::Honest, ServiceFlags::BLOOM);
    sync(&mut network);
    let refused = network.world.transaction(None, vec![numbered(0)]);
    for _ in 0..2 {
        let deadline = network.now().uptime + Duration::from_secs(25);
        network.machine.handle_foreign(refused.clone(), None, deadline);
        network.run(Duration::from_secs(20), |_| false);
        assert_eq!(network.machine.poll_verdict(), None);
    }
    network.run(Duration::from_secs(6), |_| false);
    assert_eq!(network.machine.poll_verdict(), Some((refused.compute_txid(), false)));
}
