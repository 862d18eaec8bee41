//! The routes under `/pay/`, which need no token: knowing an invoice's path is the right to see it.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bloomlight_node::bitcoin::Denomination;
use bloomlight_node::wallet::{CHECKOUT_PREFIX, Invoice, InvoiceKey};
use bloomlight_node::{Client, ErrorKind, describe, unix_time};
use futures_util::stream;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, broadcast};

use super::news::News;
use super::view::{View, amount_to_ask};
use super::{HEADERS, asset, not_found, page};

/// Call this inside the runtime that will serve it.
pub(crate) fn router(client: Client) -> Router {
    let checkout = Checkout { news: News::follow(&client), client, reading: Mutex::default() };
    let route = |rest| [CHECKOUT_PREFIX, rest].concat();
    Router::new()
        .route(&route("{token}"), get(show))
        .route(&route("{token}/events"), get(follow))
        .route(&route("assets/{name}"), get(asset))
        .with_state(Arc::new(checkout))
}

struct Checkout {
    client: Client,
    news: broadcast::Sender<News>,
    /// Visitors take turns, which leaves the store's other connections to the API.
    reading: Mutex<()>,
}

impl Checkout {
    async fn invoice(&self, token: &str) -> Result<Invoice, Failure> {
        let _turn = self.reading.lock().await;
        self.client.invoice(InvoiceKey::CheckoutToken(token.into())).await.map_err(|error| {
            if error.kind() == ErrorKind::NotFound {
                return Failure::Unknown;
            }
            tracing::error!("a checkout page failed: {}", describe(&error));
            Failure::Unavailable
        })
    }
}

/// A visitor is told no cause, which could name our files.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("there is no such invoice")]
    Unknown,
    #[error("This page cannot be shown right now. Please try again later.")]
    Unavailable,
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Unknown => not_found(),
            Self::Unavailable => page(StatusCode::SERVICE_UNAVAILABLE, self.to_string()),
        }
    }
}

async fn show(
    State(checkout): State<Arc<Checkout>>,
    Path(token): Path<String>,
) -> Result<Response, Failure> {
    let invoice = checkout.invoice(&token).await?;
    // For a browser without scripts. It holds nobody's words, so nothing needs escaping.
    let summary = match amount_to_ask(&invoice, unix_time()) {
        Some(amount) => format!(
            "Send {} BTC to <code>{}</code> within {} minutes.",
            amount.display_in(Denomination::Bitcoin),
            invoice.address,
            invoice.expires_at.saturating_sub(unix_time()) / 60,
        ),
        None => format!("Send nothing more. This invoice's status is “{}”.", invoice.status.name()),
    };
    Ok(page(StatusCode::OK, include_str!("assets/checkout.html").replace("{summary}", &summary)))
}

/// Server-sent events, each with the whole [`View`]: one at once, and one for each change.
async fn follow(
    State(checkout): State<Arc<Checkout>>,
    Path(token): Path<String>,
) -> Result<Response, Failure> {
    // Listening starts first, so that no change falls between the two.
    let news = checkout.news.subscribe();
    let invoice = checkout.invoice(&token).await?;
    let page = OpenPage { checkout, token, news, invoice, is_shown: false };
    let views = Sse::new(stream::try_unfold(page, OpenPage::next)).keep_alive(KeepAlive::default());
    // Without this header, nginx holds the events back.
    Ok((HEADERS, [("x-accel-buffering", "no")], views).into_response())
}

struct OpenPage {
    checkout: Arc<Checkout>,
    token: String,
    news: broadcast::Receiver<News>,
    invoice: Invoice,
    is_shown: bool,
}

impl OpenPage {
    async fn next(mut self) -> Result<Option<(sse::Event, Self)>, axum::BoxError> {
        while self.is_shown {
            match self.news.recv().await {
                Ok(news) if !news.concerns(&self.invoice) => continue,
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return Ok(None),
            }
            let invoice = self.checkout.invoice(&self.token).await?;
            self.is_shown = invoice == self.invoice;
            self.invoice = invoice;
        }
        self.is_shown = true;
        let view = View::new(&self.invoice, self.checkout.client.network(), unix_time());
        Ok(Some((sse::Event::default().json_data(view)?, self)))
    }
}
