//! A peer that serves a [`Chain`] over BIP37 and BIP157, honestly until a test says otherwise.
//!
//! It speaks only the unencrypted transport, and announces blocks by `inv` alone.

mod compact;
mod connection;
mod honest;
mod hooks;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::Inventory;
use bitcoin::p2p::message_bloom::FilterLoad;
use bitcoin::{BlockHash, ScriptBuf, Transaction, Txid};

use self::compact::FilterIndex;
use self::connection::{Input, close, converse};
pub use self::honest::{full_node, merkle_block};
pub use self::hooks::{Exchange, Gate};
use self::hooks::{GateState, Held, Hooks};
use crate::{Chain, Ledger, Listener, Oracle, Peer};

/// A listening peer, which stops on drop.
pub struct ScriptedPeer {
    listener: Listener,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    world: Mutex<World>,
    hooks: Hooks,
}

#[derive(Default)]
struct World {
    chain: Chain,
    mempool: BTreeMap<Txid, Transaction>,
    /// In place of those of a full node with Bloom filters.
    services: Option<ServiceFlags>,
    index: FilterIndex,
    flood: Option<Flood>,
    flooded_bytes: usize,
    gates: HashMap<Held, Arc<GateState>>,
    received: Vec<NetworkMessage>,
    connections: usize,
    handshakes: usize,
    clients: Vec<(TcpStream, Sender<Input>)>,
}

/// Makes the messages of each round.
type Flood = Arc<dyn Fn(u32) -> Vec<NetworkMessage> + Send + Sync>;

impl ScriptedPeer {
    /// Starts serving a copy of `chain`.
    pub fn serve(chain: &Chain) -> Self {
        let shared = Arc::new(Shared::default());
        shared.world().chain = chain.clone();
        let server = Arc::clone(&shared);
        Self { listener: Listener::concurrent(move |client| converse(&client, &server)), shared }
    }

    /// Advertises whole blocks and these kinds of filter to later connections.
    #[must_use]
    pub fn offering(self, filters: ServiceFlags) -> Self {
        let services = ServiceFlags::NETWORK | ServiceFlags::WITNESS | filters;
        self.shared.world().services = Some(services);
        self
    }

    /// Ignores requests for compact filters above `height`, as a node does whose index lags.
    pub fn index_up_to(&self, height: u32) {
        self.shared.world().index.end = Some(height);
    }

    /// Serves an empty compact filter for `block`, and filter headers that agree with it.
    pub fn forge_filter(&self, block: BlockHash) {
        self.shared.world().index.forged = Some(block);
    }

    /// Sends every client round after round of messages, as fast as it reads, between answers.
    pub fn flood(&self, round: impl Fn(u32) -> Vec<NetworkMessage> + Send + Sync + 'static) {
        self.shared.world().flood = Some(Arc::new(round));
        self.tell_all(|| Input::Flood(0));
    }

    /// The bytes of flood that it has tried to send.
    pub fn flooded_bytes(&self) -> usize {
        self.shared.world().flooded_bytes
    }

    /// Serves `chain` from now on, and announces its tip.
    pub fn follow(&self, chain: &Chain) {
        self.shared.world().chain = chain.clone();
        self.send(&NetworkMessage::Inv(vec![Inventory::Block(chain.tip())]));
    }

    /// Takes `txs` into the mempool unchecked, and announces them in order where a filter matches.
    pub fn relay(&self, txs: &[Transaction]) {
        self.shared.world().mempool.extend(txs.iter().map(|tx| (tx.compute_txid(), tx.clone())));
        self.tell_all(|| Input::Relay(txs.to_vec()));
    }

    /// Forgets every transaction in the mempool.
    pub fn clear_mempool(&self) {
        self.shared.world().mempool.clear();
    }

    /// Sends `message` to every client, unasked.
    pub fn send(&self, message: &NetworkMessage) {
        self.tell_all(|| Input::Send(message.clone()));
    }

    /// Runs `hook` on every later exchange, after the hooks added before it.
    pub fn on(&self, hook: impl FnMut(&mut Exchange) + Send + 'static) {
        self.shared.hooks.lock().unwrap().push(Box::new(hook));
    }

    /// Removes all hooks.
    pub fn behave(&self) {
        self.shared.hooks.lock().unwrap().clear();
    }

    /// Holds back the filtered form of `block` while the gate lives.
    pub fn hold(&self, block: BlockHash) -> Gate {
        self.gate(Held::FilteredBlock(block))
    }

    /// Holds back the whole of `block` while the gate lives.
    pub fn hold_whole(&self, block: BlockHash) -> Gate {
        self.gate(Held::WholeBlock(block))
    }

    /// Holds back all headers while the gate lives.
    pub fn hold_headers(&self) -> Gate {
        self.gate(Held::Headers)
    }

    /// Holds back the answer to `version` while the gate lives, so that no handshake ends.
    pub fn hold_handshake(&self) -> Gate {
        self.gate(Held::Handshake)
    }

    /// Closes every connection, and keeps listening.
    pub fn hang_up(&self) {
        for (stream, _) in self.shared.world().clients.drain(..) {
            close(&stream);
        }
    }

    /// Every message that has arrived on any connection, answered or not.
    pub fn received(&self) -> Vec<NetworkMessage> {
        self.shared.world().received.clone()
    }

    /// Every filter that clients have loaded.
    pub fn filters(&self) -> Vec<FilterLoad> {
        let loads = self.received().into_iter().filter_map(|message| match message {
            NetworkMessage::FilterLoad(load) => Some(load),
            _ => None,
        });
        loads.collect()
    }

    /// How many connections have been opened so far, whatever came of them.
    pub fn connections(&self) -> usize {
        self.shared.world().connections
    }

    /// How many connections have completed the handshake so far.
    pub fn handshakes(&self) -> usize {
        self.shared.world().handshakes
    }

    fn gate(&self, held: Held) -> Gate {
        let gate = Arc::<GateState>::default();
        self.shared.world().gates.insert(held, Arc::clone(&gate));
        Gate(gate)
    }

    fn tell_all(&self, input: impl Fn() -> Input) {
        self.shared.world().clients.retain(|(_, client)| client.send(input()).is_ok());
    }
}

impl Peer for ScriptedPeer {
    fn address(&self) -> SocketAddr {
        self.listener.address()
    }
}

impl Oracle for ScriptedPeer {
    fn ledger(&self, scripts: &BTreeSet<ScriptBuf>) -> Ledger {
        let world = self.shared.world();
        Ledger::replay(&world.chain, &Vec::from_iter(world.mempool.values().cloned()), scripts)
    }
}

impl Drop for ScriptedPeer {
    fn drop(&mut self) {
        // First, or a client that is hung up on could call straight back.
        self.listener.stop();
        self.hang_up();
    }
}

impl Shared {
    /// Stays usable after a panic elsewhere, so that a failing test can still clean up.
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
