//! The network's part in a payment: what it knows beforehand, and what it makes of it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bitcoin::{FeeRate, Psbt, Transaction, Txid};
use bloomlight_wallet::keys::Seed;
use bloomlight_wallet::spend::{
    Consent, Fee, FollowUp, Outgoing, Payer, Payment, Prepared, Signers, Verdict, sat_per_vb,
};
use bloomlight_wallet::{LocalPayment, Store};

use super::link::{Link, next_status};
use crate::driver::PROXY_DIAL_TIMEOUT;
use crate::{Error, MEMPOOL_WAIT, Request, Status, WaitReason, describe, unix_time};

/// How long silent peers may hold up a payment that needs nothing from them, beyond a proxied dial.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);
/// Peers ask for an announced transaction only after a delay, which a quick sync would not outlast.
const OFFER_WAIT: Duration = Duration::from_secs(10);
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

/// How long to wait for the peers before a payment is planned.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For progress towards a fee estimate.
    pub timeout: Duration,
    /// For their mempools. By default that is [`MEMPOOL_WAIT`] where they may hold a surprise.
    pub mempool_wait: Option<Duration>,
}

impl Default for Patience {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(60), mempool_wait: None }
    }
}

/// Where a stored payment stands after a wait.
#[derive(Clone, Debug)]
pub struct Submitted {
    /// Its id.
    pub txid: Txid,
    /// What has become of it.
    pub verdict: Verdict,
    /// Why the wait ended, if it is still queued.
    pub cause: Option<String>,
}

/// A [`Client`](crate::Client)'s payments, step by step.
#[derive(Clone, Copy, Debug)]
pub struct Payments<'a> {
    link: &'a Link,
}

impl<'a> Payments<'a> {
    pub(super) fn new(link: &'a Link) -> Self {
        Self { link }
    }

    /// Catches up, and plans `payment`. With [`Fee::LEAST`], the rate is estimated.
    pub async fn prepare(self, payment: Payment, patience: Patience) -> Result<Prepared, Error> {
        let copy = payment.clone();
        let is_unsure = move |store: &Store| {
            Ok(!copy.consent.replace.is_empty() || Payer::new(store).shares_keys(&copy)?)
        };
        let fee = self.learn_fee(payment.fee, patience, is_unsure).await?;
        if fee.may_rise && fee.rate == FeeRate::ZERO {
            return Err(Error::NoFeeEstimate);
        }
        self.link
            .with_store(move |store| Payer::new(store).prepare(Payment { fee, ..payment }))
            .await
    }

    /// Catches up, and plans a bump, a cancellation or a child of a pending transaction.
    pub async fn prepare_follow_up(
        self,
        how: FollowUp,
        txid: Txid,
        fee: Fee,
        signers: Signers,
        patience: Patience,
    ) -> Result<Prepared, Error> {
        // The mempools may hold it unknown to us, a child that a replacement pays for too, or a twin.
        let fee = self.learn_fee(fee, patience, |_| Ok(true)).await?;
        if how == FollowUp::Child && fee.rate == FeeRate::ZERO {
            return Err(Error::NoFeeEstimate);
        }
        self.link
            .with_store(move |store| Payer::new(store).prepare_follow_up(how, txid, fee, signers))
            .await
    }

    /// Plans the same again, after [`SpendError::Changed`](bloomlight_wallet::spend::SpendError::Changed).
    pub async fn prepare_again(self, stale: Prepared) -> Result<Prepared, Error> {
        self.link.with_store(move |store| Payer::new(store).prepare_again(&stale)).await
    }

    /// Signs and stores exactly what was prepared. From then on it is offered until it confirms.
    pub async fn sign(
        self,
        prepared: &Prepared,
        seed: Arc<Seed>,
        patience: Patience,
    ) -> Result<Outgoing, Error> {
        // Peers that were missing when it was prepared may have come meanwhile.
        let unsigned = prepared.draft().transaction.clone();
        let is_unsure = move |store: &Store| Ok(Payer::new(store).may_have_rivals(&unsigned)?);
        self.await_mempools(patience, is_unsure).await?;
        let prepared = prepared.clone();
        self.link
            .with_store(move |store| Payer::new(store).commit_signed(&prepared, &seed, unix_time()))
            .await
    }

    /// Hands what was prepared to `deliver` as a PSBT and, if that succeeds, reserves its coins.
    pub async fn export(
        self,
        prepared: &Prepared,
        deliver: impl FnOnce(&Psbt) -> io::Result<()> + Send + 'static,
    ) -> Result<(Outgoing, Psbt), Error> {
        let prepared = prepared.clone();
        self.link
            .with_store(move |store| Payer::new(store).commit_psbt(&prepared, unix_time(), deliver))
            .await
    }

