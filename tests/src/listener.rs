//! The accepting half of every server that tests run.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use crate::Peer;

/// A socket on loopback that hands each caller to a function, until it is dropped.
#[derive(Debug)]
pub struct Listener {
    address: SocketAddr,
    /// The accepting thread ends once it finds this gone.
    alive: Arc<()>,
}

impl Listener {
    /// Listens on any free port, and serves each caller on a thread of its own.
    pub fn concurrent(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> Self {
        Self::sequential((Ipv4Addr::LOCALHOST, 0).into(), move |caller| {
            let serve = serve.clone();
            thread::spawn(move || serve(caller));
        })
    }

    /// Listens at `address`, and serves one caller after another.
    pub(crate) fn sequential(
        address: SocketAddr,
        serve: impl FnMut(TcpStream) + Send + 'static,
    ) -> Self {
        let socket = TcpListener::bind(address).expect("a free loopback port");
        let address = socket.local_addr().expect("a bound socket has an address");
        let listener = Self { address, alive: Arc::default() };
        let alive = Arc::downgrade(&listener.alive);
        thread::spawn(move || {
            socket.incoming().flatten().take_while(|_| alive.strong_count() > 0).for_each(serve);
        });
        listener
    }

    /// Turns later callers away.
    pub(crate) fn stop(&mut self) {
        // The connection wakes the accepting thread. Once that has gone, the port is not ours.
        if Arc::weak_count(&std::mem::take(&mut self.alive)) > 0 {
            let _ = TcpStream::connect(self.address);
        }
    }
}

impl Peer for Listener {
    fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop();
    }
}
