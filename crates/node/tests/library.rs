//! The node as an application embeds it.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use bloomlight_node::bitcoin::{Address, Amount, Network, Txid};
use bloomlight_node::wallet::EventKind::{self, Confirmed, Seen};
use bloomlight_node::wallet::input::Target;
use bloomlight_node::wallet::{AddOptions, Scope};
use bloomlight_node::{Builder, Config, Error, EventStream, Handle, Node, Order};
use bloomlight_tests::{Bitcoind, Key, Payee, Peer};

/// Fails a test that would otherwise hang.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), work).await.expect("an answer in time")
}

fn build(directory: &Path, peer: &impl Peer) -> Result<(Node, Handle), Error> {
    let config = Config { peers: vec![peer.address().into()], ..Config::default() };
    Builder::new(directory, Network::Regtest).config(config).build()
}

async fn watch(handle: &Handle, key: &Key) {
    let target = Target::parse(&key.address(), Network::Regtest).unwrap();
    handle.add_watches(vec![target.into()], AddOptions::default()).await.unwrap();
}

async fn next(events: &mut EventStream) -> Option<(u64, EventKind, Txid)> {
    in_time(events.next()).await.unwrap().map(|event| (event.id, event.kind, event.txid))
}

#[tokio::test]
async fn an_application_follows_a_payment_shuts_down_and_resumes_from_an_id() {
    let (bitcoind, key) = (Bitcoind::start(), Key::segwit(1));
    let directory = tempfile::tempdir().unwrap();
    let (node, handle) = build(directory.path(), &bitcoind).unwrap();
    assert!(matches!(build(directory.path(), &bitcoind), Err(Error::Busy { .. })));
    let running = tokio::spawn(node.run());
    let clone = handle.clone();
    tokio::spawn(async move { watch(&clone, &key).await }).await.unwrap();

    let (mut events, mut unread) = (handle.events(0), handle.events(0));
    let txid = bitcoind.pay(&key, 50_000).txid();
    let (id, kind, seen) = next(&mut events).await.unwrap();
    assert_eq!((kind, seen), (Seen, txid));
    handle.shutdown();
    in_time(running).await.unwrap().unwrap();
    assert_eq!(next(&mut events).await, None);
    assert_eq!(next(&mut unread).await, Some((id, Seen, txid)));

    // The lock is free at once, although the old handle lives on.
    bitcoind.mine(1);
    let (node, handle) = build(directory.path(), &bitcoind).unwrap();
    let running = tokio::spawn(node.run());
    let mut events = handle.events(id);
    assert!(matches!(next(&mut events).await, Some((_, Confirmed, mined)) if mined == txid));
    let balance = handle.with_store(|store| store.balance(&Scope::All)).await.unwrap().unwrap();
    assert_eq!((balance.confirmed_sat, balance.pending_sat), (50_000, 0));

    // Dropping the future stops the node too.
    running.abort();
    assert_eq!(next(&mut events).await, None);
}

#[tokio::test]
async fn a_status_is_never_synced_for_a_watch_that_is_not_scanned() {
    let chain = bloomlight_tests::Chain::funded();
    let peer = bloomlight_tests::ScriptedPeer::serve(&chain);
    let directory = tempfile::tempdir().unwrap();
    let (node, handle) = build(directory.path(), &peer).unwrap();
    let _running = tokio::spawn(node.run());
    in_time(handle.status().wait_for(|status| status.synced)).await.unwrap();
    let _history = peer.hold(chain.hash(1));
    watch(&handle, &Key::segwit(1)).await;
    assert!(!handle.status().borrow().synced);
}

#[tokio::test]
async fn an_application_waits_for_an_order() {
    let (bitcoind, key) = (Bitcoind::start(), Key::segwit(1));
    let directory = tempfile::tempdir().unwrap();
    let (node, handle) = build(directory.path(), &bitcoind).unwrap();
    let _running = tokio::spawn(node.run());
    bitcoind.mine_payment(&key, 90_000);
    let txid = bitcoind.pay(&key, 50_000).txid();
    let address = Address::from_script(&key.script(), Network::Regtest).unwrap();
    let order = Order { address, amount: Amount::from_sat(50_000), confirmations: 0, since: None };
    let paid = in_time(handle.wait_for(order)).await.unwrap();
    assert_eq!((paid.txid, paid.value_sat), (txid, 50_000));
}

#[tokio::test]
async fn a_node_looks_for_peers_only_when_told_to() {
    let told = Config { discover: true, ..Config::default() };
    for (config, is_expected) in [(Config::default(), false), (told, true)] {
        let directory = tempfile::tempdir().unwrap();
        let (names, looked_up) = mpsc::channel();
        let resolver = move |name: &str, _: u16| {
            names.send(name.to_owned()).unwrap();
            Ok(Vec::new())
        };
        let config = Config { seeds: Some(vec!["seed.invalid".into()]), ..config };
        let builder = Builder::new(directory.path(), Network::Regtest);
        let (node, handle) = builder.config(config).resolver(resolver).build().unwrap();
        watch(&handle, &Key::segwit(1)).await;
        let running = tokio::spawn(node.run());

        let status =
            in_time(handle.status().wait_for(|status| status.stuck)).await.unwrap().clone();
        assert!(!status.synced && status.peer_details.is_empty(), "{status:?}");
        handle.shutdown();
        in_time(running).await.unwrap().unwrap();
        // This ends once the node has let go of its resolver.
        assert_eq!(looked_up.iter().count() > 0, is_expected);
    }
}
