//! The routes for labels and freezes.

use axum::Json;
use axum::extract::State;
use bloomlight_node::Client;
use bloomlight_node::wallet::input::{LabelRecord, Reference, Subject, parse_labels};
use bloomlight_node::wallet::{Imported, Page};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::error::{Answer, ApiError};
use super::extract::{Body, Parameters, RawBody, Segment, page_limit};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct LabelPage {
    /// The `type`, a colon and the `ref` of the last record of the previous page.
    after: Option<String>,
    /// 100 by default, and 1,000 at most. Records with one `type` and `ref` stay together, even past it.
    limit: Option<u32>,
}

/// List the labels and freezes, as BIP329 records
#[utoipa::path(get, path = "/labels", params(LabelPage), responses((status = OK, body = Vec<LabelRecord>)))]
pub(super) async fn export_labels(
    State(client): State<Client>,
    Parameters(LabelPage { after, limit }): Parameters<LabelPage>,
) -> Answer<Vec<LabelRecord>> {
    let subject = |text: String| {
        let parts = text.split_once(':');
        let (kind, reference) =
            parts.ok_or_else(|| ApiError::bad_request("`after` is TYPE:REF"))?;
        Subject::parse(kind, reference, client.network()).map_err(ApiError::bad_request)
    };
    let page = Page { after: after.map(subject).transpose()?, limit: Some(page_limit(limit)?) };
    Ok(Json(client.export_labels(page).await?))
}

/// Import BIP329 records, as an array or one a line
#[utoipa::path(post, path = "/labels", request_body = Vec<LabelRecord>, responses((status = OK, body = Imported)))]
pub(super) async fn import_labels(
    State(client): State<Client>,
    RawBody(body): RawBody,
) -> Answer<Imported> {
    let text = str::from_utf8(&body).map_err(ApiError::bad_request)?;
    let records = parse_labels(text, client.network()).map_err(ApiError::bad_request)?;
    Ok(Json(client.import_labels(records).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewLabel {
    /// An empty one removes the label.
    label: String,
}

/// Label an address, a transaction or a coin
#[utoipa::path(put, path = "/labels/{reference}", request_body = NewLabel, responses((status = OK, body = LabelRecord)))]
pub(super) async fn set_label(
    State(client): State<Client>,
    Segment(text): Segment,
    Body(NewLabel { label }): Body<NewLabel>,
) -> Answer<LabelRecord> {
    let reference = Reference::parse(&text, client.network()).map_err(ApiError::bad_request)?;
    Ok(Json(client.label(reference, label).await?))
}

/// Keep payments from spending the coin `TXID:VOUT`
#[utoipa::path(put, path = "/frozen/{coin}", responses((status = OK, body = Vec<LabelRecord>)))]
pub(super) async fn freeze(client: State<Client>, coin: Segment) -> Answer<Vec<LabelRecord>> {
    set_frozen(&client, &coin.0, true).await
}

/// Let payments spend a frozen coin again
#[utoipa::path(delete, path = "/frozen/{coin}", responses((status = OK, body = Vec<LabelRecord>)))]
pub(super) async fn unfreeze(client: State<Client>, coin: Segment) -> Answer<Vec<LabelRecord>> {
    set_frozen(&client, &coin.0, false).await
}

async fn set_frozen(client: &Client, coin: &str, is_frozen: bool) -> Answer<Vec<LabelRecord>> {
    let coin = coin.parse().map_err(ApiError::bad_request)?;
    Ok(Json(client.set_frozen(vec![coin], is_frozen).await?))
}
