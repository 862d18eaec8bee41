//! The ways from a client to its nodes: relays on loopback that behave like a slower, longer path.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bloomlight_tests::{Listener, Peer};
use clap::ValueEnum;

/// Data moves in lumps of about this much sending time, which keeps the relay's CPU use low.
const LUMP: Duration = Duration::from_millis(2);
const PACKET_BYTES: usize = 1_500;
/// What a client that stops reading can leave on the path.
const LUMPS_IN_FLIGHT: usize = 256;
/// Keeps the kernel from queueing megabytes ahead of the bottleneck.
const SOCKET_BYTES: usize = 128 << 10;

/// How a client reaches its nodes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Route {
    /// One node on loopback
    Local,
    /// Two nodes behind 50 Mbit/s in all, with a round trip of 50 ms
    Home,
    /// Two nodes behind 10 Mbit/s in all, with a round trip of 300 ms
    Far,
    /// Two nodes on loopback
    Pair,
    /// One node on loopback, and one at 100 kbit/s with a round trip of a second
    Uneven,
}

impl Route {
    pub(crate) const COMMON: &[Self] = &[Self::Local, Self::Home, Self::Far];

    /// Opens the way to as many of `nodes` as it takes.
    pub(crate) fn to(self, nodes: &[impl Peer]) -> Peers {
        let nodes = if self == Self::Local { &nodes[..1] } else { nodes };
        let (direct, link) = match self {
            Self::Local | Self::Pair => (nodes.len(), None),
            Self::Home => (0, Some(Link::home())),
            Self::Far => (0, Some(Link::new(Duration::from_millis(300), 10e6))),
            Self::Uneven => (1, Some(Link::new(Duration::from_secs(1), 100e3))),
        };
        let (direct, distant) = nodes.split_at(direct);
        let relay = |node| link.as_ref().map(|link| link.to(node));
        let relays: Vec<_> = distant.iter().filter_map(relay).collect();
        let addresses = direct.iter().map(Peer::address).chain(relays.iter().map(Peer::address));
        Peers { addresses: addresses.collect(), _relays: relays }
    }
}

/// What a client dials. The addresses work while this lives.
pub(crate) struct Peers {
    pub(crate) addresses: Vec<SocketAddr>,
    _relays: Vec<Listener>,
}

/// A client's access line. All connections through it share its speed, in each direction.
#[derive(Clone)]
pub(crate) struct Link {
    up: Arc<Bottleneck>,
    down: Arc<Bottleneck>,
}

impl Link {
    pub(crate) fn home() -> Self {
        Self::new(Duration::from_millis(50), 50e6)
    }

    fn new(round_trip: Duration, bits_per_second: f64) -> Self {
        let [up, down] = [(); 2].map(|()| {
            Arc::new(Bottleneck {
                round_trip,
                bytes_per_second: bits_per_second / 8.0,
                busy_until: Mutex::new(Instant::now()),
                bytes: AtomicU64::new(0),
            })
        });
        Self { up, down }
    }

    /// Starts relaying to `peer`.
    pub(crate) fn to(&self, peer: &impl Peer) -> Listener {
        let (link, peer) = (self.clone(), peer.address());
        // An error is one end going away.
        Listener::concurrent(move |client| drop(link.join(&client, peer)))
    }

    /// The bytes that have gone towards the client so far.
    pub(crate) fn received(&self) -> u64 {
        self.down.bytes.load(Ordering::Relaxed)
    }

    fn join(&self, client: &TcpStream, peer: SocketAddr) -> io::Result<()> {
        let server = &TcpStream::connect(peer)?;
        for stream in [client, server] {
            stream.set_nodelay(true)?;
            rustix::net::sockopt::set_socket_recv_buffer_size(stream, SOCKET_BYTES)?;
        }
        thread::scope(|scope| {
            for (from, through, to) in [(client, &self.up, server), (server, &self.down, client)] {
                let (path, arrivals) = mpsc::sync_channel(LUMPS_IN_FLIGHT);
                scope.spawn(move || through.transmit(from, &path));
                scope.spawn(move || deliver(arrivals, to));
            }
        });
        Ok(())
    }
}

/// One direction of a link.
struct Bottleneck {
    round_trip: Duration,
    bytes_per_second: f64,
    busy_until: Mutex<Instant>,
    bytes: AtomicU64,
}

impl Bottleneck {
    /// Stamps what `from` sends with the time of its arrival at the other end.
    fn transmit(&self, mut from: &TcpStream, path: &mpsc::SyncSender<(Instant, Vec<u8>)>) {
        let lump_bytes = (self.bytes_per_second * LUMP.as_secs_f64()) as usize;
        let mut lump = vec![0; lump_bytes.max(PACKET_BYTES)];
        while let Ok(length @ 1..) = from.read(&mut lump) {
            let sent = self.queue(length);
            if path.send((sent + self.round_trip / 2, lump[..length].to_vec())).is_err() {
                return;
            }
            // Like a router, the bottleneck queues one round trip's worth and no more.
            sleep_until(sent - self.round_trip);
            if length < lump.len() {
                thread::sleep(LUMP / 2);
            }
        }
    }

    /// Puts `length` bytes behind those of every connection, and returns when they will have left.
    fn queue(&self, length: usize) -> Instant {
        self.bytes.fetch_add(length as u64, Ordering::Relaxed);
        let sending = Duration::from_secs_f64(length as f64 / self.bytes_per_second);
        let mut busy_until = self.busy_until.lock().unwrap();
        *busy_until = Instant::now().max(*busy_until) + sending;
        *busy_until
    }
}

fn deliver(arrivals: mpsc::Receiver<(Instant, Vec<u8>)>, mut to: &TcpStream) {
    // Errors only say that this end has hung up, which ends the other direction too.
    let _ = arrivals.into_iter().try_for_each(|(due, lump)| {
        sleep_until(due);
        to.write_all(&lump)
    });
    let _ = to.shutdown(Shutdown::Both);
}

fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}
