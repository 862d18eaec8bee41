//! Runs the real [`Machine`] against simulated nodes, on a clock that jumps from event to event.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bloomlight_node::Config;
use bloomlight_node::bitcoin::consensus::serialize;
use bloomlight_node::bitcoin::hashes::Hash as _;
use bloomlight_node::bitcoin::p2p::ServiceFlags;
use bloomlight_node::bitcoin::{Transaction, Txid};
use bloomlight_node::chain::Chain;
use bloomlight_node::machine::{Action, AddressBook, Machine, Now, PeerId};
use bloomlight_node::p2p::{self, Host, Incoming, Outgoing, PeerAddress, PeerVersion};
use bloomlight_node::wallet::Store;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::line::Line;
use crate::server::{Conduct, Server};
use crate::world::{EPOCH, World};

/// What a commit with news holds the machine up for, where a [`Line`] makes times count.
const COMMIT_TIME: Duration = Duration::from_millis(10);

/// A node that can be dialled.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    pub(crate) ip: Ipv4Addr,
    pub(crate) conduct: Conduct,
    pub(crate) services: ServiceFlags,
    pub(crate) latency: Duration,
}

impl Remote {
    pub(crate) fn address(&self) -> PeerAddress {
        PeerAddress { host: Host::Ip(self.ip.into()), port: 18444 }
    }
}

struct Link {
    remote: Remote,
    server: Server,
    /// When the node is done with what it has been asked so far, or with its handshake.
    busy_until: Duration,
    is_frozen: bool,
}

pub(crate) enum Happening {
    Handshake,
    Request(Outgoing),
    /// So many bytes of the next reply have arrived.
    Part(usize),
    Reply(Incoming),
    /// The connection may send on the shared line.
    Turn,
    HangUp,
}

pub(crate) struct Network {
    pub(crate) machine: Machine,
    pub(crate) world: World,
    pub(crate) remotes: Vec<Remote>,
    /// Whether connections have stopped failing, so that the machine can finish.
    pub(crate) is_calm: bool,
    /// A change takes effect at the next crash.
    pub(crate) config: Config,
    /// How many blocks the machine has asked for, whole and filtered.
    pub(crate) blocks_asked: [usize; 2],
    /// The nodes on which the machine has hung up.
    pub(crate) dismissed: Vec<Remote>,
    /// Every request that has reached a node, with its time.
    pub(crate) requests: Vec<(Duration, Outgoing)>,
    /// The bytes of the blocks that nodes have sent, and how many of them a link carries in a second.
    pub(crate) block_bytes: usize,
    pub(crate) speed: Option<usize>,
    /// If there is one, it decides what answers cost instead.
    pub(crate) line: Option<Line>,
    /// The first node to get such a request answers with a message that never ends, just fast enough to stay.
    pub(crate) trickles_at: Option<fn(&Outgoing) -> bool>,
    /// What nodes call themselves in later handshakes.
    pub(crate) user_agent: &'static str,
    filter_capacity: Option<usize>,
    links: BTreeMap<PeerId, Link>,
    agenda: BTreeMap<(Duration, u64), (PeerId, Happening)>,
    scheduled: u64,
    uptime: Duration,
    rng: StdRng,
}

fn at(uptime: Duration) -> Now {
    Now { uptime, unix: EPOCH + uptime.as_secs() }
}

fn block_bytes(message: &Incoming) -> usize {
    match message {
        Incoming::Block(block) => block.transactions.len(),
        Incoming::FilteredBlock(block) => {
            serialize(&block.proof).len() + serialize(&block.transactions).len()
        }
        _ => 0,
    }
}

fn start(
    config: &Config,
    capacity: Option<usize>,
    (store, chain): (Store, Chain),
    seed: u64,
    now: Now,
) -> Machine {
    let mut machine = Machine::new(config.clone(), store, chain, seed, now).unwrap();
    capacity.into_iter().for_each(|elements| machine.set_filter_capacity(elements));
    machine
}

impl Network {
    pub(crate) fn new(
        config: Config,
        filter_capacity: Option<usize>,
        storage: (Store, Chain),
        world: World,
        remotes: Vec<Remote>,
        mut rng: StdRng,
    ) -> Self {
        let machine = start(&config, filter_capacity, storage, rng.random(), at(Duration::ZERO));
        let (links, agenda) = Default::default();
        Self {
            machine,
            world,
            remotes,
            is_calm: false,
            blocks_asked: [0; 2],
            requests: Vec::new(),
            dismissed: Vec::new(),
            block_bytes: 0,
            speed: None,
            line: None,
            trickles_at: None,
            user_agent: "",
            config,
            filter_capacity,
            links,
            agenda,
            scheduled: 0,
            uptime: Duration::ZERO,
            rng,
        }
    }

