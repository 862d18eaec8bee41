//! The pages for browsers: an invoice's checkout page, and the dashboard.
//!
//! The markup is fixed. A script fetches JSON and writes it into the page as text, so nobody's words
//! are ever parsed as HTML.

pub(crate) mod checkout;
pub(crate) mod dashboard;
mod facts;
mod news;
mod view;

use axum::extract::Path;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// A checkout page's path is its secret, so no referrer or cache may keep it.
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

fn page(status: StatusCode, markup: impl Into<String>) -> Response {
    (status, HEADERS, Html(markup.into())).into_response()
}

fn not_found() -> Response {
    page(StatusCode::NOT_FOUND, include_str!("web/assets/missing.html"))
}

async fn asset(Path(name): Path<String>) -> Response {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    let (kind, text) = match name.as_str() {
        "page.css" => ("text/css; charset=utf-8", include_str!("web/assets/page.css")),
        "icon.svg" => ("image/svg+xml", include_str!("web/assets/icon.svg")),
        "text.js" => (SCRIPT, include_str!("web/assets/text.js")),
        "checkout.js" => (SCRIPT, include_str!("web/assets/checkout.js")),
        "dashboard.js" => (SCRIPT, include_str!("web/assets/dashboard.js")),
        "chart.js" => (SCRIPT, include_str!("web/assets/chart.js")),
        _ => return not_found(),
    };
    (HEADERS, [(header::CONTENT_TYPE, kind)], text).into_response()
}
