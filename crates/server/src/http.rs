//! The HTTP API's server: its thread, its token and its limits.

mod error;
mod events;
mod extract;
mod health;
mod invoices;
mod labels;
mod openapi;
mod payments;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use bloomlight_node::Client;
use bloomlight_node::bitcoin::hashes::cmp::fixed_time_eq;
use bloomlight_node::bitcoin::hashes::{Hash as _, sha256};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

use self::error::ApiError;
use crate::Error;
use crate::error::SHORTEST_TOKEN;
use crate::listener::{Listener, next_connection};

/// Within the usual limit of 1,024 open files.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The routes that need no token.
const PUBLIC: [&str; 2] = ["/health", openapi::PATH];

/// The HTTP API, bound to its address.
#[derive(Debug)]
pub struct Api(Listener);

impl Api {
    /// Takes the address, and answers nothing yet.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        Listener::bind(address).map(Self)
    }

    /// Fails as [`Self::start`] would for this `token`.
    pub fn check_token(token: &str) -> Result<(), Error> {
        if token.len() < SHORTEST_TOKEN {
            return Err(Error::ShortToken);
        }
        let fits_header = token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
        fits_header.then_some(()).ok_or(Error::UnsendableToken)
    }

    /// Serves the bearers of `token` until the process ends, and returns the address.
    ///
    /// It has a thread of its own, so that nothing else in the process delays an answer.
    pub fn start(self, client: Client, token: &str) -> Result<SocketAddr, Error> {
        Self::check_token(token)?;
        let guard = middleware::from_fn_with_state(sha256::Hash::hash(token.as_bytes()), authorize);
        let router = routes::router(client).layer(guard);
        self.0.start("api", |listener| accept(listener, router))
    }
}

async fn accept(listener: tokio::net::TcpListener, router: Router) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let stream = next_connection(&listener).await;
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let served = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_header_size(MAX_HEAD_BYTES)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            if let Err(error) = served.await {
                tracing::debug!("an API connection ended: {error}");
            }
            drop(slot);
        });
    }
}

async fn authorize(State(token): State<sha256::Hash>, request: Request, next: Next) -> Response {
    let is_token = |given: &str| {
        fixed_time_eq(sha256::Hash::hash(given.trim().as_bytes()).as_ref(), token.as_ref())
    };
    let credentials = request.headers().get(header::AUTHORIZATION);
    if credentials.is_none() && PUBLIC.contains(&request.uri().path()) {
        // A stranger does not keep one of the connections.
        return ([(header::CONNECTION, "close")], next.run(request).await).into_response();
    }
    match credentials.and_then(|value| value.to_str().ok()?.split_once(' ')) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") && is_token(given) => {
            next.run(request).await
        }
        _ => {
            let message = "send `Authorization: Bearer TOKEN`, with the token that the server was started with";
            let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
            (headers, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
        }
    }
}
