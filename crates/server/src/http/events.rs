//! Events, as a page or as a stream. Each client reads the log at its own pace, so a stalled one costs nothing.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use bloomlight_node::wallet::Event;
use bloomlight_node::{Client, EventStream};
use futures_util::{StreamExt as _, stream};
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use utoipa::IntoParams;

use super::error::ApiError;
use super::extract::{Parameters, page_limit};

/// Leaves connections for the other routes.
static STREAMS: Semaphore = Semaphore::const_new(super::MAX_CONNECTIONS * 3 / 4);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Start {
    /// Start after the event with this id. The header `Last-Event-ID` overrides it.
    after: Option<u64>,
    /// Answer at once with up to so many events, 1,000 at most, instead of a stream.
    limit: Option<u32>,
}

/// Follow the events, or get a page of them, oldest first
#[utoipa::path(get, path = "/events", params(Start), responses((status = OK, content(
    (String = "text/event-stream"),
    (Vec<Event> = "application/json"),
))))]
pub(super) async fn events(
    State(client): State<Client>,
    Parameters(start): Parameters<Start>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let after = match headers.get("last-event-id") {
        Some(id) => id
            .to_str()
            .ok()
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| ApiError::bad_request("Last-Event-ID must be the id of an event"))?,
        None => start.after.unwrap_or(0),
    };
    client.check_event_id(after).await?;
    if start.limit.is_some() {
        let limit = page_limit(start.limit)?;
        return Ok(
            Json(client.with_store(move |store| store.events(after, limit)).await?).into_response()
        );
    }
    let slot = STREAMS.try_acquire().map_err(|_| {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too many event streams are open")
    })?;
    // Some clients show no response until its body begins.
    let greeting = stream::iter([Ok(sse::Event::default().comment("connected"))]);
    let events = stream::try_unfold((client.events(after), slot), next);
    Ok(Sse::new(greeting.chain(events)).keep_alive(KeepAlive::default()).into_response())
}

type Reader = (EventStream, SemaphorePermit<'static>);

async fn next(mut reader: Reader) -> Result<Option<(sse::Event, Reader)>, axum::BoxError> {
    let Some(event) = reader.0.next().await? else { return Ok(None) };
    Ok(Some((sse::Event::default().id(event.id.to_string()).json_data(&event)?, reader)))
}
