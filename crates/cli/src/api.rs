//! The HTTP API's server: its thread, its token and its limits.

mod error;
mod events;
mod extract;
mod health;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use bloomlight_node::Handle;
use bloomlight_node::bitcoin::hashes::cmp::fixed_time_eq;
use bloomlight_node::bitcoin::hashes::{Hash as _, sha256};
use bloomlight_node::bitcoin::hex::DisplayHex as _;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

use self::error::ApiError;
use crate::failure::bad_input;
use crate::{files, runtime};

const TOKEN_FILE: &str = "api.token";
const SHORTEST_TOKEN: usize = 16;
/// Within the usual limit of 1,024 open files.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Server(TcpListener);

impl Server {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address}; give --listen another address")
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Serves until the process ends, on a thread of its own so that a scan delays no answer.
    pub(crate) fn start(self, datadir: &Path, handle: Handle) -> Result<()> {
        let path = datadir.join(TOKEN_FILE);
        let token = files::secret(&path, |random| random.to_lower_hex_string())?;
        if token.len() < SHORTEST_TOKEN {
            let path = path.display();
            return Err(bad_input(format!("the token in {path} is too short; delete the file")));
        }
        let guard = middleware::from_fn_with_state(sha256::Hash::hash(token.as_bytes()), authorize);
        let router = routes::router(handle).layer(guard);

        let address = self.0.local_addr()?;
        let runtime = runtime::new()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(self.0)?
        };
        let serve = move || runtime.block_on(accept(listener, router));
        std::thread::Builder::new().name("api".into()).spawn(serve)?;
        tracing::info!("listening on http://{address} with the token in {}", path.display());
        if !address.ip().is_loopback() {
            tracing::warn!("the API is not encrypted; keep it on a private network or behind TLS");
        }
        Ok(())
    }
}

async fn accept(listener: tokio::net::TcpListener, router: Router) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::debug!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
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
    match credentials.and_then(|value| value.to_str().ok()?.split_once(' ')) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") && is_token(given) => {
            next.run(request).await
        }
        _ => {
            let message =
                format!("send `Authorization: Bearer TOKEN`, with the token in {TOKEN_FILE}");
            let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
            (headers, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
        }
    }
}