    /// Learns what the peers know, so that [`Self::import`] can guard `signed` against it.
    pub async fn catch_up(self, signed: &Transaction, patience: Patience) -> Result<(), Error> {
        let signed = signed.clone();
        let is_unsure = move |store: &Store| {
            let payer = Payer::new(store);
            Ok(!payer.is_out(signed.compute_txid())? && payer.may_have_rivals(&signed)?)
        };
        self.learn_fee(FeeRate::ZERO.into(), patience, is_unsure).await.map(drop)
    }

    /// Stores a transaction that was signed elsewhere, to be offered until it confirms.
    pub async fn import(self, signed: Transaction, consent: Consent) -> Result<Outgoing, Error> {
        self.link
            .with_store(move |store| Payer::new(store).import(&signed, &consent, unix_time()))
            .await
    }

    /// Waits up to `timeout` for the network to take a stored payment.
    ///
    /// Whatever goes wrong leaves it queued, since an error would invite paying again.
    pub async fn await_verdict(self, txid: Txid, timeout: Duration) -> Submitted {
        let waited = self.until_decided(txid, timeout).await;
        let verdict = self.verdict(txid).await;
        let cause = waited.unwrap_or_else(|error| Some(describe(&error)));
        Submitted { txid, cause: cause.filter(|_| verdict == Verdict::Queued), verdict }
    }

    /// What has become of a stored payment. If the store cannot tell, it counts as queued.
    pub async fn verdict(self, txid: Txid) -> Verdict {
        self.link
            .with_store(move |store| Payer::new(store).verdict(txid))
            .await
            .unwrap_or(Verdict::Queued)
    }

    /// Notes that the user has been told of an accepted payment; see [`Payer::acknowledge`].
    pub async fn acknowledge(self, txid: Txid) {
        let noted =
            self.link.with_store(move |store| Payer::new(store).acknowledge(txid, unix_time()));
        if let Err(error) = noted.await {
            tracing::warn!("transaction {txid} is accepted, but: {}", describe(&error));
        }
    }

    /// Gives up a queued payment or an exported PSBT. Returns the payments that still hold its coins.
    pub async fn abandon(self, txid: Txid) -> Result<Vec<Txid>, Error> {
        self.link.with_store(move |store| Payer::new(store).abandon(txid, unix_time())).await
    }

    /// Stays for long enough that the peers can fetch our queued transactions.
    pub(super) async fn offer_queued(self) -> Result<(), Error> {
        let (mut start, mut statuses) = (Instant::now(), self.link.statuses());
        loop {
            let queued = self.link.with_store(read_queued).await?;
            if queued.iter().all(|it| it.twin.is_some()) || start.elapsed() >= OFFER_WAIT {
                for Queued { txid, twin, .. } in queued {
                    let advice = "bump or abandon it if that lasts".into();
                    tracing::warn!("{txid} is still queued; {}", twin.map_or(advice, withheld_for));
                }
                return Ok(());
            }
            // It is not offered before the mempool is known.
            if awaits_mempool(&next_status(&mut statuses).await?, MEMPOOL_WAIT) {
                start = Instant::now();
            }
        }
    }

    /// Tries to get the newest blocks and mempools, and returns `fee` with the peers' floor and, if it
    /// [may rise](Fee::may_rise), their estimate. A payment can also be made, and queued, without them.
    async fn learn_fee(
        self,
        mut fee: Fee,
        patience: Patience,
        needs_mempool: impl FnOnce(&Store) -> Result<bool, Error> + Send + 'static,
    ) -> Result<Fee, Error> {
        self.link.with_store(|store| Request::Mempool.submit(store)).await?;
        let request = if fee.may_rise { Request::Fees } else { Request::Sync };
        let mut served = self.try_serve(request, patience).await?;
        // A long listing can outlast that patience, so the mempools are awaited either way.
        if self.await_mempools(patience, needs_mempool).await? {
            served = served.or(self.try_serve(Request::Sync, patience).await?);
        }
        let Some(status) = served else { return Ok(fee) };
        let rate = |sat_per_kvb: u64| FeeRate::from_sat_per_kwu(sat_per_kvb.div_ceil(4));
        fee.floor = fee.floor.max(rate(status.fee_floor_sat_per_kvb.unwrap_or(0)));
        if let Some(estimate) = status.fee_estimate.filter(|_| fee.may_rise) {
            fee.rate = fee.rate.max(rate(estimate.sat_per_kvb));
            tracing::info!("estimated {} sat/vB from {}", sat_per_vb(fee.rate), estimate.source);
        }
        Ok(fee)
    }

