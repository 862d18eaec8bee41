//! The routes that pay: a PSBT goes out, and comes back signed. No key is ever read.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use bloomlight_node::bitcoin::bip32::Fingerprint;
use bloomlight_node::bitcoin::{Amount, Network, Txid};
use bloomlight_node::wallet::input::{PaymentUri, parse_fee_rate};
use bloomlight_node::wallet::spend::{
    Consent, Fee, Notes, Outgoing, Payment, Recipient, RecipientError, SendAmount, Signers,
    Verdict, read_psbt,
};
use bloomlight_node::{Client, Error, Patience};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{Answer, ApiError};
use super::extract::{Body, Segment};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPayment {
    recipients: Vec<NewRecipient>,
    /// In sat/vB. The default is an estimate from recent blocks.
    fee_rate: Option<f64>,
    /// The watch to spend from, if not the wallet or the only descriptor.
    watch: Option<String>,
    /// Spend exactly these, each as `TXID:VOUT`.
    #[serde(default)]
    coins: Vec<String>,
    /// What the payment is for.
    label: Option<String>,
    /// The fingerprints of the keys that will sign, which decide the script path.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    signers: BTreeSet<Fingerprint>,
    /// The pending transactions that it is to cancel.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    replace: Vec<Txid>,
    /// Pay even if the same payment has yet to confirm.
    #[serde(default)]
    again: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRecipient {
    /// An address, or a `bitcoin:` URI.
    address: String,
    /// What it gets, unless the URI says so.
    amount_sat: Option<u64>,
    /// It gets all that the other recipients and the fee leave, instead.
    #[serde(default)]
    all: bool,
    /// The fee comes out of its amount.
    #[serde(default)]
    subtract_fee: bool,
}

impl NewRecipient {
    fn parse(&self, network: Network) -> Result<(Recipient, PaymentUri), String> {
        let uri = PaymentUri::parse(&self.address, network).map_err(|error| error.to_string())?;
        let given = match (self.amount_sat, self.all) {
            (Some(_), true) => return Err("give either `amount_sat` or `all`".into()),
            (Some(sat), false) => Some(SendAmount::Exactly(Amount::from_sat(sat))),
            (None, all) => all.then_some(SendAmount::All),
        };
        let mut recipient = Recipient::of(&uri, given).map_err(|error| match error {
            RecipientError::NoAmount => format!("{error}; give `amount_sat` or `all`"),
            RecipientError::OtherAmount => error.to_string(),
        })?;
        if self.subtract_fee {
            recipient.subtract_fee();
        }
        Ok((recipient, uri))
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Exported {
    /// Its id before signing, which a legacy input changes.
    #[schema(value_type = String)]
    txid: Txid,
    fee_sat: Option<u64>,
    /// In base64.
    psbt: String,
}

/// Plan a payment as an unsigned PSBT, and reserve its coins
#[utoipa::path(post, path = "/psbts", request_body = NewPayment, responses((status = OK, body = Exported)))]
pub(super) async fn export_psbt(
    State(client): State<Client>,
    Body(new): Body<NewPayment>,
) -> Answer<Exported> {
    let NewPayment { recipients, fee_rate, watch, coins, label, signers, replace, again } = new;
    let parse = |(place, recipient): (u32, &NewRecipient)| {
        let refuse = |cause| ApiError::bad_request(format!("recipient {place}: {cause}"));
        recipient.parse(client.network()).map_err(refuse)
    };
    let (recipients, requests) = (1..).zip(&recipients).map(parse).collect::<Result<_, _>>()?;
    let rate = fee_rate.map(|rate| parse_fee_rate(&rate.to_string())).transpose();
    let fee = rate.map_err(ApiError::bad_request)?.map_or(Fee::LEAST, Fee::from);
    let coins = coins.iter().map(|coin| coin.parse()).collect::<Result<_, _>>();
    let coins = coins.map_err(ApiError::bad_request)?;
    let payment = Payment {
        from: client.find_watches(watch.into_iter().collect()).await?,
        coins: client.find_coins(coins).await?,
        notes: Notes { label, requests },
        signers: if signers.is_empty() { Signers::Any } else { Signers::Keys(signers) },
        consent: Consent { replace, again },
        ..Payment::new(recipients, fee)
    };
    let prepared = client.prepare(payment).await?;
    let (Outgoing { txid, fee }, psbt) = client.payments().export(&prepared, |_| Ok(())).await?;
    Ok(Json(Exported { txid, fee_sat: fee.map(Amount::to_sat), psbt: psbt.to_string() }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Abandoned {
    #[schema(value_type = String)]
    txid: Txid,
}

/// Give up an exported PSBT, and free its coins
#[utoipa::path(delete, path = "/psbts/{txid}", responses((status = OK, body = Abandoned)))]
pub(super) async fn abandon_psbt(
    State(client): State<Client>,
    Segment(id): Segment,
) -> Answer<Abandoned> {
    let txid = client.find_txid(id.parse().map_err(ApiError::bad_request)?).await?;
    // A payment that the operator has signed is not the API's to give up.
    if !client.status().await?.open_psbts.contains(&txid) {
        let message = "no open PSBT has that id; GET /status lists them";
        return Err(ApiError::new(StatusCode::NOT_FOUND, message));
    }
    client.payments().abandon(txid).await?;
    Ok(Json(Abandoned { txid }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignedPayment {
    /// A signed PSBT in base64, or a raw transaction in hex.
    psbt: Option<String>,
    /// Or each signer's copy of one PSBT.
    #[serde(default)]
    psbts: Vec<String>,
    /// The pending transactions that it is to cancel.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    replace: Vec<Txid>,
    /// Pay even if the same payment has yet to confirm.
    #[serde(default)]
    again: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Sent {
    #[schema(value_type = String)]
    txid: Txid,
    fee_sat: Option<u64>,
    /// `accepted`, or `queued` if the network has not taken it.
    broadcast: &'static str,
    /// The transactions that it took the place of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    replaced: Vec<Txid>,
    /// Why the network has not taken it.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// Send a transaction that was signed elsewhere
#[utoipa::path(post, path = "/broadcast", request_body = SignedPayment, responses(
    (status = OK, description = "The network has taken it", body = Sent),
    (status = ACCEPTED, description = "It is stored and queued; do not pay again", body = Sent),
))]
pub(super) async fn broadcast(
    State(client): State<Client>,
    Body(SignedPayment { psbt, psbts, replace, again }): Body<SignedPayment>,
) -> Result<(StatusCode, Json<Sent>), ApiError> {
    let copies = psbt.iter().chain(&psbts).map(|copy| read_psbt(copy.as_bytes()));
    let copies = copies.collect::<Result<Vec<_>, _>>().map_err(Error::from)?;
    if copies.is_empty() {
        return Err(ApiError::bad_request("there is nothing to send; give `psbt` or `psbts`"));
    }
    let signed = client.psbts().review(copies).await?.into_transaction().map_err(Error::from)?;
    let (payments, patience) = (client.payments(), Patience::default());
    payments.catch_up(&signed, patience).await?;
    let Outgoing { txid, fee } = payments.import(signed, Consent { replace, again }).await?;

    // It is stored now, so nothing below may fail: an error would invite paying again.
    let submitted = payments.await_verdict(txid, patience.timeout).await;
    let (replaced, cause) = match submitted.verdict {
        Verdict::Accepted { displaced } => (displaced, None),
        Verdict::Queued => (Vec::new(), submitted.cause.or(Some("no answer".into()))),
        Verdict::Replaced(_) | Verdict::Abandoned => {
            (Vec::new(), Some("it was replaced or abandoned meanwhile; see GET /history".into()))
        }
    };
    let (status, broadcast) = match cause {
        Some(_) => (StatusCode::ACCEPTED, "queued"),
        None => {
            payments.acknowledge(txid).await;
            (StatusCode::OK, "accepted")
        }
    };
    Ok((status, Json(Sent { txid, fee_sat: fee.map(Amount::to_sat), broadcast, replaced, cause })))
}
