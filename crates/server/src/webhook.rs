//! Webhooks: every event, in order, at least once, from a cursor in the store.

mod courier;
mod cursor;
mod receiver;
mod signature;

use std::time::UNIX_EPOCH;

use bloomlight_node::bitcoin::Txid;
use bloomlight_node::bitcoin::hashes::Hash as _;
use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::{Client, Error};
use serde_json::json;

use self::courier::Courier;
pub use self::cursor::Backlog;
use self::receiver::Receiver;
pub use self::signature::Secret;

/// Where to deliver events.
pub struct Webhook {
    receiver: Receiver,
    /// Whether to deliver also the events that were mined before their watch was added.
    pub sends_historical: bool,
}

impl Webhook {
    /// Checks the settings, and sends nothing. The PEM `authorities` replace the public ones.
    pub fn new(
        url: &str,
        proxy: Option<&PeerAddress>,
        authorities: Option<&[u8]>,
    ) -> Result<Self, crate::Error> {
        Ok(Self { receiver: Receiver::new(url, proxy, authorities)?, sends_historical: false })
    }

    /// Returns the work of delivering, which ends when the node does.
    pub async fn start(
        self,
        client: Client,
        secret: Secret,
    ) -> Result<impl Future<Output = Result<(), Error>>, Error> {
        Ok(Courier::new(client, self.receiver, secret, self.sends_historical).await?.run())
    }

    /// Sends one event of type `test`, once, and returns its `webhook-id` if the receiver takes it.
    ///
    /// It has every field of a transaction's event, empty, so that a receiver finds nothing to count.
    pub async fn send_test(&self, secret: &Secret) -> Result<String, crate::Error> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let event = json!({
            "id": 0, "type": "test", "time": now.as_secs(), "txid": Txid::all_zeros(), "net_sat": 0,
            "height": null, "block_hash": null, "confirmations": 0, "historical": false,
            "complete": true, "outputs": [],
        });
        let id = format!("test_{}", now.as_micros());
        let sent = self.receiver.post(secret, &id, &event.to_string()).await;
        sent.map(|()| id).map_err(|refusal| crate::Error::TestRefused(refusal.cause))
    }
}
