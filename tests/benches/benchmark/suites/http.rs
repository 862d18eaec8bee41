//! The HTTP API under load: many event streams, and `balance` during a scan.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fs, thread};

use bloomlight_tests::{Bloomlight, EventType, Key, Peer, Port, Process, usage};
use serde_json::Value;

use crate::fixture::{Fixture, Service};
use crate::measure::percentile;
use crate::options::{Options, name};
use crate::report::{self, Table, duration, size};
use crate::shape::{Shape, Standard};

const STREAMS: usize = 200;
const BALANCE_TARGET: Duration = Duration::from_millis(10);
/// Leaves the processor to the scan between two requests.
const PAUSE: Duration = Duration::from_millis(2);

pub(crate) fn run(options: &Options) {
    streams(options);
    balance(options);
}

fn streams(options: &Options) {
    let fixture = Fixture::open(Shape::many_coins(options.seed));
    let nodes = fixture.nodes(1, Service::Bloom);
    let table = Table::new(
        "Event streams during a scan; of 200 clients, one never reads",
        &["Clients", "Events each", "All delivered in", "CPU", "Peak memory"],
    );
    for (readers, stalled) in [(1, 0), (STREAMS - 1, 1)] {
        let client = options.client(&[nodes[0].address()]);
        // This watch has no history, and gives `watch` something to follow until the rest is added.
        client.add(&Key::segwit(0));
        let api = Api::start(&client, options);
        let subscribe = |_| api.subscribe(0).expect("an event stream");
        let _stalled: Vec<_> = (0..stalled).map(subscribe).collect();
        let streams: Vec<_> = (0..readers).map(subscribe).collect();

        let payments = fixture.truth.ledger.history.len();
        let start = Instant::now();
        let received: Vec<_> = thread::scope(|scope| {
            let read = |stream| scope.spawn(move || ids_until(payments, stream));
            let readers: Vec<_> = streams.into_iter().map(read).collect();
            client.run(&["add", "--file", &fixture.list()]).ok();
            readers.into_iter().map(|reader| reader.join().expect("every event")).collect()
        });
        let time = start.elapsed();

        client.wait_for_tip(fixture.truth.tip);
        fixture.check(&client);
        let log = client.events();
        let last = log.iter().rposition(|event| event.kind == EventType::Confirmed);
        let expected: Vec<_> =
            log[..=last.expect("a payment")].iter().map(|event| event.id).collect();
        assert!(received.iter().all(|ids| *ids == expected), "a stream differs from the log");
        table.row(&[
            (readers + stalled).to_string(),
            expected.len().to_string(),
            duration(time),
            duration(usage::cpu_time(api.watch.id())),
            size(usage::peak_bytes(api.watch.id())),
        ]);
    }
}

/// The ids of a stream's events, up to the one that confirms the last of `payments`.
fn ids_until(mut payments: usize, stream: impl BufRead) -> Vec<u64> {
    let mut ids = Vec::new();
    for line in stream.lines() {
        let line = line.expect("an open stream");
        if let Some(id) = line.strip_prefix("id: ") {
            ids.push(id.parse().expect("a numeric id"));
        } else if line.contains(r#""type":"confirmed""#) {
            payments -= 1;
        } else if line.is_empty() && payments == 0 {
            return ids;
        }
    }
    panic!("a stream ended {payments} payments short");
}

fn balance(options: &Options) {
    let table = Table::new(
        "`balance` over HTTP during a scan",
        &["Chain", "Requests", "Median", "99th percentile", "Slowest", "Target        "],
    );
    for chain in options.chains(Standard::LISTS) {
        let fixture = Fixture::open(options.shape(*chain));
        let nodes = fixture.nodes(1, Service::Bloom);
        let mut times = Vec::new();
        for _ in 0..options.runs {
            let client = options.client(&[nodes[0].address()]);
            client.run(&["add", "--file", &fixture.list()]).ok();
            let api = Api::start(&client, options);
            times.extend(poll_until_synced(&api, &fixture).expect("the API answers"));
            fixture.check(&client);
        }
        let [median, tail, slowest] = [50, 99, 100].map(|percent| *percentile(percent, &times));
        let mut row = vec![name(chain), times.len().to_string()];
        row.extend([median, tail, slowest].map(duration));
        row.push(report::within(BALANCE_TARGET, tail));
        table.row(&row);
    }
}

/// How long each request took.
fn poll_until_synced(api: &Api, fixture: &Fixture) -> io::Result<Vec<Duration>> {
    let mut connection = api.connect()?;
    let mut times = Vec::new();
    let deadline = Instant::now() + api.limit;
    loop {
        let start = Instant::now();
        assert!(start < deadline, "the scan did not end");
        let balance = api.call(&mut connection, "GET /balance", "")?;
        times.push(start.elapsed());
        if balance["synced"] == true {
            assert_eq!(balance["confirmed_sat"], fixture.truth.ledger.balance.confirmed_sat);
            return Ok(times);
        }
        thread::sleep(PAUSE);
    }
}

type Connection = BufReader<TcpStream>;

/// A running `watch --listen`.
pub(super) struct Api {
    pub(super) watch: Process,
    port: Port,
    token: String,
    limit: Duration,
}

impl Api {
    pub(super) fn start(client: &Bloomlight, options: &Options) -> Self {
        let port = Port::reserve();
        let mut watch = client.spawn(&["watch", "--listen", &port.address().to_string()]);
        let token = watch.wait_for("the API to start", |_| {
            TcpStream::connect(port.address()).ok()?;
            let token = fs::read_to_string(client.datadir().join("api.token")).ok()?;
            Some(token.trim().to_owned()).filter(|token| !token.is_empty())
        });
        Self { watch, port, token, limit: options.limit() }
    }

    pub(super) fn connect(&self) -> io::Result<Connection> {
        let stream = TcpStream::connect(self.port.address())?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.limit))?;
        Ok(BufReader::with_capacity(64 << 10, stream))
    }

    pub(super) fn subscribe(&self, after: u64) -> io::Result<Connection> {
        self.stream(&format!("/events?after={after}"))
    }

    pub(super) fn stream(&self, path: &str) -> io::Result<Connection> {
        let mut connection = self.connect()?;
        // Version 1.0 has no chunks to undo.
        self.send(&mut connection, &format!("GET {path} HTTP/1.0"), "")?;
        Ok(connection)
    }

    /// Sends `line`, such as `GET /balance`, and reads the answer.
    pub(super) fn call(
        &self,
        connection: &mut Connection,
        line: &str,
        body: &str,
    ) -> io::Result<Value> {
        let length = self.send(connection, &format!("{line} HTTP/1.1"), body)?;
        Ok(serde_json::from_reader(connection.take(length.expect("a stated length")))?)
    }

    /// Reads up to the body, and returns its length if that is stated.
    fn send(&self, connection: &mut Connection, line: &str, body: &str) -> io::Result<Option<u64>> {
        let Self { port, token, .. } = self;
        let (host, length) = (port.address(), body.len());
        let request = format!(
            "{line}\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        connection.get_ref().write_all(request.as_bytes())?;
        let lines = connection.lines().take_while(|line| !matches!(line.as_deref(), Ok("")));
        let head = lines.collect::<io::Result<Vec<_>>>()?;
        assert!(head.first().is_some_and(|status| status.ends_with("200 OK")), "{head:?}");
        Ok(head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()))
    }
}
