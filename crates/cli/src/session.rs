//! A command's time with the peers: its node runs, its progress shows, and a signal ends its waits.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use bloomlight_node::{Client, Error, describe};
use tokio::task::JoinSet;

use crate::context::Context;
use crate::failure::Failure;
use crate::progress::{self, Progress};
use crate::signals::Stop;

/// A status that stands still may need explaining.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// Whether a session's own node asks for unconfirmed transactions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Follow {
    Blocks,
    BlocksAndMempool,
    /// The same, in a session that ends after listening so long.
    MempoolFor(Duration),
}

pub(crate) struct Session {
    client: Client,
    stop: Stop,
    /// Empty once the node has ended.
    node: JoinSet<Result<(), Error>>,
    progress: Progress,
}

impl Session {
    /// Starts a node that talks to the peers whenever no other process does.
    pub(crate) fn start(context: &Context, client: &Client, follow: Follow) -> Result<Self> {
        let mut options = context.peer_options()?;
        options.base.mempool = follow != Follow::Blocks;
        if let Follow::MempoolFor(length) = follow {
            // Invoices expire only once the node has stopped waiting, and it counts whole seconds.
            options.base.mempool_wait = length.saturating_sub(Duration::from_secs(2));
        }
        Ok(Self::around(
            client,
            Stop::listen()?,
            client.connect(options)?.run(),
            Progress::new(false),
        ))
    }

    pub(crate) fn around(
        client: &Client,
        stop: Stop,
        node: impl Future<Output = Result<(), Error>> + Send + 'static,
        progress: Progress,
    ) -> Self {
        Self { client: client.clone(), stop, node: JoinSet::from_iter([node]), progress }
    }

    /// Waits for `work`, unless a signal comes or the node fails first.
    pub(crate) async fn attend<T, E: Into<anyhow::Error>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let (mut work, mut statuses) = (pin!(work), self.client.statuses());
        loop {
            tokio::select! {
                biased;
                () = self.stop.requested() => return Err(interrupted()),
                ended = self.node.join_next() => {
                    return Err(ended.transpose()?.and_then(Result::err).unwrap_or(Error::Stopped).into());
                }
                result = &mut work => return result.map_err(Into::into),
                _ = tokio::time::timeout(LOOK_AGAIN, statuses.changed()) => {
                    self.progress.show(&statuses.borrow_and_update().clone());
                }
            }
        }
    }

    /// As [`Self::attend`], for work that goes on without a node: a payment can be made offline.
    pub(crate) async fn attend_offline<T, E: Into<anyhow::Error>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let mut work = pin!(work);
        match self.attend(async { anyhow::Ok(work.as_mut().await) }).await {
            Ok(result) => result.map_err(Into::into),
            Err(error) if error.is::<Failure>() => Err(error),
            Err(error) => {
                tracing::warn!("{}", describe(error.as_ref()));
                self.unless_stopped(work).await
            }
        }
    }

    /// Waits for `work` in silence, unless a signal comes first.
    pub(crate) async fn unless_stopped<T, E: Into<anyhow::Error>>(
        &mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        tokio::select! {
            () = self.stop.requested() => Err(interrupted()),
            result = work => result.map_err(Into::into),
        }
    }

    /// Stops the node, and waits until everything is stored and the lock is free.
    pub(crate) async fn close(mut self) -> Result<()> {
        self.client.shutdown();
        Ok(self.node.join_next().await.transpose()?.unwrap_or(Ok(()))?)
    }

    /// Attends to one piece of work, and closes.
    pub(crate) async fn finish<T, E: Into<anyhow::Error>>(
        mut self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let result = self.attend(work).await;
        let closed = self.close().await;
        result.and_then(|value| closed.map(|()| value))
    }
}

fn interrupted() -> anyhow::Error {
    progress::leave_line();
    Failure::Interrupted.into()
}
