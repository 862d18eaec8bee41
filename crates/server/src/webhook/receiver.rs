//! One HTTP request to the webhook's URL, and to nowhere else.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::unix_time;
use ureq::http::{Uri, header};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::signature::{Headers, Secret};
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(15);
/// A longer answer is not read, at the price of its connection.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// The longest `Retry-After` that is kept to, so that one wrong answer cannot stop deliveries.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

/// Why a request was not taken.
pub(super) struct Refusal {
    pub(super) cause: String,
    /// How long the receiver asks to be left alone.
    pub(super) retry_after: Duration,
}

impl From<String> for Refusal {
    fn from(cause: String) -> Self {
        Self { cause, retry_after: Duration::ZERO }
    }
}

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

    /// Signs and sends `body`. Only an answer with a 2xx status takes it.
    pub(super) async fn post(&self, secret: &Secret, id: &str, body: &str) -> Result<(), Refusal> {
        let headers = secret.headers(id, unix_time(), body);
        let (receiver, body) = (self.clone(), body.to_owned());
        let sent = tokio::task::spawn_blocking(move || receiver.post_here(headers, &body));
        sent.await.map_err(|error| error.to_string())?
    }

    fn post_here(&self, headers: Headers, body: &str) -> Result<(), Refusal> {
        let request = self.agent.post(&self.url).content_type("application/json");
        let request =
            headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut answer = request.send(body).map_err(|error| match self.agent.config().proxy() {
            Some(_) => format!("through the proxy: {error}"),
            None => error.to_string(),
        })?;
        // Read only so that the connection can be used again.
        let _ = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let cause = match answer.status() {
            status if status.is_success() => return Ok(()),
            status if status.is_redirection() => {
                format!("it answered {status}, and redirects are not followed")
            }
            status => format!("it answered {status}"),
        };
        let asked = answer.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok());
        Err(Refusal { cause, retry_after: retry_after(asked.unwrap_or(""), SystemTime::now()) })
    }
}

/// Reads seconds or an HTTP date (RFC 9110). Anything else asks for no pause.
fn retry_after(text: &str, now: SystemTime) -> Duration {
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    let asked = text.parse().ok().map(Duration::from_secs).or_else(until_date);
    Duration::from_secs(asked.unwrap_or_default().as_secs()).min(LONGEST_RETRY_AFTER)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_within_a_bound() {
        let now = httpdate::parse_http_date("Mon, 04 Jan 2027 12:00:00 GMT").unwrap();
        for (text, seconds) in [
            ("120", 120),
            ("Mon, 04 Jan 2027 12:01:30 GMT", 90),
            ("Mon, 04 Jan 2027 11:00:00 GMT", 0),
            ("18446744073709551615", 3_600),
            ("-5", 0),
            ("soon", 0),
        ] {
            assert_eq!(retry_after(text, now), Duration::from_secs(seconds), "{text}");
        }
    }
}