    pub(crate) fn now(&self) -> Now {
        at(self.uptime)
    }

    /// Whether the machine is synced with the honest chain.
    pub(crate) fn is_at_tip(&self) -> bool {
        self.machine.is_synced()
            && self.world.best.last() == Some(&self.machine.status(self.now()).best_block)
    }

    /// Kills the machine and starts another on what it had stored, perhaps without its headers.
    pub(crate) fn crash(self, loses_headers: bool) -> Self {
        let Self { machine, mut rng, config, filter_capacity, uptime, .. } = self;
        let book: AddressBook =
            serde_json::from_value(serde_json::to_value(machine.address_book()).unwrap()).unwrap();
        let (store, mut chain) = machine.into_parts();
        if loses_headers {
            chain.clear().unwrap();
        }
        let mut machine = start(&config, filter_capacity, (store, chain), rng.random(), at(uptime));
        machine.restore_address_book(book);
        let (links, agenda) = Default::default();
        Self { machine, rng, config, links, agenda, ..self }
    }

    /// Lets time pass in which the machine does not run, as when its computer sleeps.
    pub(crate) fn suspend(&mut self, duration: Duration) {
        self.uptime += duration;
    }

    /// Has every open connection fall silent.
    pub(crate) fn cut_links(&mut self) {
        self.links.values_mut().for_each(|link| link.is_frozen = true);
    }

