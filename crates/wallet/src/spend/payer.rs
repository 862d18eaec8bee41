//! Making, importing and giving up payments. Each call is one transaction of the store.

use std::io;

use bitcoin::{Amount, Psbt, Transaction, Txid};

use super::draft::without_script_sigs;
use super::guard::bumped_by;
use super::plan::{PlanSeed, Planner};
use super::signed::{check_against, check_form};
use super::{
    Consent, Draft, Fee, FollowUp, Hindrance, OpenPayment, Payment, Signers, SpendError, Stage,
    imported, owners, psbt, receive, timelock, twins, unsigned_id,
};
use crate::db::{funds, payments};
use crate::keys::Seed;
use crate::ledger::{conflicts, spent_by, unconfirmed};
use crate::lookahead::DerivedScripts;
use crate::watches::checked_label;
use crate::{Labels, Ledger, Result, Store, TxStatus, WatchId, db};

#[derive(Debug, Clone)]
enum Request {
    Pay(Payment),
    FollowUp(FollowUp, Txid, Fee, Signers),
}

/// A payment to show for confirmation. It reserves nothing until it is committed.
#[derive(Debug, Clone)]
pub struct Prepared {
    draft: Draft,
    request: Request,
    plan_seed: PlanSeed,
}

impl Prepared {
    /// Whether the user has allowed it to repeat a payment, which a bump cannot say.
    fn is_again(&self) -> bool {
        matches!(&self.request, Request::Pay(payment) if payment.consent.again)
    }

    /// The very transaction that a commit stores.
    pub fn draft(&self) -> &Draft {
        &self.draft
    }
}

/// A stored payment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outgoing {
    /// Its id. For a PSBT this is the id before signing, which also abandons it.
    pub txid: Txid,
    /// Its fee, unless it was imported and spends coins that are not ours.
    pub fee: Option<Amount>,
}

/// What has become of a signed payment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It is offered to every peer, but none has shown it.
    Queued,
    /// The network has it.
    Accepted {
        /// The transactions of ours that it took the place of.
        displaced: Vec<Txid>,
    },
    /// Another transaction has its coins: this one, if it is known.
    Replaced(Option<Txid>),
    /// It was abandoned.
    Abandoned,
}

/// The spending side of a [`Store`].
#[derive(Clone, Copy, Debug)]
pub struct Payer<'a> {
    store: &'a Store,
    seed: u64,
}

impl<'a> Payer<'a> {
    /// Pays from the coins in `store`.
    pub fn new(store: &'a Store) -> Self {
        Self::seeded(store, rand::random())
    }

    /// The same, with the order of inputs and outputs drawn from `seed`, so that a run can be repeated.
    pub fn seeded(store: &'a Store, seed: u64) -> Self {
        Self { store, seed }
    }

    /// Plans `payment` from the spendable coins of fully scanned watches.
    pub fn prepare(&self, payment: Payment) -> Result<Prepared, SpendError> {
        checked_label(payment.notes.label.as_deref())?;
        self.prepare_request(Request::Pay(payment))
    }

    /// Plans a bump, a cancellation or a child of a pending transaction.
    ///
    /// Unless `signers` names keys, a replacement keeps those that its original was planned for.
    pub fn prepare_follow_up(
        &self,
        how: FollowUp,
        txid: Txid,
        fee: Fee,
        signers: Signers,
    ) -> Result<Prepared, SpendError> {
        self.prepare_request(Request::FollowUp(how, txid, fee, signers))
    }

    /// Plans the same request from the coins that there are now.
    pub fn prepare_again(&self, stale: &Prepared) -> Result<Prepared, SpendError> {
        self.prepare_request(stale.request.clone())
    }

    /// Signs a prepared payment and stores it for broadcast.
    ///
    /// Fails with [`SpendError::Changed`] if it would now be planned otherwise, or with what now stops it.
    pub fn commit_signed(
        &self,
        prepared: &Prepared,
        seed: &Seed,
        now: u64,
    ) -> Result<Outgoing, SpendError> {
        let draft = &prepared.draft;
        draft.check_can_sign()?;
        self.store.write(now, |ledger| {
            self.replan(prepared)?;
            twins::approve(self.store, &draft.transaction, prepared.is_again())?;
            let txid = self.queue(ledger, &psbt::sign(draft, self.store, seed)?)?;
            Ok(Outgoing { txid, fee: Some(draft.fee) })
        })
    }

