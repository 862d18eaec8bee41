//! Failures as a status code and `{"error": message, "code": code}`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bloomlight_node::wallet::spend::SpendError;
use bloomlight_node::wallet::{InvoiceError, LookupError, WatchError};
use bloomlight_node::{Error, ErrorKind, describe};
use serde_json::json;

pub(super) type Answer<T> = Result<Json<T>, ApiError>;

pub(super) struct ApiError {
    status: StatusCode,
    code: String,
    message: String,
}

impl ApiError {
    /// A refusal of the API's own, whose code is the name of its status.
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let code = status.canonical_reason().unwrap_or("failed").to_lowercase().replace(' ', "_");
        Self { status, code, message: message.into() }
    }

    /// A request that cannot be read. `cause` may quote it, and so a private key.
    pub(super) fn bad_request(cause: impl Into<Box<dyn std::error::Error>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, describe(&*cause.into()))
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::BadInput => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::NotReady => StatusCode::CONFLICT,
            ErrorKind::Other => {
                tracing::error!("an API request failed: {}", describe(&error));
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let remedy = match error {
            Error::Watch(WatchError::Unknown) => "; GET /watches lists them",
            Error::NotConfirmed(_) | Error::Lookup(LookupError::UnknownTransaction) => {
                "; GET /history lists them"
            }
            Error::Invoice(InvoiceError::OrderConflict { .. }) => {
                "; a new amount needs a new `order`"
            }
            Error::Spend(SpendError::NoWallet) => "; add a descriptor with POST /watches",
            Error::Spend(SpendError::ChooseWatch) => "; name one in `watch`",
            Error::Spend(SpendError::Unscanned(_)) => "; try again once GET /status says `synced`",
            _ => "",
        };
        Self { status, code: error.code().into(), message: describe(&error) + remedy }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message, "code": self.code }))).into_response()
    }
}
