//! Connects to a node, then fetches its first 2,000 headers and the last of those blocks, filtered.
//!
//! `cargo run -p bloomlight-p2p --example headers -- NETWORK HOST:PORT [PROXY:PORT]`

use std::error::Error;
use std::process::ExitCode;

use bloomlight_p2p::bitcoin::constants::genesis_block;
use bloomlight_p2p::bitcoin::p2p::ServiceFlags;
use bloomlight_p2p::bitcoin::p2p::message_bloom::{BloomFlags, FilterLoad};
use bloomlight_p2p::bitcoin::{BlockHash, Network};
use bloomlight_p2p::{Config, Dialer, Incoming, Outgoing};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let (Some(network), Some(peer)) = (arguments.next(), arguments.next()) else {
        return Err("usage: headers NETWORK HOST:PORT [PROXY:PORT]".into());
    };
    let network: Network = network.parse()?;
    let mut dialer = Dialer::new(Config::new(network.magic()));
    dialer.proxy = arguments.next().map(|proxy| proxy.parse()).transpose()?;

    let connection = dialer.dial(&peer.parse()?).await?;
    println!("{:?}", connection.version());
    let filters = connection.version().services.has(ServiceFlags::BLOOM);

    let (mut reader, mut writer) = connection.into_split();
    let locator = vec![genesis_block(network).block_hash()];
    writer.send(&Outgoing::GetHeaders { locator, stop: None }).await?;
    loop {
        match reader.recv().await? {
            Incoming::Ping(nonce) => writer.send(&Outgoing::Pong(nonce)).await?,
            Incoming::Headers(headers) => {
                println!("{} headers", headers.len());
                let Some(last) = headers.last().filter(|_| filters) else { return Ok(()) };
                writer.send_all(&all_transactions_of(last.block_hash())).await?;
            }
            Incoming::FilteredBlock(block) => {
                let hash = block.proof.header.block_hash();
                println!("block {hash} has {} transactions", block.transactions.len());
                return Ok(());
            }
            _ => {}
        }
    }
}

/// A filter with every bit set matches everything; `bloomlight-filter` builds useful ones.
fn all_transactions_of(block: BlockHash) -> [Outgoing; 2] {
    let filter =
        FilterLoad { filter: vec![0xff], hash_funcs: 1, tweak: 0, flags: BloomFlags::None };
    [Outgoing::FilterLoad(filter), Outgoing::GetFilteredBlocks(vec![block])]
}
