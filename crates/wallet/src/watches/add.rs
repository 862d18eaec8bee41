//! Adding watches, within the limits on what a store holds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use super::relatives::Relatives;
use super::rescan::NewScans;
use super::{WatchError, rescan};
use crate::db::watches::{NewRow, WatchState};
use crate::input::{Birthday, Branch, NewWatch, Target, spelling};
use crate::lookahead::{BranchId, DEFAULT_GAP, DerivedScripts, Lookahead};
use crate::scans::Since;
use crate::{Ledger, Result, Store, Watch, WatchId, db};

/// The most scripts that watches may be added up to.
pub const MAX_SCRIPTS: u64 = 250_000;
/// The longest look-ahead.
pub const MAX_GAP: u32 = 100_000;
/// Extra look-ahead, divided among the receiving branches of a call that gives no gap. It finds the
/// payments beyond a shop's run of unpaid orders, costs a tenth of a second, and fits in the same filter.
const SPARE_LOOKAHEAD: u32 = 2_000;
/// The longest label.
pub const MAX_LABEL_BYTES: usize = 500;

/// What applies to all watches of one call.
#[derive(Clone, Debug, Default)]
pub struct AddOptions {
    /// Where their history starts. Without it, the whole chain is scanned.
    pub since: Option<Birthday>,
    /// The look-ahead per branch; at least [`DEFAULT_GAP`] if absent.
    pub gap: Option<u32>,
    /// For the watches that bring no label of their own.
    pub label: Option<String>,
}

/// The outcome for one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Added {
    /// Its watch.
    pub id: WatchId,
    /// False if it was watched already. The second branch of a wallet is new, but joins the watch of the first.
    pub is_new: bool,
}

pub(crate) fn add_watches(
    store: &Store,
    watches: &[NewWatch],
    options: &AddOptions,
    now: u64,
) -> Result<Vec<Added>, WatchError> {
    let mut derived = DerivedScripts::default();
    loop {
        let attempt = store.write(now, |ledger| {
            let (batch, added) = Batch::gather(ledger, watches, options)?;
            let lacking = batch.lacking(&derived);
            if !lacking.is_empty() {
                return Err(Rollback::Lacking(lacking));
            }
            batch.finish(&mut derived)?;
            Ok(added)
        });
        match attempt {
            Ok(added) => return Ok(added),
            Err(Rollback::Failed(error)) => return Err(error),
            Err(Rollback::Lacking(lacking)) => {
                for (branch, indexes) in lacking {
                    derived.derive(&branch, indexes)?;
                }
            }
        }
    }
}

/// Why a write was rolled back.
enum Rollback {
    Lacking(Vec<(Arc<Branch>, Range<u32>)>),
    Failed(WatchError),
}

impl<E: Into<WatchError>> From<E> for Rollback {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// As [`add_watches`], but as part of a write, which it holds up while it derives.
pub(crate) fn add_in_write(
    ledger: &mut Ledger<'_>,
    watches: &[NewWatch],
    options: &AddOptions,
) -> Result<Vec<Added>, WatchError> {
    let (batch, added) = Batch::gather(ledger, watches, options)?;
    batch.finish(&mut DerivedScripts::default())?;
    Ok(added)
}

/// Adds an account in the course of a scan, which the limit on scripts must not stop.
pub(super) fn add_discovered(
    ledger: &Ledger<'_>,
    account: &NewWatch,
    options: &AddOptions,
    since: Since,
) -> Result<WatchId, WatchError> {
    let mut batch = Batch::new(ledger, &[], options)?;
    let added = batch.add(account, Some(since))?;
    batch.mend_origins(std::slice::from_ref(account))?;
    batch.finish(&mut DerivedScripts::default())?;
    Ok(added.id)
}

pub(crate) fn watch_for_payment(
    ledger: &mut Ledger<'_>,
    address: &Target,
    since: Option<Birthday>,
) -> Result<(), WatchError> {
    let store = ledger.store;
    let Some(script) = address.script() else { return Ok(()) };
    let is_watched = store.is_watched(script)?;
    // An address that was handed out here has no past, however early `since` is.
    if is_watched && db::address_use::was_handed_out(store, script)? {
        return Ok(());
    }
    let target = address.to_string();
    let existing = db::watches::state_of_target(store, &target)?;
    let was_partial = existing.as_ref().is_some_and(|watch| watch.is_partial);
    let is_provisional = existing.is_none_or(|watch| watch.is_provisional);
    let mut is_new = false;
    if !is_watched || since.is_some() {
        let since = since.unwrap_or(Birthday::Time(ledger.now as u32).with_margin());
        let options = AddOptions { since: Some(since), ..AddOptions::default() };
        is_new = add_in_write(ledger, &[address.clone().into()], &options)?[0].is_new;
    }
    if db::watches::set_partial(store, &target, is_provisional)? && !is_new && !was_partial {
        db::scans::request_reload(ledger.store)?;
    }
    Ok(())
}

/// The watches of one call. Their scripts are counted before any is derived, so a refusal is quick.
struct Batch<'a> {
    ledger: &'a Ledger<'a>,
    options: &'a AddOptions,
    /// A height that the chain is known to have reached.
    known_height: u32,
    /// The look-ahead of new receiving branches, if it is wider than their watch's.
    wide_gap: u32,
    scans: NewScans,
    /// Loaded once a descriptor or key is added.
    relatives: Option<Relatives>,
    /// The branches whose scripts are yet to be derived.
    growing: BTreeMap<BranchId, Lookahead>,
    new_scripts: u64,
    needs_reload: bool,
}

