//! From a stored payment to what the network made of it.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use bloomlight_node::bitcoin::{Amount, Txid};
use bloomlight_node::wallet::spend::{Outgoing, Verdict};
use bloomlight_node::{Client, describe};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Render;
use crate::session::{Follow, Session};

pub(super) enum Stored {
    Signed(Outgoing),
    Exported { outgoing: Outgoing, psbt: String, is_saved: bool },
}

#[derive(Serialize)]
struct Report {
    txid: Txid,
    fee_sat: Option<u64>,
    /// `accepted` or `queued`; nothing for a PSBT.
    broadcast: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    psbt: Option<String>,
    /// The transactions that it took the place of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<Txid>,
}

impl Report {
    fn new(outgoing: Outgoing, broadcast: Option<&'static str>, psbt: Option<String>) -> Self {
        let fee_sat = outgoing.fee.map(Amount::to_sat);
        Self { txid: outgoing.txid, fee_sat, broadcast, psbt, replaced: Vec::new() }
    }
}

impl Render for Report {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        match (self.broadcast, &self.psbt) {
            (Some(broadcast), _) => writeln!(out, "{} {broadcast}", self.txid),
            (None, Some(psbt)) => writeln!(out, "{psbt}"),
            (None, None) => writeln!(out, "{}", self.txid),
        }
    }
}

/// Runs `make` beside a node, waits for the network to take what it stored, and reports.
///
/// Once a signed transaction is stored, every failure ends in `queued`: any other error would
/// invite the user to pay again.
pub(super) async fn store_and_announce(
    context: &Context,
    client: &Client,
    timeout: Duration,
    make: impl AsyncFnOnce(&mut Session) -> Result<Stored>,
) -> Result<()> {
    let mut session = Session::start(context, client, Follow::BlocksAndMempool)?;
    let stored = make(&mut session).await;
    let payments = client.payments();
    let mut cause = None;
    if let Ok(Stored::Signed(outgoing)) = stored {
        let waiting =
            async { anyhow::Ok(payments.await_verdict(outgoing.txid, timeout).await.cause) };
        cause =
            session.attend(waiting).await.unwrap_or_else(|error| Some(describe(error.as_ref())));
    }
    if let Err(error) = session.close().await {
        tracing::warn!("{}", describe(error.as_ref()));
    }
    match stored? {
        Stored::Exported { outgoing, psbt, is_saved } => {
            tracing::info!(
                "have the PSBT signed, then `broadcast` it; its coins are reserved until then, or \
                 until `abandon {}`",
                outgoing.txid
            );
            let psbt = (context.is_json() || !is_saved).then_some(psbt);
            context.print(&Report::new(outgoing, None, psbt))
        }
        Stored::Signed(outgoing) => {
            let verdict = payments.verdict(outgoing.txid).await;
            if report(outgoing, verdict, cause, |report| context.print(report))? {
                payments.acknowledge(outgoing.txid).await;
            }
            Ok(())
        }
    }
}

/// Fails unless the payment is accepted. Returns whether the user could be told so.
fn report(
    outgoing: Outgoing,
    verdict: Verdict,
    cause: Option<String>,
    print: impl FnOnce(&Report) -> Result<()>,
) -> Result<bool> {
    let txid = outgoing.txid;
    let mut replaced = Vec::new();
    let (broadcast, result) = match verdict {
        Verdict::Abandoned => bail!("transaction {txid} was abandoned meanwhile; see `history`"),
        Verdict::Replaced(rival) => {
            let rival = rival.map_or("another one".to_owned(), |rival| rival.to_string());
            let advice = format!(
                "transaction {txid} has lost its coins to {rival}, which may pay the same \
                 recipients, so do not send again before you have looked at `history`"
            );
            ("queued", Err(Failure::Queued(advice)))
        }
        Verdict::Accepted { displaced } => {
            displaced.iter().for_each(|other| tracing::warn!("it has replaced {other}"));
            replaced = displaced;
            ("accepted", Ok(()))
        }
        Verdict::Queued => {
            let cause = cause.unwrap_or("no answer".into());
            let advice = format!(
                "the network has not taken the transaction ({cause}). It is stored, and `sync` and \
                 `watch` keep offering it, so do not send again; `bump` or `abandon` {txid} if need be"
            );
            ("queued", Err(Failure::Queued(advice)))
        }
    };
    // The exit code matters more than a failure to print.
    let printed = print(&Report { replaced, ..Report::new(outgoing, Some(broadcast), None) });
    if let Err(error) = &printed {
        tracing::warn!("transaction {txid} is {broadcast}, but: {}", describe(error.as_ref()));
    }
    Ok(result.map(|()| printed.is_ok())?)
}

#[cfg(test)]
mod tests {
    use bloomlight_node::bitcoin::hashes::Hash as _;

    use super::*;

    fn report_to_full_disk(verdict: Verdict) -> Result<bool> {
        let outgoing = Outgoing { txid: Txid::all_zeros(), fee: None };
        report(outgoing, verdict, None, |_| bail!("no space left"))
    }

    #[test]
    fn an_accepted_payment_succeeds_even_if_it_cannot_be_printed() {
        assert!(!report_to_full_disk(Verdict::Accepted { displaced: Vec::new() }).unwrap());
    }

    #[test]
    fn a_payment_that_was_bumped_meanwhile_ends_as_queued() {
        let error = report_to_full_disk(Verdict::Replaced(None)).unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(Failure::Queued(_))), "{error}");
    }
}