    /// Has every node announce its tip, by header or by `inv`.
    pub(crate) fn announce_tip(&mut self) {
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            let tip = *self.links[&id].server.chain(&self.world).last().unwrap();
            let by_header = Incoming::Headers(vec![self.world.blocks[&tip].header]);
            let by_inventory = Incoming::Inventory { blocks: vec![tip], transactions: Vec::new() };
            let announcement = if self.rng.random() { by_header } else { by_inventory };
            self.reply(id, announcement);
        }
    }

    pub(crate) fn announce_transaction(&mut self, transaction: &Transaction) {
        let announce = |(id, link): (&PeerId, &mut Link)| {
            Some((*id, link.server.relay(std::slice::from_ref(transaction))?))
        };
        for (id, announcement) in self.links.iter_mut().filter_map(announce).collect::<Vec<_>>() {
            self.reply(id, announcement);
        }
    }

    /// Hands the machine `transactions` from its first peer, in one batch.
    pub(crate) fn deliver(&mut self, transactions: Vec<Transaction>) {
        let id = *self.links.keys().next().unwrap();
        for transaction in transactions {
            self.happen(id, Happening::Reply(Incoming::Transaction(transaction)));
        }
    }

    /// Has the first peer announce so many transactions, which it will not send.
    pub(crate) fn announce_unknown(&mut self, count: u32) {
        let id = *self.links.keys().next().unwrap();
        let transactions = (0..count).map(|number| Txid::hash(&number.to_le_bytes())).collect();
        self.happen(id, Happening::Reply(Incoming::Inventory { blocks: Vec::new(), transactions }));
    }

    /// Has the nodes name these floors, in the order in which they were dialled.
    pub(crate) fn announce_floors(&mut self, sat_per_kvb: &[u64]) {
        for (id, &floor) in Vec::from_iter(self.links.keys().copied()).into_iter().zip(sat_per_kvb)
        {
            self.reply(id, Incoming::FeeFilter(floor));
        }
    }

    /// Runs for at most `duration`, and returns whether `is_done` came true.
    pub(crate) fn run(&mut self, duration: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = self.uptime + duration;
        for _ in 0..200_000 {
            let last_event = self.machine.last_event_id();
            let deadline = self.machine.advance(self.now()).unwrap();
            if self.line.is_some() && self.machine.last_event_id() != last_event {
                self.uptime += COMMIT_TIME;
            }
            while let Some(action) = self.machine.poll_action() {
                self.act(action);
            }
            if is_done(self) || self.uptime >= end {
                return is_done(self);
            }
            let next = self
                .agenda
                .first_key_value()
                .map_or(deadline, |((time, _), _)| deadline.min(*time));
            // Input piles up while a real machine is busy.
            self.uptime = next.min(end).max(self.uptime)
                + Duration::from_micros(self.rng.random_range(0..600));
            while let Some(due) =
                self.agenda.first_entry().filter(|entry| entry.key().0 <= self.uptime)
            {
                let (id, happening) = due.remove();
                self.happen(id, happening);
            }
        }
        panic!(
            "the machine does not come to rest: {:?} {:?}\n{:#?}",
            self.config,
            self.remotes,
            self.machine.status(self.now())
        );
    }

    fn schedule(&mut self, time: Duration, id: PeerId, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), (id, happening));
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Dial { peer, address } => {
                let remote =
                    self.remotes.iter().find(|remote| remote.address() == address).unwrap().clone();
                let handshake = self.uptime + 4 * remote.latency;
                self.schedule(handshake, peer, Happening::Handshake);
                let server = Server::new(remote.conduct);
                self.links
                    .insert(peer, Link { remote, server, busy_until: handshake, is_frozen: false });
            }
            Action::Send { peer, messages } => {
                let Some(arrival) =
                    self.links.get(&peer).map(|link| self.uptime + link.remote.latency)
                else {
                    return;
                };
                messages
                    .into_iter()
                    .for_each(|message| self.schedule(arrival, peer, Happening::Request(message)));
            }
            Action::Disconnect(peer) => {
                self.dismissed.extend(self.links.remove(&peer).map(|it| it.remote));
            }
            Action::Resolve { name, port } => {
                let addresses: Vec<_> =
                    self.remotes.iter().map(|remote| SocketAddr::from((remote.ip, port))).collect();
                self.machine.handle_resolved(&name, &addresses);
            }
        }
    }

    fn reply(&mut self, id: PeerId, message: Incoming) {
        let Some(link) = self.links.get_mut(&id).filter(|link| !link.is_frozen) else { return };
        let is_slow = link.remote.conduct == Conduct::Slow;
        let work = match &self.line {
            Some(line) => line.cost(&message).0 * if is_slow { 60 } else { 1 },
            None if is_slow => Duration::from_millis(150),
            None => Duration::from_micros(300),
        };
        link.busy_until = link.busy_until.max(self.uptime) + work;
        if let Some(line) = &mut self.line {
            let ready = link.busy_until;
            if line.push(id, ready, message) {
                self.schedule(ready, id, Happening::Turn);
            }
            return;
        }
        let (start, bytes) = (link.busy_until + link.remote.latency, block_bytes(&message));
        let speed = self.speed.unwrap_or(usize::MAX);
        let after = |seconds: usize| start + Duration::from_secs(seconds as u64);
        link.busy_until += Duration::from_secs((bytes / speed) as u64);
        self.block_bytes += bytes;
        for second in 1..bytes / speed {
            self.schedule(after(second), id, Happening::Part(second * speed));
        }
        self.schedule(after(bytes / speed), id, Happening::Reply(message));
    }

    fn happen(&mut self, id: PeerId, happening: Happening) {
        let now = self.now();
        let Some(link) = self.links.get_mut(&id) else { return };
        match happening {
            Happening::Handshake => {
                let height = link.server.chain(&self.world).len() as u32 - 1;
                let version = PeerVersion {
                    services: link.remote.services,
                    height,
                    time: Some(now.unix),
                    user_agent: self.user_agent.into(),
                    relays: true,
                    encrypted: true,
                };
                self.machine.handle_connected(id, version, now);
            }
            Happening::Request(_) if link.is_frozen => {}
            Happening::Request(request) => {
                self.requests.push((self.uptime, request.clone()));
                match &request {
                    Outgoing::GetBlocks { hashes, .. } => self.blocks_asked[0] += hashes.len(),
                    Outgoing::GetFilteredBlocks(hashes) => self.blocks_asked[1] += hashes.len(),
                    _ => {}
                }
                if self.trickles_at.take_if(|is_due| is_due(&request)).is_some() {
                    link.is_frozen = true;
                    for step in 1..125 {
                        let time = self.uptime + Duration::from_secs(19 * step - 18);
                        self.schedule(time, id, Happening::Part(32_000 * step as usize));
                    }
                    return;
                }
                let fails = !self.is_calm && self.rng.random_bool(0.05);
                link.is_frozen |= fails && link.remote.conduct == Conduct::Freezing;
                if fails && link.remote.conduct == Conduct::Vanishing {
                    link.is_frozen = true;
                    let time = self.uptime + link.remote.latency;
                    self.schedule(time, id, Happening::HangUp);
                    return;
                }
                for message in link.server.answer(request, &self.world, &mut self.rng) {
                    self.reply(id, message);
                }
            }
            Happening::Part(bytes) => self.machine.handle_unfinished(id, bytes, now),
            Happening::Reply(message) => self.machine.handle_message(id, message, now).unwrap(),
            Happening::Turn => {
                let line = self.line.as_mut().unwrap();
                for (time, happening) in line.take_turn(id, link.remote.latency, self.uptime) {
                    self.schedule(time, id, happening);
                }
            }
            Happening::HangUp => {
                self.links.remove(&id);
                self.machine.handle_closed(id, p2p::Error::Closed, now);
            }
        }
    }
}
