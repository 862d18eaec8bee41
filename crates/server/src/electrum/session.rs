//! One client's open calls, and the rounds that answer them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bloomlight_node::wallet::StoreError;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};

use super::call::{self, Call, Errand, Parsed, SERVER_NAME};
use super::rpc::{self, Request};
use super::subscriptions::Subscriptions;
use super::version::Version;
use super::view::View;
use super::{ElectrumLimits, Failure, Network};

/// No further line is taken while so many calls are open.
const MAX_OPEN_CALLS: usize = 500;
/// Other clients wait for a round, so it spends only so long on answers, and again on notifications.
const ROUND_TIME: Duration = Duration::from_millis(20);
const ROUND_BYTES: usize = 1 << 20;

/// What a round's answers have taken. Calls that stay open do not count, or they would starve those behind them.
#[derive(Default)]
struct Effort {
    time: Duration,
    bytes: usize,
}

impl Effort {
    fn is_spent(&self) -> bool {
        self.time >= ROUND_TIME || self.bytes >= ROUND_BYTES
    }
}

/// One line: a call, or a batch that is answered as one.
struct Message {
    is_batch: bool,
    /// With their ids.
    calls: Vec<(Option<Value>, Progress)>,
    answers: Vec<String>,
    /// Whether one of them answers a subscription, and so must not arrive after a newer notification.
    holds_status: bool,
    deadline: Instant,
}

enum Progress {
    Open(Call),
    Running(oneshot::Receiver<Result<Value, Failure>>),
    Refused(Failure),
}

/// What a round leaves to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    /// Nothing, until the client sends more.
    Idle,
    /// Another round when something may have changed.
    Wait,
    Continue,
    HangUp,
}

pub(super) struct Session {
    network: Arc<Network>,
    limits: ElectrumLimits,
    version: Option<Version>,
    open: Vec<Message>,
    open_calls: usize,
    /// The answers that wait for the rest of their batch.
    held_bytes: usize,
    subscriptions: Subscriptions,
    /// Since when the subscriptions cannot be kept up to date.
    stale_since: Option<Instant>,
    errand_ended: Arc<Notify>,
    is_ending: bool,
    /// The last failure that the operator was told of.
    last_warning: String,
}

