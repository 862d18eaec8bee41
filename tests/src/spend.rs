//! Building signed transactions, and the faucet that funds them.

use bitcoin::absolute::LockTime;
use bitcoin::transaction::Version;
use bitcoin::{Amount, OutPoint, Sequence, Transaction, TxIn, TxOut, Txid};

use crate::{Key, Kind, Payee};

/// An output together with the key that spends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coin {
    /// Where it was made.
    pub outpoint: OutPoint,
    /// Its value and script.
    pub output: TxOut,
    key: Key,
}

impl Coin {
    /// The transaction that made it.
    pub fn txid(&self) -> Txid {
        self.outpoint.txid
    }

    /// Its value in satoshis.
    pub fn sat(&self) -> u64 {
        self.output.value.to_sat()
    }

    /// A spend of all of it to a stranger, which only its outpoint gives away.
    pub fn sweep(&self) -> Transaction {
        Spend::of(self).rest_to(&Key::stranger())
    }
}

impl Key {
    /// The outputs of `tx` that pay this key.
    pub fn coins(&self, tx: &Transaction) -> Vec<Coin> {
        let (txid, script) = (tx.compute_txid(), self.script());
        (0..)
            .zip(&tx.output)
            .filter(|(_, output)| output.script_pubkey == script)
            .map(|(vout, output)| Coin {
                outpoint: OutPoint { txid, vout },
                output: output.clone(),
                key: *self,
            })
            .collect()
    }

    /// The first output of `tx` that pays this key.
    #[track_caller]
    pub fn coin(&self, tx: &Transaction) -> Coin {
        self.coins(tx).into_iter().next().expect("the transaction pays this key")
    }
}

/// A transaction in the making. Finishing one spend in two ways gives two rivals.
#[derive(Clone, Debug)]
#[must_use]
pub struct Spend {
    coins: Vec<Coin>,
    payments: Vec<TxOut>,
    fee: Option<u64>,
}

impl Spend {
    /// Starts a spend of `coin`.
    pub fn of(coin: &Coin) -> Self {
        Self { coins: vec![coin.clone()], payments: Vec::new(), fee: None }
    }

    /// Spends `coin` as well.
    pub fn and(mut self, coin: &Coin) -> Self {
        self.coins.push(coin.clone());
        self
    }

    /// Adds an output.
    pub fn pay(mut self, payee: &impl Payee, sat: u64) -> Self {
        self.payments.push(TxOut { value: Amount::from_sat(sat), script_pubkey: payee.script() });
        self
    }

    /// Sets the whole fee, which otherwise is a few satoshis a byte.
    pub fn fee(mut self, sat: u64) -> Self {
        self.fee = Some(sat);
        self
    }

    /// Signs, with a last output that gives `payee` what the payments and the fee leave.
    #[track_caller]
    pub fn rest_to(self, payee: &impl Payee) -> Transaction {
        let fee =
            self.fee.unwrap_or(400 * self.coins.len() as u64 + 100 * self.payments.len() as u64);
        let funds: u64 = self.coins.iter().map(Coin::sat).sum();
        let paid: u64 = self.payments.iter().map(|output| output.value.to_sat()).sum();
        let rest = funds.checked_sub(paid + fee).expect("the coins cover the payments and the fee");
        let Self { coins, payments, .. } = self.pay(payee, rest);

        let unsigned = |coin: &Coin| TxIn {
            previous_output: coin.outpoint,
            sequence: Sequence::ENABLE_RBF_NO_LOCKTIME,
            ..TxIn::default()
        };
        let mut tx = Transaction {
            version: Version::TWO,
            lock_time: LockTime::ZERO,
            input: coins.iter().map(unsigned).collect(),
            output: payments,
        };
        let spent: Vec<_> = coins.iter().map(|coin| &coin.output).collect();
        for (index, coin) in coins.iter().enumerate() {
            coin.key.sign(&mut tx, index, &spent);
        }
        tx
    }

    /// Signs, with the change going to a stranger.
    #[track_caller]
    pub fn sign(self) -> Transaction {
        self.rest_to(&Key::stranger())
    }
}

/// Confirmed coins of nearly 0.2 BTC. Each is handed out once, so no payment depends on another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Faucet {
    coins: Vec<Coin>,
}

impl Faucet {
    const COINS: u64 = 250;

    /// The key that a coinbase must pay to fill a faucet.
    pub(crate) fn key() -> Key {
        Key::named(Kind::P2wpkh, "faucet")
    }

    /// Splits a mature `coinbase`. The faucet is ready once the returned transaction is mined.
    pub(crate) fn fill(coinbase: &Transaction) -> (Self, Transaction) {
        let key = Self::key();
        let reward = key.coin(coinbase);
        let share = reward.sat() / Self::COINS;
        let split = (1..Self::COINS).fold(Spend::of(&reward), |spend, _| spend.pay(&key, share));
        let split = split.rest_to(&key);
        (Self { coins: key.coins(&split) }, split)
    }

    /// Takes a coin.
    #[track_caller]
    pub(crate) fn take(&mut self) -> Coin {
        self.coins.pop().expect("a funded faucet with a coin left")
    }
}