    /// Hands a prepared payment to `deliver` as a PSBT and, if that succeeds, reserves its inputs.
    ///
    /// Fails with [`SpendError::Changed`] if it would now be planned otherwise, or with what now stops it.
    pub fn commit_psbt(
        &self,
        prepared: &Prepared,
        now: u64,
        deliver: impl FnOnce(&Psbt) -> io::Result<()>,
    ) -> Result<(Outgoing, Psbt), SpendError> {
        let draft = &prepared.draft;
        // A bump pays the same again by its nature, and must not be refused for that when it returns.
        let again = prepared.is_again() || matches!(prepared.request, Request::FollowUp(..));
        let consent = Consent { replace: draft.replaces.clone(), again };
        self.store.write(now, |_| {
            self.replan(prepared)?;
            let psbt = psbt::export(draft, self.store)?;
            self.record_export(&draft.transaction, &consent)?;
            twins::approve(self.store, &draft.transaction, prepared.is_again())?;
            deliver(&psbt).map_err(SpendError::Export)?;
            Ok((Outgoing { txid: draft.transaction.compute_txid(), fee: Some(draft.fee) }, psbt))
        })
    }

    /// Stores a transaction from [`decode_signed`](super::decode_signed) for broadcast.
    pub fn import(
        &self,
        signed: &Transaction,
        consent: &Consent,
        now: u64,
    ) -> Result<Outgoing, SpendError> {
        check_form(signed)?;
        self.store.write(now, |ledger| {
            let spent = payments::spent_outputs(self.store, signed)?;
            let fee = spent.map(|spent| check_against(signed, &spent)).transpose()?;
            let txid = signed.compute_txid();
            if matches!(self.store.status(txid)?, Some(TxStatus::Pending | TxStatus::Confirmed)) {
                self.inherit_labels(signed)?;
                twins::remember(self.store)?;
                unconfirmed::record_local(ledger, signed, false)?;
                payments::release_export(self.store, unsigned_id(signed))?;
            } else {
                imported::check(self.store, signed, consent.clone())?;
                if let Some((coin, unlock)) = timelock::awaited(self.store, signed)? {
                    return Err(SpendError::Unspendable {
                        coin,
                        why: Hindrance::Timelocked(unlock),
                    });
                }
                twins::approve(self.store, signed, consent.again)?;
                self.queue(ledger, signed)?;
            }
            Ok(Outgoing { txid, fee })
        })
    }

    /// Gives up a payment that the network does not have, or an exported PSBT, and frees its coins.
    ///
    /// Someone may still hold a copy, so the next payment spends one of those coins. Returns the
    /// payments that still hold them, as the original of an abandoned bump does.
    pub fn abandon(&self, txid: Txid, now: u64) -> Result<Vec<Txid>, SpendError> {
        let store = self.store;
        store.write(now, |ledger| {
            let was_exported = payments::release_export(store, txid)?;
            let txid = self.signed_id(txid)?.unwrap_or(txid);
            let open = funds::open_payments(store)?;
            let record = db::transactions::record(store, txid)?;
            let is_local = open.get(txid).is_some_and(|payment| payment.is_local)
                || record.as_ref().is_some_and(|record| record.is_local);
            let inputs: Vec<_> = open.get(txid).into_iter().flat_map(OpenPayment::inputs).collect();
            match record.map(|record| record.status) {
                _ if !is_local && !was_exported => return Err(SpendError::NotOurs(txid)),
                _ if store.is_queued(txid)? => give_up(ledger, txid)?,
                None | Some(TxStatus::Dropped) => {}
                Some(TxStatus::Replaced) if was_exported => {}
                Some(TxStatus::Pending) => return Err(SpendError::Accepted),
                Some(status) => return Err(SpendError::NotPending(status)),
            }
            payments::set_reported(store, txid, false)?;
            let open = funds::open_payments(store)?;
            Ok(open.holders(inputs).iter().map(|holder| holder.txid).collect())
        })
    }

    /// Gives up every queued payment, as [`Self::abandon`] does, and returns them.
    pub(crate) fn abandon_queued(&self, now: u64) -> Result<Vec<Txid>> {
        self.store.write(now, |ledger| {
            let queued = self.store.queued()?;
            for &txid in &queued {
                give_up(ledger, txid)?;
                payments::set_reported(self.store, txid, false)?;
            }
            Ok(queued)
        })
    }

