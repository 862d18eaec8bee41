//! Following the event log.

use std::collections::VecDeque;
use std::sync::Arc;

use bloomlight_wallet::Event;

use super::Link;
use super::sharing::POLL;
use crate::Error;

/// The most events that a stream holds in memory.
const PAGE: u32 = 128;

/// Events in order, read from the store at the consumer's own pace.
#[derive(Debug)]
pub struct EventStream {
    link: Arc<Link>,
    /// The id of the last event fetched.
    after: u64,
    page: VecDeque<Event>,
}

impl EventStream {
    pub(super) fn new(link: Arc<Link>, after: u64) -> Self {
        Self { link, after, page: VecDeque::new() }
    }

    /// The next event, or `None` once the node has stopped and none is left. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        self.fill().await?;
        Ok(self.page.pop_front())
    }

    /// As [`Self::next`], with some of the events that are stored after that one.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Event>>, Error> {
        self.fill().await?;
        Ok((!self.page.is_empty()).then(|| self.page.drain(..).collect()))
    }

    async fn fill(&mut self) -> Result<(), Error> {
        while self.page.is_empty() {
            let (after, has_node) = (self.after, self.link.has_node());
            if has_node && self.link.statuses().wait_for(|it| it.last_event > after).await.is_err()
            {
                break;
            }
            self.page = self.link.with_store(move |store| store.events(after, PAGE)).await?.into();
            match self.page.back() {
                Some(last) => self.after = last.id,
                None => tokio::time::sleep(POLL).await,
            }
        }
        Ok(())
    }
}
