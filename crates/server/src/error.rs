//! Why a server could not start, or a webhook could not be steered.

use std::io;
use std::net::SocketAddr;

use bloomlight_node::wallet::StoreError;

/// The length below which a token could be guessed.
pub(crate) const SHORTEST_TOKEN: usize = 16;
/// The least that the Standard Webhooks convention allows.
pub(crate) const SHORTEST_KEY: usize = 24;

/// Why a server or a webhook could not be set up or steered. It converts into its code, a `&str`.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", prefix = "server_")]
pub enum Error {
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    /// The system refused a server a thread or a runtime.
    #[error("cannot start the server")]
    Start(#[from] io::Error),
    /// The API's token is too short.
    #[error("the token is too short, at fewer than {SHORTEST_TOKEN} characters")]
    ShortToken,
    /// No request could carry the API's token.
    #[error("the token must be one line of printable ASCII")]
    UnsendableToken,
    /// The webhook's URL is not one. It may hold a password, so it is not repeated.
    #[error("a webhook needs a whole URL, such as https://shop.example/bitcoin")]
    Url,
    /// The certificates to trust are not in PEM format.
    #[error("the file of authorities holds no PEM certificate")]
    NoCertificate,
    /// The webhook's secret is malformed or short.
    #[error(
        "a webhook secret is whsec_ and then at least {SHORTEST_KEY} random bytes in base64; \
         `openssl rand -base64 32` makes them"
    )]
    WeakSecret,
    /// Webhooks cannot go through the proxy.
    #[error("the proxy cannot carry webhooks: {0}")]
    Proxy(String),
    /// The receiver did not take a test event.
    #[error("the webhook did not take the test event: {0}")]
    TestRefused(String),
    /// There are no deliveries to skip or replay.
    #[error("this data directory has never had a webhook")]
    NoWebhook,
    /// Only the event that the receiver refuses can be skipped.
    #[error("nothing was skipped, since the receiver refuses {}", refused.map_or("no event".into(), |id| format!("another event, {id}")))]
    NotRefused {
        /// That event, if there is one.
        refused: Option<u64>,
    },
    /// There is nothing to replay from.
    #[error("no event has the id {0}")]
    UnknownEvent(u64),
    /// The client failed.
    #[error(transparent)]
    #[strum(transparent)]
    Client(#[from] bloomlight_node::Error),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Client(error.into())
    }
}
