//! The HTTP API's server: its thread, its token and its limits.

pub(crate) mod error;
mod events;
mod extract;
mod health;
mod invoices;
mod labels;
mod openapi;
mod payments;
mod routes;
mod seats;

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
use bloomlight_node::filter::FalsePositiveRate;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use self::error::ApiError;
use self::seats::{Seat, Seats};
use crate::Error;
use crate::error::SHORTEST_TOKEN;
use crate::listener::{Listener, next_connection};
use crate::web::{checkout, dashboard};

/// What the token's bearers can always have. With the visitors', it is within the usual limit of
/// 1,024 open files.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The API's routes that need no token.
const PUBLIC: [&str; 2] = ["/health", openapi::PATH];

/// The HTTP API with the checkout pages and the dashboard, bound to its address.
#[derive(Debug)]
pub struct Api {
    listener: Listener,
    /// The rate that the node was given, for the dashboard to describe its filters by.
    pub false_positive_rate: FalsePositiveRate,
}

impl Api {
    /// Takes the address, and answers nothing yet.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        Ok(Self {
            listener: Listener::bind(address)?,
            false_positive_rate: FalsePositiveRate::default(),
        })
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
        let dashboard = dashboard::router(client.clone(), self.false_positive_rate);
        let guarded = routes::router(client.clone()).merge(dashboard).layer(guard);
        let serve =
            async |listener| accept(listener, guarded.merge(checkout::router(client))).await;
        self.listener.start("api", serve)
    }
}

async fn accept(listener: tokio::net::TcpListener, router: Router) {
    let seats = Seats::new(MAX_CONNECTIONS);
    loop {
        let stream = next_connection(&listener).await;
        let Some(seat) = seats.take().await else { return };
        tokio::spawn(serve(stream, seat, router.clone()));
    }
}

async fn serve(stream: tokio::net::TcpStream, seat: Arc<Seat>, router: Router) {
    let router = TowerToHyperService::new(router);
    // A proxy may send anyone's requests down one connection, so each must show the token anew.
    let service = service_fn(|mut request: Request<_>| {
        seat.mark_visitor();
        request.extensions_mut().insert(Arc::clone(&seat));
        router.call(request)
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        served = served => served.unwrap_or_else(|error| tracing::debug!("an API connection ended: {error}")),
        () = seat.dismissed() => {}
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
            request.extensions().get::<Arc<Seat>>().inspect(|seat| seat.leave_queue());
            next.run(request).await
        }
        _ if request.uri().path() == dashboard::PATH => {
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            (challenge, dashboard::page(StatusCode::UNAUTHORIZED)).into_response()
        }
        _ => {
            let message = "send `Authorization: Bearer TOKEN`, with the token that the server was started with";
            let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
            (headers, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
        }
    }
}
