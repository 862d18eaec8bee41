//! A JSON-RPC client, just large enough for bitcoind.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use bitcoin::base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Reply {
    result: Value,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

/// Makes one call. The outer error is a failure to reach the node, and the inner its refusal.
pub(super) fn call(
    server: SocketAddr,
    cookie: &Path,
    method: &str,
    params: &Value,
) -> io::Result<Result<Value, String>> {
    let credentials = BASE64_STANDARD.encode(fs::read(cookie)?);
    let body = json!({ "id": 0, "method": method, "params": params }).to_string();
    let request = format!(
        "POST / HTTP/1.1\r\nHost: {server}\r\nAuthorization: Basic {credentials}\r\n\
         Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = TcpStream::connect(server)?;
    stream.write_all(request.as_bytes())?;

    // Core is slow to close the connection, so stop at the end of the JSON instead.
    let mut response = BufReader::new(stream);
    for line in response.by_ref().lines() {
        if line?.is_empty() {
            break;
        }
    }
    let reply = Reply::deserialize(&mut serde_json::Deserializer::from_reader(response))?;
    Ok(reply.error.map_or(Ok(reply.result), |refusal| Err(refusal.message)))
}
