//! One reader of the event log for all open checkout pages, so that a page reads the store only
//! when its own invoice has changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bloomlight_node::wallet::Invoice;
use bloomlight_node::{Client, describe};
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;

/// A page that falls further behind reads its invoice again.
const BACKLOG: usize = 64;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Each new block puts the node behind for a moment, which a page should not show.
const LAG_ALLOWED: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) enum News {
    /// The invoices with these ids have changed.
    Invoices(Arc<HashSet<String>>),
    /// Confirmations have changed, which is no event.
    Block,
}

impl News {
    /// Starts telling the news, on the current runtime, until the node stops.
    pub(super) fn follow(client: &Client) -> broadcast::Sender<Self> {
        let sender = broadcast::Sender::new(BACKLOG);
        let (listeners, mut statuses) = (sender.clone(), client.statuses());
        let mut events = client.events(statuses.borrow().last_event);
        tokio::spawn(async move {
            let mut height = 0;
            loop {
                let next_block = async {
                    let status = statuses.wait_for(|it| it.scanned_height != height).await;
                    status.ok().map(|it| it.scanned_height)
                };
                let news = tokio::select! {
                    page = events.next_page() => match page {
                        Ok(Some(page)) => {
                            let ids = page.into_iter().filter_map(|event| Some(event.invoice?.id));
                            Self::Invoices(Arc::new(ids.collect()))
                        }
                        Ok(None) => return,
                        Err(error) => {
                            tracing::debug!("checkout pages lack news: {}", describe(&error));
                            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                            continue;
                        }
                    },
                    Some(scanned) = next_block => {
                        height = scanned;
                        Self::Block
                    }
                };
                // It fails if no page is open.
                let _ = listeners.send(news);
            }
        });
        sender
    }

    pub(super) fn concerns(&self, invoice: &Invoice) -> bool {
        match self {
            Self::Invoices(ids) => ids.contains(&invoice.id),
            Self::Block => invoice.payments.iter().any(|it| it.height.is_some() && !it.settled),
        }
    }
}

/// Starts telling [`Status::hears_since`](bloomlight_node::Status::hears_since), on the current runtime.
pub(super) fn hears_since(client: &Client) -> watch::Receiver<Option<u64>> {
    let mut statuses = client.statuses();
    let (sender, receiver) = watch::channel(statuses.borrow().hears_since);
    tokio::spawn(async move {
        loop {
            let caught_up = timeout(LAG_ALLOWED, statuses.wait_for(|it| it.hears_since.is_some()));
            let since = caught_up.await.ok().and_then(|status| status.ok()?.hears_since);
            sender.send_if_modified(|it| std::mem::replace(it, since) != since);
            if statuses.wait_for(|it| it.hears_since != since).await.is_err() {
                sender.send_replace(None);
                return;
            }
        }
    });
    receiver
}
