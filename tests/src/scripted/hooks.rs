//! The two ways to steer a scripted peer: rewriting its answers, and holding them back.

use std::sync::{Arc, Mutex, OnceLock};

use bitcoin::BlockHash;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::Inventory;

use super::honest::filtered_block;
use crate::wait_until;

pub(super) type Hooks = Mutex<Vec<Box<dyn FnMut(&mut Exchange) + Send>>>;

/// One request and the answer about to be sent. A `getdata` makes one exchange for each item.
#[derive(Debug)]
pub struct Exchange {
    /// What the client sent.
    pub request: NetworkMessage,
    /// The honest answer, for a hook to change.
    pub replies: Vec<NetworkMessage>,
    /// Set this to close the connection once the replies are sent.
    pub hang_up: bool,
}

impl Exchange {
    /// The block asked for, if it is asked for filtered.
    pub fn filtered_block(&self) -> Option<BlockHash> {
        filtered_block(item(&self.request)?)
    }
}

/// Holds every connection that makes one request, and all that it asks later, until dropped.
#[derive(Debug)]
#[must_use]
pub struct Gate(pub(super) Arc<GateState>);

#[derive(Debug, Default)]
pub(super) struct GateState {
    reached: OnceLock<()>,
    open: OnceLock<()>,
}

impl Gate {
    /// Waits until a client is held here, having had the answers to all its earlier requests.
    #[track_caller]
    pub fn wait_until_reached(&self) {
        wait_until("a client to reach the gate", || self.0.reached.get().is_some());
    }

    /// Lets the answers go on.
    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.open.get_or_init(|| ());
    }
}

impl GateState {
    pub(super) fn pass(&self) {
        self.reached.get_or_init(|| ());
        self.open.wait();
    }
}

/// What a gate can hold.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Held {
    Handshake,
    Headers,
    FilteredBlock(BlockHash),
    WholeBlock(BlockHash),
}

impl Held {
    pub(super) fn of(request: &NetworkMessage) -> Option<Self> {
        match request {
            NetworkMessage::Version(_) => Some(Self::Handshake),
            NetworkMessage::GetHeaders(_) => Some(Self::Headers),
            _ => match item(request)? {
                Inventory::Block(hash) | Inventory::WitnessBlock(hash) => {
                    Some(Self::WholeBlock(*hash))
                }
                other => filtered_block(other).map(Self::FilteredBlock),
            },
        }
    }
}

fn item(request: &NetworkMessage) -> Option<&Inventory> {
    match request {
        NetworkMessage::GetData(items) => items.first(),
        _ => None,
    }
}
