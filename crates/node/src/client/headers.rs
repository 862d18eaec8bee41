//! Reading the header chain beside the node that writes it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bitcoin::block::Header;
use bloomlight_chain::{BlockId, Chain, Params};

use super::Link;
use crate::driver::Input;
use crate::{Error, files};

/// Opening the file hashes 2,016 headers, so callers that wait for one share each look.
const REOPEN_AFTER: Duration = Duration::from_millis(20);

/// Reads headers, and has the client's own node fetch those that it skipped below the last checkpoint.
#[derive(Debug)]
pub struct HeaderReader {
    link: Arc<Link>,
    params: Params,
    /// The chain as it stood at that time.
    opened: Option<(Chain, Instant)>,
}

impl HeaderReader {
    pub(super) fn new(link: Arc<Link>, params: Params) -> Self {
        Self { link, params, opened: None }
    }

    /// The headers at `heights` of the chain that ends at `tip`, as far as that reaches. It reads a file.
    ///
    /// `None` means to ask again soon: some are being fetched, or `tip` has just been left.
    pub fn read(
        &mut self,
        heights: Range<u32>,
        tip: BlockId,
    ) -> Result<Option<Vec<Header>>, Error> {
        let heights = heights.start..heights.end.min(tip.height.saturating_add(1));
        let mut found = self.read_opened(heights.clone(), tip)?;
        let is_whole = |found: &Vec<Header>| found.len() == heights.len();
        let is_recent = self.opened.as_ref().is_some_and(|(_, at)| at.elapsed() < REOPEN_AFTER);
        if found.as_ref().is_none_or(|found| !is_whole(found) && !is_recent) {
            let path = self.link.directory.join(files::HEADERS);
            self.opened = Some((Chain::open_read_only(path, self.params.clone())?, Instant::now()));
            found = self.read_opened(heights.clone(), tip)?;
        }
        if let Some(part) = found.take_if(|found| !is_whole(found)) {
            self.link.tell_own_node(Input::HeaderWanted(heights.start + part.len() as u32));
        }
        Ok(found)
    }

    /// Those up to the first that is missing, if the chain that we have open holds `tip`.
    fn read_opened(
        &mut self,
        heights: Range<u32>,
        tip: BlockId,
    ) -> Result<Option<Vec<Header>>, Error> {
        let Some((chain, _)) = &mut self.opened else { return Ok(None) };
        let headers = if heights.is_empty() { Vec::new() } else { chain.headers(heights)? };
        Ok((chain.hash_at(tip.height)? == Some(tip.hash)).then_some(headers))
    }
}
