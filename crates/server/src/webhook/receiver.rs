//! One HTTP request to the webhook's URL, and to nowhere else.

use std::sync::Arc;
use std::time::Duration;

use bloomlight_node::p2p::PeerAddress;
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::signature::Headers;
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(15);
/// A longer answer is not read, at the price of its connection.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct Receiver {
    agent: Agent,
    url: Uri,
}

impl Receiver {
    pub(super) fn new(
        url: &str,
        proxy: Option<&PeerAddress>,
        ca: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let is_web = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.host().is_some_and(|host| !host.is_empty())
        };
        let url = url.trim().parse().ok().filter(is_web).ok_or(Error::Url)?;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(ca.map(read_roots).transpose()?.unwrap_or(RootCerts::WebPki))
            .build();
        // With socks5h the proxy looks the name up. Even `None` must be set, over HTTP_PROXY.
        let proxy = proxy
            .map(|proxy| Proxy::new(&format!("socks5h://{proxy}")))
            .transpose()
            .map_err(|cause| Error::Proxy(cause.to_string()))?;
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(proxy)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .user_agent(concat!("bloomlight/", env!("CARGO_PKG_VERSION")))
            .build();
        Ok(Self { agent: config.into(), url })
    }

    /// Blocks until the receiver answers with a 2xx status, or else says what went wrong.
    pub(super) fn post(&self, headers: Headers, body: &str) -> Result<(), String> {
        let request = self.agent.post(&self.url).content_type("application/json");
        let request =
            headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut answer = request.send(body).map_err(|error| match self.agent.config().proxy() {
            Some(_) => format!("through the proxy: {error}"),
            None => error.to_string(),
        })?;
        // Read only so that the connection can be used again.
        let _ = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        match answer.status() {
            status if status.is_success() => Ok(()),
            status if status.is_redirection() => {
                Err(format!("it answered {status}, and redirects are not followed"))
            }
            status => Err(format!("it answered {status}")),
        }
    }
}

fn read_roots(pem: &[u8]) -> Result<RootCerts, Error> {
    let certificates: Vec<_> = ureq::tls::parse_pem(pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect();
    if certificates.is_empty() {
        return Err(Error::NoCertificate);
    }
    Ok(RootCerts::new_with_certs(&certificates))
}