    async fn try_serve(
        self,
        request: Request,
        patience: Patience,
    ) -> Result<Option<Status>, Error> {
        let limit = |status: &Status| match request {
            Request::Fees => patience.timeout,
            _ if status.proxy.is_none() => patience.timeout.min(CATCH_UP_PATIENCE),
            _ => patience.timeout.min(PROXY_DIAL_TIMEOUT + CATCH_UP_PATIENCE),
        };
        let is_chain_lacking =
            |it: &Status| it.wait_reason.is_some_and(WaitReason::is_chain_lacking);
        match self.link.serve_with(request, limit).await {
            Ok(status) => Ok(Some(status)),
            Err(error) if is_chain_lacking(&self.link.statuses().borrow()) => {
                Err(Error::StaleCoins(error.into()))
            }
            // Whoever runs the node has the reason.
            Err(Error::Stopped) => Ok(None),
            Err(error) => {
                tracing::warn!("{}", describe(&error));
                Ok(None)
            }
        }
    }

    /// Waits for the peers' mempools if `patience` or `is_needed` says so, and longer for a backlog.
    /// Returns whether that took so long that a block may have come.
    ///
    /// Silence means that a mempool holds nothing of ours, but a listing that is unfinished is an error.
    async fn await_mempools(
        self,
        patience: Patience,
        is_needed: impl FnOnce(&Store) -> Result<bool, Error> + Send + 'static,
    ) -> Result<bool, Error> {
        let needed = self.link.with_store(is_needed).await?.then_some(MEMPOOL_WAIT);
        let limit = patience.mempool_wait.or(needed).unwrap_or_default();
        if limit.is_zero() {
            return Ok(false);
        }
        let (start, mut statuses, mut is_long) = (Instant::now(), self.link.statuses(), false);
        let mut status = statuses.borrow_and_update().clone();
        let mut total = limit.saturating_add(status.mempool_delay());
        while (awaits_mempool(&status, limit) || status.mempool_unread) && start.elapsed() < total {
            if start.elapsed() >= EXPLAIN_AFTER && !std::mem::replace(&mut is_long, true) {
                tracing::info!(
                    "waiting up to {total:?} for the peers' mempools, or longer while they keep arriving"
                );
            }
            status = next_status(&mut statuses).await?;
            if status.mempool_backlog {
                total = total.max(limit.saturating_add(start.elapsed()));
            }
        }
        if status.mempool_unread { Err(Error::MempoolUnread) } else { Ok(is_long) }
    }

    /// Returns the reason for giving up, unless the payment was taken or beaten first.
    async fn until_decided(self, txid: Txid, timeout: Duration) -> Result<Option<String>, Error> {
        let (start, mut statuses) = (Instant::now(), self.link.statuses());
        loop {
            let queued = self.link.with_store(read_queued).await?;
            let Some(Queued { fee_rate, twin, .. }) = queued.into_iter().find(|it| it.txid == txid)
            else {
                return Ok(None);
            };
            let status = next_status(&mut statuses).await?;
            let waited = (start.elapsed() >= timeout).then_some(timeout);
            if let Some(cause) = twin.map(withheld_for).or(why_hopeless(&status, fee_rate, waited))
            {
                return Ok(Some(cause));
            }
        }
    }
}

/// A stored payment that the network has yet to take.
struct Queued {
    txid: Txid,
    fee_rate: Option<FeeRate>,
    twin: Option<Txid>,
}

fn read_queued(store: &Store) -> Result<Vec<Queued>, Error> {
    let mut queued = Vec::new();
    for (txid, LocalPayment { transaction, fee_rate, .. }) in store.queued_payments()? {
        queued.push(Queued { txid, fee_rate, twin: Payer::new(store).twin_of(&transaction)? });
    }
    Ok(queued)
}

fn withheld_for(twin: Txid) -> String {
    format!("it is withheld, since {twin} from the same keys pays the same; abandon it")
}

/// Whether a peer that was asked for its mempool less than `limit` ago has yet to reply.
fn awaits_mempool(status: &Status, limit: Duration) -> bool {
    status
        .mempool_awaited_since
        .is_some_and(|since| unix_time().saturating_sub(since) <= limit.as_secs())
}

fn why_hopeless(
    status: &Status,
    fee_rate: Option<FeeRate>,
    waited: Option<Duration>,
) -> Option<String> {
    if let Some(floor) = status.floor_above(fee_rate).filter(|_| status.peers > 0) {
        Some(format!("the peers take nothing below {} sat/vB", sat_per_vb(floor)))
    } else if status.stuck && status.peers == 0 {
        Some("no peer can be used".into())
    } else if status.peers > 0 && !status.can_verify_broadcast {
        waited.map(|_| "only a peer with Bloom filters can show that it has a transaction".into())
    } else {
        waited.map(|waited| format!("no peer showed it within {waited:?}"))
    }
}
