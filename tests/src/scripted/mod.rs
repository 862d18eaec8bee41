//! A peer that serves a [`Chain`] over BIP37 and BIP157, honestly until a test says otherwise.
//!
//! It speaks only the unencrypted transport, and announces blocks by `inv` alone.

mod compact;
mod honest;
mod hooks;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use bitcoin::p2p::ServiceFlags;
use bitcoin::p2p::message::NetworkMessage;
use bitcoin::p2p::message_blockdata::Inventory;
use bitcoin::p2p::message_bloom::FilterLoad;
use bitcoin::{BlockHash, ScriptBuf, Transaction, Txid};

use self::compact::FilterIndex;
use self::honest::Session;
pub use self::honest::merkle_block;
use self::hooks::{BlockRequest, GateState, Hooks};
pub use self::hooks::{Exchange, Gate};
use crate::{Chain, Ledger, Oracle, Peer};

/// How often each round of a flood is written, so that making messages is not what limits it.
const FLOOD_REPEATS: usize = 4;

/// A listening peer, which stops on drop.
pub struct ScriptedPeer {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    world: Mutex<World>,
    hooks: Hooks,
    stopped: OnceLock<()>,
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
    gates: HashMap<BlockRequest, Arc<GateState>>,
    received: Vec<NetworkMessage>,
    handshakes: usize,
    clients: Vec<(TcpStream, Sender<Input>)>,
}

/// Makes the messages of each round.
type Flood = Arc<dyn Fn(u32) -> Vec<NetworkMessage> + Send + Sync>;

/// Work for the thread that answers one client.
enum Input {
    Request(NetworkMessage),
    Relay(Vec<Transaction>),
    Send(NetworkMessage),
    Flood(u32),
    Close,
}

impl ScriptedPeer {
    /// Starts serving a copy of `chain`.
    pub fn serve(chain: &Chain) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free loopback port");
        let address = listener.local_addr().expect("a bound socket has an address");
        let shared = Arc::new(Shared::default());
        shared.world().chain = chain.clone();
        let server = Arc::clone(&shared);
        thread::spawn(move || accept(&listener, &server));
        Self { address, shared }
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
        self.gate(BlockRequest::Filtered(block))
    }

    /// Holds back the whole of `block` while the gate lives.
    pub fn hold_whole(&self, block: BlockHash) -> Gate {
        self.gate(BlockRequest::Whole(block))
    }

    /// Holds back all headers while the gate lives.
    pub fn hold_headers(&self) -> Gate {
        self.gate(BlockRequest::Headers)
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

    /// How many connections have completed the handshake so far.
    pub fn handshakes(&self) -> usize {
        self.shared.world().handshakes
    }

    fn gate(&self, request: BlockRequest) -> Gate {
        let gate = Arc::<GateState>::default();
        self.shared.world().gates.insert(request, Arc::clone(&gate));
        Gate(gate)
    }

    fn tell_all(&self, input: impl Fn() -> Input) {
        self.shared.world().clients.retain(|(_, client)| client.send(input()).is_ok());
    }
}

impl Peer for ScriptedPeer {
    fn address(&self) -> SocketAddr {
        self.address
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
        self.shared.stopped.get_or_init(|| ());
        self.hang_up();
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    /// Stays usable after a panic elsewhere, so that a failing test can still clean up.
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for stream in listener.incoming().flatten().take_while(|_| shared.stopped.get().is_none()) {
        let shared = Arc::clone(shared);
        thread::spawn(move || converse(&stream, &shared));
    }
}

/// Reads on one thread and answers on another, so that requests are recorded even behind a gate.
fn converse(stream: &TcpStream, shared: &Shared) {
    let (inputs, queue) = mpsc::channel();
    let requeue = inputs.clone();
    thread::scope(|scope| {
        scope.spawn(move || {
            // An error is the client going away, which is its right.
            let _ = answer(stream, queue, &requeue, shared);
            close(stream);
        });
        let _ = listen(stream, &inputs, shared);
        let _ = inputs.send(Input::Close);
    });
}

fn listen(stream: &TcpStream, inputs: &Sender<Input>, shared: &Shared) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let message = wire::read(&mut reader)?;
        let mut world = shared.world();
        world.received.push(message.clone());
        let requests = match message {
            NetworkMessage::Verack => {
                world.handshakes += 1;
                world.clients.push((stream.try_clone()?, inputs.clone()));
                vec![message]
            }
            NetworkMessage::GetData(items) => {
                items.into_iter().map(|item| NetworkMessage::GetData(vec![item])).collect()
            }
            _ => vec![message],
        };
        for request in requests {
            inputs.send(Input::Request(request)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
    }
}

fn answer(
    stream: &TcpStream,
    queue: Receiver<Input>,
    requeue: &Sender<Input>,
    shared: &Shared,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut session = Session::default();
    for input in queue {
        let (messages, hang_up) = match input {
            Input::Request(request) => {
                if request == NetworkMessage::Verack {
                    flood(0, stream, requeue, shared)?;
                }
                let exchange = exchange(request, &mut session, shared);
                (exchange.replies, exchange.hang_up)
            }
            Input::Relay(txs) => (session.relay(&txs), false),
            Input::Send(message) => (vec![message], false),
            Input::Flood(round) => {
                flood(round, stream, requeue, shared)?;
                continue;
            }
            Input::Close => break,
        };
        messages.into_iter().try_for_each(|message| wire::write(stream, message))?;
        if hang_up {
            break;
        }
    }
    Ok(())
}

/// Writes one round of the flood, if there is one, and queues the next behind the requests so far.
fn flood(
    round: u32,
    mut stream: &TcpStream,
    requeue: &Sender<Input>,
    shared: &Shared,
) -> io::Result<()> {
    let Some(make) = shared.world().flood.clone() else { return Ok(()) };
    let mut frames = Vec::new();
    make(round).into_iter().try_for_each(|message| wire::write(&mut frames, message))?;
    for _ in 0..FLOOD_REPEATS {
        shared.world().flooded_bytes += frames.len();
        stream.write_all(&frames)?;
    }
    requeue.send(Input::Flood(round + 1)).map_err(|_| io::ErrorKind::BrokenPipe.into())
}

fn exchange(request: NetworkMessage, session: &mut Session, shared: &Shared) -> Exchange {
    let block = BlockRequest::of(&request);
    if let Some(gate) = block.and_then(|block| shared.world().gates.get(&block).cloned()) {
        gate.pass();
    }
    let replies = session.answer(&request, &shared.world());
    let mut exchange = Exchange { request, replies, hang_up: false };
    shared.hooks.lock().unwrap().iter_mut().for_each(|hook| hook(&mut exchange));
    exchange
}

fn close(stream: &TcpStream) {
    // Fails only if it is closed already.
    let _ = stream.shutdown(Shutdown::Both);
}