    /// What has become of a payment that was signed or imported here.
    pub fn verdict(&self, txid: Txid) -> Result<Verdict> {
        let store = self.store;
        store.snapshot(|| {
            if store.is_queued(txid)? {
                return Ok(Verdict::Queued);
            }
            Ok(match db::transactions::record(store, txid)? {
                Some(record) if record.status == TxStatus::Dropped => Verdict::Abandoned,
                Some(record) if record.status == TxStatus::Replaced => {
                    Verdict::Replaced(record.replaced_by)
                }
                Some(_) => Verdict::Accepted { displaced: payments::displaced_by(store, txid)? },
                None => Verdict::Replaced(None),
            })
        })
    }

    /// The ids of the exported PSBTs that reserve coins.
    pub fn open_psbts(&self) -> Result<Vec<Txid>> {
        let exports = self.store.snapshot(|| funds::exports(self.store))?;
        Ok(exports.iter().filter(|it| it.stage == Stage::Exported).map(|it| it.txid).collect())
    }

    /// Notes that the user has been told that the network took a payment.
    ///
    /// Until then, the same payment is refused as a repeat even after this one has confirmed.
    pub fn acknowledge(&self, txid: Txid, now: u64) -> Result<()> {
        self.store.write(now, |_| payments::set_reported(self.store, txid, true))
    }

    /// A transaction from elsewhere that has paid a recipient of `payment` the same since the user
    /// agreed to it. While there is one, `payment` must not be offered.
    pub fn twin_of(&self, payment: &Transaction) -> Result<Option<Txid>> {
        twins::since_approval(self.store, payment)
    }

    /// Whether another program may be spending from the watches whose coins `payment` spends.
    pub fn may_have_rivals(&self, payment: &Transaction) -> Result<bool> {
        let holders = owners::holders_of(self.store, payment)?;
        let sources = Vec::from_iter(holders.iter().map(|holder| holder.watch));
        Ok(!payments::are_keys_only_here(self.store, &sources)?)
    }

    /// Whether a transaction is pending and, for all we know, in the network's mempools.
    pub fn is_out(&self, txid: Txid) -> Result<bool> {
        Ok(self.store.status(txid)? == Some(TxStatus::Pending) && !self.store.is_queued(txid)?)
    }

    /// Whether another program may be spending the coins that `payment` would draw on.
    pub fn shares_keys(&self, payment: &Payment) -> Result<bool, SpendError> {
        let sources = self.sources(payment)?;
        Ok(!payments::are_keys_only_here(self.store, &sources)?)
    }

    fn sources(&self, payment: &Payment) -> Result<Vec<WatchId>, SpendError> {
        match (&payment.from[..], &payment.coins[..]) {
            ([], []) => owners::default_sources(self.store),
            ([], chosen) => owners::sources_of(self.store, chosen.iter().copied()),
            (from, _) => Ok(from.to_vec()),
        }
    }

    fn prepare_request(&self, request: Request) -> Result<Prepared, SpendError> {
        self.store.snapshot(|| {
            let plan_seed = PlanSeed { seed: self.seed, height: self.store.tip_height()? };
            Ok(Prepared { draft: self.plan(&request, plan_seed)?, request, plan_seed })
        })
    }

    fn plan(&self, request: &Request, plan_seed: PlanSeed) -> Result<Draft, SpendError> {
        match *request {
            Request::Pay(ref payment) => {
                let open = funds::open_payments(self.store)?;
                let funds =
                    funds::load(self.store, &self.sources(payment)?, &payment.signers, open)?;
                Planner::new(&funds, plan_seed, &payment.consent.replace).pay(payment)
            }
            Request::FollowUp(how, txid, fee, ref signers) => {
                how.plan(self.store, txid, fee, signers, plan_seed)
            }
        }
    }

