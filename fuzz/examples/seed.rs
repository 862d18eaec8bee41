//! Writes a few valid inputs for each target into `corpus/`, for the fuzzer to start from.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use bitcoin::bip32::{Xpriv, Xpub};
use bitcoin::bip158::{BlockFilter, GcsFilterWriter};
use bitcoin::consensus::encode::{serialize, serialize_hex};
use bitcoin::constants::genesis_block;
use bitcoin::hashes::Hash;
use bitcoin::p2p::address::{AddrV2, AddrV2Message};
use bitcoin::p2p::message::{NetworkMessage as Message, RawNetworkMessage};
use bitcoin::p2p::message_blockdata::Inventory;
use bitcoin::p2p::message_filter::{CFHeaders, CFilter};
use bitcoin::p2p::message_network::VersionMessage;
use bitcoin::p2p::{self, Magic, ServiceFlags};
use bitcoin::secp256k1::Secp256k1;
use bitcoin::{
    Address, Amount, Block, MerkleBlock, Network, OutPoint, Psbt, ScriptBuf, Transaction, TxIn,
    TxOut, Txid,
};
use bloomlight_wallet::keys::{AccountKind, SeedWords};

fn main() -> std::io::Result<()> {
    let corpora = [
        ("blocks", blocks()),
        ("headers", headers()),
        ("labels", labels()),
        ("messages", messages()),
        ("psbt", [signed(), unsigned()].concat()),
        ("signed", signed()),
        ("text", text()),
    ];
    for (target, seeds) in corpora {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
        fs::create_dir_all(&directory)?;
        for (index, seed) in seeds.iter().enumerate() {
            fs::write(directory.join(format!("seed-{index}")), seed)?;
        }
    }
    Ok(())
}

fn labels() -> Vec<Vec<u8>> {
    let (address, txid) = (address(), "ab".repeat(32));
    let file = format!(
        r#"{{"type":"addr","ref":"{address}","label":"a","heights":[1]}}
{{"type":"tx","ref":"{txid}","label":"b","origin":"tr([0badf00d])","rate":{{"USD":1.5}}}}
{{"type":"output","ref":"{txid}:1","spendable":false}}"#
    );
    vec![file.into_bytes()]
}

fn master() -> Xpriv {
    Xpriv::new_master(Network::Regtest, &[1; 32]).unwrap()
}

fn xpub() -> Xpub {
    Xpub::from_priv(&Secp256k1::new(), &master())
}

fn address() -> Address {
    Address::p2wpkh(&xpub().to_pub(), Network::Regtest)
}

fn output(sat: u64) -> TxOut {
    TxOut { value: Amount::from_sat(sat), script_pubkey: address().script_pubkey() }
}

fn payment(vout: u32) -> Transaction {
    let previous_output = OutPoint::new(Txid::from_byte_array([1; 32]), vout);
    Transaction {
        version: bitcoin::transaction::Version::TWO,
        lock_time: bitcoin::absolute::LockTime::ZERO,
        input: vec![TxIn { previous_output, ..TxIn::default() }],
        output: vec![output(9_000)],
    }
}

/// A block of six transactions, and the proof of two.
fn block() -> (Block, MerkleBlock, Vec<Transaction>) {
    let mut block = genesis_block(Network::Regtest);
    block.txdata.extend((0..5).map(payment));
    block.txdata[1].input[0].witness.push([1, 2, 3]);
    block.header.merkle_root = block.compute_merkle_root().unwrap();
    let matched = vec![payment(1), payment(4)];
    let is_matched = |txid: &Txid| matched.iter().any(|tx| tx.compute_txid() == *txid);
    let proof = MerkleBlock::from_block_with_predicate(&block, is_matched);
    (block, proof, matched)
}

fn blocks() -> Vec<Vec<u8>> {
    let (block, proof, matched) = block();
    let own_filter = BlockFilter::new_script_filter(&block, |_| Ok(ScriptBuf::new())).unwrap();
    let mut filter = vec![2];
    let mut writer = GcsFilterWriter::new(&mut filter, 0, 0, 784_931, 19);
    for element in [&[7][..], b"one", b"two", b"three", b"four"] {
        writer.add_element(element);
    }
    writer.finish().unwrap();
    vec![
        [vec![0], serialize(&proof), serialize(&matched)].concat(),
        [vec![1], serialize(&block), own_filter.content].concat(),
        filter,
    ]
}

