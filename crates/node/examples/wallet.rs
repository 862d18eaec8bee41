//! Creates a regtest wallet, syncs, waits for a payment, and pays it on.
//!
//! `cargo run -p bloomlight-node --example wallet -- DIRECTORY 127.0.0.1:18444 ADDRESS`

use std::path::Path;
use std::time::Duration;

use bloomlight_node::bitcoin::{Address, Amount, FeeRate, Network, ScriptBuf, Txid};
use bloomlight_node::p2p::PeerAddress;
use bloomlight_node::wallet::input::{Birthday, PaymentUri};
use bloomlight_node::wallet::keys::{AccountKind, SeedWords};
use bloomlight_node::wallet::spend::{Payment, Recipient, SendAmount};
use bloomlight_node::{AddressRequest, Builder, Config, Order};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, directory, peer, payee] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: wallet DIRECTORY HOST:PORT ADDRESS".into());
    };
    let payee = PaymentUri::parse(payee, Network::Regtest)?.address.script_pubkey();
    let show = |address: &Address| println!("pay to {address}, and mine a block");
    println!("sent {}", forward(directory.as_ref(), peer.parse()?, payee, show).await?);
    Ok(())
}

pub(crate) async fn forward(
    directory: &Path,
    peer: PeerAddress,
    payee: ScriptBuf,
    show: impl FnOnce(&Address),
) -> Result<Txid> {
    let config = Config { peers: vec![peer], ..Config::default() };
    let (node, client) = Builder::new(directory, Network::Regtest).config(config).build()?;
    // A real wallet would have its owner write the words down, and choose the passphrase.
    let seed = SeedWords::generate()?.to_seed("");
    client.create_wallet(&seed, "passphrase", AccountKind::Bip84)?;
    let running = tokio::spawn(node.run());
    let since = Some(Birthday::Height(client.sync(Duration::from_secs(60)).await?.height));

    let address = client.receive(AddressRequest::default()).await?.address;
    show(&address);
    client.wait_for(Order { address, amount: Amount::ZERO, confirmations: 1, since }).await?;

    let all = vec![Recipient { script: payee, amount: SendAmount::All }];
    let prepared = client.prepare(Payment::new(all, FeeRate::from_sat_per_vb_u32(2))).await?;
    let submitted = client.submit(&prepared, seed.into()).await?;
    println!("{:?}", submitted.verdict);

    client.shutdown();
    running.await??;
    Ok(submitted.txid)
}
