//! Failures as a status code and `{"error": message}`.

use axum::Json;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bloomlight_node::wallet::spend::SpendError;
use serde_json::json;

use crate::failure;

pub(super) type Answer = Result<Response, ApiError>;

pub(super) struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl<E: Into<anyhow::Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        let error = error.into();
        let message = failure::describe(&error);
        let status = if let Some(rejection) = error.downcast_ref::<BytesRejection>() {
            rejection.status()
        } else if failure::is_not_found(&error) {
            StatusCode::NOT_FOUND
        } else if failure::is_bad_input(&error) || error.is::<QueryRejection>() {
            StatusCode::BAD_REQUEST
        } else if matches!(error.downcast_ref(), Some(SpendError::Unscanned(_))) {
            StatusCode::CONFLICT
        } else {
            tracing::error!("an API request failed: {message}");
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Self { status, message }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}
