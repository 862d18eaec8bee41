//! One reader of the event log for all open checkout pages, so that a page reads the store only
//! when its own invoice has changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bloomlight_node::wallet::Invoice;
use bloomlight_node::{Client, describe};
use tokio::sync::broadcast;

/// A page that falls further behind reads its invoice again.
const BACKLOG: usize = 64;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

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
