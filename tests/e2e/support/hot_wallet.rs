//! A Bloomlight that holds keys, and the checks that tests of spending share.

use std::ops::{Deref, DerefMut, Range};

use bitcoin::{Address, Amount, OutPoint, ScriptBuf, Transaction, Txid};
use bloomlight_tests::{Bitcoind, Bloomlight, Key, Output, Payee, Process};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) const PASSPHRASE: &str = "correct horse, battery staple";

pub(crate) struct HotWallet {
    light: Bloomlight,
    passphrase_file: String,
    pub(crate) words: String,
}

impl HotWallet {
    /// Runs `wallet create` with `options`. The node only derives the scripts to expect.
    pub(crate) fn create(node: &Bitcoind, light: Bloomlight, options: &[&str]) -> Self {
        let mut wallet = Self::around(light, "");
        let created: Value = wallet.unlocked(&[&["wallet", "create"], options].concat()).json();
        wallet.expect(&node.derive(created["descriptor"].as_str().unwrap(), 10));
        wallet.words = created["mnemonic"].as_str().unwrap().to_owned();
        wallet
    }

    /// Runs `wallet restore` with `options`, and returns what that printed too.
    pub(crate) fn restore(light: Bloomlight, words: &str, options: &[&str]) -> (Self, Output) {
        let wallet = Self::around(light, words);
        let file = wallet.file("words", format!("{words}\n"));
        let args = [&["wallet", "restore", "--mnemonic-file", &file], options].concat();
        let output = wallet.unlocked(&args).ok();
        (wallet, output)
    }

    /// A new, synced wallet with a confirmed coin of each of these values.
    pub(crate) fn holding<const N: usize>(
        node: &Bitcoind,
        sats: [u64; N],
    ) -> (Self, [OutPoint; N]) {
        let wallet = Self::create(node, Bloomlight::new(node), &[]);
        let coins = sats.map(|sat| node.mine_payment(&receive(&wallet), sat));
        wallet.sync();
        (wallet, coins)
    }

    fn around(light: Bloomlight, words: &str) -> Self {
        let passphrase_file = light.file("passphrase", format!("{PASSPHRASE}\n"));
        Self { light, passphrase_file, words: words.to_owned() }
    }

    /// Starts a command with `--json` and the passphrase.
    pub(crate) fn spawn_unlocked(&self, args: &[&str]) -> Process {
        self.spawn(&[args, &["--json", "--passphrase-file", &self.passphrase_file]].concat())
    }

    fn unlocked(&self, args: &[&str]) -> Output {
        self.spawn_unlocked(args).finish()
    }

    /// Starts `send --yes` to the stranger, followed by the words of `rest`.
    pub(crate) fn start_sending(&self, rest: &str) -> Process {
        let stranger = Key::stranger().address();
        let args = ["send", "--yes", &stranger].into_iter().chain(rest.split(' '));
        self.spawn_unlocked(&Vec::from_iter(args))
    }

    /// As [`HotWallet::start_sending`], to its end.
    pub(crate) fn send(&self, rest: &str) -> Output {
        self.start_sending(rest).finish()
    }

    pub(crate) fn cancel(&self, txid: Txid, options: &[&str]) -> Output {
        self.unlocked(&[&["cancel", "--yes", &txid.to_string()], options].concat())
    }

    pub(crate) fn bump(&self, txid: Txid, options: &[&str]) -> Output {
        self.unlocked(&[&["bump", "--yes", &txid.to_string()], options].concat())
    }
}

impl Deref for HotWallet {
    type Target = Bloomlight;

    fn deref(&self) -> &Bloomlight {
        &self.light
    }
}

impl DerefMut for HotWallet {
    fn deref_mut(&mut self) -> &mut Bloomlight {
        &mut self.light
    }
}

/// The output of `send`, `bump` and `broadcast`.
#[derive(Debug, Deserialize)]
pub(crate) struct Sent {
    pub(crate) txid: Txid,
    pub(crate) fee_sat: u64,
    pub(crate) broadcast: Option<String>,
    pub(crate) psbt: Option<String>,
}

/// Requires that the node holds what was sent, at `sat_per_vb` or at most 2% more, and returns it.
#[track_caller]
pub(crate) fn accepted(node: &Bitcoind, output: Output, sat_per_vb: f64) -> Transaction {
    let sent: Sent = output.json();
    assert_eq!(sent.broadcast.as_deref(), Some("accepted"));
    let entry = node.call("getmempoolentry", json!([sent.txid]));
    let fee = Amount::from_btc(entry["fees"]["base"].as_f64().unwrap()).unwrap().to_sat();
    assert_eq!(fee, sent.fee_sat);
    let paid = fee as f64 / entry["vsize"].as_f64().unwrap();
    assert!((sat_per_vb..=sat_per_vb * 1.02).contains(&paid), "{paid} sat/vB for {sat_per_vb}");
    node.mempool().into_iter().find(|tx| tx.compute_txid() == sent.txid).unwrap()
}

/// Checks what `txid` pays together with its unconfirmed ancestors, in sat/vB.
#[track_caller]
pub(crate) fn assert_package_rate(node: &Bitcoind, txid: Txid, expected: Range<f64>) {
    let entry = node.call("getmempoolentry", json!([txid]));
    let sat = entry["fees"]["ancestor"].as_f64().unwrap() * 1e8;
    let rate = sat / entry["ancestorsize"].as_f64().unwrap();
    assert!(expected.contains(&rate), "{rate}");
}

/// Requires the verdict `queued`, with its exit code and its warning.
#[track_caller]
pub(crate) fn queued(output: Output) -> Txid {
    let output = output.exits_with(3).says("do not send again");
    let sent: Sent = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(sent.broadcast.as_deref(), Some("queued"));
    sent.txid
}

/// Mines the mempool, and requires the ledger that the node then implies.
#[track_caller]
pub(crate) fn confirm(node: &Bitcoind, light: &Bloomlight) {
    node.mine(1);
    light.sync();
    light.assert_matches(node);
}

/// The script of the next address that `receive` hands out.
pub(crate) fn receive(light: &Bloomlight) -> ScriptBuf {
    script_of(light.json::<Value>(&["receive"])["address"].as_str().unwrap())
}

pub(crate) fn script_of(address: &str) -> ScriptBuf {
    address.parse::<Address<_>>().unwrap().assume_checked().script_pubkey()
}

pub(crate) fn inputs(tx: &Transaction) -> Vec<OutPoint> {
    tx.input.iter().map(|input| input.previous_output).collect()
}

/// What `tx` pays to `payee`.
pub(crate) fn paid(tx: &Transaction, payee: &impl Payee) -> u64 {
    let outputs = tx.output.iter().filter(|output| output.script_pubkey == payee.script());
    outputs.map(|output| output.value.to_sat()).sum()
}
