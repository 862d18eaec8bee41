//! Turns a request into a draft from the store's coins, changing nothing.

use bitcoin::{FeeRate, OutPoint, Txid};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::builder::Builder;
use super::{Draft, Recipient, SpendError};
use crate::{BranchId, Store, WatchId};

/// What the user asks to pay.
#[derive(Debug, Clone)]
pub struct Payment {
    /// Who gets what.
    pub recipients: Vec<Recipient>,
    /// The least rate to pay.
    pub fee_rate: FeeRate,
    /// The watches to spend from. If none: the wallet, or else the descriptors of the only owner.
    pub from: Vec<WatchId>,
    /// If any, exactly these coins are spent.
    pub coins: Vec<OutPoint>,
}

#[derive(Debug, Clone)]
pub(super) enum Request {
    Pay(Payment),
    Bump { txid: Txid, fee_rate: Option<FeeRate> },
}

/// A payment to show for confirmation. It reserves nothing until it is committed.
#[derive(Debug, Clone)]
pub struct Prepared {
    pub(super) draft: Draft,
    pub(super) change_branch: BranchId,
    pub(super) request: Request,
    /// Repeats the draft's random choices when it is built again.
    pub(super) randomness: u64,
    can_sign: bool,
}

impl Prepared {
    /// The amounts, the fee and the change.
    pub fn draft(&self) -> &Draft {
        &self.draft
    }

    /// Whether the seed file holds the keys of all coins. If not, only a PSBT can be made.
    pub fn can_sign(&self) -> bool {
        self.can_sign
    }
}

impl Store {
    /// Builds `payment` from confirmed coins of fully scanned watches and from our own change.
    pub fn prepare_payment(&self, payment: Payment) -> Result<Prepared, SpendError> {
        self.snapshot(|| self.prepare(Request::Pay(payment), rand::random()))
    }

    /// Builds a replacement for a pending payment, at `fee_rate` or else the least that nodes take.
    pub fn prepare_bump(
        &self,
        txid: Txid,
        fee_rate: Option<FeeRate>,
    ) -> Result<Prepared, SpendError> {
        self.snapshot(|| self.prepare(Request::Bump { txid, fee_rate }, rand::random()))
    }

    pub(super) fn prepare(
        &self,
        request: Request,
        randomness: u64,
    ) -> Result<Prepared, SpendError> {
        let rng = &mut StdRng::seed_from_u64(randomness);
        let (draft, change_branch) = match &request {
            Request::Pay(payment) => self.draft_payment(payment, rng)?,
            Request::Bump { txid, fee_rate } => self.draft_bump(*txid, *fee_rate, rng)?,
        };
        let mut can_sign = true;
        for coin in &draft.coins {
            can_sign &= self.value::<bool>(
                "SELECT EXISTS (SELECT 1 FROM scripts JOIN accounts USING (watch) WHERE script = ?)",
                [coin.output.script_pubkey.as_bytes()],
            )?;
        }
        Ok(Prepared { draft, change_branch, request, randomness, can_sign })
    }

    /// The draft of `payment`, and the branch that takes its change.
    fn draft_payment(
        &self,
        payment: &Payment,
        rng: &mut impl Rng,
    ) -> Result<(Draft, BranchId), SpendError> {
        let sources = match (&payment.from[..], &payment.coins[..]) {
            ([], []) => self.default_sources()?,
            ([], chosen) => self.sources_of(chosen.iter().copied())?,
            (from, _) => from.to_vec(),
        };
        let free = self.free_coins(&sources)?;
        let wanted = self.coins_to_require(payment, &free)?;
        let (required, mut optional): (Vec<_>, Vec<_>) =
            free.into_iter().partition(|coin| wanted.contains(&coin.outpoint));
        if !payment.coins.is_empty() {
            optional.clear();
        }

        let largest = required.iter().chain(&optional).max_by_key(|coin| coin.output.value);
        let change_branch = match largest {
            Some(coin) => self.change_branch(&self.owner_of(coin.outpoint)?)?,
            // With no coins any branch will do: the builder only has to say what is lacking.
            None => self.branches_of(sources[0])?[0].id,
        };
        let builder = Builder {
            required: &required,
            optional: &optional,
            change: &self.next_unused(change_branch)?,
            fee_rate: payment.fee_rate,
            tip_height: self.tip_height()?,
        };
        Ok((builder.pay(&payment.recipients, rng)?, change_branch))
    }
}
