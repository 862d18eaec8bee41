//! One client's socket: lines in, lines out, and when a round is due.

use std::collections::VecDeque;
use std::io::{self, Write as _};
use std::sync::Arc;
use std::time::Duration;

use bloomlight_node::Client;
use bloomlight_node::wallet::StoreError;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ElectrumLimits;
use super::session::{Next, Session};
use super::view::{Caches, View};

/// BDK writes all its requests before it reads an answer, so we must take many while we cannot write.
const MAX_UNREAD: usize = 16 << 20;
/// No round begins while a client has this much left to read.
const MAX_UNSENT: usize = 256 << 10;
const READ_BYTES: usize = 64 << 10;
/// A few changes, such as a payment of ours being accepted, do not show in the node's status.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// Bytes that come within this time count as having come together, which keeps the record small.
const ARRIVAL_GRAIN: Duration = Duration::from_millis(100);
/// How long a client that we hang up on has to read its last answer.
const LINGER: Duration = Duration::from_secs(2);

/// Bytes that are added at the end and used up from the front.
#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    used: usize,
}

impl Queue {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.used..]
    }

    fn consume(&mut self, count: usize) {
        self.used += count;
        if self.used * 2 >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.used));
            self.bytes.shrink_to(self.bytes.len().max(2 * READ_BYTES));
        }
    }

    /// The next whole line with its line break, or as much of one as shows that it passes `limit`.
    fn line(&self, limit: usize) -> Option<&[u8]> {
        let rest = self.rest();
        let head = &rest[..rest.len().min(limit.saturating_add(1))];
        let line = head.split_inclusive(|&byte| byte == b'\n').next()?;
        (line.ends_with(b"\n") || line.len() > limit).then_some(line)
    }
}

/// When the unread bytes came, oldest first, with how many came then.
#[derive(Default)]
struct Arrivals(VecDeque<(Instant, usize)>);

impl Arrivals {
    fn add(&mut self, count: usize) {
        match self.0.back_mut() {
            Some((time, earlier)) if time.elapsed() < ARRIVAL_GRAIN => *earlier += count,
            _ => self.0.push_back((Instant::now(), count)),
        }
    }

    /// Forgets the first `count` bytes, and returns when the last of them came.
    fn take(&mut self, mut count: usize) -> Instant {
        while let Some((time, left)) = self.0.front_mut() {
            if count <= *left {
                *left -= count;
                return *time;
            }
            count -= *left;
            self.0.pop_front();
        }
        Instant::now()
    }
}

/// Tells a client why it is not served, if that can be done at once.
pub(super) fn refuse(stream: TcpStream, line: &str) {
    stream.into_std().and_then(|mut stream| stream.write_all(format!("{line}\n").as_bytes())).ok();
}

pub(super) async fn serve(
    mut stream: TcpStream,
    mut session: Session,
    client: &Client,
    caches: &Arc<Mutex<Caches>>,
    limits: ElectrumLimits,
) -> io::Result<()> {
    let (mut reader, mut writer) = stream.split();
    let (mut unread, mut unsent) = (Queue::default(), Queue::default());
    let mut arrivals = Arrivals::default();
    let (mut statuses, mut active_at) = (client.statuses(), Instant::now());
    let (mut next, mut has_input_ended) = (Next::Idle, false);
    loop {
        while session.has_room()
            && next != Next::HangUp
            && let Some(line) = unread.line(limits.line_bytes)
        {
            session.receive(line, arrivals.take(line.len()).into_std());
            unread.consume(line.len());
            next = Next::Continue;
        }
        let is_over = next == Next::HangUp || has_input_ended && !session.has_open_calls();
        if is_over && unsent.rest().is_empty() {
            break;
        }
        let can_read = !has_input_ended && unread.rest().len() <= MAX_UNREAD.max(limits.line_bytes);
        let is_due = next == Next::Continue && unsent.rest().len() < MAX_UNSENT;
        unread.bytes.reserve(READ_BYTES);
        tokio::select! {
            biased;
            count = writer.write(unsent.rest()), if !unsent.rest().is_empty() => {
                unsent.consume(count?);
                active_at = Instant::now();
            }
            count = reader.read_buf(&mut unread.bytes), if can_read => {
                let count = count?;
                arrivals.add(count);
                (has_input_ended, active_at) = (count == 0, Instant::now());
            }
            () = async {}, if is_due => {
                // Clients take turns, so that together they use one connection to the store.
                let mut caches = Arc::clone(caches).lock_owned().await;
                let status = statuses.borrow_and_update().clone();
                let round = client.with_store(move |store| {
                    store.snapshot(|| {
                        let view = &mut View::new(store, &status, &mut caches)?;
                        let next = session.round(view, &mut unsent.bytes)?;
                        Ok::<_, StoreError>((session, unsent, next))
                    })
                });
                (session, unsent, next) = round.await.map_err(io::Error::other)?;
            }
            Ok(()) = statuses.changed(), if next == Next::Wait => next = Next::Continue,
            () = session.errand_ended(), if next == Next::Wait => next = Next::Continue,
            () = sleep(LOOK_INTERVAL), if next == Next::Wait => next = Next::Continue,
            () = sleep_until(active_at + limits.silence) => return Err(io::ErrorKind::TimedOut.into()),
        }
    }
    // Closing with input unread would reset the connection, and could lose the last answer.
    writer.shutdown().await?;
    timeout(LINGER, tokio::io::copy(&mut reader, &mut tokio::io::sink())).await?.map(drop)
}
