//! Two wallets with the same keys, a forgetful user and a fickle network, at random.
//!
//! `BLOOMLIGHT_SPENDING_SEEDS=0..10000` runs more histories than the default few.

mod network;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use bitcoin::{Amount, Psbt, ScriptBuf, Transaction, Txid};
use bloomlight_wallet::keys::{AccountKind, Seed};
use bloomlight_wallet::spend::{
    Consent, Fee, FollowUp, Payment, Prepared, Recipient, SendAmount, Signers, SpendError,
    decode_signed,
};
use bloomlight_wallet::{AddOptions, PendingUpdate, Scope, TxStatus};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::network::Network;
use crate::rig::{Rig, STRANGER, foreign, pay_scripts, script, target};
use crate::spending::{account, rate, seed};

const STEPS: usize = 40;
const GAP: u32 = 40;
/// Above anything that the rates in use can add up to.
const MAX_FEE: u64 = 100_000;

#[test]
fn no_history_pays_twice_loses_money_or_strands_a_coin() {
    let keys = Keys::new();
    let mut made = 0;
    for seed in seeds() {
        println!("seed {seed}");
        let mut world = World::new(seed, &keys);
        (0..STEPS).for_each(|_| world.step());
        made += world.attempts.len();
        world.wind_up();
    }
    assert!(made > 4 * seeds().count(), "only {made} payments were made");
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("BLOOMLIGHT_SPENDING_SEEDS") else { return 0..30 };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.expect("BLOOMLIGHT_SPENDING_SEEDS is a range, like 0..200")
}

struct Keys {
    seed: Seed,
    receiving: Vec<ScriptBuf>,
    change: HashSet<ScriptBuf>,
}

impl Keys {
    fn new() -> Self {
        let account = target(&account("", AccountKind::Bip84)).target;
        let scripts = |branch: usize| account.branches()[branch].scripts(0..2 * GAP).unwrap();
        Self { seed: seed(""), receiving: scripts(0), change: scripts(1).into_iter().collect() }
    }
}

/// A transaction or PSBT that was made to serve an intent.
struct Attempt {
    intent: usize,
    transaction: Transaction,
}

struct Wallet {
    rig: Rig,
    /// What this data directory has made itself. A restore forgets some or all of it.
    made: HashSet<Txid>,
    /// Those of them that it has signed since any restore.
    signed: HashSet<Txid>,
    backup: Option<Backup>,
}

struct Backup {
    file: Vec<u8>,
    made: HashSet<Txid>,
    fork: u32,
}

struct World<'a> {
    rng: StdRng,
    keys: &'a Keys,
    network: Network,
    wallets: [Wallet; 2],
    /// What the user has meant to pay, each once.
    intents: Vec<Recipient>,
    attempts: Vec<Attempt>,
    files: Vec<(usize, Psbt)>,
    /// The intent that each cancellation was made to undo.
    cancellations: HashMap<Txid, usize>,
}

impl<'a> World<'a> {
    fn new(seed: u64, keys: &'a Keys) -> Self {
        let wallets = [(); 2].map(|()| Wallet {
            rig: Rig::on_disk(),
            made: HashSet::new(),
            signed: HashSet::new(),
            backup: None,
        });
        let (network, intents, attempts, files, cancellations) = Default::default();
        let rng = StdRng::seed_from_u64(seed);
        let mut world =
            Self { rng, keys, network, wallets, intents, attempts, files, cancellations };
        (0..2).for_each(|who| world.add_account(who));
        let count = world.rng.random_range(1..6);
        let coins = keys.receiving.iter().take(count);
        let coins = coins.map(|to| (to.clone(), world.rng.random_range(100_000..400_000)));
        world.network.fund(pay_scripts(&[foreign(0)], coins));
        world.mine();
        world
    }

    fn step(&mut self) {
        // The first wallet is the one in daily use.
        let who = usize::from(self.rng.random_ratio(1, 4));
        let action = self.rng.random_range(0..35);
        println!("wallet {who}, action {action}");
        match action {
            0..6 => self.pay_new_intent(who),
            6..11 => self.pay_again(who),
            11..14 => self.bump(who),
            14..17 => self.abandon(who),
            17..19 => self.broadcast_a_file(who),
            19..21 => self.sync(who, true),
            21..23 => self.network.evict(&mut self.rng),
            23 => self.leak_a_copy(),
            24..26 => self.mine(),
            26 => self.reorg(),
            27 => self.remove_and_add(who),
            28 => self.restore_from_words(who),
            29..31 => self.back_up_or_restore(who),
            31..33 => self.pay_nobody(who, FollowUp::Cancel),
            33 => self.pay_nobody(who, FollowUp::Child),
            _ => self.wallets[who].rig.restart(),
        }
    }

