//! Scans a regtest chain with Kyoto and prints the wallet's transaction ids, one a line.
//!
//! Usage: `kyoto-scan ADDRESS_FILE PEER...`

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bip157::{Builder, Client, Event, Network, ScriptBuf, TrustedPeer};
use bitcoin::{Address, OutPoint};

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = env::args().skip(1);
    let list = fs::read_to_string(args.next().context("name a file of addresses")?)?;
    let scripts = list.lines().map(script).collect::<Result<HashSet<_>>>()?;
    let peers = args.map(|peer| peer.parse()).collect::<Result<Vec<SocketAddr>, _>>()?;
    ensure!(peers.iter().all(|peer| peer.ip().is_loopback()), "peers must be on loopback");

    let (node, client) = Builder::new(Network::Regtest)
        .whitelist_only()
        .required_peers(peers.len().try_into()?)
        .add_peers(peers.into_iter().map(TrustedPeer::from_socket_addr))
        .build();
    tokio::spawn(node.run());
    let Client { requester, mut info_rx, mut warn_rx, mut event_rx } = client;
    tokio::spawn(async move { while info_rx.recv().await.is_some() {} });
    tokio::spawn(async move {
        while let Some(warning) = warn_rx.recv().await {
            eprintln!("{warning}");
        }
    });

    // Each hit is requested at once, so that the client never waits on this program.
    let mut hits = BTreeMap::new();
    loop {
        match event_rx.recv().await.context("Kyoto stopped")? {
            Event::IndexedFilter(filter) if filter.contains_any(scripts.iter()) => {
                hits.insert(filter.height(), requester.request_block(filter.block_hash())?);
            }
            Event::FiltersSynced(_) => break,
            _ => {}
        }
    }

    let mut coins = HashSet::new();
    let mut found = String::new();
    for hit in hits.into_values() {
        for tx in hit.await??.block.txdata {
            let spent =
                tx.input.iter().filter(|input| coins.remove(&input.previous_output)).count();
            let outputs = (0..).zip(&tx.output);
            let paid: Vec<_> =
                outputs.filter(|(_, output)| scripts.contains(&output.script_pubkey)).collect();
            if spent + paid.len() > 0 {
                let txid = tx.compute_txid();
                coins.extend(paid.iter().map(|&(vout, _)| OutPoint { txid, vout }));
                found += &format!("{txid}\n");
            }
        }
    }
    print!("{found}");
    Ok(())
}

fn script(address: &str) -> Result<ScriptBuf> {
    Ok(address.parse::<Address<_>>()?.require_network(Network::Regtest)?.script_pubkey())
}
