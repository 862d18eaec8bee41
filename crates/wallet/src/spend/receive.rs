//! Handing out addresses, each only once and each watched before it is shown.

use bitcoin::Address;

use super::{SpendError, owners};
use crate::lookahead::DerivedScripts;
use crate::watches::rescan;
use crate::{BranchId, Derivation, Lookahead, MAX_GAP, Store, WatchId, db};

/// BIP44's gap limit: most wallets stop looking after this many unused addresses.
pub const COMMON_GAP: u32 = 20;
/// How many addresses are skipped after one that another wallet gave out. That wallet keeps to
/// [`COMMON_GAP`], and must still find ours.
const WALLET_MARGIN: u32 = COMMON_GAP / 2;
/// The least that is skipped if a shop may have given them out, since it keeps to no gap.
const SHOP_MARGIN: u32 = 500;
/// For a shop, the skip is also at least this many times its longest run of unpaid addresses.
const SHOP_FACTOR: u32 = 4;

/// An address that was never handed out or paid before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FreshAddress {
    /// The address.
    pub address: Address,
    /// The watch that it belongs to.
    pub watch: WatchId,
    /// Its index in the receiving branch.
    pub index: u32,
    /// How many addresses in a row are now unpaid, counting this one.
    pub unused: u32,
    /// How many were left out before it, since they may have been given out elsewhere.
    pub skipped: u32,
}

impl FreshAddress {
    /// Whether another wallet with the same keys might not find a payment to this address.
    pub fn is_past_common_gap(&self) -> bool {
        self.unused > COMMON_GAP
    }
}

/// Which address is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The next one.
    Next,
    /// The next one, for an invoice, which would take an earlier owner's payment for its own.
    Invoice,
    /// The one at this index.
    SkipTo(u32),
}

/// An address that is about to be handed out.
pub(crate) struct Handout {
    watch: WatchId,
    branch: Lookahead,
    purpose: Purpose,
    derived: DerivedScripts,
}

impl Handout {
    /// Derives the scripts to be watched, of which a long skip takes many, without holding the lock.
    pub(crate) fn prepare(
        store: &Store,
        watch: Option<WatchId>,
        purpose: Purpose,
    ) -> Result<Self, SpendError> {
        let watch = watch.map_or_else(|| receiving_watch(store), Ok)?;
        let (mut branch, mut derived) =
            (receiving_branch(store, watch)?, DerivedScripts::default());
        branch.used = next_to_give(store, branch.id, purpose)?.0.index + 1;
        derived.derive(&branch.branch, branch.lacking())?;
        Ok(Self { watch, branch, purpose, derived })
    }

    /// Hands it out, as part of the write that is open.
    pub(crate) fn give(
        self,
        store: &Store,
        label: Option<&str>,
    ) -> Result<FreshAddress, SpendError> {
        let Self { watch, branch, purpose, mut derived } = self;
        let is_next = !matches!(purpose, Purpose::SkipTo(_));
        // Only the chain can tell a copy how far its original went on to be paid.
        if is_next
            && db::address_use::is_copy_for(store, branch.id)?
            && (purpose == Purpose::Invoice || db::backup::is_restored(store)?)
            && !store.has_synced_here()?
        {
            return Err(SpendError::Unscanned(watch));
        }
        if is_next
            && !db::accounts::is_new(store, watch)?
            && !db::watches::was_caught_up(store, watch)?
        {
            owners::require_scanned(store, watch)?;
            db::watches::note_caught_up(store, watch)?;
        }
        let (next, skipped) = next_to_give(store, branch.id, purpose)?;
        if matches!(purpose, Purpose::SkipTo(index) if index >= branch.derived) {
            rescan::rescan_watch(store, watch, None)?;
        }
        let address = Address::from_script(&next.script()?, store.network())
            .map_err(|_| SpendError::NotRanged(watch))?;
        hand_out(store, &next, label, &mut derived)?;
        let unused = (next.index + 1).saturating_sub(branch.paid);
        db::address_use::note_addresses_given(store, branch.id, unused)?;
        Ok(FreshAddress { address, watch, index: next.index, unused, skipped })
    }
}

