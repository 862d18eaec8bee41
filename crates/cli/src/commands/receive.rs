//! `receive`.

use std::io::{self, IsTerminal as _, Write};

use anyhow::Result;
use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::input::parse_amount;
use bloomlight_node::{AddressRequest, NewAddress};
use clap::Args;
use console::style;
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;

use crate::context::Context;
use crate::output::Render;

#[derive(Debug, Args)]
pub(crate) struct Receive {
    /// The descriptor to take it from [default: the wallet, or else the only descriptor]
    #[arg(long)]
    watch: Option<String>,
    /// A name for the address, which its events and its URI carry
    #[arg(long, allow_hyphen_values = true)]
    label: Option<String>,
    /// The amount that the URI asks for, such as 0.01btc or 15000sat
    #[arg(long, value_parser = parse_amount)]
    amount: Option<Amount>,
    /// Hand out the address with this index and go on from there, as after a restore
    #[arg(long, value_name = "INDEX")]
    skip_to: Option<u32>,
}

impl Receive {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let Self { watch, label, amount, skip_to } = self;
        let request = AddressRequest { watch, label, amount, skip_to };
        let address = context.reader()?.receive(request).await?;
        if let Some(warning) = &address.warning {
            let remedy =
                address.restore_gap.map(|gap| format!("; note --gap {gap} with the backup"));
            tracing::warn!("{warning}{}", remedy.unwrap_or_default());
        }
        context.print(&address)
    }
}

impl Render for NewAddress {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.address)?;
        // A script gets the address alone, unless the URI says more.
        let is_terminal = io::stdout().is_terminal();
        if is_terminal || self.uri.contains('?') {
            writeln!(out, "{}", self.uri)?;
        }
        if is_terminal && let Ok(code) = QrCode::new(&self.uri) {
            let mut image = code.render::<Dense1x2>();
            if !console::colors_enabled() {
                // Most terminals write light on dark.
                image.dark_color(Dense1x2::Light).light_color(Dense1x2::Dark);
            }
            for row in image.build().lines() {
                // Black on white, whatever the terminal's own colours.
                writeln!(out, "{}", style(row).black().on_white().on_bright())?;
            }
        }
        Ok(())
    }
}
