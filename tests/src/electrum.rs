//! A bare client of the Electrum protocol.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use bitcoin::hashes::{Hash, sha256};
use bitcoin::hex::DisplayHex;
use serde_json::{Value, json};

use crate::{Payee, Peer};

const TIMEOUT: Duration = Duration::from_secs(90);

/// The protocol's name for the script of `payee`.
pub fn script_hash(payee: &impl Payee) -> String {
    let mut bytes = sha256::Hash::hash(payee.script().as_bytes()).to_byte_array();
    bytes.reverse();
    bytes.to_lower_hex_string()
}

/// One connection to an Electrum server.
#[derive(Debug)]
pub struct ElectrumClient {
    stream: BufReader<TcpStream>,
    /// Those that came while an answer was awaited.
    notifications: VecDeque<Value>,
}

impl ElectrumClient {
    /// Connects, and says nothing yet.
    pub fn connect(server: &impl Peer) -> Self {
        let stream = TcpStream::connect(server.address()).expect("a server");
        stream.set_read_timeout(Some(TIMEOUT)).expect("a timeout");
        stream.set_write_timeout(Some(TIMEOUT)).expect("a timeout");
        stream.set_nodelay(true).expect("a socket option");
        Self { stream: BufReader::new(stream), notifications: VecDeque::new() }
    }

    /// A request, for [`Self::send`] or for a batch.
    pub fn request(id: usize, method: &str, params: Value) -> Value {
        let mut request = json!({"jsonrpc": "2.0", "id": id, "method": method});
        request["params"] = params;
        request
    }

    /// Sends `text` and a line break.
    #[track_caller]
    pub fn send(&mut self, text: &impl std::fmt::Display) {
        self.stream.get_mut().write_all(format!("{text}\n").as_bytes()).expect("a reading server");
    }

    fn read(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.stream.read_line(&mut line).expect("a line in time");
        (!line.is_empty()).then(|| serde_json::from_str(&line).expect("a line of JSON"))
    }

    /// The next line that is no notification, unless the server hangs up.
    pub fn receive(&mut self) -> Option<Value> {
        loop {
            match self.read()? {
                line if line.get("method").is_some() => self.notifications.push_back(line),
                line => return Some(line),
            }
        }
    }

    /// A call's result, or its error's message.
    #[track_caller]
    pub fn try_call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.send(&Self::request(0, method, params));
        let mut answer = self.receive().expect("an answer");
        match answer["error"]["message"].as_str() {
            Some(message) => Err(message.to_owned()),
            None => Ok(answer.get_mut("result").expect("a result").take()),
        }
    }

    /// A call that must succeed.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    /// A call that must fail, with `words` in its message.
    #[track_caller]
    pub fn assert_fails(&mut self, method: &str, params: Value, words: &str) {
        let outcome = self.try_call(method, params);
        assert!(
            outcome.as_ref().is_err_and(|error| error.contains(words)),
            "{method}: {outcome:?}"
        );
    }

    /// Whether a notification came while an answer was awaited, and has not been taken.
    pub fn was_notified(&self) -> bool {
        !self.notifications.is_empty()
    }

    /// The parameters of the next notification of `method`. Others are passed over.
    #[track_caller]
    pub fn notification(&mut self, method: &str) -> Value {
        loop {
            let next = self.notifications.pop_front().or_else(|| self.read());
            let mut next = next.expect("a notification");
            if next["method"] == method {
                return next["params"].take();
            }
        }
    }
}
