//! A bare connection to a node: unencrypted, unchecked, and decoding nothing but lengths.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bitcoin::Network;
use bitcoin::consensus::serialize;
use bitcoin::p2p::message::{NetworkMessage, RawNetworkMessage};
use bitcoin::p2p::message_network::VersionMessage;
use bitcoin::p2p::{Address, ServiceFlags};

const READ_BYTES: usize = 1 << 20;

pub(crate) struct Wire {
    reader: BufReader<TcpStream>,
    payload: Vec<u8>,
}

impl Wire {
    /// Connects and shakes hands.
    pub(crate) fn connect(peer: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(peer)?;
        stream.set_nodelay(true)?;
        let mut wire =
            Self { reader: BufReader::with_capacity(READ_BYTES, stream), payload: Vec::new() };
        let address = Address::new(&peer, ServiceFlags::NONE);
        let (services, nonce) = (ServiceFlags::WITNESS, rand::random());
        let version =
            VersionMessage::new(services, 0, address.clone(), address, nonce, String::new(), 0);
        wire.send(NetworkMessage::Version(VersionMessage { version: 70_016, ..version }))?;
        wire.receive("verack")?;
        wire.send(NetworkMessage::Verack)?;
        Ok(wire)
    }

    pub(crate) fn send(&self, message: NetworkMessage) -> io::Result<()> {
        send(self.reader.get_ref(), message)
    }

    /// A handle for sending from another thread.
    pub(crate) fn sender(&self) -> io::Result<TcpStream> {
        self.reader.get_ref().try_clone()
    }

    /// Whether the next message has yet to be read from the socket.
    pub(crate) fn is_drained(&self) -> bool {
        self.reader.buffer().is_empty()
    }

    /// Skips to the next message of type `command`, and returns its payload.
    pub(crate) fn receive(&mut self, command: &str) -> io::Result<&[u8]> {
        loop {
            let mut head = [0; 24];
            self.reader.read_exact(&mut head)?;
            let length = u32::from_le_bytes([head[16], head[17], head[18], head[19]]);
            self.payload.resize(length as usize, 0);
            self.reader.read_exact(&mut self.payload)?;
            if head[4..16].split(|&byte| byte == 0).next() == Some(command.as_bytes()) {
                return Ok(&self.payload);
            }
        }
    }
}

/// Sends `messages`, and waits until the node has dealt with them.
pub(crate) fn feed(
    peer: SocketAddr,
    messages: impl IntoIterator<Item = NetworkMessage>,
) -> io::Result<()> {
    let mut wire = Wire::connect(peer)?;
    messages.into_iter().try_for_each(|message| wire.send(message))?;
    wire.send(NetworkMessage::Ping(0))?;
    wire.receive("pong").map(drop)
}

pub(crate) fn send(mut stream: &TcpStream, message: NetworkMessage) -> io::Result<()> {
    stream.write_all(&serialize(&RawNetworkMessage::new(Network::Regtest.magic(), message)))
}
