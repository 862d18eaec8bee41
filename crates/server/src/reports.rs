//! The answers that the API and the command line give beyond a client's own.

use bloomlight_node::bitcoin::Txid;
use bloomlight_node::bitcoin::consensus::encode::serialize_hex;
use bloomlight_node::{Client, Error, StatusReport};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Backlog;

/// A client's status, and that of its webhook.
#[derive(Debug, Serialize, ToSchema)]
pub struct ServerStatus {
    /// The client's part.
    #[serde(flatten)]
    pub client: StatusReport,
    /// `None` if the data directory never had a webhook.
    #[serde(flatten)]
    pub webhook: Option<Backlog>,
}

impl ServerStatus {
    /// Reads both.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        Ok(Self {
            client: client.status().await?,
            webhook: client.with_store(Backlog::read).await?,
        })
    }
}

/// A transaction's Merkle proof.
#[derive(Debug, Serialize, ToSchema)]
pub struct Proof {
    /// In hex, as `gettxoutproof` gives it.
    pub proof: String,
}

impl Proof {
    /// Reads that of a confirmed transaction.
    pub async fn read(client: &Client, txid: Txid) -> Result<Self, Error> {
        Ok(Self { proof: serialize_hex(&client.proof(txid).await?) })
    }
}
