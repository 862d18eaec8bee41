//! The API's routes. None of them can spend.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use bloomlight_node::bitcoin::Txid;
use bloomlight_node::wallet::input::{PaymentUri, Period};
use bloomlight_node::wallet::{
    AddOptions, AddressReport, Coin, HistoryEntry, Page, TxDetails, Watch,
};
use bloomlight_node::{
    AddedWatch, AddressRequest, BalanceReport, Client, Error, NewAddress, Selection, parse_targets,
};
use serde::Deserialize;

use super::error::{Answer, ApiError};
use super::extract::{Body, NumberOrText, Parameters, Segment, page_limit};
use super::{events, health, invoices, labels};
use crate::{Proof, ServerStatus};

const MAX_BODY_BYTES: usize = 1 << 20;

pub(super) fn router(client: Client) -> Router {
    let refuse = |status, message: &'static str| async move || ApiError::new(status, message);
    Router::new()
        .route("/status", get(status))
        .route("/balance", get(balance))
        .route("/history", get(history))
        .route("/tx/{txid}", get(transaction))
        .route("/coins", get(coins))
        .route("/addresses", get(addresses))
        .route("/addresses/{address}", get(address))
        .route("/labels", get(labels::export).post(labels::import))
        .route("/labels/{reference}", put(labels::set))
        .route("/frozen/{coin}", put(labels::freeze).delete(labels::unfreeze))
        .route("/proof/{txid}", get(proof))
        .route("/watches", get(list).post(add))
        .route("/watches/{watch}", delete(remove))
        .route("/receive", post(receive))
        .route("/invoices", get(invoices::invoices).post(invoices::create_invoice))
        .route("/invoices/{id}", get(invoices::invoice))
        .route("/events", get(events::stream))
        .route("/health", get(health::health))
        .route("/metrics", get(health::metrics))
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "wrong method"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(client)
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
        Self::new(watch.into_iter().collect(), all)
    }
}

async fn status(State(client): State<Client>) -> Answer<ServerStatus> {
    Ok(Json(ServerStatus::read(&client).await?))
}

async fn balance(
    State(client): State<Client>,
    Parameters(only): Parameters<Only>,
) -> Answer<BalanceReport> {
    Ok(Json(client.balance(only.into()).await?))
}

async fn coins(
    State(client): State<Client>,
    Parameters(only): Parameters<Only>,
) -> Answer<Vec<Coin>> {
    Ok(Json(client.coins(only.into()).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryPage {
    watch: Option<String>,
    #[serde(default)]
    all: bool,
    from: Option<String>,
    to: Option<String>,
    after: Option<Txid>,
    limit: Option<u32>,
}

async fn history(
    State(client): State<Client>,
    Parameters(page): Parameters<HistoryPage>,
) -> Answer<Vec<HistoryEntry>> {
    let HistoryPage { watch, all, from, to, after, limit } = page;
    let period = Period::parse(from.as_deref(), to.as_deref()).map_err(ApiError::bad_request)?;
    let limit = page_limit(limit)?;
    let (selection, page) = (Only { watch, all }.into(), Page { after, limit: Some(limit) });
    let entries = client.read_history(selection, period, page, |it| it.collect::<Result<_, _>>());
    Ok(Json(entries.await?.map_err(Error::from)?))
}

async fn transaction(
    State(client): State<Client>,
    Segment(id): Segment,
    Parameters(only): Parameters<Only>,
) -> Answer<TxDetails> {
    Ok(Json(client.transaction(only.into(), id.parse().map_err(ApiError::bad_request)?).await?))
}

async fn addresses(
    State(client): State<Client>,
    Parameters(only): Parameters<Only>,
) -> Answer<Vec<AddressReport>> {
    Ok(Json(client.addresses(only.into()).await?))
}

async fn address(State(client): State<Client>, Segment(text): Segment) -> Answer<AddressReport> {
    let uri = PaymentUri::parse(&text, client.network()).map_err(ApiError::bad_request)?;
    Ok(Json(client.address(uri.address).await?))
}

async fn proof(State(client): State<Client>, Segment(id): Segment) -> Answer<Proof> {
    let txid = client.find_txid(id.parse().map_err(ApiError::bad_request)?).await?;
    Ok(Json(Proof::read(&client, txid).await?))
}

async fn list(State(client): State<Client>) -> Answer<Vec<Watch>> {
    Ok(Json(client.watches().await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AddRequest {
    target: Option<String>,
    #[serde(default)]
    targets: Vec<String>,
    label: Option<String>,
    since: Option<NumberOrText>,
    gap: Option<u32>,
}

async fn add(
    State(client): State<Client>,
    Body(request): Body<AddRequest>,
) -> Answer<Vec<AddedWatch>> {
    let AddRequest { target, mut targets, label, since, gap } = request;
    targets.extend(target);
    if targets.is_empty() {
        return Err(ApiError::bad_request("there is nothing to add; give `target` or `targets`"));
    }
    let since = since.map(|since| String::from(since).parse());
    let options =
        AddOptions { since: since.transpose().map_err(ApiError::bad_request)?, gap, label };
    // A long list of descriptors takes a while to read.
    let (network, settings) = (client.network(), options.clone());
    let watches = client.with_store(move |_| parse_targets(&targets, network, &settings)).await?;
    Ok(Json(client.add_watches(watches, options).await?))
}

async fn remove(State(client): State<Client>, Segment(watch): Segment) -> Answer<[Watch; 1]> {
    Ok(Json([client.remove_watch(watch).await?]))
}

async fn receive(
    State(client): State<Client>,
    Body(request): Body<AddressRequest>,
) -> Answer<NewAddress> {
    Ok(Json(client.receive(request).await?))
}
