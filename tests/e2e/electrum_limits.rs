//! What the Electrum server allows a client, and that one client cannot hold up another.

use std::io::{BufRead as _, BufReader, ErrorKind, Write as _};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bitcoin::consensus::encode::serialize_hex;
use bloomlight_server::ElectrumLimits;
use bloomlight_tests::{
    Bloomlight, Chain, ElectrumClient, Key, Payee as _, ScriptedPeer, Spend, wait_until,
};
use serde_json::{Value, json};

use crate::support::electrum::{BROADCAST, SUBSCRIBE, TIP, about};
use crate::support::embedded::{Embedded, naming};
use crate::support::{invented, keep_away};

const PING: &str = "server.ping";
const BALANCE: &str = "blockchain.scripthash.get_balance";
const HEADERS: &str = "blockchain.block.headers";

/// A node that watches the first three keys.
struct Rig {
    node: Embedded,
    chain: Chain,
    peer: ScriptedPeer,
    light: Bloomlight,
}

impl Rig {
    fn start() -> Self {
        let chain = Chain::funded();
        let peer = ScriptedPeer::serve(&chain);
        let light = Bloomlight::new(&peer);
        light.add_all(&[1, 2, 3].map(Key::segwit));
        let node = Embedded::start(&light, |builder| builder.config(naming([&peer])));
        Self { node, chain, peer, light }
    }

    fn serve(&self, change: impl FnOnce(&mut ElectrumLimits)) -> SocketAddr {
        let mut limits = ElectrumLimits::default();
        change(&mut limits);
        self.node.electrum(limits)
    }
}

#[track_caller]
fn assert_refused(mut client: ElectrumClient, words: &str) {
    let answer = client.receive().expect("a reason");
    assert!(answer["error"]["message"].as_str().is_some_and(|it| it.contains(words)), "{answer}");
    assert_eq!(client.receive(), None);
}

fn batch(count: usize, method: &str, params: &Value) -> Value {
    (0..count).map(|id| ElectrumClient::request(id, method, params.clone())).collect()
}

