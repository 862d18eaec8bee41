//! The dashboard, and what it reads beyond the API. These routes are the page's own, and may change.
//!
//! The page holds no data. Its script sends the token in a header like any other client, so there
//! is no cookie for another site to ride on.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use bloomlight_node::Client;
use bloomlight_node::filter::FalsePositiveRate;
use bloomlight_node::wallet::BalancePoint;
use serde::Serialize;

use crate::ServerStatus;
use crate::http::error::Answer;

pub(crate) const PATH: &str = "/";
/// About one for every three pixels.
const CHART_POINTS: u32 = 300;

/// For the token's bearers alone. `rate` is that of the node's filters.
pub(crate) fn router(client: Client, rate: FalsePositiveRate) -> Router {
    let filters = async move |State(client): State<Client>| -> Answer<_> {
        Ok(Json(client.filter(rate).await?))
    };
    Router::new()
        .route(PATH, get(async || page(StatusCode::OK)))
        .route("/dashboard/status", get(status))
        .route("/dashboard/balances", get(balances))
        .route("/dashboard/filters", get(filters))
        .with_state(client)
}

/// It asks for the token itself, so it is also the answer to a request without one.
pub(crate) fn page(status: StatusCode) -> Response {
    super::page(status, include_str!("assets/dashboard.html"))
}

#[derive(Serialize)]
struct Pulse {
    #[serde(flatten)]
    status: ServerStatus,
    /// The page reads the rest again as soon as this or the height changes.
    last_event: u64,
}

async fn status(State(client): State<Client>) -> Answer<Pulse> {
    let status = ServerStatus::read(&client).await?;
    Ok(Json(Pulse { last_event: status.client.node.last_event, status }))
}

async fn balances(State(client): State<Client>) -> Answer<Vec<BalancePoint>> {
    Ok(Json(client.balance_history(CHART_POINTS).await?))
}
