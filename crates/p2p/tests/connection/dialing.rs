//! Dialling servers and SOCKS5 proxies on loopback.

use std::io::ErrorKind;
use std::time::Duration;

use bitcoin::Network;
use bitcoin::p2p::Magic;
use bloomlight_p2p::{Config, Connection, Dialer, Error, PeerAddress};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::node::{MAGIC, Node, Transport, read, respond, v1_frame};

const ONION: &str = "pg6mmjiyjmcrsslvykfwnntlaru7p5svn6y2ymmju6nubxndf4pscryd.onion";
const SOCKS_SUCCEEDED: u8 = 0;
const SOCKS_HOST_UNREACHABLE: u8 = 4;

fn dialer() -> Dialer {
    Dialer::new(Config::new(MAGIC))
}

async fn listen() -> (TcpListener, PeerAddress) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().into();
    (listener, address)
}

/// A port that is ours, but where nothing listens.
fn closed_port() -> (TcpSocket, PeerAddress) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().into();
    (socket, address)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    timeout(Duration::from_mins(1), listener.accept()).await.expect("a dial").unwrap().0
}

/// Dials a server, and returns whether the connection is encrypted.
async fn dial<T>(server: impl AsyncFnOnce(&TcpListener) -> T) -> Result<bool, Error> {
    let ((listener, address), dialer) = (listen().await, dialer());
    let (outcome, _) = tokio::join!(dialer.dial(&address), server(&listener));
    outcome.map(|connection| connection.version().encrypted)
}

