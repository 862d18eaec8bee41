//! A node that runs in this process, and the trial of its named peers.

use std::time::Duration;

use anyhow::{Result, bail};
use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::wallet::Store;
use bloomlight_node::{Builder, Config, Error, Handle, Node, Status};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::context::Context;
use crate::peers;

/// Callers have deadlines to check even while the status stands still.
const LONGEST_SILENCE: Duration = Duration::from_millis(200);

pub(crate) struct OwnNode {
    handle: Handle,
    status: watch::Receiver<Status>,
    task: Option<JoinHandle<Result<(), Error>>>,
    trial: Option<Trial>,
}

impl OwnNode {
    /// Takes the data directory's lock, unless another process has it.
    pub(crate) fn build(
        context: &Context,
        store: &Store,
        config: &Config,
    ) -> Result<Option<(Node, Handle)>> {
        match Builder::new(&context.datadir, store.network()).config(config.clone()).build() {
            Err(Error::Busy { .. }) => Ok(None),
            built => Ok(Some(built?)),
        }
    }

    pub(crate) fn start(built: (Node, Handle), store: &Store, config: &Config) -> Result<Self> {
        let (node, handle) = built;
        peers::note_tried(store)?;
        let status = handle.status();
        let start_height = status.borrow().scanned_height;
        let trial = Some(Trial { peers: config.peers.clone(), start_height });
        Ok(Self { handle, status, task: Some(tokio::spawn(node.run())), trial })
    }

    /// The status once it changes, or after a short while. Fails if the node has.
    pub(crate) async fn next_status(&mut self, store: &Store) -> Result<Status> {
        let Some(task) = &mut self.task else { bail!("the node has stopped") };
        tokio::select! {
            ended = task => {
                self.task = None;
                ended??;
                bail!("the node has stopped");
            }
            Ok(()) = self.status.changed() => {}
            () = tokio::time::sleep(LONGEST_SILENCE) => {}
        }
        let status = self.status.borrow_and_update().clone();
        if let Some(trial) = self.trial.take_if(|trial| trial.is_passed(&status)) {
            peers::note_working(store, &trial.peers)?;
        }
        Ok(status)
    }

    pub(crate) fn wake(&self) {
        self.handle.wake();
    }

    /// Waits until everything is stored and the lock is free.
    pub(crate) async fn shut_down(self) -> Result<()> {
        self.handle.shutdown();
        if let Some(task) = self.task {
            task.await??;
        }
        Ok(())
    }
}

/// Named peers, which are remembered as working only once they have served.
struct Trial {
    peers: Vec<PeerAddress>,
    start_height: u32,
}

impl Trial {
    fn is_passed(&self, status: &Status) -> bool {
        (status.synced || status.scanned_height > self.start_height)
            && status.peer_details.iter().any(|peer| peer.named && !peer.user_agent.is_empty())
    }
}
