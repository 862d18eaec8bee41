//! Where webhooks go, and what signs them.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use bloomlight_node::{Client, Error};
use bloomlight_server::{Secret, Webhook};
use clap::Args;

use crate::config::Switch as _;
use crate::context::Context;
use crate::failure::{OrBadInput, bad_input};
use crate::files;

const SECRET_FILE: &str = "webhook.secret";

#[derive(Debug, Args)]
pub(crate) struct Destination {
    /// POST each event to this URL, signed with webhook.secret in the data directory
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK", hide_env_values = true, value_name = "URL")]
    webhook: Option<String>,
    /// Sign with the secret in this file instead
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK_SECRET_FILE", value_name = "FILE")]
    webhook_secret_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file instead of the public authorities
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK_CA_FILE", value_name = "FILE")]
    webhook_ca_file: Option<PathBuf>,
    /// Also deliver events that were mined before their watch was added
    #[arg(long, env = "BLOOMLIGHT_WEBHOOK_HISTORICAL", switch = ())]
    webhook_historical: Option<bool>,
}

impl Destination {
    /// Checks these options over those of the configuration file. `None` if neither has a URL.
    pub(crate) fn prepare(self, context: &Context) -> Result<Option<Hook>> {
        let file = &context.options;
        let Some(url) = self.webhook.or(file.webhook.clone()) else {
            let has_details = self.webhook_secret_file.or(self.webhook_ca_file).is_some()
                || self.webhook_historical == Some(true);
            let refusal = || bad_input("the --webhook-… options need --webhook URL");
            return if has_details { Err(refusal()) } else { Ok(None) };
        };
        let authorities = self.webhook_ca_file.or(file.webhook_ca_file.clone());
        let authorities = authorities.as_deref().map(files::read_bytes).transpose()?;
        let proxy = context.peer_options()?.proxy(&context.peek()?)?;
        let webhook = Webhook::new(&url, proxy.as_ref(), authorities.as_deref());
        let mut webhook = webhook.context("--webhook").or_bad_input()?;
        webhook.sends_historical =
            self.webhook_historical.or(file.webhook_historical) == Some(true);
        let secret = self.webhook_secret_file.or(file.webhook_secret_file.clone());
        let read_secret = |path: PathBuf| Secret::parse(&files::read_text(&path)?).or_bad_input();
        Ok(Some(Hook { webhook, secret: secret.map(read_secret).transpose()? }))
    }
}

/// A webhook whose settings have been checked, and which has sent and stored nothing.
pub(crate) struct Hook {
    webhook: Webhook,
    /// `None` for the data directory's own.
    secret: Option<Secret>,
}

impl Hook {
    /// Returns the work of delivering.
    pub(crate) async fn start(
        self,
        client: &Client,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>> {
        let secret = self.secret.map_or_else(|| own_secret(client), Ok)?;
        Ok(self.webhook.start(client.clone(), secret).await?)
    }

    pub(crate) async fn send_test(self, client: &Client) -> Result<String> {
        let secret = self.secret.map_or_else(|| own_secret(client), Ok)?;
        Ok(self.webhook.send_test(&secret).await?)
    }
}

fn own_secret(client: &Client) -> Result<Secret> {
    let path = client.directory().join(SECRET_FILE);
    tracing::info!("signing webhooks with the secret in {}", path.display());
    Secret::parse(&files::secret(&path, Secret::encode)?).or_bad_input()
}