/// On each network, a chain of two periods, and a longer rival from the second peer.
fn headers() -> Vec<Vec<u8>> {
    let step = |flags, back| [flags, back, 0xe8, 0x03, 0xff, 0xff, 0x7f, 0x20];
    let script = [&[step(0, 0); 16][..], &[step(0x18, 4)], &[step(0x18, 0); 4], &[step(0x10, 0)]];
    (0..5).map(|network| [&[network], script.concat().as_flattened()].concat()).collect()
}

fn messages() -> Vec<Vec<u8>> {
    let (block, proof, matched) = block();
    let (hash, services) = (block.block_hash(), ServiceFlags::NETWORK);
    let place = p2p::Address::new(&(Ipv4Addr::LOCALHOST, 1).into(), services);
    let items = vec![Inventory::Block(hash), Inventory::Transaction(matched[0].compute_txid())];
    let hosts = [
        AddrV2::Ipv4(Ipv4Addr::LOCALHOST),
        AddrV2::Ipv6(Ipv6Addr::LOCALHOST),
        AddrV2::TorV3([1; 32]),
    ];
    let filter_headers = CFHeaders {
        filter_type: 0,
        stop_hash: hash,
        previous_filter_header: Hash::all_zeros(),
        filter_hashes: vec![Hash::all_zeros(); 2],
    };
    let streams = [
        vec![Message::Ping(1), Message::Pong(1), Message::FeeFilter(1_000)],
        vec![
            Message::Inv(items.clone()),
            Message::GetData(items.clone()),
            Message::NotFound(items),
        ],
        vec![Message::Headers(vec![block.header; 2])],
        vec![Message::Addr(vec![(1, place.clone())])],
        vec![Message::AddrV2(
            hosts.map(|addr| AddrV2Message { time: 1, services, addr, port: 1 }).into(),
        )],
        vec![Message::CFHeaders(filter_headers)],
        vec![Message::CFilter(CFilter { filter_type: 0, block_hash: hash, filter: vec![0] })],
        [Message::MerkleBlock(proof)]
            .into_iter()
            .chain(matched.into_iter().map(Message::Tx))
            .collect(),
        vec![Message::Tx(block.txdata[1].clone()), Message::Block(block)],
    ];
    let frame = |message| serialize(&RawNetworkMessage::new(Magic::REGTEST, message));
    let version = VersionMessage::new(services, 0, place.clone(), place, 1, "/seed/".into(), 1);
    let streams = streams.map(|stream| stream.into_iter().flat_map(frame).collect());
    streams.into_iter().chain([serialize(&version)]).collect()
}

fn signed() -> Vec<Vec<u8>> {
    let (secp, key) = (Secp256k1::new(), xpub().public_key);
    let mut psbt = Psbt::from_unsigned_tx(payment(0)).unwrap();
    psbt.inputs[0].witness_utxo = Some(output(10_000));
    psbt.inputs[0].bip32_derivation.insert(key, (xpub().fingerprint(), Vec::new().into()));
    psbt.sign(&master(), &secp).unwrap();
    let transaction = bloomlight_wallet::spend::decode_signed(&psbt.serialize()).unwrap();

    // A finished input of each kind, whose script goes to the interpreter.
    let script = ScriptBuf::builder()
        .push_key(&key.into())
        .push_opcode(bitcoin::opcodes::all::OP_CHECKSIG)
        .into_script();
    let signature = &transaction.input[0].witness[0];
    let finished = [
        (address().script_pubkey(), transaction.input[0].witness.to_vec()),
        (script.to_p2wsh(), vec![signature.to_vec(), script.to_bytes()]),
        (ScriptBuf::new_p2tr(&secp, key.into(), None), vec![vec![1; 64]]),
    ];
    let finished = finished.map(|(script_pubkey, witness)| {
        let mut psbt = Psbt::from_unsigned_tx(payment(0)).unwrap();
        psbt.inputs[0].witness_utxo = Some(TxOut { script_pubkey, ..output(10_000) });
        psbt.inputs[0].final_script_witness = Some(witness.into());
        psbt.serialize()
    });
    let mut with_parent = psbt.clone();
    with_parent.inputs[0].non_witness_utxo = Some(payment(1));
    with_parent.inputs[0].witness_utxo = None;

    let texts = [psbt.to_string(), psbt.serialize_hex(), serialize_hex(&transaction)];
    let binaries = [psbt.serialize(), with_parent.serialize(), serialize(&transaction)];
    texts.map(String::into_bytes).into_iter().chain(binaries).chain(finished).collect()
}

