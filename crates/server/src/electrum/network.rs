//! The calls that wait for the peers: broadcasts and fee estimates.

use std::time::Duration;

use bloomlight_node::Client;
use bloomlight_node::bitcoin::{Amount, BlockHash, Transaction};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::Failure;
use super::call::Errand;

const MAX_BROADCASTS: usize = 32;
/// Clients ask for an estimate as they connect, and can do without.
const ESTIMATE_PATIENCE: Duration = Duration::from_secs(8);
/// Enough for a new block. A node that is scanning history estimates nothing until that ends.
const SYNC_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Network {
    client: Client,
    broadcast_time: Duration,
    broadcasts: Semaphore,
    /// The last estimate in sat/kvB, with the tip and the peers' floor that it was made at.
    estimate: Mutex<Option<(Basis, Option<u64>)>>,
}

type Basis = (BlockHash, Option<u64>);

impl Network {
    pub(super) fn new(client: Client, broadcast_time: Duration) -> Self {
        let broadcasts = Semaphore::new(MAX_BROADCASTS);
        Self { client, broadcast_time, broadcasts, estimate: Mutex::default() }
    }

    pub(super) async fn run(&self, errand: Errand) -> Result<Value, Failure> {
        match errand {
            Errand::Broadcast(signed) => self.broadcast(signed).await,
            Errand::EstimateFee => {
                let estimate = timeout(ESTIMATE_PATIENCE, self.estimate()).await.ok().flatten();
                Ok(estimate.map_or(json!(-1), per_kvb))
            }
        }
    }

    async fn broadcast(&self, signed: Transaction) -> Result<Value, Failure> {
        let _slot = self
            .broadcasts
            .try_acquire()
            .map_err(|_| Failure::TooManyBroadcasts(MAX_BROADCASTS))?;
        let txid = self.client.pass_on(signed, self.broadcast_time).await?;
        tracing::info!("the network has taken {txid} from an Electrum client");
        Ok(json!(txid))
    }

    /// One rate for every target. Clients ask often, so the peers are asked only when it may have changed.
    async fn estimate(&self) -> Option<u64> {
        let mut statuses = self.client.statuses();
        timeout(SYNC_PATIENCE, statuses.wait_for(|status| status.synced)).await.ok()?.ok()?;
        let mut last = self.estimate.lock().await;
        let status = statuses.borrow().clone();
        let basis = (status.best_block, status.fee_floor_sat_per_kvb);
        if last.is_none_or(|(made_at, _)| made_at != basis) {
            let estimate = self.client.estimate_fee(ESTIMATE_PATIENCE).await.ok()?;
            *last = Some((basis, estimate.map(|it| it.sat_per_kvb)));
        }
        last.as_ref()?.1
    }
}

/// A rate as the protocol gives it, in bitcoins.
pub(super) fn per_kvb(sat: u64) -> Value {
    json!(Amount::from_sat(sat).to_btc())
}