/// Plays a proxy up to its reply. Returns the host name asked for and any user name given.
async fn socks(stream: &mut TcpStream, wants_login: bool, reply: u8) -> (String, Vec<u8>) {
    async fn prefixed(stream: &mut TcpStream) -> Vec<u8> {
        let length = stream.read_u8().await.unwrap();
        read(stream, length.into()).await
    }
    let method = if wants_login { 2 } else { 0 };
    assert_eq!(read(stream, 1).await, [5]);
    assert!(prefixed(stream).await.contains(&method));
    stream.write_all(&[5, method]).await.unwrap();
    let mut user = Vec::new();
    if wants_login {
        assert_eq!(read(stream, 1).await, [1]);
        user = prefixed(stream).await;
        prefixed(stream).await;
        stream.write_all(&[1, 0]).await.unwrap();
    }
    assert_eq!(read(stream, 4).await, [5, 1, 0, 3], "a request to connect by name");
    let host = String::from_utf8(prefixed(stream).await).unwrap();
    assert_eq!(stream.read_u16().await.unwrap(), 8333);
    stream.write_all(&[5, reply, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
    (host, user)
}

#[tokio::test]
async fn encryption_is_tried_first() {
    let outcome = dial(async |listener| Node::accept(accept(listener).await, Transport::V2).await);
    assert_eq!(outcome.await, Ok(true));
}

#[tokio::test]
async fn a_node_that_hangs_up_on_a_key_is_dialled_again_in_clear() {
    let outcome = dial(async |listener| {
        read(&mut accept(listener).await, 24).await;
        Node::accept(accept(listener).await, Transport::V1).await
    });
    assert_eq!(outcome.await, Ok(false));
}

#[tokio::test]
async fn a_node_that_hangs_up_twice_is_probably_on_another_network() {
    let outcome = dial(async |listener| {
        drop(accept(listener).await);
        drop(accept(listener).await);
    });
    assert_eq!(outcome.await, Err(Error::HandshakeClosed));
}

#[tokio::test]
async fn another_network_is_named_on_either_transport() {
    let outcome = dial(async |listener| respond(&mut accept(listener).await, Magic::SIGNET).await);
    assert_eq!(outcome.await, Err(Error::WrongNetwork(Network::Signet)));

    let (ours, mut theirs) = tokio::io::duplex(1024);
    theirs.write_all(&v1_frame(Magic::BITCOIN, "version", &[])).await.unwrap();
    let error = Connection::v1(ours, &Config::new(MAGIC)).await.unwrap_err();
    assert!(error.to_string().contains("mainnet") && !error.is_violation(), "{error}");
}

#[tokio::test]
async fn an_http_server_is_given_a_line_to_refuse() {
    for _ in 0..50 {
        let outcome = dial(async |listener| {
            let mut stream = accept(listener).await;
            while stream.read_u8().await.unwrap() != b'\n' {}
            stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
            stream
        });
        assert_eq!(outcome.await, Err(Error::Http));
    }
}

#[tokio::test]
async fn a_silent_server_and_a_closed_port_are_told_apart() {
    let (_listener, silent) = listen().await;
    let impatient = Dialer { timeout: Duration::from_secs(1), ..dialer() };
    assert_eq!(impatient.dial(&silent).await.unwrap_err(), Error::HandshakeSilent);

    let (_socket, closed) = closed_port();
    let error = dialer().dial(&closed).await.unwrap_err();
    assert!(matches!(error, Error::Unreachable { kind: ErrorKind::ConnectionRefused, .. }));
}

#[tokio::test]
async fn an_onion_needs_a_proxy() {
    let onion = PeerAddress::parse(ONION, 8333).unwrap();
    assert_eq!(dialer().dial(&onion).await.unwrap_err(), Error::OnionNeedsProxy);
}

#[tokio::test]
async fn the_proxy_gets_the_name_and_fresh_credentials_for_each_attempt() {
    for (host, wants_login) in [(ONION, true), ("localhost", false)] {
        let (listener, proxy) = listen().await;
        let dialer = Dialer { proxy: Some(proxy), ..dialer() };
        let serve = async {
            let first = socks(&mut accept(&listener).await, wants_login, SOCKS_SUCCEEDED).await;
            let mut stream = accept(&listener).await;
            let second = socks(&mut stream, wants_login, SOCKS_SUCCEEDED).await;
            Node::accept(stream, Transport::V1).await;
            (first, second)
        };
        let peer = PeerAddress::parse(host, 8333).unwrap();
        let (connection, (first, second)) = tokio::join!(dialer.dial(&peer), serve);
        assert_eq!(connection.unwrap().version().height, 42);
        assert_eq!([first.0, second.0], [host, host]);
        assert_eq!(first.1 != second.1, wants_login);
    }
}

#[tokio::test]
async fn a_peer_that_the_proxy_cannot_reach_is_not_the_proxys_fault() {
    let (listener, proxy) = listen().await;
    let dialer = Dialer { proxy: Some(proxy), ..dialer() };
    let serve = async { socks(&mut accept(&listener).await, false, SOCKS_HOST_UNREACHABLE).await };
    let peer = PeerAddress::parse(ONION, 8333).unwrap();
    let (outcome, _) = tokio::join!(dialer.dial(&peer), serve);
    assert!(matches!(outcome, Err(Error::Unreachable { kind: ErrorKind::HostUnreachable, .. })));
}

#[tokio::test]
async fn tors_reports_on_an_onion_service_are_not_the_proxys_fault() {
    for reply in 0xf0..=0xf7 {
        let (listener, proxy) = listen().await;
        let dialer = Dialer { proxy: Some(proxy), ..dialer() };
        let serve = async { socks(&mut accept(&listener).await, true, reply).await };
        let peer = PeerAddress::parse(ONION, 8333).unwrap();
        let error = tokio::join!(dialer.dial(&peer), serve).0.unwrap_err();
        assert!(matches!(error, Error::Unreachable { .. }), "{error}");
        assert!(!error.to_string().contains("auth"), "{error}");
    }
}

#[tokio::test]
async fn a_dead_proxy_is_never_bypassed() {
    let ((_socket, proxy), (listener, peer)) = (closed_port(), listen().await);
    let error = Dialer { proxy: Some(proxy), ..dialer() }.dial(&peer).await.unwrap_err();
    assert!(matches!(error, Error::Proxy { .. }), "{error}");
    assert_eq!(listener.into_std().unwrap().accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