    /// Makes sure that `shown` is still what would be planned, and takes its change address.
    fn replan(&self, shown: &Prepared) -> Result<(), SpendError> {
        let draft = self.plan(&shown.request, shown.plan_seed)?;
        let is_same =
            draft.transaction == shown.draft.transaction && draft.replaces == shown.draft.replaces;
        // After a reorg to a lower tip, nodes would find the lock time too late.
        if !is_same || self.store.tip_height()? < shown.plan_seed.height {
            return Err(SpendError::Changed);
        }
        if let Some((_, change)) = &draft.change {
            receive::hand_out(self.store, change, None, &mut DerivedScripts::default())?;
        }
        if let Request::Pay(payment) = &shown.request {
            Labels::new(self.store).note_payment(&draft.transaction, &payment.notes)?;
        }
        Ok(payments::record_roles(self.store, &draft.transaction, draft.roles(), &draft.signers)?)
    }

    fn queue(&self, ledger: &mut Ledger<'_>, signed: &Transaction) -> Result<Txid, SpendError> {
        self.inherit_labels(signed)?;
        twins::remember(self.store)?;
        // The user takes what this undoes for unpaid, though it could yet win.
        let open = funds::open_payments(self.store)?;
        let rivals = Vec::from_iter(spent_by(signed).flat_map(|coin| open.spenders(coin)));
        for undone in open.with_descendants(&rivals).iter().filter(|it| !it.is_paid_by(signed)) {
            payments::set_reported(self.store, undone.txid, false)?;
        }
        self.supersede(signed, Stage::Offered)?;
        if !unconfirmed::offer(ledger, signed)? {
            return Err(SpendError::Superseded);
        }
        payments::set_reported(self.store, signed.compute_txid(), false)?;
        Ok(signed.compute_txid())
    }

    /// Gives `signed` the labels that it had before signing, and those of what it bumps.
    fn inherit_labels(&self, signed: &Transaction) -> Result<()> {
        let (labels, open) = (Labels::new(self.store), funds::open_payments(self.store)?);
        labels.carry_over(&without_script_sigs(signed), signed)?;
        let mut bumped = bumped_by(signed, &open).into_iter().filter_map(|txid| open.get(txid));
        bumped.try_for_each(|original| labels.carry_over(&original.transaction, signed))
    }

    /// Gives up the exports that share a coin with `newer` and, if that is signed, the offers too.
    fn supersede(&self, newer: &Transaction, stage: Stage) -> Result<()> {
        let open = funds::open_payments(self.store)?;
        payments::forget_decided(self.store)?;
        for holder in open.holders(spent_by(newer)) {
            match holder.stage {
                Stage::Exported => payments::release_export(self.store, holder.txid).map(drop)?,
                Stage::Offered if stage == Stage::Offered => {
                    payments::withdraw(self.store, holder.txid)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Reserves the inputs of `unsigned`, in place of any earlier export of them.
    pub(super) fn record_export(&self, unsigned: &Transaction, consent: &Consent) -> Result<()> {
        self.supersede(unsigned, Stage::Exported)?;
        payments::record_export(self.store, unsigned, consent)
    }

    /// The id under which an export came back signed. Any `scriptSig` makes it a new one.
    fn signed_id(&self, export: Txid) -> Result<Option<Txid>> {
        let Some(unsigned) = payments::exported(self.store, export)? else { return Ok(None) };
        let recorded =
            db::transactions::spenders(self.store, spent_by(&unsigned))?.into_iter().map(|it| {
                (
                    matches!(it.status, TxStatus::Pending | TxStatus::Confirmed),
                    it.txid,
                    it.transaction,
                )
            });
        let offers =
            funds::offers(self.store)?.into_iter().map(|it| (true, it.txid, it.transaction));
        let forms = recorded.chain(offers).filter(|(_, _, form)| unsigned_id(form) == export);
        // It may have been signed more than once, but only one result can be live.
        Ok(forms.max_by_key(|(is_live, ..)| *is_live).map(|(_, txid, _)| txid))
    }
}

/// Stops offering a queued payment, and any bump that would go out in its place.
fn give_up(ledger: &mut Ledger<'_>, txid: Txid) -> Result<()> {
    let open = funds::open_payments(ledger.store)?;
    let is_pending = open.get(txid).is_some_and(|it| it.stage == Stage::Pending);
    for offer in open.iter().filter(|payment| payment.stage == Stage::Offered) {
        if offer.txid == txid || is_pending && bumped_by(&offer.transaction, &open).contains(&txid)
        {
            payments::withdraw(ledger.store, offer.txid)?;
        }
    }
    conflicts::drop_transaction(ledger, txid)
}
