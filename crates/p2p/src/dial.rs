//! Opening a TCP connection, directly or through a SOCKS5 proxy, and settling on a transport.

use std::io;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_socks::tcp::Socks5Stream;

use crate::connection::Link;
use crate::{Config, Connection, Error, Host, PeerAddress};

/// Long enough for two Tor circuits.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Connects to peers.
#[derive(Clone, Debug)]
pub struct Dialer {
    /// How we present ourselves.
    pub config: Config,
    /// A SOCKS5 proxy. With one, no peer is connected to directly or has its name looked up here.
    pub proxy: Option<PeerAddress>,
    /// The limit for a whole [`Dialer::dial`], including its second attempt.
    pub timeout: Duration,
}

impl Dialer {
    /// A dialer with no proxy and a limit of 30 seconds.
    pub fn new(config: Config) -> Self {
        Self { config, proxy: None, timeout: DEFAULT_TIMEOUT }
    }

    /// Connects and shakes hands: encrypted if the peer can, else once more in clear.
    ///
    /// BIP324 does not authenticate, so an active attacker can force the second attempt;
    /// [`PeerVersion::encrypted`](crate::PeerVersion::encrypted) tells which one succeeded.
    pub async fn dial(&self, peer: &PeerAddress) -> Result<Connection<TcpStream>, Error> {
        let started = Instant::now();
        let left = || self.timeout.saturating_sub(started.elapsed());

        let stream = self.open(peer, left()).await?;
        // Most v1 nodes hang up on a key at once, but half the time is kept for those that wait.
        let link = match timeout(left() / 2, Link::v2(stream, &self.config)).await {
            Ok(Ok(link)) => link,
            Ok(Err(conclusive @ (Error::Http | Error::WrongNetwork(_)))) => return Err(conclusive),
            Ok(Err(_)) | Err(_) => Link::v1(self.open(peer, left()).await?, &self.config),
        };
        timeout(left(), link.shake_hands(&self.config)).await.unwrap_or(Err(Error::HandshakeSilent))
    }

    async fn open(&self, peer: &PeerAddress, limit: Duration) -> Result<TcpStream, Error> {
        let opening = async {
            match (&self.proxy, &peer.host) {
                (Some(proxy), _) => connect_through(proxy, peer).await,
                (None, Host::Onion(_)) => Err(Error::OnionNeedsProxy),
                (None, _) => connect(peer).await.map_err(|error| Error::Unreachable {
                    kind: error.kind(),
                    reason: error.to_string(),
                }),
            }
        };
        timeout(limit, opening).await.unwrap_or(Err(Error::TimedOut))
    }
}

async fn connect(address: &PeerAddress) -> io::Result<TcpStream> {
    let stream = match &address.host {
        Host::Ip(ip) => TcpStream::connect((*ip, address.port)).await?,
        Host::Name(name) => TcpStream::connect((name.as_str(), address.port)).await?,
        // Looking it up in DNS would reveal the name.
        Host::Onion(_) => return Err(io::Error::other("an onion address cannot be a proxy")),
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn connect_through(proxy: &PeerAddress, peer: &PeerAddress) -> Result<TcpStream, Error> {
    let proxy_failed = |reason| Error::Proxy { proxy: proxy.clone(), reason };
    let stream = connect(proxy).await.map_err(|error| proxy_failed(error.to_string()))?;

    // Random credentials get each peer its own Tor circuit. Proxies without logins skip them.
    let token = format!("{:032x}", rand::random::<u128>());
    let target = (peer.host.to_string(), peer.port);
    match Socks5Stream::connect_with_password_and_socket(stream, target, &token, &token).await {
        Ok(tunnel) => Ok(tunnel.into_inner()),
        // The library's name for any reply beyond RFC 1928's, such as Tor's 0xF0 to 0xF7.
        Err(tokio_socks::Error::UnknownAuthMethod) => Err(Error::Unreachable {
            kind: io::ErrorKind::HostUnreachable,
            reason: "the service is offline or does not admit us (says the proxy)".into(),
        }),
        Err(error) => Err(match unreachable_kind(&error) {
            Some(kind) => Error::Unreachable { kind, reason: format!("{error} (says the proxy)") },
            None => proxy_failed(error.to_string()),
        }),
    }
}

/// The replies by which a working proxy says that it could not reach the peer.
fn unreachable_kind(error: &tokio_socks::Error) -> Option<io::ErrorKind> {
    use tokio_socks::Error as Reply;
    match error {
        Reply::ConnectionRefused => Some(io::ErrorKind::ConnectionRefused),
        Reply::HostUnreachable => Some(io::ErrorKind::HostUnreachable),
        Reply::NetworkUnreachable => Some(io::ErrorKind::NetworkUnreachable),
        Reply::TtlExpired => Some(io::ErrorKind::TimedOut),
        Reply::ConnectionNotAllowedByRuleset => Some(io::ErrorKind::PermissionDenied),
        Reply::AddressTypeNotSupported => Some(io::ErrorKind::Unsupported),
        // Tor's answer to most circuits that fail.
        Reply::GeneralSocksServerFailure => Some(io::ErrorKind::Other),
        _ => None,
    }
}