impl<'a> Batch<'a> {
    fn new(
        ledger: &'a Ledger<'a>,
        watches: &[NewWatch],
        options: &'a AddOptions,
    ) -> Result<Self, WatchError> {
        if options.gap.is_some_and(|gap| !(1..=MAX_GAP).contains(&gap)) {
            return Err(WatchError::Gap);
        }
        let branches = watches.iter().flat_map(|watch| watch.target.branches());
        let receiving = branches.filter(|branch| branch.is_ranged() && !branch.is_change()).count();
        let spare = SPARE_LOOKAHEAD / (receiving as u32).max(1);
        Ok(Self {
            wide_gap: options.gap.unwrap_or(DEFAULT_GAP + spare),
            ledger,
            options,
            known_height: db::wallet::known_tip(ledger.store)?,
            scans: NewScans::default(),
            relatives: None,
            growing: BTreeMap::new(),
            new_scripts: 0,
            needs_reload: false,
        })
    }

    /// Stores all but the derived scripts of `watches`, unless they pass a limit.
    fn gather(
        ledger: &'a Ledger<'a>,
        watches: &[NewWatch],
        options: &'a AddOptions,
    ) -> Result<(Self, Vec<Added>), WatchError> {
        let mut batch = Self::new(ledger, watches, options)?;
        let add = |watch: &NewWatch| batch.add(watch, options.since.map(Since::from));
        let added = watches.iter().map(add).collect::<Result<_, _>>()?;
        batch.mend_origins(watches)?;
        if batch.new_scripts > 0 {
            batch.check_room()?;
        }
        Ok((batch, added))
    }

    fn add(&mut self, watch: &NewWatch, since: Option<Since>) -> Result<Added, WatchError> {
        let store = self.ledger.store;
        let label = checked_label(watch.label.as_deref().or(self.options.label.as_deref()))?;
        let target = watch.target.to_string();
        if watch.target.script().is_none() && self.relatives.is_none() {
            self.relatives = Some(Relatives::load(store)?);
        }
        let (mut existing, mut is_new) = (db::watches::state_of_target(store, &target)?, false);
        if let (None, None, Some(relatives)) =
            (&existing, watch.target.script(), &mut self.relatives)
            && let Some(joined) = relatives.join(store, &target, label)?
        {
            self.insert_branches(joined.id, &joined.branches)?;
            (existing, is_new) =
                (db::watches::state(store, joined.id)?, !joined.branches.is_empty());
        }
        let added = match existing {
            Some(existing) => {
                self.update(&existing, watch, label, since, is_new)?;
                Added { id: existing.id, is_new }
            }
            None => Added { id: self.insert(watch, target, label, since)?, is_new: true },
        };
        if self.new_scripts > MAX_SCRIPTS {
            return Err(WatchError::TooManyScripts(self.new_scripts));
        }
        Ok(added)
    }

    fn mend_origins(&mut self, watches: &[NewWatch]) -> Result<()> {
        self.relatives.take().map_or(Ok(()), |it| it.mend_origins(self.ledger.store, watches))
    }

    fn insert(
        &mut self,
        watch: &NewWatch,
        target: String,
        label: Option<&str>,
        since: Option<Since>,
    ) -> Result<WatchId> {
        let store = self.ledger.store;
        let birthday = since.unwrap_or(Birthday::default().into());
        let scan = self.scans.starting(birthday, store)?;
        let gap = self.options.gap.unwrap_or(DEFAULT_GAP);
        let (now, history_height) = (self.ledger.now, self.known_height);
        let row = NewRow { target: &target, label, gap, birthday, now, scan, history_height };
        let id = db::watches::insert(store, &row)?;
        if let Some(script) = watch.target.script() {
            db::scripts::insert_fixed(store, id, script)?;
            self.new_scripts += 1;
        } else {
            self.insert_branches(id, watch.target.branches())?;
            self.grow(id, watch)?;
            if let Some(relatives) = &mut self.relatives {
                let label = label.map(str::to_owned);
                relatives.note(Watch { id, target, label, scanned_height: None });
            }
        }
        Ok(id)
    }

    fn insert_branches(&self, watch: WatchId, branches: &[Branch]) -> Result<()> {
        branches.iter().try_for_each(|branch| {
            let wide_gap = if branch.is_change() { 0 } else { self.wide_gap };
            db::branches::insert(self.ledger.store, watch, branch, wide_gap)
        })
    }

