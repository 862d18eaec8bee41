//! Failures as a status code and `{"error": message, "code": code}`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bloomlight_node::wallet::spend::SpendError;
use bloomlight_node::wallet::{InvoiceError, LookupError, StoreError, WatchError};
use bloomlight_node::{Error, ErrorKind, describe};
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) type Answer<T> = Result<Json<T>, ApiError>;

/// Why a request failed.
#[derive(Serialize, ToSchema)]
pub(crate) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// A name for programs to match on, which later releases keep.
    code: String,
    /// The cause and a remedy, for people.
    #[serde(rename = "error")]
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
        use SpendError::{Conflicts, CouldStillConfirm, PaidElsewhere, Repeated};
        // Another request would be accepted, but it is the wallet's state that rules this one out.
        let is_guarded = matches!(
            error,
            Error::Spend(Repeated(_) | PaidElsewhere(_) | CouldStillConfirm(_) | Conflicts(_))
        );
        let status = match error.kind() {
            _ if is_guarded => StatusCode::CONFLICT,
            ErrorKind::BadInput => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::NotReady => StatusCode::CONFLICT,
            ErrorKind::Other => {
                tracing::error!("an API request failed: {}", describe(&error));
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let cause = describe(&error);
        let message = remedy(&error).map_or(cause.clone(), |remedy| format!("{cause}; {remedy}"));
        Self { status, code: error.code().into(), message }
    }
}

fn remedy(error: &Error) -> Option<&'static str> {
    use SpendError::*;
    Some(match error {
        Error::Watch(WatchError::Unknown) => "GET /watches lists them",
        Error::NotConfirmed(_) | Error::Lookup(LookupError::UnknownTransaction) => {
            "GET /history lists them"
        }
        Error::Invoice(InvoiceError::OrderConflict { .. }) => "a new amount needs a new `order`",
        Error::Invoice(InvoiceError::UnknownInvoice) => "GET /invoices?order= finds an order's",
        Error::Store(StoreError::UnknownCursor) => "start again without `after`",
        Error::StaleCoins(_) => "try again once GET /status says `synced`",
        Error::NoFeeEstimate => "give `fee_rate`",
        Error::Spend(NoWallet) => "add a descriptor with POST /watches",
        Error::Spend(ChooseWatch) => "name one in `watch`",
        Error::Spend(Unscanned(_)) => "try again once GET /status says `synced`",
        Error::Spend(Repeated(_) | PaidElsewhere(_) | CouldStillConfirm(_)) => {
            "see GET /history, or set `again` to pay twice"
        }
        Error::Spend(Conflicts(_)) => {
            "wait for it to confirm, or cancel it by naming it in `replace`"
        }
        Error::Spend(MustReuse(_)) => "name it in `coins`",
        Error::Spend(TooFewSigners(_)) => "name each key that will sign in `signers`",
        _ => return None,
    })
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
