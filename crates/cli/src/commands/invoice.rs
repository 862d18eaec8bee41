//! `invoice create`, `show`, `list` and `import`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use bloomlight_node::bitcoin::Amount;
use bloomlight_node::unix_time;
use bloomlight_node::wallet::input::parse_amount;
use bloomlight_node::wallet::{
    InvoiceKey, InvoiceLog, InvoicePage, InvoiceRequest, InvoiceStatus, Store,
};
use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use clap::{ArgGroup, Args, Subcommand};
use strum::VariantNames as _;

use super::query::ask;
use crate::context::Context;
use crate::failure::bad_input;
use crate::{files, remedy, values};

#[derive(Debug, Subcommand)]
pub(crate) enum Invoice {
    /// Ask for an amount, at a fresh address
    Create(Create),
    /// Show one invoice and its payments
    #[command(group = ArgGroup::new("key").required(true))]
    Show {
        /// Its id
        #[arg(group = "key")]
        id: Option<String>,
        /// Its order, instead
        #[arg(long, group = "key", value_name = "ID", allow_hyphen_values = true)]
        order: Option<String>,
    },
    /// List invoices, newest first
    List {
        /// Only those that stand so
        #[arg(long, value_parser = PossibleValuesParser::new(InvoiceStatus::VARIANTS).try_map(|it| it.parse::<InvoiceStatus>()))]
        status: Option<InvoiceStatus>,
        /// Only the newest N
        #[arg(long, value_name = "N")]
        limit: Option<u32>,
        /// Only those that are older than this one
        #[arg(long, value_name = "ID")]
        after: Option<String>,
    },
    /// After a restore, take back the later invoices from your log of events
    Import {
        /// Events or invoices as JSON, or - for standard input
        file: PathBuf,
    },
}

impl Invoice {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create(create) => create.run(context).await,
            Self::Show { id, order } => {
                let key = order.map_or(InvoiceKey::Id(id.unwrap_or_default()), InvoiceKey::Order);
                let invoice = ask(context, async |client| client.invoice(key).await).await?;
                warn_if_overdue([&invoice]);
                context.print(&invoice)
            }
            Self::List { status, limit, after } => {
                let page = InvoicePage { status, after, limit };
                let invoices = ask(context, async |client| client.invoices(page).await).await?;
                warn_if_overdue(&invoices);
                context.print_list(&invoices, "no invoices")
            }
            Self::Import { file } => import(context, &file).await,
        }
    }
}

async fn import(context: &Context, file: &Path) -> Result<()> {
    // A crash can cut a line inside a character, which must cost no more than that line.
    let log = InvoiceLog::parse(&encoding_rs::UTF_8.decode(&files::read_bytes(file)?).0);
    let name = files::name(file);
    if let all @ [first, ..] = log.flaws() {
        tracing::warn!("{name}: {first}; parts left out: {}", all.len());
    }
    if log.is_empty() {
        let wanted = "the JSON of webhooks, `events --json` or `invoice list --json`";
        return Err(bad_input(format!("{name} holds no whole invoice; give {wanted}")));
    }
    let import = context.stored()?.import_invoices(log).await?;
    context.print(&import)?;
    if !import.refused.is_empty() {
        bail!("not every invoice was taken; `address ADDRESS` shows whether one was paid");
    }
    Ok(())
}

fn warn_if_overdue<'a>(invoices: impl IntoIterator<Item = &'a bloomlight_node::wallet::Invoice>) {
    let now = unix_time();
    if invoices.into_iter().any(|it| it.status == InvoiceStatus::New && it.expires_at < now) {
        tracing::warn!(
            "past its deadline, an invoice stays `new` until `sync` or `watch` has caught up, since \
             it may have been paid in time"
        );
    }
}

#[derive(Debug, Args)]
pub(crate) struct Create {
    /// What to ask for, such as 0.01btc or 15000sat
    #[arg(long, value_parser = parse_amount)]
    amount: Amount,
    /// The time to pay, such as 15m or 7d [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    expires: Option<Duration>,
    /// Your name for it; the same order again gives the same invoice
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    order: Option<String>,
    /// What it is for, which the payer sees
    #[arg(long, allow_hyphen_values = true)]
    label: Option<String>,
    /// The descriptor to take its address from [default: the wallet, or else the only descriptor]
    #[arg(long)]
    watch: Option<String>,
}

impl Create {
    async fn run(self, context: &Context) -> Result<()> {
        let (Self { amount, expires, order, label, watch }, client) = (self, context.reader()?);
        let watch = client.find_watch(watch).await?;
        let request = InvoiceRequest { amount, expires, order, label, watch };
        let invoice = client.create_invoice(request).await?;
        if let Some(gap) = client.with_store(Store::restore_gap).await? {
            tracing::warn!("{}", remedy::restore_gap(gap));
        }
        context.print(&invoice)
    }
}
