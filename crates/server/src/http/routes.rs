//! The API's routes, none of which can sign. Each handler says what the OpenAPI document tells of it.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::{Json, Router};
use bloomlight_node::bitcoin::{Address, OutPoint, Txid};
use bloomlight_node::wallet::input::{PaymentUri, Period};
use bloomlight_node::wallet::{
    AddOptions, AddressReport, Coin, HistoryEntry, Page, TxDetails, Watch,
};
use bloomlight_node::{
    AddedWatch, AddressRequest, BalanceReport, Client, Error, NewAddress, Selection, parse_targets,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::{Answer, ApiError};
use super::extract::{Body, NumberOrText, Parameters, Segment, page_limit};
use super::{events, health, invoices, labels, openapi, payments};
use crate::{Proof, ServerStatus};

const MAX_BODY_BYTES: usize = 1 << 20;

pub(super) fn router(client: Client) -> Router {
    let refuse = |status, message: &'static str| async move || ApiError::new(status, message);
    let (router, document) = OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(balance))
        .routes(routes!(history))
        .routes(routes!(transaction))
        .routes(routes!(coins))
        .routes(routes!(addresses))
        .routes(routes!(address))
        .routes(routes!(labels::export_labels, labels::import_labels))
        .routes(routes!(labels::set_label))
        .routes(routes!(labels::freeze, labels::unfreeze))
        .routes(routes!(proof))
        .routes(routes!(watches, add_watches))
        .routes(routes!(remove_watch))
        .routes(routes!(receive))
        .routes(routes!(invoices::invoices, invoices::create_invoice))
        .routes(routes!(invoices::invoice))
        .routes(routes!(payments::export_psbt))
        .routes(routes!(payments::abandon_psbt))
        .routes(routes!(payments::broadcast))
        .routes(routes!(events::events))
        .routes(routes!(health::health))
        .routes(routes!(health::metrics))
        .split_for_parts();
    router
        .route(openapi::PATH, openapi::route(document))
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "wrong method"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(client)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Only {
    /// Only this watch: an id, a label or a target.
    watch: Option<String>,
    /// Every watch, also where there is a wallet with keys.
    #[serde(default)]
    all: bool,
}

impl From<Only> for Selection {
    fn from(Only { watch, all }: Only) -> Self {
        Self::new(watch.into_iter().collect(), all)
    }
}

/// Get the state of the chain, the scan and the peers
#[utoipa::path(get, path = "/status", responses((status = OK, body = ServerStatus)))]
async fn status(State(client): State<Client>) -> Answer<ServerStatus> {
    Ok(Json(ServerStatus::read(&client).await?))
}

/// Get the balance
#[utoipa::path(get, path = "/balance", params(Only), responses((status = OK, body = BalanceReport)))]
async fn balance(
    State(client): State<Client>,
    Parameters(only): Parameters<Only>,
) -> Answer<BalanceReport> {
    Ok(Json(client.balance(only.into()).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct CoinPage {
    /// Only this watch: an id, a label or a target.
    watch: Option<String>,
    /// Every watch, also where there is a wallet with keys.
    #[serde(default)]
    all: bool,
    /// The last coin of the previous page, as `TXID:VOUT`.
    #[param(value_type = Option<String>)]
    after: Option<OutPoint>,
    /// 1,000 at most. Without it, the list goes on to its end.
    limit: Option<u32>,
}

/// List unspent outputs, oldest first
#[utoipa::path(get, path = "/coins", params(CoinPage), responses((status = OK, body = Vec<Coin>)))]
async fn coins(
    State(client): State<Client>,
    Parameters(CoinPage { watch, all, after, limit }): Parameters<CoinPage>,
) -> Answer<Vec<Coin>> {
    // Programs add up this list, and would not notice that a default had cut it short.
    let limit = limit.map(|limit| page_limit(Some(limit))).transpose()?;
    Ok(Json(client.coins(Only { watch, all }.into(), Page { after, limit }).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct HistoryPage {
    /// Only this watch: an id, a label or a target.
    watch: Option<String>,
    /// Every watch, also where there is a wallet with keys.
    #[serde(default)]
    all: bool,
    /// The first day or time.
    from: Option<String>,
    /// The last day or time.
    to: Option<String>,
    /// The last `txid` of the previous page.
    #[param(value_type = Option<String>)]
    after: Option<Txid>,
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

/// List transactions, newest first
#[utoipa::path(get, path = "/history", params(HistoryPage), responses((status = OK, body = Vec<HistoryEntry>)))]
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

/// Get a transaction, by its id or the start of that
#[utoipa::path(get, path = "/tx/{txid}", params(Only), responses((status = OK, body = TxDetails)))]
async fn transaction(
    State(client): State<Client>,
    Segment(id): Segment,
    Parameters(only): Parameters<Only>,
) -> Answer<TxDetails> {
    Ok(Json(client.transaction(only.into(), id.parse().map_err(ApiError::bad_request)?).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct AddressPage {
    /// Only this watch: an id, a label or a target.
    watch: Option<String>,
    /// Every watch, also where there is a wallet with keys.
    #[serde(default)]
    all: bool,
    /// The last `address` of the previous page.
    after: Option<String>,
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

/// List the addresses that were handed out or paid
#[utoipa::path(get, path = "/addresses", params(AddressPage), responses((status = OK, body = Vec<AddressReport>)))]
async fn addresses(
    State(client): State<Client>,
    Parameters(AddressPage { watch, all, after, limit }): Parameters<AddressPage>,
) -> Answer<Vec<AddressReport>> {
    let after = after.map(|text| parse_address(&text, &client)).transpose()?;
    let page = Page { after, limit: Some(page_limit(limit)?) };
    Ok(Json(client.addresses(Only { watch, all }.into(), page).await?))
}

fn parse_address(text: &str, client: &Client) -> Result<Address, ApiError> {
    Ok(PaymentUri::parse(text, client.network()).map_err(ApiError::bad_request)?.address)
}

/// Get what one address has received
#[utoipa::path(get, path = "/addresses/{address}", responses((status = OK, body = AddressReport)))]
async fn address(State(client): State<Client>, Segment(text): Segment) -> Answer<AddressReport> {
    Ok(Json(client.address(parse_address(&text, &client)?).await?))
}

/// Get a confirmed transaction's Merkle proof
#[utoipa::path(get, path = "/proof/{txid}", responses((status = OK, body = Proof)))]
async fn proof(State(client): State<Client>, Segment(id): Segment) -> Answer<Proof> {
    let txid = client.find_txid(id.parse().map_err(ApiError::bad_request)?).await?;
    Ok(Json(Proof::read(&client, txid).await?))
}

/// List the watches
#[utoipa::path(get, path = "/watches", responses((status = OK, body = Vec<Watch>)))]
async fn watches(State(client): State<Client>) -> Answer<Vec<Watch>> {
    Ok(Json(client.watches().await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AddRequest {
    /// An address, a descriptor or an extended public key.
    target: Option<String>,
    /// Several of those.
    #[serde(default)]
    targets: Vec<String>,
    label: Option<String>,
    /// Where their history starts: a height, a date or `now`.
    since: Option<NumberOrText>,
    /// How many unused addresses to look past.
    gap: Option<u32>,
}

/// Add watches, all or none
#[utoipa::path(post, path = "/watches", request_body = AddRequest, responses((status = OK, body = Vec<AddedWatch>)))]
async fn add_watches(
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

/// Remove a watch, by its id, label or target
#[utoipa::path(delete, path = "/watches/{watch}", responses((status = OK, body = Vec<Watch>)))]
async fn remove_watch(State(client): State<Client>, Segment(watch): Segment) -> Answer<[Watch; 1]> {
    Ok(Json([client.remove_watch(watch).await?]))
}

/// Hand out a fresh address
#[utoipa::path(post, path = "/receive", request_body = AddressRequest, responses((status = OK, body = NewAddress)))]
async fn receive(
    State(client): State<Client>,
    Body(request): Body<AddressRequest>,
) -> Answer<NewAddress> {
    Ok(Json(client.receive(request).await?))
}
