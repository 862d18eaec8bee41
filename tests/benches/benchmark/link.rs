//! A relay on loopback that behaves like a slower, longer network path.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use bloomlight_tests::{Listener, Peer};

/// Data moves in lumps of about this much sending time, which keeps the relay's CPU use low.
const LUMP: Duration = Duration::from_millis(2);
const PACKET_BYTES: usize = 1_500;
/// What a client that stops reading can leave on the path.
const LUMPS_IN_FLIGHT: usize = 256;
/// Keeps the kernel from queueing megabytes ahead of the bottleneck.
const SOCKET_BYTES: usize = 128 << 10;

/// The quality of each connection, in each direction.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    round_trip: Duration,
    bits_per_second: f64,
}

impl Link {
    pub(crate) const HOME: Self =
        Self { round_trip: Duration::from_millis(50), bits_per_second: 50e6 };
    pub(crate) const SLOW: Self =
        Self { round_trip: Duration::from_secs(1), bits_per_second: 100e3 };

    /// Starts relaying to `peer`.
    pub(crate) fn to(self, peer: &impl Peer) -> Listener {
        let peer = peer.address();
        // An error is one end going away.
        Listener::concurrent(move |client| drop(self.join(&client, peer)))
    }

    fn join(self, client: &TcpStream, peer: SocketAddr) -> io::Result<()> {
        let server = &TcpStream::connect(peer)?;
        for stream in [client, server] {
            stream.set_nodelay(true)?;
            rustix::net::sockopt::set_socket_recv_buffer_size(stream, SOCKET_BYTES)?;
        }
        thread::scope(|scope| {
            for (from, to) in [(client, server), (server, client)] {
                let (path, arrivals) = mpsc::sync_channel(LUMPS_IN_FLIGHT);
                scope.spawn(move || self.transmit(from, &path));
                scope.spawn(move || deliver(arrivals, to));
            }
        });
        Ok(())
    }

    /// Stamps what `from` sends with the time of its arrival at the other end.
    fn transmit(self, mut from: &TcpStream, path: &mpsc::SyncSender<(Instant, Vec<u8>)>) {
        let bytes_per_second = self.bits_per_second / 8.0;
        let mut lump = vec![0; PACKET_BYTES.max((bytes_per_second * LUMP.as_secs_f64()) as usize)];
        let mut busy_until = Instant::now();
        while let Ok(length @ 1..) = from.read(&mut lump) {
            let sending = Duration::from_secs_f64(length as f64 / bytes_per_second);
            busy_until = busy_until.max(Instant::now()) + sending;
            if path.send((busy_until + self.round_trip / 2, lump[..length].to_vec())).is_err() {
                return;
            }
            // Like a router, the bottleneck queues one round trip's worth and no more.
            sleep_until(busy_until - self.round_trip);
            if length < lump.len() {
                thread::sleep(LUMP / 2);
            }
        }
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