    /// Applies a repeat, and scans again if it reaches further back or further ahead.
    fn update(
        &mut self,
        existing: &WatchState,
        watch: &NewWatch,
        label: Option<&str>,
        since: Option<Since>,
        has_new_branch: bool,
    ) -> Result<()> {
        let store = self.ledger.store;
        if let Some(label) = label {
            db::watches::set_label(store, existing.id, label)?;
        }
        if existing.is_partial {
            db::watches::clear_partial(store, existing.id)?;
        }
        let is_undated = existing.is_provisional || has_new_branch;
        let since = since.or(is_undated.then(|| Birthday::default().into()));
        let mut is_wider = has_new_branch;
        if watch.target.script().is_none() {
            if let Some(gap) = self.options.gap.filter(|&gap| gap > existing.gap) {
                db::watches::set_gap(store, existing.id, gap)?;
                is_wider = true;
            }
            is_wider |= self.grow(existing.id, watch)?;
        }
        let since = since.unwrap_or(existing.birthday).earliest(existing.birthday);
        if is_wider || since != existing.birthday {
            rescan::restart_from(self.ledger.store, existing, since, &mut self.scans)?;
            self.needs_reload = true;
        }
        Ok(())
    }

    /// Counts what the branches of `id` lack, once those that `watch` names are used and watched as far as it
    /// says. Returns whether any was not yet.
    fn grow(&mut self, id: WatchId, watch: &NewWatch) -> Result<bool> {
        let store = self.ledger.store;
        let name = |branch: &Branch| spelling::without_origins(&branch.to_string());
        let says_how_far = watch.min_index > 0 || watch.range_end.is_some();
        let named =
            Vec::from_iter(watch.target.branches().iter().filter(|_| says_how_far).map(name));
        let mut has_grown = false;
        for stored in db::branches::of_watch(store, id)? {
            let (counted, lookahead) = match self.growing.entry(stored.id) {
                Entry::Occupied(loaded) => (loaded.get().lacking().len(), loaded.into_mut()),
                Entry::Vacant(slot) => (0, slot.insert(stored)),
            };
            if says_how_far && named.contains(&name(&lookahead.branch)) {
                has_grown |= watch.min_index > lookahead.used;
                lookahead.used = lookahead.used.max(watch.min_index);
                let is_beyond = |end: &u32| *end >= lookahead.due() && lookahead.branch.is_ranged();
                if let Some(end) = watch.range_end.filter(is_beyond) {
                    lookahead.gap = (end - lookahead.used).saturating_add(1);
                    db::branches::set_wide_gap(store, lookahead.id, lookahead.gap)?;
                    has_grown = true;
                }
            }
            self.new_scripts += lookahead.lacking().len().saturating_sub(counted) as u64;
        }
        Ok(has_grown)
    }

    /// The scripts that are needed, and that `derived` does not have.
    fn lacking(&self, derived: &DerivedScripts) -> Vec<(Arc<Branch>, Range<u32>)> {
        let needs = self.growing.values().map(|it| (Arc::clone(&it.branch), it.lacking()));
        needs.filter(|(branch, indexes)| !derived.has(branch, indexes)).collect()
    }

    fn finish(mut self, derived: &mut DerivedScripts) -> Result<(), WatchError> {
        let store = self.ledger.store;
        for lookahead in self.growing.values_mut() {
            // A watch that is added again must reach every address that it gave, paid or not.
            loop {
                let scripts = lookahead.top_up(derived)?;
                db::branches::save_lookahead(store, lookahead, &scripts)?;
                let given = db::address_use::last_handed_out(store, lookahead.id, lookahead.used)?;
                let Some(given) = given else { break };
                lookahead.used = given + 1;
            }
        }
        if self.needs_reload {
            db::scans::request_reload(self.ledger.store)?;
        }
        Ok(())
    }

    /// Refuses if the scripts that are stored and those yet to be derived pass the limit.
    fn check_room(&self) -> Result<(), WatchError> {
        let lacking: u64 = self.growing.values().map(|it| it.lacking().len() as u64).sum();
        let store = self.ledger.store;
        // The highest id bounds the count, and takes no pass over the table.
        if db::scripts::highest_id(store)? + lacking <= MAX_SCRIPTS {
            return Ok(());
        }
        match db::scripts::count(store)? + lacking {
            ..=MAX_SCRIPTS => Ok(()),
            scripts => Err(WatchError::TooManyScripts(scripts)),
        }
    }
}

/// A label as it is stored: within the limit, and absent if empty.
pub(crate) fn checked_label(label: Option<&str>) -> Result<Option<&str>, WatchError> {
    match label {
        Some(label) if label.len() > MAX_LABEL_BYTES => Err(WatchError::LabelTooLong),
        label => Ok(label.filter(|label| !label.is_empty())),
    }
}
