//! Making a chain of a given shape from its seed.

use std::collections::HashMap;

use bitcoin::absolute::LockTime;
use bitcoin::constants::COINBASE_MATURITY;
use bitcoin::hashes::Hash;
use bitcoin::opcodes::OP_TRUE;
use bitcoin::opcodes::all::OP_2DROP;
use bitcoin::script::Builder;
use bitcoin::transaction::Version;
use bitcoin::{Amount, OutPoint, ScriptBuf, Transaction, TxIn, TxOut, WPubkeyHash, Witness};
use bloomlight_tests::{Account, Chain, Key, Kind, Payee, Spend};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{SliceRandom, index};
use rand::{RngExt, SeedableRng};

use crate::shape::Shape;

pub(crate) const FIRST_BLOCK_TIME: u32 = 1_700_000_000;

type Random = Xoshiro256PlusPlus;

/// The chain, and the wallet's scripts in random order.
///
/// Payments take the addresses in turn, so the account's descriptor finds what the list does.
pub(crate) fn generate(shape: Shape) -> (Chain, Vec<ScriptBuf>) {
    let mut random = Random::seed_from_u64(shape.seed);
    let account = Account::new(shape.seed);
    let keys: Vec<_> = (0..shape.addresses).map(|i| account.key(Kind::P2wpkh, 0, i)).collect();
    let mut payments = schedule(shape, &mut random).into_iter().enumerate().peekable();

    let mut chain = Chain::starting_at(FIRST_BLOCK_TIME);
    let (mut payer, mut crowd) = fund(&mut chain, shape.others, &mut random);
    let mut spends = HashMap::<u32, Vec<Transaction>>::new();
    for block in 0..shape.blocks {
        let mut txs = Vec::new();
        for purse in &mut crowd {
            let stranger = ScriptBuf::new_p2wpkh(&WPubkeyHash::from_byte_array(random.random()));
            txs.push(purse.pay(stranger, 330, &mut random));
        }
        let mut ours = Vec::new();
        while let Some((turn, payment)) = payments.next_if(|(_, next)| next.block == block) {
            let key = &keys[turn * keys.len() / shape.payments as usize];
            let tx = payer.pay(key.script(), random.random_range(5_000..50_000), &mut random);
            if let Some(later) = payment.spent_in {
                let spend = Spend::of(&key.coin(&tx)).rest_to(&Key::segwit(random.random()));
                spends.entry(later).or_default().push(spend);
            }
            ours.push(tx);
        }
        ours.extend(spends.remove(&block).unwrap_or_default());
        chain.mine_only(mingle(txs, ours, &mut random));
    }

    let mut scripts: Vec<_> = keys.iter().map(Payee::script).collect();
    scripts.shuffle(&mut random);
    (chain, scripts)
}

struct Payment {
    block: u32,
    spent_in: Option<u32>,
}

fn schedule(shape: Shape, random: &mut Random) -> Vec<Payment> {
    let mut block = |turn| {
        if shape.payments == shape.blocks { turn } else { random.random_range(0..shape.blocks) }
    };
    let mut payments: Vec<_> =
        (0..shape.payments).map(|turn| Payment { block: block(turn), spent_in: None }).collect();
    for spent in index::sample(random, payments.len(), shape.spends as usize) {
        let payment = &mut payments[spent];
        payment.spent_in = Some(random.random_range(payment.block..shape.blocks));
    }
    payments.sort_by_key(|payment| payment.block);
    payments
}

/// Scatters `ours` among `others`, keeping their order, since one may spend another.
fn mingle(
    others: Vec<Transaction>,
    ours: Vec<Transaction>,
    random: &mut Random,
) -> Vec<Transaction> {
    let mut turns = [vec![0; others.len()], vec![1; ours.len()]].concat();
    turns.shuffle(random);
    let mut sources = [others.into_iter(), ours.into_iter()];
    turns.into_iter().filter_map(|turn| sources[turn].next()).collect()
}

/// Mines 102 blocks, which fill the purse that pays the wallet and `others` more.
fn fund(chain: &mut Chain, others: u32, random: &mut Random) -> (Purse, Vec<Purse>) {
    let mut purses = |chain: &mut Chain| {
        let lock = lock(random);
        Purse::last_output(&chain.mine_to(&lock.to_p2wsh(), []).txdata[0], lock)
    };
    let (payer, source) = (purses(chain), purses(chain));
    chain.mine(COINBASE_MATURITY - 1);

    let value = source.value / u64::from(others.max(1));
    let locks: Vec<_> = (0..others.max(1)).map(|_| lock(random)).collect();
    let outputs = locks.iter().map(|lock| TxOut { value, script_pubkey: lock.to_p2wsh() });
    let split = source.spend(outputs.collect());
    let txid = split.compute_txid();
    chain.mine_only([split]);
    let crowd = (0..others).zip(locks);
    (
        payer,
        crowd.map(|(vout, lock)| Purse { coin: OutPoint { txid, vout }, value, lock }).collect(),
    )
}

/// A stranger's coin. It needs no signature, so millions are quick to make and to validate, yet its
/// script is unique and its witness has the size of a P2WPKH one.
struct Purse {
    coin: OutPoint,
    value: Amount,
    lock: ScriptBuf,
}

impl Purse {
    const FEE: Amount = Amount::from_sat(300);

    fn last_output(tx: &Transaction, lock: ScriptBuf) -> Self {
        let vout = tx.output.len() - 1;
        let coin = OutPoint::new(tx.compute_txid(), vout as u32);
        Self { coin, value: tx.output[vout].value, lock }
    }

    /// Makes a payment of 235 bytes, and keeps the change.
    fn pay(&mut self, script_pubkey: ScriptBuf, sat: u64, random: &mut Random) -> Transaction {
        let (value, lock) = (Amount::from_sat(sat), lock(random));
        let change =
            TxOut { value: self.value - value - Self::FEE, script_pubkey: lock.to_p2wsh() };
        let tx = self.spend(vec![TxOut { value, script_pubkey }, change]);
        *self = Self::last_output(&tx, lock);
        tx
    }

    fn spend(&self, output: Vec<TxOut>) -> Transaction {
        let witness = Witness::from_slice(&[&[1; 72], self.lock.as_bytes()]);
        let input = vec![TxIn { previous_output: self.coin, witness, ..TxIn::default() }];
        Transaction { version: Version::TWO, lock_time: LockTime::ZERO, input, output }
    }
}

/// A script as long as a public key, which any one witness item satisfies.
fn lock(random: &mut Random) -> ScriptBuf {
    let salt: [u8; 30] = random.random();
    Builder::new().push_slice(salt).push_opcode(OP_2DROP).push_opcode(OP_TRUE).into_script()
}
