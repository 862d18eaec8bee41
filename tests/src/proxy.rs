//! A SOCKS5 proxy that stands in for Tor. It looks nothing up, and reaches only a test's own peers.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{Listener, Peer};

const VERSION: u8 = 5;
const USERNAME_AND_PASSWORD: u8 = 2;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const SUCCEEDED: u8 = 0;
const HOST_UNREACHABLE: u8 = 4;

/// A listening proxy, which stops on drop.
#[derive(Debug)]
pub struct Proxy {
    listener: Listener,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    routes: HashMap<String, SocketAddr>,
    requested: BTreeSet<String>,
}

impl Proxy {
    /// Starts a proxy for which every target is unreachable.
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        // An error is the client going away.
        let listener = Listener::concurrent(move |client| drop(serve(&client, &shared)));
        Self { listener, state }
    }

    /// Connects whoever asks for `target`, a `host:port`, to `peer`.
    #[must_use]
    pub fn route(self, target: &str, peer: &impl Peer) -> Self {
        self.state.lock().unwrap().routes.insert(target.to_owned(), peer.address());
        self
    }

    /// The targets asked for since the last call, sorted.
    pub fn take_requests(&self) -> Vec<String> {
        Vec::from_iter(std::mem::take(&mut self.state.lock().unwrap().requested))
    }
}

impl Peer for Proxy {
    fn address(&self) -> SocketAddr {
        self.listener.address()
    }
}

fn serve(mut client: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let target = negotiate(client)?;
    let route = state.lock().unwrap().routes.get(&target).copied();
    state.lock().unwrap().requested.insert(target);
    let server = route.and_then(|address| TcpStream::connect(address).ok());
    let verdict = if server.is_some() { SUCCEEDED } else { HOST_UNREACHABLE };
    client.write_all(&[VERSION, verdict, 0, IPV4, 0, 0, 0, 0, 0, 0])?;
    if let Some(server) = &server {
        thread::scope(|scope| {
            scope.spawn(|| forward(client, server));
            forward(server, client);
        });
    }
    Ok(())
}

/// Takes any credentials (RFC 1929), and returns the target of the request (RFC 1928).
fn negotiate(mut client: &TcpStream) -> io::Result<String> {
    let [_version] = read(client)?;
    let _methods = read_counted(client)?;
    client.write_all(&[VERSION, USERNAME_AND_PASSWORD])?;
    let [version] = read(client)?;
    let _credentials = (read_counted(client)?, read_counted(client)?);
    client.write_all(&[version, SUCCEEDED])?;

    let [_version, _command, _reserved, kind] = read(client)?;
    let host = match kind {
        IPV4 => IpAddr::from(read::<4>(client)?).to_string(),
        NAME => String::from_utf8_lossy(&read_counted(client)?).into_owned(),
        _ => format!("[{}]", IpAddr::from(read::<16>(client)?)),
    };
    Ok(format!("{host}:{}", u16::from_be_bytes(read(client)?)))
}

fn read<const N: usize>(mut client: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).map(|()| bytes)
}

fn read_counted(mut client: &TcpStream) -> io::Result<Vec<u8>> {
    let [count] = read(client)?;
    let mut bytes = vec![0; count.into()];
    client.read_exact(&mut bytes).map(|()| bytes)
}

fn forward(mut from: &TcpStream, mut to: &TcpStream) {
    // An error is one end going away, which the other is told by the shutdown.
    let _ = to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to));
    let _ = to.shutdown(Shutdown::Both);
}
