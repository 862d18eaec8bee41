//! The other end of a connection, on either transport, and data for it to send.

use bip324::{CipherSession, GarbageResult, Handshake, PacketType, Role, VersionResult};
use bitcoin::consensus::{deserialize, serialize};
use bitcoin::constants::genesis_block;
use bitcoin::hashes::{Hash, sha256d};
use bitcoin::p2p::message::{NetworkMessage, RawNetworkMessage};
use bitcoin::p2p::message_network::VersionMessage;
use bitcoin::p2p::{Address, Magic, ServiceFlags};
use bitcoin::{Block, Network, Transaction};
use bloomlight_p2p::{Config, Connection, Reader, Writer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

pub(crate) const MAGIC: Magic = Magic::REGTEST;
pub(crate) const TRANSPORTS: [Transport; 2] = [Transport::V1, Transport::V2];

/// BIP324's table of short ids, which start at 1.
const SHORT_IDS: &str = "addr block blocktxn cmpctblock feefilter filteradd filterclear filterload \
    getblocks getblocktxn getdata getheaders headers inv mempool merkleblock notfound ping pong \
    sendcmpct tx getcfilters cfilter getcfheaders cfheaders getcfcheckpt cfcheckpt addrv2";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transport {
    V1,
    V2,
}

pub(crate) struct Node<S = DuplexStream> {
    pub(crate) stream: S,
    pub(crate) cipher: Option<CipherSession>,
}

/// A finished handshake over a pipe that holds everything a test sends.
pub(crate) async fn connect(
    transport: Transport,
) -> (Reader<DuplexStream>, Writer<DuplexStream>, Node) {
    let (connection, node, _) = connect_by_pipe(transport, 16 << 20).await;
    let (reader, writer) = connection.into_split();
    (reader, writer, node)
}

/// Also returns the client's `version`.
pub(crate) async fn connect_by_pipe(
    transport: Transport,
    capacity: usize,
) -> (Connection<DuplexStream>, Node, VersionMessage) {
    let (ours, theirs) = tokio::io::duplex(capacity);
    let config = Config::new(MAGIC);
    let client = async {
        match transport {
            Transport::V1 => Connection::v1(ours, &config).await,
            Transport::V2 => Connection::v2(ours, &config).await,
        }
    };
    let (connection, (node, version)) = tokio::join!(client, Node::accept(theirs, transport));
    (connection.unwrap(), node, version)
}

impl<S: AsyncRead + AsyncWrite + Unpin> Node<S> {
    pub(crate) async fn accept(mut stream: S, transport: Transport) -> (Self, VersionMessage) {
        let cipher = match transport {
            Transport::V1 => None,
            Transport::V2 => Some(respond(&mut stream, MAGIC).await.unwrap()),
        };
        let mut node = Self { stream, cipher };
        let NetworkMessage::Version(theirs) = node.receive().await else { panic!("no version") };
        let nowhere = Address::new(&([0; 4], 0).into(), ServiceFlags::NONE);
        let agent = "/Node\u{1b}[2J\n\u{202e}:1/".to_owned();
        let ours = VersionMessage {
            version: 70016,
            relay: true,
            ..VersionMessage::new(ServiceFlags::BLOOM, 0, nowhere.clone(), nowhere, 0, agent, 42)
        };
        node.send([
            NetworkMessage::Version(ours),
            NetworkMessage::WtxidRelay,
            NetworkMessage::Verack,
        ])
        .await;
        assert_eq!(node.receive().await, NetworkMessage::SendAddrV2);
        assert_eq!(node.receive().await, NetworkMessage::Verack);
        (node, theirs)
    }

    pub(crate) fn frame(&mut self, command: &str, payload: &[u8]) -> Vec<u8> {
        let Some(cipher) = &mut self.cipher else { return v1_frame(MAGIC, command, payload) };
        let prefix = match SHORT_IDS.split(' ').position(|name| name == command) {
            Some(index) => vec![index as u8 + 1],
            None => format!("\0{command:\0<12}").into_bytes(),
        };
        cipher.outbound().encrypt_to_vec(&[&prefix, payload].concat(), PacketType::Genuine, None)
    }

    pub(crate) fn encode(&mut self, message: &NetworkMessage) -> Vec<u8> {
        self.frame(message.cmd(), &serialize(message))
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub(crate) async fn send(&mut self, messages: impl IntoIterator<Item = NetworkMessage>) {
        let frames: Vec<_> = messages.into_iter().map(|message| self.encode(&message)).collect();
        self.write(&frames.concat()).await;
    }

    pub(crate) async fn receive(&mut self) -> NetworkMessage {
        let frame = if let Some(cipher) = &mut self.cipher {
            let prefix = read(&mut self.stream, 3).await.try_into().unwrap();
            let packet = read(&mut self.stream, cipher.inbound().decrypt_packet_len(prefix)).await;
            match &cipher.inbound().decrypt_to_vec(&packet, None).unwrap().1[1..] {
                [0, rest @ ..] => {
                    v1_frame(MAGIC, str::from_utf8(&rest[..12]).unwrap(), &rest[12..])
                }
                [id, rest @ ..] => {
                    v1_frame(MAGIC, SHORT_IDS.split(' ').nth(*id as usize - 1).unwrap(), rest)
                }
                [] => panic!("an empty packet"),
            }
        } else {
            let header = read(&mut self.stream, 24).await;
            let length: u32 = deserialize(&header[16..20]).unwrap();
            [header, read(&mut self.stream, length as usize).await].concat()
        };
        deserialize::<RawNetworkMessage>(&frame).unwrap().into_payload()
    }
}

/// The responder's side of BIP324, with the most garbage allowed and a decoy. `None` on a hang-up.
pub(crate) async fn respond(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    magic: Magic,
) -> Option<CipherSession> {
    let their_key = read(stream, 64).await.try_into().unwrap();
    let (garbage, mut key, mut version) = ([7; 4095], [0; 64 + 4095], [0; 16 + 25 + 20]);
    let handshake = Handshake::new(magic.to_bytes(), Role::Responder).unwrap();
    let handshake = handshake.send_key(Some(&garbage), &mut key).unwrap();
    let handshake = handshake.receive_key(their_key).unwrap();
    let mut handshake = handshake.send_version(&mut version, Some(&[b"decoy"])).unwrap();
    stream.write_all(&[&key[..], &version].concat()).await.ok()?;

    let mut received = Vec::new();
    loop {
        received.push(stream.read_u8().await.ok()?);
        match handshake.receive_garbage(&received).unwrap() {
            GarbageResult::NeedMoreData(waiting) => handshake = waiting,
            GarbageResult::FoundGarbage { mut handshake, .. } => {
                let prefix = read(stream, 3).await.try_into().unwrap();
                let mut packet = read(stream, handshake.decrypt_packet_len(prefix).unwrap()).await;
                return match handshake.receive_version(&mut packet).unwrap() {
                    VersionResult::Complete { cipher } => Some(cipher),
                    VersionResult::Decoy(_) => panic!("the client sends no decoys"),
                };
            }
        }
    }
}

pub(crate) async fn read(stream: &mut (impl AsyncRead + Unpin), length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await.unwrap();
    bytes
}

pub(crate) fn v1_frame(magic: Magic, command: &str, payload: &[u8]) -> Vec<u8> {
    let (name, length) = (format!("{command:\0<12}"), (payload.len() as u32).to_le_bytes());
    let checksum = sha256d::Hash::hash(payload);
    [&magic.to_bytes(), name.as_bytes(), &length, &checksum[..4], payload].concat()
}

pub(crate) fn transaction(index: u32) -> Transaction {
    let mut transaction = genesis_block(Network::Regtest).txdata.remove(0);
    transaction.input[0].previous_output.vout = index;
    transaction
}

pub(crate) fn block_of(txdata: Vec<Transaction>) -> Block {
    let mut block = Block { txdata, ..genesis_block(Network::Regtest) };
    block.header.merkle_root = block.compute_merkle_root().unwrap();
    block
}
