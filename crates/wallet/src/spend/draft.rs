//! A payment that is built but not signed.

use bitcoin::{Amount, FeeRate, OutPoint, ScriptBuf, Transaction, TxOut, Txid};

use super::fee::{is_high_fee, moved};
use super::path::SeedShare;
use super::{Coin, Cost, Hindrance, Roles, SendAmount, Signers, SpendError, SpendPath};
use crate::Derivation;

/// The position of a recipient who pays the fee, and what was asked for it.
pub(super) type FeePayer = (usize, SendAmount);

/// An unsigned payment.
#[derive(Debug, Clone)]
pub struct Draft {
    /// The transaction, without signatures.
    pub transaction: Transaction,
    /// What the miner gets.
    pub fee: Amount,
    /// The size once signed, at most.
    pub vsize: u64,
    /// The pending transactions that it conflicts with.
    pub replaces: Vec<Txid>,
    /// Their descendants whose fees cannot be known. Nodes refuse it unless it pays for those too.
    pub unpriced: Vec<Txid>,
    /// The money that a payment of `all` cannot take.
    pub left_behind: Vec<(Hindrance, Amount)>,
    /// The coin behind each input, in order.
    pub(super) coins: Vec<Coin>,
    /// The position of the change output, and where its script comes from.
    pub(super) change: Option<(usize, Derivation)>,
    pub(super) fee_payer: Option<FeePayer>,
    /// The unconfirmed ancestors that it pays for.
    pub(super) lagging: Cost,
    /// Whom it was planned for.
    pub(super) signers: Signers,
}

impl Draft {
    /// The coins that it spends.
    pub fn inputs(&self) -> impl Iterator<Item = (OutPoint, &TxOut)> {
        self.coins.iter().map(|coin| (coin.facts.outpoint, &coin.output))
    }

    /// Fails unless the seed alone can sign for all coins. If it cannot, only a PSBT can be made.
    pub fn check_can_sign(&self) -> Result<(), SpendError> {
        let shares = || self.coins.iter().map(|coin| coin.path.seed);
        match (shares().min(), shares().max()) {
            (Some(SeedShare::Whole), _) => Ok(()),
            (_, Some(SeedShare::Nothing)) => Err(SpendError::WatchOnly),
            _ => Err(SpendError::NeedsCosigners),
        }
    }

    /// The paths that its inputs take, where their descriptors leave a choice that matters.
    pub fn paths(&self) -> Vec<&SpendPath> {
        let mut paths = Vec::new();
        for path in self.coins.iter().map(|coin| &*coin.path) {
            if path.is_chosen && !paths.contains(&path) {
                paths.push(path);
            }
        }
        paths
    }

    /// Whether a coin's key has no origin, by which signers find their own keys.
    pub fn lacks_origin(&self) -> bool {
        self.coins.iter().any(|coin| coin.derivation.branch.lacks_origin())
    }

    /// What the recipients get in all.
    pub fn paid(&self) -> Amount {
        self.payments().map(|output| output.value).sum()
    }

    /// What the fee is paid for: that, or what comes back if they get nothing.
    pub fn moved(&self) -> Amount {
        moved(&self.transaction, self.paid())
    }

    /// Whether the fee is out of proportion to that.
    pub fn has_high_fee(&self) -> bool {
        is_high_fee(self.fee, self.moved())
    }

    /// The outputs other than change.
    pub fn payments(&self) -> impl Iterator<Item = &TxOut> {
        let change = self.change.as_ref().map(|(position, _)| *position);
        let outputs = self.transaction.output.iter().enumerate();
        outputs.filter(move |(position, _)| Some(*position) != change).map(|(_, output)| output)
    }

    /// The output that comes back to us.
    pub fn change_output(&self) -> Option<&TxOut> {
        self.transaction.output.get(self.change.as_ref()?.0)
    }

    /// The rate paid. Signatures shorter than their maximum raise it slightly.
    pub fn fee_rate(&self) -> FeeRate {
        self.cost().rate()
    }

    /// The rate paid together with the unconfirmed ancestors that pay less, if there are any.
    pub fn package_rate(&self) -> Option<FeeRate> {
        (self.lagging.vsize > 0)
            .then(|| [self.cost(), self.lagging].into_iter().sum::<Cost>().rate())
    }

    pub(super) fn cost(&self) -> Cost {
        Cost { fee: self.fee, vsize: self.vsize }
    }

    pub(super) fn roles(&self) -> Roles {
        let change = self.change.as_ref().map(|(vout, _)| *vout as u32);
        let asked = match self.fee_payer {
            Some((_, SendAmount::LessFee(asked))) => Some(asked),
            _ => None,
        };
        Roles { change, sweep: self.fee_payer.map(|(vout, _)| vout as u32), asked }
    }
}

/// The id before signing, which differs from the final one if an input has a `scriptSig`.
pub(crate) fn unsigned_id(transaction: &Transaction) -> Txid {
    without_script_sigs(transaction).compute_txid()
}

pub(crate) fn without_script_sigs(transaction: &Transaction) -> Transaction {
    let mut unsigned = transaction.clone();
    unsigned.input.iter_mut().for_each(|input| input.script_sig = ScriptBuf::new());
    unsigned
}
