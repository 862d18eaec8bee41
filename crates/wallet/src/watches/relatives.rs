//! Stored watches that are the same wallet as a new target, written another way.

use std::collections::{BTreeSet, HashMap};

use crate::input::spelling::{self, KeyText, Sides};
use crate::input::{Branch, NewWatch, Target};
use crate::lookahead::unusable;
use crate::{Result, Store, Watch, WatchId, db};

/// The watches of descriptors and keys, by [`spelling::wallet_name`].
pub(super) struct Relatives(HashMap<String, Vec<Watch>>);

/// A watch that stands for a new target too.
pub(super) struct Joined {
    pub(super) id: WatchId,
    /// The branches that it has to gain for that.
    pub(super) branches: Vec<Branch>,
}

impl Relatives {
    pub(super) fn load(store: &Store) -> Result<Self> {
        let mut relatives = Self(HashMap::new());
        db::watches::with_branches(store)?.into_iter().for_each(|watch| relatives.note(watch));
        Ok(relatives)
    }

    pub(super) fn note(&mut self, watch: Watch) {
        self.0.entry(spelling::wallet_name(&watch.target)).or_default().push(watch);
    }

    /// The watches that have every branch of `target`.
    pub(super) fn covering(&self, target: &str) -> impl Iterator<Item = &Watch> {
        let sides = [Sides::Whole, spelling::sides(target)];
        let family = self.0.get(&spelling::wallet_name(target)).into_iter().flatten();
        family.filter(move |watch| sides.contains(&spelling::sides(&watch.target)))
    }

    /// Finds the watch of the same wallet as `target`, and widens its target to both branches if need be.
    ///
    /// Branches under different labels are kept apart.
    pub(super) fn join(
        &mut self,
        store: &Store,
        target: &str,
        label: Option<&str>,
    ) -> Result<Option<Joined>> {
        let is_alike = |watch: &Watch| {
            spelling::sides(&watch.target) == spelling::sides(target)
                || label.zip(watch.label.as_deref()).is_none_or(|(new, old)| new == old)
        };
        if let Some(watch) = self.covering(target).find(|watch| is_alike(watch)) {
            return Ok(Some(Joined { id: watch.id, branches: Vec::new() }));
        }
        let family = self.0.get_mut(&spelling::wallet_name(target));
        let Some(half) = family.into_iter().flatten().find(|watch| is_alike(watch)) else {
            return Ok(None);
        };
        let Ok(whole) = Target::parse(&spelling::whole(&half.target), store.network()) else {
            return Ok(None);
        };
        if !db::watches::set_target(store, half.id, &whole.to_string())? {
            return Ok(None);
        }
        let has_change = spelling::sides(&half.target) == Sides::Change;
        half.target = whole.to_string();
        let branches = whole.branches().iter().filter(|it| it.is_change() != has_change);
        Ok(Some(Joined { id: half.id, branches: branches.cloned().collect() }))
    }

    /// Gives each key that `watches` name with an origin that origin, wherever it is stored.
    pub(super) fn mend_origins(self, store: &Store, watches: &[NewWatch]) -> Result<()> {
        let targets = watches.iter().filter(|watch| watch.target.script().is_none());
        let targets = Vec::from_iter(targets.map(|watch| watch.target.to_string()));
        let keys = targets.iter().flat_map(|target| spelling::keys(target));
        let origins: HashMap<_, _> =
            keys.filter(|it| it.has_origin()).map(|it| (it.key, it.origin)).collect();
        let origin_of =
            |key: KeyText<'_>| origins.get(key.key).copied().filter(|it| *it != key.origin);
        let mend = |text: &str| {
            spelling::map_keys(text, |key| {
                KeyText { origin: origin_of(key).unwrap_or(key.origin), ..key }.join()
            })
        };
        // The seed has said where its own keys come from.
        let accounts = BTreeSet::from_iter(store.accounts()?);
        for watch in self.0.into_values().flatten().filter(|watch| !accounts.contains(&watch.id)) {
            if spelling::keys(&watch.target).all(|key| origin_of(key).is_none()) {
                continue;
            }
            // Signers see only the branches, so a target that is taken or refused may stay as it is.
            if let Ok(target) = Target::parse(&mend(&watch.target), store.network()) {
                db::watches::set_target(store, watch.id, &target.to_string())?;
            }
            for stored in db::branches::of_watch(store, watch.id)? {
                let branch =
                    mend(&stored.branch.to_string()).parse().map_err(|it| unusable(&it))?;
                db::branches::set_descriptor(store, stored.id, &branch)?;
            }
        }
        Ok(())
    }
}
