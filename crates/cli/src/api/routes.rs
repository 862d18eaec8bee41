//! The API's routes. None of them can spend.

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use bloomlight_node::Handle;
use bloomlight_node::bitcoin::Txid;
use bloomlight_node::wallet::{AddOptions, Page, Store};
use serde::{Deserialize, Serialize};

use super::error::{Answer, ApiError};
use super::extract::{Body, Parameters, Segment};
use super::{events, health};
use crate::args::values;
use crate::failure::{OrBadInput, bad_input};
use crate::operations::{self, AddressRequest, NewWatches, Selection};

const MAX_BODY_BYTES: usize = 1 << 20;
const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;

pub(super) fn router(handle: Handle) -> Router {
    let refuse = |status, message: &'static str| async move || ApiError::new(status, message);
    Router::new()
        .route("/status", get(status))
        .route("/balance", get(balance))
        .route("/history", get(history))
        .route("/coins", get(coins))
        .route("/proof/{txid}", get(proof))
        .route("/watches", get(list).post(add))
        .route("/watches/{watch}", delete(remove))
        .route("/receive", post(receive))
        .route("/events", get(events::stream))
        .route("/health", get(health::health))
        .route("/metrics", get(health::metrics))
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "wrong method"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(handle)
}

/// Runs `operation` and encodes its result, both off the server's thread.
async fn answer<T: Serialize>(
    handle: &Handle,
    operation: impl FnOnce(&Store) -> anyhow::Result<T> + Send + 'static,
) -> Answer {
    let encode = |store: &Store| anyhow::Ok(serde_json::to_vec(&operation(store)?)?);
    let body = handle.with_store(encode).await??;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Only {
    watch: Option<String>,
    #[serde(default)]
    all: bool,
}

impl From<Only> for Selection {
    fn from(Only { watch, all }: Only) -> Self {
        Self { watch: watch.into_iter().collect(), all }
    }
}

async fn status(State(handle): State<Handle>) -> Answer {
    let status = handle.status().borrow().clone();
    answer(&handle, |store| operations::status(store, status)).await
}

async fn balance(State(handle): State<Handle>, Parameters(only): Parameters<Only>) -> Answer {
    let status = handle.status().borrow().clone();
    answer(&handle, move |store| operations::balance(store, &only.into(), &status)).await
}

async fn coins(State(handle): State<Handle>, Parameters(only): Parameters<Only>) -> Answer {
    answer(&handle, move |store| Ok(store.coins(&Selection::from(only).scope(store)?)?)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryPage {
    watch: Option<String>,
    #[serde(default)]
    all: bool,
    after: Option<Txid>,
    limit: Option<u32>,
}

async fn history(
    State(handle): State<Handle>,
    Parameters(page): Parameters<HistoryPage>,
) -> Answer {
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(bad_input(format!("`limit` must be between 1 and {MAX_PAGE}")).into());
    }
    answer(&handle, move |store| {
        let scope = Selection::from(Only { watch: page.watch, all: page.all }).scope(store)?;
        Ok(store.history(&scope, Page { after: page.after, limit: Some(limit) })?)
    })
    .await
}

async fn proof(State(handle): State<Handle>, Segment(txid): Segment) -> Answer {
    let txid = values::txid(&txid).or_bad_input()?;
    answer(&handle, move |store| operations::proof(store, txid)).await
}

async fn list(State(handle): State<Handle>) -> Answer {
    answer(&handle, |store| Ok(store.watches()?)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AddRequest {
    target: Option<String>,
    #[serde(default)]
    targets: Vec<String>,
    label: Option<String>,
    since: Option<When>,
    gap: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`since` is a height, a date or \"now\"")]
enum When {
    Height(u64),
    Text(String),
}

async fn add(State(handle): State<Handle>, Body(request): Body<AddRequest>) -> Answer {
    let AddRequest { target, mut targets, label, since, gap } = request;
    targets.extend(target);
    if targets.is_empty() {
        return Err(bad_input("there is nothing to add; give `target` or `targets`").into());
    }
    let since = since.map(|since| match since {
        When::Height(height) => height.to_string().parse(),
        When::Text(text) => text.parse(),
    });
    let options = AddOptions { since: since.transpose().or_bad_input()?, gap, label };
    answer(&handle, move |store| {
        let watches = operations::parse_targets(&targets, store.network(), &options)?;
        NewWatches::new(watches, options)?.add(store)
    })
    .await
}

async fn remove(State(handle): State<Handle>, Segment(watch): Segment) -> Answer {
    answer(&handle, move |store| Ok([operations::remove(store, &watch)?])).await
}

async fn receive(State(handle): State<Handle>, Body(request): Body<AddressRequest>) -> Answer {
    answer(&handle, |store| operations::receive(store, request)).await
}
