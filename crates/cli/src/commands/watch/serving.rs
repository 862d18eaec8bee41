//! The options of `watch` that serve other programs: the HTTP API, the webhook and Electrum's protocol.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use bloomlight_node::bitcoin::hex::DisplayHex as _;
use bloomlight_node::{Client, Error, describe};
use bloomlight_server::{Api, Electrum};
use clap::Args;

use crate::commands::webhook::{Destination, Hook};
use crate::context::Context;
use crate::failure::{OrBadInput, bad_input};
use crate::{files, values};

const TOKEN_FILE: &str = "api.token";

#[derive(Debug, Args)]
pub(super) struct Serving {
    /// Serve the HTTP API, checkout pages and dashboard here; the token is api.token in the data directory
    #[arg(long, env = "BLOOMLIGHT_LISTEN", value_name = "ADDR", value_parser = values::listen_address)]
    listen: Option<SocketAddr>,
    /// Take the API's token from this file instead
    #[arg(long, env = "BLOOMLIGHT_API_TOKEN_FILE", value_name = "FILE")]
    api_token_file: Option<PathBuf>,
    /// Serve Electrum, Sparrow and BDK here; a bare port is on loopback
    #[arg(long, env = "BLOOMLIGHT_ELECTRUM", value_name = "ADDR", value_parser = values::listen_address)]
    electrum: Option<SocketAddr>,
    #[command(flatten)]
    webhook: Destination,
}

/// Servers whose settings have been checked, and which have sent and stored nothing.
pub(super) struct Servers {
    api: Option<Api>,
    /// The file that was named for the token, and its contents.
    token: Option<(PathBuf, String)>,
    electrum: Option<Electrum>,
    webhook: Option<Hook>,
}

impl Serving {
    pub(super) fn prepare(self, context: &Context) -> Result<Servers> {
        let webhook = self.webhook.prepare(context)?;
        let read_token = |path: PathBuf| {
            let token = files::read_text(&path)?.trim().to_owned();
            Api::check_token(&token).context("--api-token-file").or_bad_input()?;
            anyhow::Ok((path, token))
        };
        let token = self.api_token_file.or(context.options.api_token_file.clone());
        let token = token.map(read_token).transpose()?;
        let api = self.listen.or(context.options.listen).map(Api::bind).transpose();
        let mut api =
            api.map_err(|error| anyhow!("{}; give --listen another address", describe(&error)))?;
        if let Some(api) = &mut api {
            api.false_positive_rate = context.options.fp_rate.unwrap_or_default();
        }
        let electrum = self.electrum.or(context.options.electrum).map(Electrum::bind).transpose();
        let electrum = electrum
            .map_err(|error| anyhow!("{}; give --electrum another address", describe(&error)))?;
        Ok(Servers { api, token, electrum, webhook })
    }
}

impl Servers {
    /// Starts the servers, and returns the work of delivering webhooks.
    pub(super) async fn start(
        self,
        client: &Client,
    ) -> Result<Option<impl Future<Output = Result<(), Error>>>> {
        let mut deliveries = None;
        if let Some(webhook) = self.webhook {
            deliveries = Some(webhook.start(client).await?);
        }
        self.api.map_or(Ok(()), |api| start_api(api, self.token, client))?;
        self.electrum.map_or(Ok(()), |electrum| start_electrum(electrum, client))?;
        Ok(deliveries)
    }
}

fn own_token(client: &Client) -> Result<(PathBuf, String)> {
    let path = client.directory().join(TOKEN_FILE);
    let token = files::secret(&path, |random| random.to_lower_hex_string())?;
    let refuse = |error| bad_input(format!("{error}; delete {}", path.display()));
    Api::check_token(&token).map_err(refuse)?;
    Ok((path, token))
}

fn start_api(api: Api, token: Option<(PathBuf, String)>, client: &Client) -> Result<()> {
    let (path, token) = token.map_or_else(|| own_token(client), Ok)?;
    let address = api.start(client.clone(), &token)?;
    tracing::info!("listening on http://{address} with the token in {}", path.display());
    if !address.ip().is_loopback() {
        tracing::warn!("the API is not encrypted; keep it on a private network or behind TLS");
    }
    Ok(())
}

fn start_electrum(electrum: Electrum, client: &Client) -> Result<()> {
    let address = electrum.start(client.clone())?;
    tracing::info!("serving the Electrum protocol on {address}, without TLS");
    if !address.ip().is_loopback() {
        tracing::warn!(
            "whoever reaches that port can read the history of a watched address; prefer loopback and an SSH tunnel"
        );
    }
    Ok(())
}