impl Session {
    pub(super) fn new(network: Arc<Network>, limits: ElectrumLimits) -> Self {
        Self {
            network,
            limits,
            version: None,
            open: Vec::new(),
            open_calls: 0,
            held_bytes: 0,
            subscriptions: Subscriptions::default(),
            stale_since: None,
            errand_ended: Arc::default(),
            is_ending: false,
            last_warning: String::new(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.open_calls < MAX_OPEN_CALLS && !self.is_ending
    }

    pub(super) fn has_open_calls(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) async fn errand_ended(&self) {
        self.errand_ended.notified().await;
    }

    /// Takes in a `line`, which may have awaited its turn since it `arrived`.
    pub(super) fn receive(&mut self, line: &[u8], arrived: Instant) {
        if line.len() > self.limits.line_bytes {
            return self.refuse(Failure::LongLine(self.limits.line_bytes));
        }
        let (is_batch, requests) = match serde_json::from_slice(line) {
            Err(_) if line.trim_ascii().is_empty() => return,
            // This also keeps out a web page, whose request to our port begins with HTTP's own line.
            Err(_) => return self.refuse(Failure::NotJson),
            Ok(Value::Array(batch)) if batch.len() > self.limits.batch_calls => {
                return self.refuse(Failure::LongBatch(self.limits.batch_calls));
            }
            Ok(Value::Array(batch)) if !batch.is_empty() => (true, batch),
            Ok(request) => (false, vec![request]),
        };
        let calls = requests.into_iter().map(|request| self.begin(request)).collect();
        self.push(is_batch, calls, arrived + self.limits.patience);
    }

    /// Hangs up after this answer, since a client cannot tell which of its calls it concerns.
    fn refuse(&mut self, failure: Failure) {
        self.is_ending = true;
        self.push(false, vec![(Some(Value::Null), Progress::Refused(failure))], Instant::now());
    }

    fn push(&mut self, is_batch: bool, calls: Vec<(Option<Value>, Progress)>, deadline: Instant) {
        self.open_calls += calls.len();
        self.open.push(Message {
            is_batch,
            calls,
            answers: Vec::new(),
            holds_status: false,
            deadline,
        });
    }

    fn begin(&mut self, request: Value) -> (Option<Value>, Progress) {
        let Some(Request { id, method, parameters }) = Request::new(request) else {
            return (Some(Value::Null), Progress::Refused(Failure::NotRequest));
        };
        let progress = match call::parse(&method, &parameters) {
            Ok(Parsed::Call(call)) => Progress::Open(call),
            Ok(Parsed::Errand(errand)) => self.start(errand),
            Err(failure) => {
                self.is_ending |= matches!(failure, Failure::Version);
                Progress::Refused(failure)
            }
        };
        (id, progress)
    }

    /// An errand outlives its client, so that one that connects again and repeats a broadcast joins it.
    fn start(&self, errand: Errand) -> Progress {
        let (sender, outcome) = oneshot::channel();
        let (network, ended) = (Arc::clone(&self.network), Arc::clone(&self.errand_ended));
        tokio::spawn(async move {
            sender.send(network.run(errand).await).ok();
            ended.notify_one();
        });
        Progress::Running(outcome)
    }

    /// Adds to `lines` the answers and notifications that `view` allows.
    pub(super) fn round(
        &mut self,
        view: &mut View<'_>,
        lines: &mut Vec<u8>,
    ) -> Result<Next, StoreError> {
        let mut send = |line: &str| lines.extend([line.as_bytes(), b"\n"].concat());
        self.subscriptions.follow(view)?;
        let (mut open, mut effort) = (std::mem::take(&mut self.open), Effort::default());
        open.retain_mut(|message| {
            self.advance(message, view, &mut effort);
            match &message.answers[..] {
                _ if !message.calls.is_empty() => return true,
                [] => {}
                [answer] if !message.is_batch => send(answer),
                answers => send(&format!("[{}]", answers.join(","))),
            }
            self.held_bytes -= message.answers.iter().map(String::len).sum::<usize>();
            false
        });
        self.open_calls = open.iter().map(|message| message.calls.len()).sum();
        self.open = open;

        let mut has_more = effort.is_spent();
        let told = match self.open.iter().any(|message| message.holds_status) {
            true if has_more => return Ok(Next::Continue),
            true => Err(Failure::NotYet("a batch of subscriptions is unfinished".into())),
            false => self.subscriptions.notify(view, ROUND_TIME, send),
        };
        match told {
            Ok(are_left) => (has_more, self.stale_since) = (has_more || are_left, None),
            Err(failure) => {
                let stale_for = self.stale_since.get_or_insert_with(Instant::now).elapsed();
                // The protocol has no other way to tell a client that it is no longer up to date.
                // Its open calls end first, or it would take a broadcast that goes on for failed.
                if stale_for >= self.limits.patience && !self.is_ending {
                    self.warn(&failure);
                    self.is_ending = true;
                }
            }
        }
        Ok(match (self.has_open_calls(), self.is_ending) {
            _ if has_more => Next::Continue,
            (false, true) => Next::HangUp,
            (false, false) if self.subscriptions.is_empty() => Next::Idle,
            _ => Next::Wait,
        })
    }

    /// Answers what it can of `message`, until the round's `effort` is spent.
    fn advance(&mut self, message: &mut Message, view: &mut View<'_>, effort: &mut Effort) {
        for (id, progress) in std::mem::take(&mut message.calls) {
            let start = Instant::now();
            let subscribes =
                matches!(progress, Progress::Open(Call::Subscribe(_) | Call::SubscribeToTip));
            let outcome = match progress {
                progress if effort.is_spent() => Err(progress),
                Progress::Refused(failure) => Ok(Err(failure)),
                Progress::Running(mut outcome) => {
                    outcome.try_recv().map_err(|_| Progress::Running(outcome))
                }
                Progress::Open(_)
                    if message.is_batch && self.held_bytes > self.limits.batch_bytes =>
                {
                    Ok(Err(Failure::LargeAnswers(self.limits.batch_bytes)))
                }
                Progress::Open(call) => match self.answer(&call, view) {
                    Err(Failure::NotYet(_)) if Instant::now() < message.deadline => {
                        Err(Progress::Open(call))
                    }
                    outcome => Ok(outcome),
                },
            };
            match outcome {
                Err(progress) => message.calls.push((id, progress)),
                Ok(outcome) => {
                    effort.time += start.elapsed();
                    message.holds_status |= subscribes && outcome.is_ok();
                    outcome.as_ref().err().into_iter().for_each(|failure| self.warn(failure));
                    let Some(answer) = id.map(|id| rpc::response(&id, outcome)) else { continue };
                    effort.bytes += answer.len();
                    self.held_bytes += answer.len();
                    message.answers.push(answer);
                }
            }
        }
    }

    fn answer(&mut self, call: &Call, view: &mut View<'_>) -> Result<Value, Failure> {
        match *call {
            Call::Agree(version) => Ok(json!([SERVER_NAME, self.version.get_or_insert(version).0])),
            Call::SubscribeToTip => self.subscriptions.add_tip(view),
            Call::Subscribe(script) => {
                self.subscriptions.add(script, view, self.limits.subscriptions)
            }
            Call::Unsubscribe(script) => Ok(self.subscriptions.remove(script).into()),
            Call::Query(ref query) => view.answer(query, self.version.unwrap_or(Version::LOWEST)),
        }
    }

    /// Logs a failure, but not the same one for each of a wallet's scripts.
    fn warn(&mut self, failure: &Failure) {
        let warning = failure.to_string();
        if failure.needs_operator() && self.last_warning != warning {
            tracing::warn!("an Electrum client was refused: {warning}");
            self.last_warning = warning;
        }
    }
}