    /// What a short run does: it learns the mempool and, unless it is cut off, offers what is queued.
    fn sync(&mut self, who: usize, offers: bool) {
        let (rig, network) = (&mut self.wallets[who].rig, &mut self.network);
        for pending in rig.store().pending().unwrap().iter().filter(|it| !network.holds(it.txid)) {
            let is_local = pending.local.is_some();
            rig.update(
                pending.txid,
                if is_local { PendingUpdate::Evicted } else { PendingUpdate::Dropped },
            );
        }
        for pending in rig.store().pending().unwrap().iter().filter(|it| network.holds(it.txid)) {
            if pending.local.as_ref().is_some_and(|own| !own.is_accepted) {
                rig.update(pending.txid, PendingUpdate::Accepted);
            }
        }
        network.mempool().iter().for_each(|transaction| _ = rig.relay(transaction));
        for pending in rig.store().pending().unwrap() {
            let Some(own) =
                pending.local.filter(|own| offers && !own.is_accepted && !own.is_superseded)
            else {
                continue;
            };
            if rig.payer().twin_of(&own.transaction).unwrap().is_none()
                && let Ok(evicted) = network.submit(&own.transaction)
            {
                let intent_of = |it: &Transaction| self.intents.iter().position(|to| pays(it, to));
                let intent = intent_of(&own.transaction);
                let undone = intent.or(self.cancellations.get(&pending.txid).copied());
                assert!(
                    evicted.iter().filter_map(intent_of).all(|it| Some(it) == undone),
                    "{} has cancelled {:?}",
                    pending.txid,
                    Vec::from_iter(evicted.iter().map(Transaction::compute_txid))
                );
                let mempool = network.mempool();
                let live = mempool.iter().chain(network.mined());
                let is_alone =
                    intent.is_none() || live.filter(|it| intent_of(it) == intent).count() == 1;
                // A bump of what was double already adds nothing.
                assert!(is_alone || !evicted.is_empty(), "{} is a second payment", pending.txid);
                rig.update(pending.txid, PendingUpdate::Accepted);
            }
        }
    }

    fn pay_new_intent(&mut self, who: usize) {
        // The last digits tell the intents apart.
        let sat = 1_000 * self.rng.random_range(5..60) + self.intents.len() as u64;
        let script = script(STRANGER - self.rng.random_range(0..4));
        self.intents.push(Recipient { script, amount: SendAmount::Exactly(Amount::from_sat(sat)) });
        self.pay(who, self.intents.len() - 1);
    }

    fn pay_again(&mut self, who: usize) {
        // Nothing is acknowledged here, so the user never learns that a signed payment went out.
        let was_signed = |it: &Transaction| self.wallets[who].signed.contains(&it.compute_txid());
        let seems_unpaid = |&intent: &usize| {
            self.network.mined().filter(|it| pays(it, &self.intents[intent])).all(was_signed)
        };
        let unpaid = (0..self.intents.len()).filter(seems_unpaid);
        if let Some(&intent) = Vec::from_iter(unpaid).choose(&mut self.rng) {
            self.pay(who, intent);
        }
    }

    fn is_paid(&self, intent: usize) -> bool {
        self.network.mined().any(|transaction| pays(transaction, &self.intents[intent]))
    }

    fn pay(&mut self, who: usize, intent: usize) {
        self.sync(who, false);
        let mut payment =
            Payment::new(vec![self.intents[intent].clone()], rate(self.rng.random_range(1..20)));
        let rig = &self.wallets[who].rig;
        if self.rng.random_ratio(1, 4) {
            let coins = rig.store().coins(&Scope::All).unwrap();
            let chosen = coins.choose(&mut self.rng);
            payment.coins.extend(chosen.map(|coin| bitcoin::OutPoint::new(coin.txid, coin.vout)));
        }
        self.commit(who, intent, rig.payer().prepare(payment));
    }

    fn bump(&mut self, who: usize) {
        self.sync(who, false);
        let Some((intent, txid)) = self.recent_attempt() else { return };
        self.commit(who, intent, self.wallets[who].rig.prepare_bump(txid, Fee::LEAST));
    }

    fn recent_attempt(&mut self) -> Option<(usize, Txid)> {
        let recent = &self.attempts[self.attempts.len().saturating_sub(4)..];
        recent.choose(&mut self.rng).map(|it| (it.intent, it.transaction.compute_txid()))
    }

