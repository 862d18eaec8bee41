//! Server-sent events. Each client reads the log at its own pace, so a stalled one costs nothing.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use bloomlight_node::{EventStream, Handle};
use futures_util::{StreamExt as _, stream};
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::{Answer, ApiError};
use super::extract::Parameters;
use crate::failure::bad_input;

/// Leaves connections for the other routes.
static STREAMS: Semaphore = Semaphore::const_new(super::MAX_CONNECTIONS * 3 / 4);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    after: Option<u64>,
}

pub(super) async fn stream(
    State(handle): State<Handle>,
    Parameters(start): Parameters<Start>,
    headers: HeaderMap,
) -> Answer {
    let after = match headers.get("last-event-id") {
        Some(id) => id
            .to_str()
            .ok()
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| bad_input("Last-Event-ID must be the id of an event"))?,
        None => start.after.unwrap_or(0),
    };
    if !handle.with_store(move |store| store.can_resume_after(after)).await?? {
        let message = "that id is ahead of this data directory and its clock, so events to come \
                       would be skipped; start from 0";
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    let slot = STREAMS.try_acquire().map_err(|_| {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too many event streams are open")
    })?;
    // Some clients show no response until its body begins.
    let greeting = stream::iter([Ok(sse::Event::default().comment("connected"))]);
    let events = stream::try_unfold((handle.events(after), slot), next);
    Ok(Sse::new(greeting.chain(events)).keep_alive(KeepAlive::default()).into_response())
}

type Client = (EventStream, SemaphorePermit<'static>);

async fn next(mut client: Client) -> anyhow::Result<Option<(sse::Event, Client)>> {
    let Some(event) = client.0.next().await? else { return Ok(None) };
    let message =
        sse::Event::default().id(event.id.to_string()).data(serde_json::to_string(&event)?);
    Ok(Some((message, client)))
}
