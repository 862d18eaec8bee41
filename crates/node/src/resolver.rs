//! Looking up DNS seeds.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::address_book::is_public;

/// Turns a DNS seed's name into addresses. It is called on a thread of its own, so it may block.
pub trait Resolver: Send + Sync + 'static {
    /// The addresses behind `name`, on `port` unless the resolver knows better.
    fn resolve(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>>;
}

impl<F: Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static> Resolver for F {
    fn resolve(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self(name, port)
    }
}

/// Asks the operating system. A seed cannot point us at our own network.
pub(crate) fn system(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((name, port).to_socket_addrs()?.filter(|address| is_public(address.ip())).collect())
}
