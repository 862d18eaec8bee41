//! The routes under `/pay/`, which need no token: knowing an invoice's path is the right to see it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use bloomlight_node::bitcoin::Denomination;
use bloomlight_node::wallet::{CHECKOUT_PREFIX, InvoiceKey, InvoiceStatus, PaymentLoss};
use bloomlight_node::{Client, ErrorKind, describe, unix_time};
use futures_util::stream;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, broadcast, watch};
use tokio::time::sleep;

use super::facts::Facts;
use super::news::{self, News};
use super::view::View;
use super::{HEADERS, asset, not_found, page};

/// How often a page that may ask for money looks whether its watch was removed or has caught up,
/// which is no event.
const RECHECK: Duration = Duration::from_secs(5);

/// Call this inside the runtime that will serve it.
pub(crate) fn router(client: Client) -> Router {
    let checkout = Checkout {
        news: News::follow(&client),
        hears_since: news::hears_since(&client),
        client,
        reading: Mutex::default(),
    };
    let route = |rest| [CHECKOUT_PREFIX, rest].concat();
    Router::new()
        .route(&route("{token}"), get(show))
        .route(&route("{token}/"), get(drop_slash))
        .route(&route("{token}/events"), get(follow))
        .route(&route("assets/{name}"), get(asset))
        .with_state(Arc::new(checkout))
}

struct Checkout {
    client: Client,
    news: broadcast::Sender<News>,
    hears_since: watch::Receiver<Option<u64>>,
    /// Visitors take turns, which leaves the store's other connections to the API.
    reading: Mutex<()>,
}

impl Checkout {
    async fn facts(&self, token: &str) -> Result<Facts, Failure> {
        let _turn = self.reading.lock().await;
        let (key, hears_since) =
            (InvoiceKey::CheckoutToken(token.into()), *self.hears_since.borrow());
        self.client.with_store(move |store| Facts::read(store, &key, hears_since)).await.map_err(
            |error| {
                if error.kind() == ErrorKind::NotFound {
                    return Failure::Unknown;
                }
                tracing::error!("a checkout page failed: {}", describe(&error));
                Failure::Unavailable
            },
        )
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
    let facts = checkout.facts(&token).await?;
    let (invoice, now) = (&facts.invoice, unix_time());
    let may_confirm = facts.loss == Some(PaymentLoss::Dropped);
    // For a browser without scripts. It holds nobody's words, so nothing needs escaping.
    let summary = match facts.amount_to_ask(now) {
        Some(amount) => format!(
            "{}Send {} BTC to <code>{}</code> within {} minutes.",
            if may_confirm {
                "An earlier payment may still confirm, so check your wallet first. "
            } else {
                ""
            },
            amount.display_in(Denomination::Bitcoin),
            invoice.address,
            invoice.expires_at.saturating_sub(now) / 60,
        ),
        None if facts.is_open(now) => "Checking. If you have paid, do not pay again.".into(),
        None => format!("Send nothing more. This invoice's status is “{}”.", invoice.status.name()),
    };
    Ok(page(StatusCode::OK, include_str!("assets/checkout.html").replace("{summary}", &summary)))
}

/// A link that was passed around may have gained a slash, which would break the page's own links.
async fn drop_slash(
    State(checkout): State<Arc<Checkout>>,
    Path(token): Path<String>,
) -> Result<Response, Failure> {
    checkout.facts(&token).await?;
    Ok((HEADERS, Redirect::to(&format!("../{token}"))).into_response())
}

/// Server-sent events, each with the whole [`View`]: one at once, and one for each change.
async fn follow(
    State(checkout): State<Arc<Checkout>>,
    Path(token): Path<String>,
) -> Result<Response, Failure> {
    // Listening starts first, so that no change falls between the two.
    let news = checkout.news.subscribe();
    let hears_since = checkout.hears_since.clone();
    let facts = checkout.facts(&token).await?;
    let page = OpenPage { checkout, token, news, hears_since, facts, is_shown: false };
    let views = Sse::new(stream::try_unfold(page, OpenPage::next)).keep_alive(KeepAlive::default());
    // Without this header, nginx holds the events back.
    Ok((HEADERS, [("x-accel-buffering", "no")], views).into_response())
}

struct OpenPage {
    checkout: Arc<Checkout>,
    token: String,
    news: broadcast::Receiver<News>,
    hears_since: watch::Receiver<Option<u64>>,
    facts: Facts,
    is_shown: bool,
}

impl OpenPage {
    async fn next(mut self) -> Result<Option<(sse::Event, Self)>, axum::BoxError> {
        let mut recheck = pin!(sleep(RECHECK));
        while self.is_shown {
            let is_new = self.facts.invoice.status == InvoiceStatus::New;
            tokio::select! {
                news = self.news.recv() => match news {
                    Ok(news) if !news.concerns(&self.facts.invoice) => continue,
                    Ok(_) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return Ok(None),
                },
                Ok(()) = self.hears_since.changed(), if is_new => {}
                () = &mut recheck, if is_new => recheck.set(sleep(RECHECK)),
            }
            let facts = self.checkout.facts(&self.token).await?;
            self.is_shown = facts == self.facts;
            self.facts = facts;
        }
        self.is_shown = true;
        let view = View::new(&self.facts, self.checkout.client.network(), unix_time());
        Ok(Some((sse::Event::default().json_data(view)?, self)))
    }
}
