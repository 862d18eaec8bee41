//! Extractors that refuse a request in the API's own error format.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::error::ApiError;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;

pub(super) fn page_limit(asked: Option<u32>) -> Result<u32, ApiError> {
    let limit = Some(asked.unwrap_or(DEFAULT_PAGE)).filter(|it| (1..=MAX_PAGE).contains(it));
    limit.ok_or_else(|| ApiError::bad_request(format!("`limit` must be between 1 and {MAX_PAGE}")))
}

/// A text, which needs no quotes if it is a whole number.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a text or a whole number")]
pub(super) enum NumberOrText {
    Number(u64),
    Text(String),
}

impl From<NumberOrText> for String {
    fn from(value: NumberOrText) -> Self {
        match value {
            NumberOrText::Number(number) => number.to_string(),
            NumberOrText::Text(text) => text,
        }
    }
}

/// The variable part of a route's path.
pub(super) struct Segment(pub(super) String);

impl<S: Send + Sync> FromRequestParts<S> for Segment {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Ok(Self(Path::from_request_parts(parts, state).await.map_err(ApiError::bad_request)?.0))
    }
}

/// A query string.
pub(super) struct Parameters<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(Query::try_from_uri(&parts.uri).map_err(ApiError::bad_request)?.0))
    }
}

/// A body that arrived in time and within the limit.
pub(super) struct RawBody(pub(super) Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state))
            .await
            .map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?
            .map(Self)
            .map_err(|refusal| ApiError::new(refusal.status(), refusal.body_text()))
    }
}

/// The same as JSON. An empty one is `{}`.
pub(super) struct Body<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        let json = if bytes.is_empty() { b"{}" } else { &bytes[..] };
        let refuse = |cause| ApiError::bad_request(format!("the JSON body is not valid: {cause}"));
        serde_json::from_slice(json).map(Self).map_err(refuse)
    }
}
