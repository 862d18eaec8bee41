//! Electrum itself, without a window, served from a real node.

use std::fs;
use std::process::Command;
use std::time::Duration;

use bitcoin::consensus::encode::deserialize_hex;
use bitcoin::{Amount, Transaction, Txid, base58};
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Key, Kind, Payee, Peer, Port, Process, Spend, wait_until,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::electrum::serve;

/// SLIP-132's version bytes of a `vprv`, which tell Electrum that the addresses are P2WPKH.
const VPRV: [u8; 4] = [0x04, 0x5f, 0x18, 0xbc];
/// `test:test` in base64.
const LOGIN: &str = "Basic dGVzdDp0ZXN0";

struct Electrum {
    daemon: Process,
    rpc: Port,
    _directory: TempDir,
}

impl Electrum {
    fn start(server: &impl Peer) -> Self {
        let (directory, rpc) = (TempDir::new().unwrap(), Port::reserve());
        let config = json!({
            "rpcport": rpc.address().port(),
            "rpcuser": "test",
            "rpcpassword": "test",
            "auto_connect": false,
        });
        fs::create_dir(directory.path().join("regtest")).unwrap();
        fs::write(directory.path().join("regtest/config"), config.to_string()).unwrap();
        let mut command = Command::new("electrum");
        command
            .args(["daemon", "-vwarning,interface=info", "--regtest", "-D"])
            .arg(directory.path());
        // Without `--oneserver` it would also dial the servers on its own list.
        command.args(["--oneserver", "--server", &format!("{}:t", server.address())]);
        let mut daemon = Process::spawn(command, b"");
        daemon.wait_until_it_says("connection established");
        let electrum = Self { daemon, rpc, _directory: directory };
        wait_until("Electrum's RPC", || electrum.try_call("version", &json!({})).is_ok());
        electrum
    }

    fn try_call(&self, method: &str, params: &Value) -> Result<Value, ureq::Error> {
        let config = ureq::Agent::config_builder().proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(90))).build().new_agent();
        let request =
            agent.post(format!("http://{}", self.rpc.address())).header("authorization", LOGIN);
        let body = json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params});
        let answer = request.send(body.to_string())?.body_mut().read_to_string()?;
        let answer: Value = serde_json::from_str(&answer).unwrap();
        Ok(answer.get("result").unwrap_or_else(|| panic!("{method}: {answer}")).clone())
    }

    fn call(&self, method: &str, params: &Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    /// Waits for exactly these transactions, oldest first, at these heights or at zero if pending.
    #[track_caller]
    fn wait_for(&self, what: &str, expected: &[(Txid, u32)]) {
        let read = |row: &Value| match row["height"].as_i64().unwrap() {
            // It keeps a transaction that the network has lost.
            -2 => None,
            ..=0 => Some(json!([row["txid"], 0])),
            // It counts confirmations only once it has verified the Merkle proof.
            _ if row["confirmations"] == 0 => Some(json!("unverified")),
            height => Some(json!([row["txid"], height])),
        };
        wait_until(what, || {
            let history = self.call("onchain_history", &json!({}));
            let rows = history["transactions"].as_array().unwrap().iter();
            Value::from_iter(rows.filter_map(read)) == json!(expected)
        });
    }

    fn broadcast(&self, signed: &Value) -> Transaction {
        let transaction: Transaction = deserialize_hex(signed.as_str().unwrap()).unwrap();
        assert_eq!(
            self.call("broadcast", &json!({"tx": signed})),
            json!(transaction.compute_txid())
        );
        transaction
    }
}

#[test]
#[ignore = "needs `electrum` on the PATH; .ci/run installs it"]
fn electrum_restores_follows_and_spends() {
    let (node, account) = (Bitcoind::start(), Account::new(6));
    let key = |child| account.key(Kind::P2wpkh, 0, child);
    let old = (node.mine_payment(&key(15), 900_000).txid, node.height());
    // Electrum looks this far only once that one has three confirmations.
    let far = (node.mine_payment(&key(30), 400_000).txid, node.height());
    node.mine(2);
    let light = Bloomlight::new(&node);
    light.run(&["add", &account.descriptor(Kind::P2wpkh)]).ok();
    let (_watch, port) = serve(&light);

    let electrum = Electrum::start(&port);
    let vprv = base58::encode_check(&[&VPRV[..], &account.tprv().encode()[4..]].concat());
    electrum.call("restore", &json!({"text": vprv}));
    electrum.call("load_wallet", &json!({}));
    electrum.wait_for("the restore", &[old, far]);

    let source = node.faucet();
    let first = node.send(&Spend::of(&source).pay(&key(1), 30_000).sign());
    electrum.wait_for("a pending payment", &[old, far, (first, 0)]);
    let replacement = Spend::of(&source).pay(&key(1), 25_000).fee(5_000).sign();
    let paid = node.send(&replacement);
    electrum.wait_for("its replacement", &[old, far, (paid, 0)]);
    node.mine(1);
    electrum.wait_for("its confirmation", &[old, far, (paid, node.height())]);
    node.reorg(1, []);
    electrum.wait_for("the reorg", &[old, far, (paid, 0)]);
    node.mine_only([replacement]);
    let paid = (paid, node.height());
    electrum.wait_for("its new block", &[old, far, paid]);

    let payment = json!({"destination": Key::stranger().address(), "amount": "0.01", "feerate": 2});
    let signed = electrum.call("payto", &payment);
    let spent = electrum.broadcast(&signed).compute_txid();
    assert_eq!(node.mempool_ids(), [spent]);
    electrum.wait_for("the spend", &[old, far, paid, (spent, 0)]);
    node.mine(1);
    electrum.wait_for("the spend's block", &[old, far, paid, (spent, node.height())]);

    let balance = electrum.call("getbalance", &json!({}));
    let balance =
        Amount::from_str_in(balance["confirmed"].as_str().unwrap(), bitcoin::Denomination::Bitcoin);
    assert_eq!(
        json!(balance.unwrap().to_sat()),
        light.json::<Value>(&["balance"])["confirmed_sat"]
    );
    // It hangs up on any answer that it finds wrong, and would then have caught up all the same.
    let log = electrum.daemon.kill().stderr;
    assert_eq!(log.matches("connection established").count(), 1, "{log}");
}
