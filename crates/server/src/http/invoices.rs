//! The routes for invoices.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::{
    Invoice, InvoiceError, InvoiceKey, InvoicePage, InvoiceRequest, InvoiceStatus,
};
use bloomlight_node::{Client, Error};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::error::{Answer, ApiError};
use super::extract::{Body, NumberOrText, Parameters, Segment, page_limit};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewInvoice {
    /// What to ask for.
    amount_sat: u64,
    /// The time to pay: seconds, or a text such as `15m`. The default is an hour.
    expires: Option<NumberOrText>,
    /// The shop's own name for it. The same order again gives the same invoice.
    order: Option<NumberOrText>,
    /// What it is for. The payer sees this.
    label: Option<String>,
    /// The descriptor to take its address from, if not the wallet or the only one.
    watch: Option<String>,
}

/// Make an invoice, or get the one that its order already has
#[utoipa::path(post, path = "/invoices", request_body = NewInvoice, responses((status = OK, body = Invoice)))]
pub(super) async fn create_invoice(
    State(client): State<Client>,
    Body(new): Body<NewInvoice>,
) -> Answer<Invoice> {
    let request = InvoiceRequest {
        amount: Amount::from_sat(new.amount_sat),
        expires: new.expires.map(|it| duration(&String::from(it))).transpose()?,
        order: new.order.map(String::from),
        label: new.label,
        watch: client.find_watch(new.watch).await?,
    };
    Ok(Json(client.create_invoice(request).await?))
}

fn duration(text: &str) -> Result<Duration, ApiError> {
    let parsed = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    parsed.map_err(|_| ApiError::bad_request("`expires` is seconds, or a text such as \"15m\""))
}

/// Get an invoice
#[utoipa::path(get, path = "/invoices/{id}", responses((status = OK, body = Invoice)))]
pub(super) async fn invoice(State(client): State<Client>, Segment(id): Segment) -> Answer<Invoice> {
    Ok(Json(client.invoice(InvoiceKey::Id(id)).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// Only the invoice of this order, if there is one.
    order: Option<String>,
    /// Only those that stand so.
    status: Option<InvoiceStatus>,
    /// The id of the last invoice of the previous page.
    after: Option<String>,
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

/// List invoices, newest first
#[utoipa::path(get, path = "/invoices", params(Listing), responses((status = OK, body = Vec<Invoice>)))]
pub(super) async fn invoices(
    State(client): State<Client>,
    Parameters(Listing { order, status, after, limit }): Parameters<Listing>,
) -> Answer<Vec<Invoice>> {
    let limit = Some(page_limit(limit)?);
    let Some(order) = order else {
        return Ok(Json(client.invoices(InvoicePage { status, after, limit }).await?));
    };
    let found = match client.invoice(InvoiceKey::Order(order)).await {
        Err(Error::Invoice(InvoiceError::UnknownInvoice)) => None,
        found => Some(found?),
    };
    // One invoice fills no more than the first page.
    let is_wanted = |it: &Invoice| after.is_none() && status.is_none_or(|only| only == it.status);
    Ok(Json(found.into_iter().filter(is_wanted).collect()))
}
