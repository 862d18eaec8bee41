//! Follows an address until a payment to it confirms.
//!
//! `cargo run -p bloomlight-node --example payment -- DIRECTORY regtest 127.0.0.1:18444 ADDRESS`

use bloomlight_node::wallet::input::Target;
use bloomlight_node::wallet::{AddOptions, EventKind};
use bloomlight_node::{Builder, Config};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [directory, network, peer, address] = &arguments[..] else {
        return Err("usage: payment DIRECTORY NETWORK HOST:PORT ADDRESS".into());
    };
    let network = network.parse()?;
    let target = Target::parse(address, network)?;

    let config = Config { peers: vec![peer.parse()?], ..Config::default() };
    let (node, handle) = Builder::new(directory, network).config(config).build()?;
    handle.add_watches(vec![target.into()], AddOptions::default()).await?;
    let running = tokio::spawn(node.run());

    // An application would keep the last id that it dealt with, and resume from there.
    let mut events = handle.events(0);
    while let Some(event) = events.next().await? {
        println!("{} {:?} {} {:+} sat", event.id, event.kind, event.txid, event.net_sat);
        if event.kind == EventKind::Confirmed && event.net_sat > 0 {
            break;
        }
    }
    handle.shutdown();
    Ok(running.await??)
}
