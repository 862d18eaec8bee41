//! The node as an application embeds it.

#[expect(dead_code, reason = "its `main` is not run")]
#[path = "../examples/wallet.rs"]
mod example;

use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use bloomlight_node::bitcoin::{Address, Amount, Network, Txid};
use bloomlight_node::wallet::AddOptions;
use bloomlight_node::wallet::EventKind::{self, Confirmed, Seen};
use bloomlight_node::wallet::input::Target;
use bloomlight_node::{
    Builder, Client, Config, Error, EventStream, Node, Order, PeerOptions, Selection,
};
use bloomlight_tests::{Bitcoind, Chain, Key, Payee, Peer, Port, ScriptedPeer, Spend};

/// Fails a test that would otherwise hang.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), work).await.expect("an answer in time")
}

fn build(directory: &Path, peer: &impl Peer) -> Result<(Node, Client), Error> {
    let config = Config { peers: vec![peer.address().into()], ..Config::default() };
    Builder::new(directory, Network::Regtest).config(config).build()
}

async fn watch(client: &Client, key: &Key) {
    let target = Target::parse(&key.address(), Network::Regtest).unwrap();
    client.add_watches(vec![target.into()], AddOptions::default()).await.unwrap();
}

async fn next(events: &mut EventStream) -> Option<(u64, EventKind, Txid)> {
    in_time(events.next()).await.unwrap().map(|event| (event.id, event.kind, event.txid))
}

#[tokio::test]
async fn an_application_follows_a_payment_shuts_down_and_resumes_from_an_id() {
    let (bitcoind, key) = (Bitcoind::start(), Key::segwit(1));
    let directory = tempfile::tempdir().unwrap();
    let (node, client) = build(directory.path(), &bitcoind).unwrap();
    assert!(matches!(build(directory.path(), &bitcoind), Err(Error::Busy { .. })));
    let running = tokio::spawn(node.run());
    let clone = client.clone();
    tokio::spawn(async move { watch(&clone, &key).await }).await.unwrap();

    let (mut events, mut unread) = (client.events(0), client.events(0));
    let txid = bitcoind.pay(&key, 50_000).txid();
    let (id, kind, seen) = next(&mut events).await.unwrap();
    assert_eq!((kind, seen), (Seen, txid));
    client.shutdown();
    in_time(running).await.unwrap().unwrap();
    assert_eq!(next(&mut events).await, None);
    assert_eq!(next(&mut unread).await, Some((id, Seen, txid)));

    // The lock is free at once, although the old client lives on.
    bitcoind.mine(1);
    let (node, client) = build(directory.path(), &bitcoind).unwrap();
    let running = tokio::spawn(node.run());
    let mut events = client.events(id);
    assert!(matches!(next(&mut events).await, Some((_, Confirmed, mined)) if mined == txid));
    let balance = client.balance(Selection::All).await.unwrap().balance;
    assert_eq!((balance.confirmed.to_sat(), balance.pending.to_sat()), (50_000, 0));

    // Dropping the future stops the node too.
    running.abort();
    assert_eq!(next(&mut events).await, None);
}

#[tokio::test]
async fn a_status_is_never_synced_for_a_watch_that_is_not_scanned() {
    let chain = Chain::funded();
    let peer = ScriptedPeer::serve(&chain);
    let directory = tempfile::tempdir().unwrap();
    let (node, client) = build(directory.path(), &peer).unwrap();
    let _running = tokio::spawn(node.run());
    in_time(client.statuses().wait_for(|status| status.synced)).await.unwrap();
    let _history = peer.hold(chain.hash(1));
    watch(&client, &Key::segwit(1)).await;
    assert!(!client.statuses().borrow().synced);
}

#[tokio::test]
async fn an_application_waits_for_an_order() {
    let (bitcoind, key) = (Bitcoind::start(), Key::segwit(1));
    let directory = tempfile::tempdir().unwrap();
    let (node, client) = build(directory.path(), &bitcoind).unwrap();
    let _running = tokio::spawn(node.run());
    bitcoind.mine_payment(&key, 90_000);
    let txid = bitcoind.pay(&key, 50_000).txid();
    let address = Address::from_script(&key.script(), Network::Regtest).unwrap();
    let order = Order { address, amount: Amount::from_sat(50_000), confirmations: 0, since: None };
    let paid = in_time(client.wait_for(order)).await.unwrap();
    assert_eq!((paid.txid, paid.value.to_sat()), (txid, 50_000));
}