    fn pay_nobody(&mut self, who: usize, how: FollowUp) {
        self.sync(who, false);
        let Some((intent, original)) = self.recent_attempt() else { return };
        let (rig, fee) = (&mut self.wallets[who].rig, Fee { rate: rate(20), ..Fee::LEAST });
        let Some(prepared) =
            unless_refused(rig.payer().prepare_follow_up(how, original, fee, Signers::Seed))
        else {
            return;
        };
        let txid = rig.payer().commit_signed(&prepared, &self.keys.seed, 0).unwrap().txid;
        println!("{how:?} of {original}: {txid}");
        let transaction = crate::spending::stored(rig, txid);
        assert!(transaction.output.iter().all(|it| self.keys.change.contains(&it.script_pubkey)));
        assert!(self.network.fee(&transaction) < MAX_FEE);
        self.network.check_fees(&transaction);
        self.network.learn(&transaction);
        self.cancellations.extend((how == FollowUp::Cancel).then_some((txid, intent)));
        let survives = self.rng.random_ratio(2, 3);
        self.sync(who, survives);
    }

    fn commit(&mut self, who: usize, intent: usize, prepared: Result<Prepared, SpendError>) {
        let Some(prepared) = unless_refused(prepared) else { return };
        let (draft, payer) = (prepared.draft(), self.wallets[who].rig.payer());
        let mut transaction = draft.transaction.clone();
        assert_eq!(self.network.fee(&transaction), draft.fee.to_sat());
        let is_export = self.rng.random_ratio(1, 4);
        if is_export {
            let deliver = |psbt: &Psbt| {
                self.files.push((intent, psbt.clone()));
                Ok(())
            };
            payer.commit_psbt(&prepared, 0, deliver).unwrap();
        } else {
            let txid = payer.commit_signed(&prepared, &self.keys.seed, 0).unwrap().txid;
            transaction = crate::spending::stored(&mut self.wallets[who].rig, txid);
            assert_eq!(txid, draft.transaction.compute_txid());
            self.network.check_fees(&transaction);
            self.wallets[who].signed.insert(txid);
        }
        self.note_attempt(who, intent, transaction);
    }

    fn broadcast_a_file(&mut self, who: usize) {
        let Some((intent, mut psbt)) = self.files.choose(&mut self.rng).cloned() else { return };
        self.keys.seed.sign(&mut psbt).unwrap();
        let signed = decode_signed(&psbt.serialize()).unwrap();
        self.sync(who, false);
        let rig = &self.wallets[who].rig;
        // Handing over what the wallet offers already makes nothing new.
        let is_new = rig.status(&signed) != Some(TxStatus::Pending)
            || self.network.holds(signed.compute_txid());
        if !self.is_paid(intent)
            && unless_refused(rig.payer().import(&signed, &Consent::default(), 0)).is_some()
            && is_new
        {
            self.note_attempt(who, intent, signed);
        }
    }

    /// Checks a transaction that a wallet has agreed to, and then perhaps crashes before it goes out.
    fn note_attempt(&mut self, who: usize, intent: usize, transaction: Transaction) {
        let txid = transaction.compute_txid();
        println!("intent {intent}: {txid}");
        let change =
            transaction.output.iter().filter(|it| self.keys.change.contains(&it.script_pubkey));
        assert!(
            pays(&transaction, &self.intents[intent])
                && change.count() + 1 == transaction.output.len()
        );
        assert!(self.network.fee(&transaction) < MAX_FEE);

        self.network.learn(&transaction);
        let wallet = &mut self.wallets[who];
        // What was made elsewhere and is in no mempool cannot be known. Handing over a file that is
        // on the network already makes nothing new.
        let network = &self.network;
        let offered = wallet.rig.store().queued().unwrap();
        let earlier = self.attempts.iter().filter(|it| it.intent == intent && !network.holds(txid));
        let earlier: Vec<_> = earlier.map(|it| it.transaction.compute_txid()).collect();
        let is_double = |a: Txid, b: Txid| a != b && network.could_mine_both(a, b);
        for &other in &earlier {
            let is_known = wallet.made.contains(&other) || network.holds(other);
            // Two wallets may each have paid unknown to the other, and a bump of one adds nothing.
            let is_inherited = earlier.iter().any(|&bumped| {
                let is_live = network.holds(bumped) || bumped != txid && offered.contains(&bumped);
                is_live && !is_double(bumped, txid) && is_double(bumped, other)
            });
            let is_new_double = is_double(other, txid) && !is_inherited;
            assert!(!(is_known && is_new_double), "{other} and {txid} both serve intent {intent}");
        }
        wallet.made.insert(txid);
        self.attempts.push(Attempt { intent, transaction });
        let survives = self.rng.random_ratio(2, 3);
        self.sync(who, survives);
    }

