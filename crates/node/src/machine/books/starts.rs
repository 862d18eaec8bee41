//! Where scans begin.

use bloomlight_chain::Chain;
use bloomlight_wallet::{Position, Since};

use super::{Books, Progress};
use crate::Error;
use crate::machine::Now;
use crate::machine::headers::Needed;

/// How far before the tip a birthday falls that our clock puts after it, in case the clock is ahead.
const CLOCK_MARGIN_SECONDS: u32 = 2 * 60 * 60;

impl Books {
    pub(in crate::machine) fn headers_needed(&self, chain: &mut Chain) -> Result<Needed, Error> {
        let mut needed = Needed {
            from_height: self.trail.first().map_or(u32::MAX, |top| top.height),
            is_seeking_date: false,
        };
        for scan in self.scans() {
            let last_before = match scan.position {
                Position::At(block) => Some(block.height),
                Position::Before(Since { height, time }) => {
                    if let Some(time) = time.filter(|_| chain.tip().is_some()) {
                        let near_tip = chain
                            .tip_time()
                            .map_or(time, |tip| tip.saturating_sub(CLOCK_MARGIN_SECONDS));
                        needed.is_seeking_date |=
                            chain.first_height_since(time.min(near_tip))?.is_none();
                    }
                    height.map(|height| height.saturating_sub(1))
                }
            };
            needed.from_height = needed.from_height.min(last_before.unwrap_or(u32::MAX));
        }
        Ok(needed)
    }

    pub(super) fn start_scans(
        &mut self,
        chain: &mut Chain,
        has_ended: bool,
        now: Now,
    ) -> Result<(), Error> {
        let mut starts = Vec::new();
        for scan in self.scans() {
            let Position::Before(since) = scan.position else { break };
            if let Some(height) = last_height_before(since, chain, has_ended)? {
                starts.push(Progress { scan: scan.id, height, matches: Vec::new() });
            }
        }
        if starts.is_empty() {
            return Ok(());
        }
        for start in &starts {
            self.watch_set.go_back(&self.store, start.scan, start.height)?;
        }
        self.commit(starts, chain, now).map(drop)
    }
}

/// The height at which a scan from `since` stands before it starts, once the headers can tell.
fn last_height_before(
    since: Since,
    chain: &mut Chain,
    has_ended: bool,
) -> Result<Option<u32>, Error> {
    let mut first = since.height.unwrap_or(u32::MAX);
    if let Some(mut time) = since.time {
        let Some(tip_time) = chain.tip_time().filter(|_| has_ended) else { return Ok(None) };
        if time > tip_time {
            time = tip_time.saturating_sub(CLOCK_MARGIN_SECONDS);
        }
        let Some(height) = chain.first_height_since(time)? else { return Ok(None) };
        first = first.min(height);
    }
    let end = chain.tip().filter(|_| has_ended).map_or(u32::MAX, |tip| tip.height);
    let height = first.saturating_sub(1).min(end);
    if first.saturating_sub(1) > end && since.time.is_none() {
        tracing::warn!(
            "a watch starts at block {first}, but the chain ends at {end}, so no block so far is \
             scanned for it; if that height was a mistake, run `rescan --since` with the right one"
        );
    }
    Ok((chain.held_until(height) > height).then_some(height))
}
