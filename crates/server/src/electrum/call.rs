//! The protocol's methods and their parameters.

use std::ops::Range;

use bloomlight_node::bitcoin::consensus::encode::deserialize_hex;
use bloomlight_node::bitcoin::{Transaction, Txid};
use serde_json::{Value, json};

use super::Failure;
use super::history::ScriptHash;
use super::rpc::Parameters;
use super::version::{Offer, Version};

pub(super) const TIP_METHOD: &str = "blockchain.headers.subscribe";
pub(super) const SCRIPT_METHOD: &str = "blockchain.scripthash.subscribe";
pub(super) const SERVER_NAME: &str = concat!("Bloomlight ", env!("CARGO_PKG_VERSION"));
/// One difficulty period, which Electrum insists on.
pub(super) const MAX_HEADERS: u32 = 2_016;

pub(super) enum Call {
    Agree(Version),
    SubscribeToTip,
    Subscribe(ScriptHash),
    Unsubscribe(ScriptHash),
    /// One that reads the ledger, the chain or the node's status.
    Query(Query),
}

pub(super) enum Query {
    Constant(Value),
    Features,
    RelayFee,
    MempoolInfo,
    Header(u32),
    Headers(Range<u32>),
    History(ScriptHash),
    Mempool(ScriptHash),
    Balance(ScriptHash),
    Unspent(ScriptHash),
    Transaction { txid: Txid, is_verbose: bool },
    Merkle { txid: Txid, height: u32 },
}

/// A call that waits for the peers, beside the rounds.
pub(super) enum Errand {
    EstimateFee,
    Broadcast(Transaction),
}

pub(super) enum Parsed {
    Call(Call),
    Errand(Errand),
}

pub(super) fn parse(method: &str, given: &Parameters) -> Result<Parsed, Failure> {
    let (call, errand) = (|call| Ok(Parsed::Call(call)), |errand| Ok(Parsed::Errand(errand)));
    let script = || given.get(0, "scripthash");
    let without_checkpoint = |index| match given.get(index, "cp_height")? {
        None | Some(0_u32) => Ok(()),
        Some(_) => Err(Failure::Unsupported("prove a header against a checkpoint")),
    };
    let query = match method {
        "server.version" => {
            let offer: Option<Offer> = given.get(1, "protocol_version")?;
            let agreed = offer.as_ref().map_or(Some(Version::LOWEST), Version::agree);
            return call(Call::Agree(agreed.ok_or(Failure::Version)?));
        }
        TIP_METHOD => return call(Call::SubscribeToTip),
        SCRIPT_METHOD => return call(Call::Subscribe(script()?)),
        "blockchain.scripthash.unsubscribe" => return call(Call::Unsubscribe(script()?)),
        "blockchain.estimatefee" => return errand(Errand::EstimateFee),
        "blockchain.transaction.broadcast" => {
            let signed = deserialize_hex(&given.get::<String>(0, "raw_tx")?);
            return errand(Errand::Broadcast(signed.map_err(|_| Failure::Parameter("raw_tx"))?));
        }

        "server.ping" => Query::Constant(Value::Null),
        "server.banner" => Query::Constant(json!(format!(
            "{SERVER_NAME}, a light client. It knows only the scripts that it watches."
        ))),
        "server.donation_address" => Query::Constant(json!("")),
        "server.add_peer" => Query::Constant(json!(false)),
        "server.peers.subscribe" | "mempool.get_fee_histogram" => Query::Constant(json!([])),
        "server.features" => Query::Features,
        "blockchain.relayfee" => Query::RelayFee,
        "mempool.get_info" => Query::MempoolInfo,
        "blockchain.block.header" => {
            without_checkpoint(1)?;
            Query::Header(given.get(0, "height")?)
        }
        "blockchain.block.headers" => {
            without_checkpoint(2)?;
            let (start, count): (u32, u32) =
                (given.get(0, "start_height")?, given.get(1, "count")?);
            Query::Headers(start..start.saturating_add(count.min(MAX_HEADERS)))
        }
        "blockchain.scripthash.get_history" => Query::History(script()?),
        "blockchain.scripthash.get_mempool" => Query::Mempool(script()?),
        "blockchain.scripthash.get_balance" => Query::Balance(script()?),
        "blockchain.scripthash.listunspent" => Query::Unspent(script()?),
        "blockchain.transaction.get" => Query::Transaction {
            txid: given.get(0, "tx_hash")?,
            is_verbose: given.get::<Option<_>>(1, "verbose")?.unwrap_or(false),
        },
        "blockchain.transaction.get_merkle" => {
            Query::Merkle { txid: given.get(0, "tx_hash")?, height: given.get(1, "height")? }
        }
        "blockchain.transaction.id_from_pos" => {
            return Err(Failure::Unsupported("list a block's transactions"));
        }
        "blockchain.transaction.broadcast_package" => {
            return Err(Failure::Unsupported("submit a package; broadcast one at a time"));
        }
        _ => return Err(Failure::UnknownMethod),
    };
    call(Call::Query(query))
}