    fn abandon(&mut self, who: usize) {
        let rig = &mut self.wallets[who].rig;
        let open = [rig.store().queued().unwrap(), rig.payer().open_psbts().unwrap()].concat();
        if let Some(&txid) = open.choose(&mut self.rng) {
            println!("abandoning {txid}");
            unless_refused(rig.payer().abandon(txid, 0));
            rig.restart();
        }
    }

    /// Somebody has kept a signed payment, and broadcasts it.
    fn leak_a_copy(&mut self) {
        let attempt = self.attempts.choose(&mut self.rng).map(|attempt| &attempt.transaction);
        if let Some(signed) = attempt.filter(|it| !it.input[0].witness.is_empty()) {
            println!("leaked {}: {}", signed.compute_txid(), self.network.submit(signed).is_ok());
        }
    }

    fn mine(&mut self) {
        let block = self.network.mine();
        self.wallets.iter_mut().for_each(|wallet| wallet.rig.mine(&Vec::from_iter(&block)));
    }

    /// The last block gives way to an empty one, and its transactions go back to the mempool.
    fn reorg(&mut self) {
        let Some(fork) = self.network.empty_last_block() else { return };
        for wallet in &mut self.wallets {
            wallet.rig.reorg(fork);
            wallet.rig.mine(&[]);
            wallet.backup.iter_mut().for_each(|backup| backup.fork = backup.fork.min(fork));
        }
    }

    fn add_account(&mut self, who: usize) {
        let (rig, seed) = (&mut self.wallets[who].rig, &self.keys.seed);
        let options = AddOptions { gap: Some(GAP), ..AddOptions::default() };
        rig.change(|store, now| store.add_accounts(seed, &[AccountKind::Bip84], &options, now))
            .unwrap();
        rig.catch_up();
    }

    fn remove_and_add(&mut self, who: usize) {
        let rig = &mut self.wallets[who].rig;
        rig.remove(rig.store().accounts().unwrap()[0]);
        self.add_account(who);
    }

    fn restore_from_words(&mut self, who: usize) {
        self.wallets[who].rig.restore(None, 0);
        self.wallets[who].made.clear();
        self.wallets[who].signed.clear();
        self.add_account(who);
    }

    fn back_up_or_restore(&mut self, who: usize) {
        let Wallet { rig, made, signed, backup } = &mut self.wallets[who];
        match backup.take() {
            None => {
                *backup = Some(Backup { file: rig.backup(), made: made.clone(), fork: rig.tip() });
            }
            Some(backup) => {
                rig.restore(Some(&backup.file), backup.fork);
                *made = backup.made;
                signed.clear();
            }
        }
    }

    /// Gives up what is left over, and requires that one payment then takes every coin.
    fn wind_up(mut self) {
        self.sync(0, true);
        self.mine();
        self.sync(0, false);
        let rig = &self.wallets[0].rig;
        for txid in [rig.store().queued().unwrap(), rig.payer().open_psbts().unwrap()].concat() {
            unless_refused(rig.payer().abandon(txid, 0));
        }
        let affects_wallet =
            |it: &ScriptBuf| self.keys.change.contains(it) || self.keys.receiving.contains(it);
        let ours = self.network.unspent_sat(affects_wallet);
        assert_eq!(rig.balance(), (ours, 0, 0));
        let all = Recipient { script: script(1), amount: SendAmount::All };
        match rig.payer().prepare(Payment::new(vec![all], rate(1))) {
            Ok(sweep) => assert_eq!((sweep.draft().paid() + sweep.draft().fee).to_sat(), ours),
            Err(error) => assert!(ours < 500, "{error}"),
        }
    }
}

fn pays(transaction: &Transaction, to: &Recipient) -> bool {
    let mut outputs = transaction.output.iter();
    outputs.any(|it| it.script_pubkey == to.script && SendAmount::Exactly(it.value) == to.amount)
}

/// A wallet may say no, but must not fail.
fn unless_refused<T>(result: Result<T, SpendError>) -> Option<T> {
    use SpendError::*;
    match result {
        Err(error @ (Store(_) | Watch(_) | Key(_) | Changed | Unscanned(_) | Malformed(_))) => {
            panic!("{error}")
        }
        result => result.inspect_err(|error| println!("refused: {error}")).ok(),
    }
}