#[tokio::test]
async fn an_old_payment_that_is_relayed_before_history_has_found_it_settles_no_order() {
    let (mut chain, key) = (Chain::funded(), Key::segwit(1));
    chain.mine(1_500);
    let old = Spend::of(&chain.faucet()).pay(&key, 50_000).sign();
    chain.mine_only([old.clone()]);
    let (peer, history) = (ScriptedPeer::serve(&chain), chain.clone());
    // A node that would take over a minute to come to that payment.
    peer.on(move |exchange| {
        if exchange.filtered_block().is_some_and(|hash| history.height_of(hash).is_some()) {
            thread::sleep(Duration::from_millis(50));
        }
    });
    peer.relay(&[old]);
    let directory = tempfile::tempdir().unwrap();
    let (node, client) = build(directory.path(), &peer).unwrap();
    watch(&client, &key).await;
    let address = Address::from_script(&key.script(), Network::Regtest).unwrap();
    let order = Order { address, amount: Amount::ZERO, confirmations: 1, since: None };
    let (tell, mut received) = tokio::sync::watch::channel(0);
    let paid = client.follow_order(order, move |news| _ = tell.send(news.received.to_sat()));
    let mut paid = std::pin::pin!(paid.await.unwrap());
    let _running = tokio::spawn(node.run());
    tokio::select! {
        early = &mut paid => panic!("{early:?}"),
        relayed = in_time(received.wait_for(|&sat| sat == 50_000)) => drop(relayed.unwrap()),
    }

    peer.behave();
    in_time(client.statuses().wait_for(|status| status.synced)).await.unwrap();
    let new = chain.pay(&key, 700).txid();
    peer.follow(&chain);
    let parts = in_time(paid).await.unwrap().parts;
    assert_eq!(Vec::from_iter(parts.iter().map(|part| part.txid)), [new]);
}

#[tokio::test]
async fn a_sync_tries_a_peer_again_that_was_given_up() {
    for is_being_dialled in [false, true] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let directory = tempfile::tempdir().unwrap();
        let (node, client) = build(directory.path(), &listener.local_addr().unwrap()).unwrap();
        let _running = tokio::spawn(node.run());
        // It hangs up on two dials, each with both transports, and then keeps the next one waiting.
        let hanging_up = listener.try_clone().unwrap();
        thread::spawn(move || hanging_up.incoming().take(4).for_each(drop));
        in_time(client.statuses().wait_for(|status| status.stuck)).await.unwrap();
        let _third_dial = is_being_dialled.then(|| listener.accept().unwrap());

        let outcome = client.sync(Duration::from_millis(300)).await;
        assert!(
            matches!(outcome, Err(Error::NoProgress { .. })),
            "{is_being_dialled}: {outcome:?}"
        );
    }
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
        let (node, client) = builder.config(config).resolver(resolver).build().unwrap();
        watch(&client, &Key::segwit(1)).await;
        let running = tokio::spawn(node.run());

        let status =
            in_time(client.statuses().wait_for(|status| status.stuck)).await.unwrap().clone();
        assert!(!status.synced && status.peer_details.is_empty(), "{status:?}");
        client.shutdown();
        in_time(running).await.unwrap().unwrap();
        // This ends once the node has let go of its resolver.
        assert_eq!(looked_up.iter().count() > 0, is_expected);
    }
}

#[tokio::test]
async fn the_example_wallet_is_paid_and_pays_it_on() {
    let (bitcoind, payee) = (Bitcoind::start(), Key::segwit(1));
    let directory = tempfile::tempdir().unwrap();
    let pay = |address: &Address| _ = bitcoind.mine_payment(&address.script_pubkey(), 50_000);
    let forwarding =
        example::forward(directory.path(), bitcoind.address().into(), payee.script(), pay);
    let txid = in_time(forwarding).await.unwrap();
    let [sent] = &bitcoind.mempool()[..] else { panic!("the node has not one transaction") };
    assert_eq!((sent.compute_txid(), &sent.output[0].script_pubkey), (txid, &payee.script()));
    assert!((49_700..50_000).contains(&sent.output[0].value.to_sat()));
}

#[tokio::test]
async fn a_client_without_a_node_follows_the_events_of_another() {
    let (bitcoind, key) = (Bitcoind::start(), Key::segwit(1));
    let directory = tempfile::tempdir().unwrap();
    let (node, client) = build(directory.path(), &bitcoind).unwrap();
    watch(&client, &key).await;
    let mut events = Client::open(directory.path()).unwrap().events(0);
    let _running = tokio::spawn(node.run());
    let txid = bitcoind.pay(&key, 50_000).txid();
    assert!(matches!(next(&mut events).await, Some((_, Seen, seen)) if seen == txid));
}

#[tokio::test]
async fn only_a_node_that_has_taken_over_keeps_another_from_doing_so() {
    let (peer, directory) = (Port::reserve(), tempfile::tempdir().unwrap());
    let open = || Client::open_or_create(directory.path(), Network::Regtest).unwrap();
    let options = PeerOptions { peers: vec![peer.address().into()], ..PeerOptions::default() };
    let lasting = open().take_over(&options).await.unwrap();
    assert!(matches!(open().take_over(&options).await, Err(Error::TakenOver { .. })));
    drop(lasting);
    // The same process id holds the lock again, as happens in a container.
    let _passing = build(directory.path(), &peer).unwrap();
    open().check_not_taken_over().unwrap();
}