#[test]
fn each_limit_lets_its_last_through_and_refuses_the_next() {
    let mut rig = Rig::start();
    let server = rig.serve(|_| ());
    let connect = || ElectrumClient::connect(&server);

    let mut clients = Vec::from_iter((0..32).map(|_| connect()));
    clients.iter_mut().for_each(|client| drop(client.call(PING, json!([]))));
    assert_refused(connect(), "32 clients");
    let mut next = || clients.pop().unwrap();

    let (mut client, ping) = (next(), ElectrumClient::request(1, PING, json!([])).to_string());
    let padded = |bytes: usize| " ".repeat(bytes - ping.len() - 1) + &ping;
    client.send(&padded(1 << 20));
    assert_eq!(client.receive().unwrap()["id"], 1);
    client.send(&padded((1 << 20) + 1));
    assert_refused(client, "at most 1048576 bytes");

    let mut client = next();
    client.send(&batch(1_000, PING, &json!([])));
    assert_eq!(client.receive().unwrap().as_array().unwrap().len(), 1_000);
    client.send(&batch(1_001, PING, &json!([])));
    assert_refused(client, "at most 1000 calls");

    // As a web page would send it.
    let mut client = next();
    client.send(&format!("POST / HTTP/1.1\r\n\r\n{ping}"));
    assert_refused(client, "must be JSON");

    // The place of one that leaves is free again.
    let server = rig.serve(|limits| limits.connections = 1);
    ElectrumClient::connect(&server).call(PING, json!([]));
    wait_until("a free place", || {
        let mut stream = TcpStream::connect(server).unwrap();
        let mut answer = String::new();
        let asked =
            writeln!(stream, "{ping}").and_then(|()| BufReader::new(stream).read_line(&mut answer));
        asked.is_ok() && answer.contains("result")
    });

    let server = rig.serve(|limits| (limits.subscriptions, limits.batch_bytes) = (2, 20_000));
    let mut client = ElectrumClient::connect(&server);
    for seed in [1, 2, 1] {
        client.call(SUBSCRIBE, about(&Key::segwit(seed)));
    }
    client.assert_fails(SUBSCRIBE, about(&Key::segwit(3)), "at most 2 scripts");
    client.call("blockchain.scripthash.unsubscribe", about(&Key::segwit(1)));
    client.call(SUBSCRIBE, about(&Key::segwit(3)));
    for _ in 0..2 {
        client.send(&batch(3, HEADERS, &json!([0, 100])));
        let answers = client.receive().unwrap();
        assert_eq!(
            (&answers[1]["result"]["count"], &answers[2]["error"]["code"]),
            (&json!(100), &json!(-101))
        );
    }

    // The peer takes none of them.
    let signed = json!([serialize_hex(&Spend::of(&rig.chain.faucet()).sign())]);
    let server = rig.serve(|limits| limits.broadcast_time = Duration::from_millis(200));
    let mut client = ElectrumClient::connect(&server);
    client.send(&batch(33, BROADCAST, &signed));
    let answers = client.receive().unwrap().to_string();
    assert_eq!(
        ["no peer showed", "32 transactions"].map(|it| answers.matches(it).count()),
        [32, 1]
    );

    let server = rig.serve(|limits| limits.silence = Duration::from_millis(100));
    assert_eq!(ElectrumClient::connect(&server).receive(), None);
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody_and_loses_nothing() {
    // Their answers come to 16 MB, which is more than the sockets hold.
    const REQUESTS: usize = 1_000;
    let mut rig = Rig::start();
    let (server, key) = (rig.serve(|_| ()), Key::segwit(1));
    let [mut stalled, mut reading] = [(); 2].map(|()| ElectrumClient::connect(&server));
    stalled.call(SUBSCRIBE, about(&key));
    reading.call(SUBSCRIBE, about(&key));
    for id in 0..REQUESTS {
        stalled.send(&ElectrumClient::request(id, HEADERS, json!([0, 100])));
    }
    // It can also go on writing, as BDK does.
    let padded = " ".repeat(1_000_000);
    (0..12).for_each(|_| stalled.send(&padded));

    rig.chain.pay(&key, 5_000);
    rig.peer.follow(&rig.chain);
    let news = reading.notification(SUBSCRIBE);
    for _ in 0..REQUESTS {
        assert_eq!(stalled.receive().unwrap()["result"]["count"], 100);
    }
    assert_eq!(stalled.notification(SUBSCRIBE), news);
}

#[test]
fn slow_calls_are_spread_over_rounds() {
    // Together they take many seconds.
    const CALLS: usize = 400;
    let (mut rig, key) = (Rig::start(), Key::segwit(1));
    rig.chain.mine_only([invented(0, vec![key.script(); 10_000])]);
    rig.peer.follow(&rig.chain);
    rig.light.wait_for_tip(rig.chain.tip());
    ElectrumClient::connect(&rig.serve(|_| ())).call(BALANCE, about(&key));
    let mut client = ElectrumClient::connect(&rig.serve(|limits| limits.patience = Duration::ZERO));
    let call = ElectrumClient::request(0, BALANCE, about(&key));
    client.send(&format!("{call}\n").repeat(CALLS));
    assert_eq!(client.receive().unwrap()["result"]["confirmed"], 10_000_000);

    // A round sees one state of the node, so only a later one can notice this.
    keep_away(&rig.peer);
    rig.peer.hang_up();
    let last = (1..CALLS).map(|_| client.receive().unwrap()).last().unwrap();
    assert!(last["error"].is_object(), "{last}");
}

#[test]
fn the_time_that_a_call_awaits_its_turn_counts_towards_its_patience() {
    let rig = Rig::start();
    let server = rig.serve(|limits| limits.patience = Duration::from_millis(500));
    keep_away(&rig.peer);
    rig.peer.hang_up();
    let mut client = ElectrumClient::connect(&server);
    wait_until("the tip to be unknown", || client.try_call(TIP, json!([])).is_err());

    let mut client = ElectrumClient::connect(&server);
    let [stuck, ping] =
        [(1, TIP), (2, PING)].map(|(id, it)| ElectrumClient::request(id, it, json!([])));
    client.send(&format!("{}\n{stuck}\n{ping}", batch(500, TIP, &json!([]))));
    assert!(client.receive().unwrap().is_array());
    // If the call's time began only now, the ping would overtake it.
    assert_eq!(client.receive().unwrap()["id"], 1);
}

#[test]
fn requests_that_await_their_turn_are_read_only_up_to_the_limit() {
    let rig = Rig::start();
    let mut stream = TcpStream::connect(rig.serve(|_| ())).unwrap();
    // Their answers are never read, and are far more than the sockets hold.
    let request = ElectrumClient::request(0, HEADERS, json!([0, 100]));
    stream.write_all(format!("{request}\n").repeat(5_000).as_bytes()).unwrap();
    let line = " ".repeat((1 << 20) - 1) + "\n";
    let mut send = |mebibytes, seconds| {
        stream.set_write_timeout(Some(Duration::from_secs(seconds)))?;
        (0..mebibytes).try_for_each(|_| stream.write_all(line.as_bytes()))
    };
    send(15, 90).unwrap();
    assert_eq!(send(100, 1).unwrap_err().kind(), ErrorKind::WouldBlock);
}
