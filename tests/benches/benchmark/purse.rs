//! Strangers' coins, and the payments that fill blocks and mempools.

use bitcoin::absolute::LockTime;
use bitcoin::constants::COINBASE_MATURITY;
use bitcoin::hashes::Hash;
use bitcoin::opcodes::all::{OP_EQUAL, OP_NOT};
use bitcoin::script::{Builder, PushBytes};
use bitcoin::transaction::Version;
use bitcoin::{
    Amount, OutPoint, PubkeyHash, ScriptBuf, ScriptHash, Transaction, TxIn, TxOut, WPubkeyHash,
    Witness, WitnessProgram, WitnessVersion,
};
use bloomlight_tests::Chain;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

pub(crate) type Random = Xoshiro256PlusPlus;

/// As many outputs as fit well in one block.
const PURSES_PER_BLOCK: u32 = 20_000;
const FEE: Amount = Amount::from_sat(300);
const SMALL_PAYMENT: Amount = Amount::from_sat(330);
/// Takes the place of a signature.
const FILLER: [u8; 72] = [1; 72];

/// Mines 102 blocks, which fill the purse that pays the wallet and `others` more. Over 20,000
/// purses take further blocks.
pub(crate) fn fund(chain: &mut Chain, others: u32, random: &mut Random) -> (Purse, Vec<Purse>) {
    let [payer, mut source] = [(); 2].map(|()| {
        let lock = Lock::new(Form::Native, random);
        Purse::last_output(&chain.mine_to(&lock.output_script(), []).txdata[0], lock)
    });
    chain.mine(COINBASE_MATURITY - 1);

    let value = source.value / u64::from(others + 1);
    let mut crowd = Vec::new();
    loop {
        let count = (others - crowd.len() as u32).min(PURSES_PER_BLOCK);
        let locks: Vec<_> = (0..count).map(|_| Lock::new(Form::Native, random)).collect();
        let outputs = locks.iter().map(|lock| TxOut { value, script_pubkey: lock.output_script() });
        chain.mine_only([source.spend(outputs.collect(), Lock::new(Form::Native, random))]);
        let coins = (0..).map(|vout| OutPoint { vout, ..source.coin });
        crowd.extend(coins.zip(locks).map(|(coin, lock)| Purse { coin, value, lock }));
        if crowd.len() as u32 == others {
            return (payer, crowd);
        }
    }
}

/// A stranger's coin. It needs no signature, so millions are quick to make and to validate, yet its
/// script is unique and spending it takes as many bytes as a key and a signature.
pub(crate) struct Purse {
    coin: OutPoint,
    value: Amount,
    lock: Lock,
}

impl Purse {
    fn last_output(tx: &Transaction, lock: Lock) -> Self {
        let vout = tx.output.len() - 1;
        let coin = OutPoint::new(tx.compute_txid(), vout as u32);
        Self { coin, value: tx.output[vout].value, lock }
    }

    /// Makes a payment of 235 bytes, and keeps the change.
    pub(crate) fn pay(&mut self, to: ScriptBuf, sat: u64, random: &mut Random) -> Transaction {
        let payment = TxOut { value: Amount::from_sat(sat), script_pubkey: to };
        self.spend(vec![payment], Lock::new(Form::Native, random))
    }

    /// Pays a new P2WPKH address.
    pub(crate) fn pay_stranger(&mut self, random: &mut Random) -> Transaction {
        self.pay(stranger(random), SMALL_PAYMENT.to_sat(), random)
    }

    /// Pays one new address of any type, or one time in four two, so 2.25 outputs with the change.
    pub(crate) fn pay_mixed(&mut self, random: &mut Random) -> Transaction {
        let count = if random.random_ratio(1, 4) { 2 } else { 1 };
        let payment = |_| TxOut { value: SMALL_PAYMENT, script_pubkey: any_stranger(random) };
        let payments = (0..count).map(payment).collect();
        let form = match random.random_range(0..100) {
            0..70 => Form::Native,
            70..85 => Form::Nested,
            _ => Form::Legacy,
        };
        self.spend(payments, Lock::new(form, random))
    }

    /// Adds the change, under `lock`, to `output`.
    fn spend(&mut self, mut output: Vec<TxOut>, lock: Lock) -> Transaction {
        let paid: Amount = output.iter().map(|payment| payment.value).sum();
        output.push(TxOut { value: self.value - paid - FEE, script_pubkey: lock.output_script() });
        let input = vec![self.lock.open(self.coin)];
        let tx = Transaction { version: Version::TWO, lock_time: LockTime::ZERO, input, output };
        *self = Self::last_output(&tx, lock);
        tx
    }
}

/// A script as long as a public key, which any item but its salt satisfies. Were the salt merely
/// dropped, Knots would take it for data and refuse to relay the spend.
struct Lock {
    script: ScriptBuf,
    form: Form,
}

/// A node matches a Bloom filter against input scripts but not witnesses, so each has its own cost.
#[derive(Clone, Copy)]
enum Form {
    /// P2WSH.
    Native,
    /// P2WSH in P2SH.
    Nested,
    /// P2SH.
    Legacy,
}

impl Lock {
    fn new(form: Form, random: &mut Random) -> Self {
        let salt: [u8; 30] = random.random();
        let script = Builder::new().push_slice(salt).push_opcode(OP_EQUAL).push_opcode(OP_NOT);
        Self { script: script.into_script(), form }
    }

    fn output_script(&self) -> ScriptBuf {
        match self.form {
            Form::Native => self.script.to_p2wsh(),
            Form::Nested => self.script.to_p2wsh().to_p2sh(),
            Form::Legacy => self.script.to_p2sh(),
        }
    }

    fn open(&self, previous_output: OutPoint) -> TxIn {
        let items = [&FILLER, self.script.as_bytes()];
        let (script_sig, witness) = match self.form {
            Form::Native => (ScriptBuf::new(), Witness::from_slice(&items)),
            Form::Nested => {
                (pushes(&[self.script.to_p2wsh().as_bytes()]), Witness::from_slice(&items))
            }
            Form::Legacy => (pushes(&items), Witness::new()),
        };
        TxIn { previous_output, script_sig, witness, ..TxIn::default() }
    }
}

fn pushes(items: &[&[u8]]) -> ScriptBuf {
    let push = |script: Builder, &item: &&[u8]| {
        script.push_slice(<&PushBytes>::try_from(item).expect("a short item"))
    };
    items.iter().fold(Builder::new(), push).into_script()
}

/// A new P2WPKH script.
pub(crate) fn stranger(random: &mut Random) -> ScriptBuf {
    ScriptBuf::new_p2wpkh(&WPubkeyHash::from_byte_array(random.random()))
}

fn any_stranger(random: &mut Random) -> ScriptBuf {
    match random.random_range(0..100) {
        0..55 => stranger(random),
        55..80 => {
            let program = WitnessProgram::new(WitnessVersion::V1, &random.random::<[u8; 32]>());
            ScriptBuf::new_witness_program(&program.expect("the length of a Taproot key"))
        }
        80..95 => ScriptBuf::new_p2pkh(&PubkeyHash::from_byte_array(random.random())),
        _ => ScriptBuf::new_p2sh(&ScriptHash::from_byte_array(random.random())),
    }
}
