//! A web server that keeps what is posted to it, as a shop's webhook would.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use crate::{Listener, Peer, Port};

/// One request.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// Its headers, under lower-case names.
    pub headers: HashMap<String, String>,
    /// Its body.
    pub body: String,
}

/// A listening receiver, which stops on drop.
#[derive(Debug)]
pub struct Receiver {
    _listener: Listener,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
}

impl Receiver {
    /// Listens on `port`. Answers the first requests with `statuses`, and the rest with 200.
    pub fn start(port: &Port, statuses: impl Into<VecDeque<u16>>) -> Self {
        Self::with_headers(port, statuses, "")
    }

    /// The same, with these lines in the head of each answer.
    pub fn with_headers(
        port: &Port,
        statuses: impl Into<VecDeque<u16>>,
        headers: &'static str,
    ) -> Self {
        let deliveries = Arc::<Mutex<Vec<Delivery>>>::default();
        let (log, mut statuses) = (Arc::clone(&deliveries), statuses.into());
        let listener = Listener::sequential(port.address(), move |mut stream| {
            let Ok(delivery) = read(&stream) else { return };
            log.lock().unwrap().push(delivery);
            let status = statuses.pop_front().unwrap_or(200);
            let answer = format!(
                "HTTP/1.1 {status} \r\n{headers}Content-Length: 0\r\nConnection: close\r\n\r\n"
            );
            // The sender may have been killed meanwhile.
            let _ = stream.write_all(answer.as_bytes());
        });
        Self { _listener: listener, deliveries }
    }

    /// Every request so far, refused ones included.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> io::Result<Delivery> {
    let mut reader = BufReader::new(stream);
    let mut headers = HashMap::new();
    for line in reader.by_ref().lines().skip(1) {
        let line = line?;
        let Some((name, value)) = line.split_once(':') else { break };
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let length = headers.get("content-length").and_then(|length| length.parse().ok());
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    reader.read_exact(&mut body)?;
    Ok(Delivery { headers, body: String::from_utf8(body).map_err(io::Error::other)? })
}
