//! The routes for labels and freezes.

use axum::Json;
use axum::extract::State;
use bloomlight_node::Client;
use bloomlight_node::wallet::Imported;
use bloomlight_node::wallet::input::{LabelRecord, Reference, parse_labels};
use serde::Deserialize;

use super::error::{Answer, ApiError};
use super::extract::{Body, RawBody, Segment};

pub(super) async fn export(State(client): State<Client>) -> Answer<Vec<LabelRecord>> {
    Ok(Json(client.export_labels().await?))
}

pub(super) async fn import(
    State(client): State<Client>,
    RawBody(body): RawBody,
) -> Answer<Imported> {
    let text = str::from_utf8(&body).map_err(ApiError::bad_request)?;
    let records = parse_labels(text, client.network()).map_err(ApiError::bad_request)?;
    Ok(Json(client.import_labels(records).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewLabel {
    label: String,
}

pub(super) async fn set(
    State(client): State<Client>,
    Segment(text): Segment,
    Body(NewLabel { label }): Body<NewLabel>,
) -> Answer<LabelRecord> {
    let reference = Reference::parse(&text, client.network()).map_err(ApiError::bad_request)?;
    Ok(Json(client.label(reference, label).await?))
}

pub(super) async fn freeze(client: State<Client>, coin: Segment) -> Answer<Vec<LabelRecord>> {
    set_frozen(&client, &coin.0, true).await
}

pub(super) async fn unfreeze(client: State<Client>, coin: Segment) -> Answer<Vec<LabelRecord>> {
    set_frozen(&client, &coin.0, false).await
}

async fn set_frozen(client: &Client, coin: &str, is_frozen: bool) -> Answer<Vec<LabelRecord>> {
    let coin = coin.parse().map_err(ApiError::bad_request)?;
    Ok(Json(client.set_frozen(vec![coin], is_frozen).await?))
}
