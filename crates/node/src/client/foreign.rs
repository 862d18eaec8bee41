//! Passing on a transaction that another wallet has made.

use std::time::Duration;

use bitcoin::{Transaction, Txid};
use bloomlight_wallet::TxStatus;
use bloomlight_wallet::spend::check_foreign;
use tokio::sync::oneshot;

use super::Link;
use crate::Error;
use crate::driver::Input;

pub(super) async fn pass_on(
    link: &Link,
    signed: Transaction,
    timeout: Duration,
) -> Result<Txid, Error> {
    let txid = signed.compute_txid();
    let is_confirmed = async || {
        let status = link.with_store(move |store| store.status(txid)).await?;
        Ok::<_, Error>(status == Some(TxStatus::Confirmed))
    };
    if is_confirmed().await? {
        return Ok(txid);
    }
    let copy = signed.clone();
    let fee_rate = link.with_store(move |store| check_foreign(store, &copy)).await?;
    let status = link.statuses().borrow().clone();
    // Without such a peer, a transaction that went out would have to be reported as failed.
    if !status.can_verify_broadcast {
        return Err(Error::NoPeerToShow);
    }
    if let Some(floor) = status.floor_above(fee_rate) {
        return Err(Error::BelowPeersFloor(floor));
    }
    let (verdict, is_taken) = oneshot::channel();
    link.tell_own_node(Input::Foreign { signed, fee_rate, timeout, verdict });
    let is_taken = is_taken.await.map_err(|_| Error::Stopped)?;
    if is_taken || is_confirmed().await? { Ok(txid) } else { Err(Error::NotTaken(timeout)) }
}