/// The address to give, and how many are left out for safety.
fn next_to_give(
    store: &Store,
    id: BranchId,
    purpose: Purpose,
) -> Result<(Derivation, u32), SpendError> {
    let lookahead = db::branches::lookahead(store, id)?;
    let at = |index| lookahead.at(index);
    let first =
        lookahead.used.max(db::address_use::last_pending(store, id)?.map_or(0, |index| index + 1));
    if let Purpose::SkipTo(index) = purpose {
        let least = first_unseen(store, at(lookahead.used))?.index;
        let most = least + MAX_GAP;
        if !(least..=most).contains(&index) {
            return Err(SpendError::SkipTo { least, most });
        }
        return Ok((first_unseen(store, at(index))?, 0));
    }
    // A backup may be older than a shop's first invoice, and a `receive` since then skipped too few.
    let is_copy = db::address_use::is_copy_for(store, id)?
        || purpose == Purpose::Invoice
            && db::backup::is_restored(store)?
            && !db::invoices::exist(store)?;
    let is_given_elsewhere =
        is_copy || first > 0 && !db::address_use::was_handed_out(store, &at(first - 1).script()?)?;
    // A file that was rolled back in place does not look like a copy.
    let is_shop = db::invoices::exist(store)? || is_copy && purpose == Purpose::Invoice;
    let margin = match is_given_elsewhere
        .then(|| db::address_use::longest_unpaid_run(store, id))
        .transpose()?
    {
        None => 0,
        Some(..=COMMON_GAP) if !is_shop && (!is_copy || store.has_synced_here()?) => WALLET_MARGIN,
        Some(run) => SHOP_MARGIN.max(run.saturating_mul(SHOP_FACTOR)),
    };
    // Beyond the look-ahead, nothing says that an address is unpaid.
    let margin = margin.min(lookahead.due().saturating_sub(first + 1));
    Ok((first_unseen(store, at(first + margin))?, margin))
}

fn receiving_watch(store: &Store) -> Result<WatchId, SpendError> {
    if let Some(main) = store.accounts()?.first() {
        return Ok(*main);
    }
    match db::branches::some_receiving_watches(store)?[..] {
        [] => Err(SpendError::NoWallet),
        [watch] => Ok(watch),
        _ => Err(SpendError::ChooseWatch),
    }
}

fn receiving_branch(store: &Store, watch: WatchId) -> Result<Lookahead, SpendError> {
    let mut branches = owners::branches_of(store, watch)?;
    branches.retain(|stored| !stored.is_change && stored.branch.is_ranged());
    let first = branches.first().ok_or(SpendError::NotRanged(watch))?;
    if branches.iter().any(|other| other.script_type() != first.script_type()) {
        return Err(SpendError::UnknownScriptType(watch));
    }
    Ok(branches.swap_remove(0))
}

/// The next script of a branch that nobody has seen; an unranged branch has only its one.
pub(super) fn next_unused(store: &Store, on: &Lookahead) -> Result<Derivation, SpendError> {
    if on.branch.is_ranged() { first_unseen(store, on.at(on.used)) } else { Ok(on.at(0)) }
}

/// An overlapping or removed watch may have gone further than this branch knows.
fn first_unseen(store: &Store, mut next: Derivation) -> Result<Derivation, SpendError> {
    while db::address_use::is_used(store, &next.script()?)? {
        next.index += 1;
    }
    Ok(next)
}

/// Notes that a script was handed out, and watches far enough beyond it.
pub(crate) fn hand_out(
    store: &Store,
    given: &Derivation,
    label: Option<&str>,
    derived: &mut DerivedScripts,
) -> Result<(), SpendError> {
    db::address_use::note_handed_out(store, &given.script()?, label)?;
    let mut lookahead = db::branches::lookahead(store, given.branch_id)?;
    lookahead.used = lookahead.used.max(given.index + 1);
    let scripts = lookahead.top_up(derived)?;
    Ok(db::branches::save_lookahead(store, &lookahead, &scripts)?)
}
