//! The options of `watch` that serve other programs: the HTTP API, the webhook and Electrum's protocol.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use bloomlight_node::bitcoin::hex::DisplayHex as _;
use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::{Client, Error, describe};
use bloomlight_server::{Api, Electrum, Secret, Webhook};
use clap::Args;

use crate::failure::{OrBadInput, bad_input};
use crate::{files, values};

const TOKEN_FILE: &str = "api.token";
const SECRET_FILE: &str = "webhook.secret";

#[derive(Debug, Args)]
pub(super) struct Serving {
    /// Serve the HTTP API here; its token is api.token in the data directory
    #[arg(long, env = "BLOOMLIGHT_LISTEN", value_name = "ADDR", value_parser = values::listen_address)]
    listen: Option<SocketAddr>,
    /// Take the API's token from this file instead
    #[arg(long, env = "BLOOMLIGHT_API_TOKEN_FILE", value_name = "FILE")]
    api_token_file: Option<PathBuf>,
    /// Serve Electrum, Sparrow and BDK here; a bare port is on loopback
    #[arg(long, env = "BLOOMLIGHT_ELECTRUM", value_name = "ADDR", value_parser = values::listen_address)]
    electrum: Option<SocketAddr>,
    /// POST each event to this URL, signed with webhook.secret in the data directory
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK", hide_env_values = true, value_name = "URL")]
    webhook: Option<String>,
    /// Sign with the secret in this file instead
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK_SECRET_FILE", value_name = "FILE", requires = "webhook")]
    webhook_secret_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file instead of the public authorities
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK_CA_FILE", value_name = "FILE", requires = "webhook")]
    webhook_ca_file: Option<PathBuf>,
    /// Also deliver events that were mined before their watch was added
    #[arg(long, requires = "webhook")]
    webhook_historical: bool,
}

/// Servers whose settings have been checked, and which have sent and stored nothing.
pub(super) struct Servers {
    api: Option<Api>,
    /// The file that was named for the token, and its contents.
    token: Option<(PathBuf, String)>,
    electrum: Option<Electrum>,
    webhook: Option<Webhook>,
    secret: Option<Secret>,
}

impl Serving {
    /// `electrum` is the address in the configuration file.
    pub(super) fn prepare(
        self,
        proxy: Option<&PeerAddress>,
        electrum: Option<SocketAddr>,
    ) -> Result<Servers> {
        let authorities = self.webhook_ca_file.as_deref().map(files::read_bytes).transpose()?;
        let webhook = self.webhook.map(|url| Webhook::new(&url, proxy, authorities.as_deref()));
        let mut webhook = webhook.transpose().context("--webhook").or_bad_input()?;
        webhook.iter_mut().for_each(|webhook| webhook.sends_historical = self.webhook_historical);
        let read_secret = |path: PathBuf| Secret::parse(&files::read_text(&path)?).or_bad_input();
        let secret = self.webhook_secret_file.map(read_secret).transpose()?;
        let read_token = |path: PathBuf| {
            let token = files::read_text(&path)?.trim().to_owned();
            Api::check_token(&token).context("--api-token-file").or_bad_input()?;
            anyhow::Ok((path, token))
        };
        let token = self.api_token_file.map(read_token).transpose()?;
        let api = self.listen.map(Api::bind).transpose();
        let api =
            api.map_err(|error| anyhow!("{}; give --listen another address", describe(&error)))?;
        let electrum = self.electrum.or(electrum).map(Electrum::bind).transpose();
        let electrum = electrum
            .map_err(|error| anyhow!("{}; give --electrum another address", describe(&error)))?;
        Ok(Servers { api, token, electrum, webhook, secret })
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
            let secret = self.secret.map_or_else(|| own_secret(client), Ok)?;
            deliveries = Some(webhook.start(client.clone(), secret).await?);
        }
        self.api.map_or(Ok(()), |api| start_api(api, self.token, client))?;
        self.electrum.map_or(Ok(()), |electrum| start_electrum(electrum, client))?;
        Ok(deliveries)
    }
}

fn own_secret(client: &Client) -> Result<Secret> {
    let path = client.directory().join(SECRET_FILE);
    tracing::info!("signing webhooks with the secret in {}", path.display());
    Secret::parse(&files::secret(&path, Secret::encode)?).or_bad_input()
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
