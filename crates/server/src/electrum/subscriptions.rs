//! What one client has subscribed to, and what it was last told.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use bloomlight_node::chain::BlockId;
use bloomlight_node::wallet::{Revision, StoreError};
use serde_json::{Value, json};

use super::call::{SCRIPT_METHOD, TIP_METHOD};
use super::history::{Digest, ScriptHash};
use super::view::View;
use super::{Failure, rpc};

#[derive(Default)]
pub(super) struct Subscriptions {
    tip: Option<BlockId>,
    scripts: HashMap<ScriptHash, Digest>,
    /// Those of `scripts` whose history may have changed since the client was told.
    doubtful: BTreeSet<ScriptHash>,
    /// The state of the ledger up to which `doubtful` reaches.
    revision: Option<Revision>,
}

impl Subscriptions {
    pub(super) fn is_empty(&self) -> bool {
        self.tip.is_none() && self.scripts.is_empty()
    }

    pub(super) fn add_tip(&mut self, view: &mut View<'_>) -> Result<Value, Failure> {
        let tip = view.tip()?;
        let hex = view.header(tip.height)?;
        self.tip = Some(tip);
        Ok(json!({"height": tip.height, "hex": hex}))
    }

    pub(super) fn add(
        &mut self,
        script: ScriptHash,
        view: &View<'_>,
        limit: usize,
    ) -> Result<Value, Failure> {
        if self.scripts.len() >= limit && !self.scripts.contains_key(&script) {
            return Err(Failure::TooManySubscriptions(limit));
        }
        let digest = view.history(script)?.digest();
        self.scripts.insert(script, digest);
        Ok(json!(digest))
    }

    pub(super) fn remove(&mut self, script: ScriptHash) -> bool {
        self.doubtful.remove(&script);
        self.scripts.remove(&script).is_some()
    }

    /// Notes what has changed. Every round begins with this.
    pub(super) fn follow(&mut self, view: &View<'_>) -> Result<(), StoreError> {
        let revision = view.revision()?;
        let former = self.revision.replace(revision);
        let Some(former) = former.filter(|&it| it != revision && !self.scripts.is_empty()) else {
            return Ok(());
        };
        match view.changed_since(former)? {
            Some(changed) => {
                self.doubtful.extend(changed.iter().filter(|it| self.scripts.contains_key(it)));
            }
            None => self.doubtful.extend(self.scripts.keys()),
        }
        Ok(())
    }

    /// Tells the client what is new, for about as long as `time`. Returns whether more are to be
    /// looked at, and fails if some subscription cannot be brought up to date.
    pub(super) fn notify(
        &mut self,
        view: &mut View<'_>,
        time: Duration,
        mut send: impl FnMut(&str),
    ) -> Result<bool, Failure> {
        if self.is_empty() {
            return Ok(false);
        }
        // Until the network's tip is scanned, even a script that seems unchanged may be out of date.
        if !self.scripts.is_empty() {
            view.require_tip_scanned()?;
        }
        let tip = view.tip()?;
        if self.tip.is_some_and(|told| told != tip) {
            send(&rpc::notification(TIP_METHOD, &[self.add_tip(view)?]));
        }
        let start = Instant::now();
        while let Some(&script) = self.doubtful.first() {
            let digest = view.history(script)?.digest();
            self.doubtful.remove(&script);
            if self.scripts.insert(script, digest) != Some(digest) {
                send(&rpc::notification(SCRIPT_METHOD, &[json!(script), json!(digest)]));
            }
            if start.elapsed() >= time {
                break;
            }
        }
        Ok(!self.doubtful.is_empty())
    }
}