/// For each account of the wallet in the `psbt` target, a payment from its first address. Then one in version 2.
fn unsigned() -> Vec<Vec<u8>> {
    let seed = SeedWords::parse(&format!("{}about", "abandon ".repeat(11))).unwrap().to_seed("");
    let from = |kind| {
        let account = seed.account(kind, Network::Regtest).unwrap();
        let script_pubkey = account.branches()[0].scripts(0..1).unwrap().remove(0);
        let parent =
            Transaction { output: vec![TxOut { script_pubkey, ..output(10_000) }], ..payment(1) };
        let mut psbt = Psbt::from_unsigned_tx(payment(0)).unwrap();
        psbt.unsigned_tx.input[0].previous_output.txid = parent.compute_txid();
        psbt.inputs[0].non_witness_utxo = Some(parent);
        psbt.serialize()
    };
    let map = |fields: &[(u8, &[u8])]| {
        let fields =
            fields.iter().map(|(key, value)| [&[1, *key, value.len() as u8], *value].concat());
        fields.flatten().chain([0]).collect()
    };
    let (two, script) = (2_u32.to_le_bytes(), address().script_pubkey());
    let version_2: [Vec<u8>; 4] = [
        b"psbt\xff".into(),
        map(&[(0x02, &two), (0x04, &[1]), (0x05, &[1]), (0xfb, &two)]),
        map(&[(0x0e, &[1; 32]), (0x0f, &two), (0x10, &two), (0x12, &two)]),
        map(&[(0x03, &1_000_u64.to_le_bytes()), (0x04, script.as_bytes())]),
    ];
    AccountKind::ALL.map(from).into_iter().chain([version_2.concat()]).collect()
}

fn text() -> Vec<Vec<u8>> {
    let (address, xpub, key) = (address(), xpub(), xpub().public_key);
    let composed = [
        address.to_string(),
        xpub.to_string(),
        format!("bitcoin:{address}?amount=0.5&label=Caf%C3%A9&message=two%20cups"),
        format!("wpkh([01020304/84h/1'/0h]{xpub}/<0;1>/*)"),
        format!("sh(wsh(sortedmulti(1,{xpub}/0/*,{key})))"),
        format!("tr({key},{{pk({xpub}/1/*),and_v(v:pk({xpub}/2/*),older(10))}})"),
        format!("tr({key},{{sortedmulti_a(1,{xpub}/0/*,{key}),multi_a(1,{xpub}/1/*)}})"),
        format!("bitcoin:?bcrt={address}&req-amount=1"),
        format!("Tills;;\n\nIndex;Payment Address;Label\n0;{address};\"a\nb\"\nTotal;;"),
        format!("BSMS 1.0\nwsh(sortedmulti(1,{xpub}/**))\n/0/*,/1/*\n{address}"),
        format!("Name: a\nPolicy: 1 of 1\nFormat: P2WSH\nDerivation: m/48'\n01020304: {xpub}"),
        format!(r#"{{"label":"a","descriptor":"wpkh({xpub})"}}"#),
        format!(
            r#"{{"xfp":"01020304","bip84":{{"deriv":"m","xpub":"{xpub}","first":"{address}"}}}}"#
        ),
        format!("{}about", "aban ".repeat(11)),
        String::from_iter((1..12).map(|n| format!("{n}. ábaco\n"))) + "12. abierto",
        format!("addr({address})"),
        format!("raw({:x})", address.script_pubkey()),
        format!("\u{feff}# shop\r\n{address} till one\r\n\r\npkh({key})\n"),
        format!("address,label\n{address},\"a, b\"\n"),
        format!(r#"[{{"desc":"wpkh({xpub}/0/*)","timestamp":1700000000,"range":[0,9],"next":3}}]"#),
    ];
    let plain = [
        "0.01btc",
        "15000 sat",
        "1.5",
        "840000",
        "now",
        "2024-01-17",
        "2024-01-17T10:00:00+02:00",
        "node.test:8333",
        "127.0.0.1",
        "[::1]:18444",
        "aeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaeaqcaibaea37ead.onion",
    ];
    composed.into_iter().chain(plain.map(String::from)).map(String::into_bytes).collect()
}
