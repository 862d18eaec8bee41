//! From a stored payment to what the network made of it.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bloomlight_node::bitcoin::{Amount, FeeRate, Txid};
use bloomlight_node::wallet::Store;
use bloomlight_node::wallet::spend::{Outgoing, Payer, Verdict};
use serde::Serialize;

use crate::context::{Context, now};
use crate::failure::{self, Failure};
use crate::output::{self, Render};
use crate::session::{Follow, Session};

pub(super) enum Stored {
    Signed { outgoing: Outgoing, fee_rate: Option<FeeRate> },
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
pub(super) fn store_and_announce(
    context: &Context,
    store: &Store,
    timeout: Duration,
    make: impl AsyncFnOnce(&mut Session<'_>) -> Result<Stored>,
) -> Result<()> {
    let mut stored = None;
    let waited = Session::run(context, store, Follow::BlocksAndMempool, async |session| {
        match *stored.insert(make(session).await?) {
            Stored::Signed { outgoing, fee_rate } => {
                await_verdict(session, outgoing.txid, fee_rate, timeout).await
            }
            Stored::Exported { .. } => Ok(()),
        }
    });
    match stored {
        None => waited,
        Some(Stored::Exported { outgoing, psbt, is_saved }) => {
            tracing::info!(
                "have the PSBT signed, then `broadcast` it; its coins are reserved until then, or \
                 until `abandon {}`",
                outgoing.txid
            );
            let psbt = (context.is_json() || !is_saved).then_some(psbt);
            context.print(&Report::new(outgoing, None, psbt))
        }
        Some(Stored::Signed { outgoing, .. }) => {
            // A store that cannot be read leaves the payment queued, for all we know.
            let verdict = Payer::new(store).verdict(outgoing.txid).unwrap_or(Verdict::Queued);
            report(outgoing, verdict, waited, |report| {
                context.print(report)?;
                if report.broadcast == Some("accepted") {
                    Payer::new(store).acknowledge(outgoing.txid, now())?;
                }
                Ok(())
            })
        }
    }
}

/// Returns once the transaction is taken or beaten; fails with the reason for giving up on that.
async fn await_verdict(
    session: &mut Session<'_>,
    txid: Txid,
    fee_rate: Option<FeeRate>,
    timeout: Duration,
) -> Result<()> {
    session.wake();
    let start = Instant::now();
    while session.store.is_queued(txid)? {
        let status = session.next_status().await?;
        let floor = FeeRate::from_sat_per_kwu(status.fee_floor_sat_per_kvb.unwrap_or(0) / 4);
        if status.peers > 0 && fee_rate.is_some_and(|rate| rate < floor) {
            bail!("the peers take nothing below {}", output::fee_rate(floor));
        }
        if status.stuck && status.peers == 0 {
            bail!("no peer can be used");
        }
        if start.elapsed() >= timeout && status.peers > 0 && !status.can_verify_broadcast {
            bail!("only a peer with Bloom filters can show that it has a transaction");
        }
        if start.elapsed() >= timeout {
            bail!("no peer showed it within {}", humantime::format_duration(timeout));
        }
    }
    Ok(())
}

fn report(
    outgoing: Outgoing,
    verdict: Verdict,
    waited: Result<()>,
    print: impl FnOnce(&Report) -> Result<()>,
) -> Result<()> {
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
            let cause = waited.err().map_or("no answer".to_owned(), |why| failure::describe(&why));
            let advice = format!(
                "the network has not taken the transaction ({cause}). It is stored, and `sync` and \
                 `watch` keep offering it, so do not send again; `bump` or `abandon` {txid} if need be"
            );
            ("queued", Err(Failure::Queued(advice)))
        }
    };
    // The exit code matters more than a failure to print.
    if let Err(error) = print(&Report { replaced, ..Report::new(outgoing, Some(broadcast), None) })
    {
        tracing::warn!("transaction {txid} is {broadcast}, but: {}", failure::describe(&error));
    }
    Ok(result?)
}

#[cfg(test)]
mod tests {
    use bloomlight_node::bitcoin::hashes::Hash as _;

    use super::*;

    fn report_to_full_disk(verdict: Verdict) -> Result<()> {
        let outgoing = Outgoing { txid: Txid::all_zeros(), fee: None };
        report(outgoing, verdict, Ok(()), |_| bail!("no space left"))
    }

    #[test]
    fn an_accepted_payment_succeeds_even_if_it_cannot_be_printed() {
        report_to_full_disk(Verdict::Accepted { displaced: Vec::new() }).unwrap();
    }

    #[test]
    fn a_payment_that_was_bumped_meanwhile_ends_as_queued() {
        let error = report_to_full_disk(Verdict::Replaced(None)).unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(Failure::Queued(_))), "{error}");
    }
}
