//! Following the event log.

use std::collections::VecDeque;
use std::sync::Arc;

use bloomlight_wallet::Event;
use tokio::sync::watch;

use super::Link;
use super::sharing::POLL;
use crate::Error;

/// The most events that a stream holds in memory.
const PAGE: u32 = 128;

/// Events in order, read from the store at the consumer's own pace.
#[derive(Debug)]
pub struct EventStream {
    link: Arc<Link>,
    last_event: watch::Receiver<u64>,
    /// The id of the last event fetched.
    after: u64,
    page: VecDeque<Event>,
}

impl EventStream {
    pub(super) fn new(link: Arc<Link>, after: u64) -> Self {
        Self { last_event: link.last_events(), link, after, page: VecDeque::new() }
    }

    /// The next event, or `None` once the node has stopped and none is left. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        while self.page.is_empty() {
            let after = self.after;
            if !self.link.has_node() {
                tokio::time::sleep(POLL).await;
            } else if self.last_event.wait_for(|&newest| newest > after).await.is_err() {
                return Ok(None);
            }
            self.page = self.link.with_store(move |store| store.events(after, PAGE)).await?.into();
            self.after = self.page.back().map_or(after, |event| event.id);
        }
        Ok(self.page.pop_front())
    }
}
