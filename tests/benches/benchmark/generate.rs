//! Making a chain of a given shape from its seed.

use std::collections::HashMap;

use bitcoin::{ScriptBuf, Transaction};
use bloomlight_tests::{Account, Chain, Key, Kind, Payee, Spend};
use rand::seq::{SliceRandom, index};
use rand::{RngExt, SeedableRng};

use crate::purse::{Purse, Random, fund};
use crate::shape::Shape;

pub(crate) const FIRST_BLOCK_TIME: u32 = 1_700_000_000;

pub(crate) struct Generated {
    pub(crate) chain: Chain,
    /// The wallet's, in random order.
    pub(crate) scripts: Vec<ScriptBuf>,
    /// The one to watch alone: the first whose coin is later spent, if any is.
    pub(crate) single: ScriptBuf,
}

/// Payments take the addresses in turn, so the account's descriptor finds what the list does.
pub(crate) fn generate(shape: Shape) -> Generated {
    let mut random = Random::seed_from_u64(shape.seed);
    let account = Account::new(shape.seed);
    let keys: Vec<_> = (0..shape.addresses).map(|i| account.key(Kind::P2wpkh, 0, i)).collect();
    let mut payments = schedule(shape, &mut random).into_iter().enumerate().peekable();

    let mut chain = Chain::starting_at(FIRST_BLOCK_TIME);
    let (mut payer, mut crowd) = fund(&mut chain, shape.others, &mut random);
    for block in 0..shape.early_blocks as usize {
        let turn = block % crowd.len();
        chain.mine_only(random.random_bool(0.5).then(|| crowd[turn].pay_mixed(&mut random)));
    }

    let pay = if shape.is_mixed { Purse::pay_mixed } else { Purse::pay_stranger };
    let mut single = None;
    let mut spends = HashMap::<u32, Vec<Transaction>>::new();
    for block in 0..shape.blocks {
        let txs = crowd.iter_mut().map(|purse| pay(purse, &mut random)).collect();
        let mut ours = Vec::new();
        while let Some((turn, payment)) = payments.next_if(|(_, next)| next.block == block) {
            let key = &keys[turn * keys.len() / shape.payments as usize];
            let tx = payer.pay(key.script(), random.random_range(5_000..50_000), &mut random);
            if let Some(later) = payment.spent_in {
                let spend = Spend::of(&key.coin(&tx)).rest_to(&Key::segwit(random.random()));
                spends.entry(later).or_default().push(spend);
                single.get_or_insert(key);
            }
            ours.push(tx);
        }
        ours.extend(spends.remove(&block).unwrap_or_default());
        chain.mine_only(mingle(txs, ours, &mut random));
    }

    let mut scripts: Vec<_> = keys.iter().map(Payee::script).collect();
    scripts.shuffle(&mut random);
    Generated { chain, scripts, single: single.unwrap_or(&keys[0]).script() }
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
