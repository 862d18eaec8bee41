//! What a monitor asks: health, and metrics in Prometheus's text format.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bloomlight_node::wallet::Store;
use bloomlight_node::{Client, Selection, Status, StatusReport};
use serde::Serialize;
use utoipa::ToSchema;

use super::error::ApiError;
use crate::ServerStatus;

#[derive(Serialize, ToSchema)]
struct Health {
    /// Whether it is synced and has a peer.
    healthy: bool,
    synced: bool,
    peers: usize,
    #[serde(flatten)]
    details: Option<HealthDetails>,
}

/// What only a request with the token is told.
#[derive(Serialize, ToSchema)]
struct HealthDetails {
    /// Why it is not synced. That may name the peers.
    waiting: Option<String>,
    /// Whether unconfirmed payments go unseen.
    pending_quota_full: bool,
    /// The gap that a restore needs, if the default would not do.
    restore_gap: Option<u32>,
}

/// Check that payments are being followed
#[utoipa::path(get, path = "/health", security((), ("token" = [])), responses(
    (status = OK, body = Health),
    (status = SERVICE_UNAVAILABLE, body = Health),
))]
pub(super) async fn health(State(client): State<Client>, headers: HeaderMap) -> Response {
    let Status { synced, peers, waiting, pending_quota_full, .. } =
        client.statuses().borrow().clone();
    let healthy = synced && peers > 0;
    let mut details = None;
    // A wrong token does not get this far.
    if headers.contains_key(header::AUTHORIZATION) {
        // The status already tells of a store that cannot be read.
        let restore_gap = client.with_store(Store::restore_gap).await.ok().flatten();
        details = Some(HealthDetails { waiting, pending_quota_full, restore_gap });
    }
    let code = if healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(Health { healthy, synced, peers, details })).into_response()
}

/// Get metrics in Prometheus's text format
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String)))]
pub(super) async fn metrics(State(client): State<Client>) -> Result<Response, ApiError> {
    let ServerStatus { client: StatusReport { node, restore_gap, .. }, webhook } =
        ServerStatus::read(&client).await?;
    let balance = client.balance(Selection::All).await?.balance;
    let events = client.with_store(|store| store.count_events(0)).await?;
    let backlog = webhook.map_or(0, |backlog| backlog.events);
    let metrics: [(&str, &str, &dyn std::fmt::Display); _] = [
        ("height", "Height of the best header.", &node.height),
        ("scanned_height", "Height that every watch has reached.", &node.scanned_height),
        ("synced", "1 if caught up with the peers.", &u8::from(node.synced)),
        ("peers", "Connected peers.", &node.peers),
        ("confirmed_sat", "Confirmed balance.", &balance.confirmed.to_sat()),
        ("pending_sat", "Net effect of pending transactions.", &balance.pending.to_sat()),
        ("webhook_backlog", "Events that the webhook has yet to take.", &backlog),
        (
            "pending_quota_full",
            "1 if unconfirmed payments go unseen.",
            &u8::from(node.pending_quota_full),
        ),
        (
            "restore_gap",
            "The gap that a restore needs, or 0 for the default.",
            &restore_gap.unwrap_or(0),
        ),
        ("events_total", "Events recorded.", &events),
        ("received_bytes_total", "Bytes received from peers.", &node.bytes_received),
    ];
    let lines = metrics.map(|(name, help, value)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let name = format!("bloomlight_{name}");
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], lines.concat()).into_response())
}
