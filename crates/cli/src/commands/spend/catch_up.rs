//! Learning what the network knows before a payment is planned.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bloomlight_node::bitcoin::FeeRate;
use bloomlight_node::wallet::spend::Fee;
use bloomlight_node::{MEMPOOL_WAIT, Request, Status};
use clap::Args;

use crate::args::values;
use crate::context::now;
use crate::session::{EXPLAIN_AFTER, Session};
use crate::{failure, output};

/// How long silent peers may hold up a payment that needs nothing from them.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub(super) struct Patience {
    /// How long to wait for the network to take the transaction before saying `queued`
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration)]
    pub(super) timeout: Duration,
    /// How long to wait for the peers' mempools first [default: 20s if they may hold a surprise]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    mempool_wait: Option<Duration>,
}

impl Patience {
    /// Tries to get the newest blocks and mempools. A payment can also be made, and queued, without them.
    pub(super) async fn catch_up(
        &self,
        session: &mut Session<'_>,
        request: Request,
        needs_mempool: impl FnOnce() -> Result<bool>,
    ) -> Result<Option<Status>> {
        session.submit(Request::Mempool)?;
        let Some(status) = self.try_serve(session, request).await? else { return Ok(None) };
        let by_default = if needs_mempool()? { MEMPOOL_WAIT } else { Duration::ZERO };
        let limit = self.mempool_wait.unwrap_or(by_default);
        let (start, mut is_explained) = (Instant::now(), false);
        let mut awaited_since = status.mempool_awaited_since;
        while awaited_since.is_some_and(|since| now().saturating_sub(since) <= limit.as_secs())
            && start.elapsed() < limit
        {
            if start.elapsed() >= EXPLAIN_AFTER && !std::mem::replace(&mut is_explained, true) {
                let limit = humantime::format_duration(limit);
                tracing::info!("waiting up to {limit} for pending payments; see --mempool-wait");
            }
            awaited_since = session.next_status().await?.mempool_awaited_since;
        }
        if is_explained {
            self.try_serve(session, Request::Sync).await?;
        }
        Ok(Some(status))
    }

    /// Catches up, and returns the `given` fee rate or else an estimate, which is zero if there is none.
    pub(super) async fn fee(
        &self,
        session: &mut Session<'_>,
        given: Option<FeeRate>,
        needs_mempool: impl FnOnce() -> Result<bool>,
    ) -> Result<Fee> {
        let request = if given.is_some() { Request::Sync } else { Request::Fees };
        let status = self.catch_up(session, request, needs_mempool).await?;
        let (floor, estimate) =
            status.map_or((None, None), |it| (it.fee_floor_sat_per_kvb, it.fee_estimate));
        let rate = given.or_else(|| {
            let estimate = estimate?;
            let rate = FeeRate::from_sat_per_kwu(estimate.sat_per_kvb.div_ceil(4));
            tracing::info!("estimated {} from {}", output::fee_rate(rate), estimate.source);
            Some(rate)
        });
        let floor = FeeRate::from_sat_per_kwu(floor.unwrap_or(0).div_ceil(4));
        Ok(Fee { rate: rate.unwrap_or(FeeRate::ZERO), may_rise: given.is_none(), floor })
    }

    async fn try_serve(
        &self,
        session: &mut Session<'_>,
        request: Request,
    ) -> Result<Option<Status>> {
        let limit = if request == Request::Fees {
            self.timeout
        } else {
            self.timeout.min(CATCH_UP_PATIENCE)
        };
        let error = match session.serve(request, limit).await {
            Ok(status) => return Ok(Some(status)),
            Err(error) => error,
        };
        if session.next_status().await.is_ok_and(|status| status.peers_lack_our_chain) {
            bail!("nothing was signed, since the peers may not know these coins: {error}");
        }
        tracing::warn!("{}", failure::describe(&error));
        Ok(None)
    }
}
