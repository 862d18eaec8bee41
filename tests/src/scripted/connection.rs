//! The threads that serve one client of a scripted peer.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use bitcoin::Transaction;
use bitcoin::p2p::message::NetworkMessage;

use super::honest::Session;
use super::hooks::{Exchange, Held};
use super::{Shared, wire};

/// How often each round of a flood is written, so that making messages is not what limits it.
const FLOOD_REPEATS: usize = 4;

/// Work for the thread that answers one client.
pub(super) enum Input {
    Request(NetworkMessage),
    Relay(Vec<Transaction>),
    Send(NetworkMessage),
    Flood(u32),
    Close,
}

/// Reads on one thread and answers on another, so that requests are recorded even behind a gate.
pub(super) fn converse(stream: &TcpStream, shared: &Shared) {
    shared.world().connections += 1;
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
    let (mut reader, magic) = (BufReader::new(stream), shared.world().chain.magic());
    loop {
        let message = wire::read(&mut reader, magic)?;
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
    let (mut session, magic) = (Session::default(), shared.world().chain.magic());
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
        messages.into_iter().try_for_each(|message| wire::write(stream, magic, message))?;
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
    let (mut frames, magic) = (Vec::new(), shared.world().chain.magic());
    make(round).into_iter().try_for_each(|message| wire::write(&mut frames, magic, message))?;
    for _ in 0..FLOOD_REPEATS {
        shared.world().flooded_bytes += frames.len();
        stream.write_all(&frames)?;
    }
    requeue.send(Input::Flood(round + 1)).map_err(|_| io::ErrorKind::BrokenPipe.into())
}

fn exchange(request: NetworkMessage, session: &mut Session, shared: &Shared) -> Exchange {
    let held = Held::of(&request);
    if let Some(gate) = held.and_then(|held| shared.world().gates.get(&held).cloned()) {
        gate.pass();
    }
    let replies = session.answer(&request, &shared.world());
    let mut exchange = Exchange { request, replies, hang_up: false };
    shared.hooks.lock().unwrap().iter_mut().for_each(|hook| hook(&mut exchange));
    exchange
}

pub(super) fn close(stream: &TcpStream) {
    // Fails only if it is closed already.
    let _ = stream.shutdown(Shutdown::Both);
}
