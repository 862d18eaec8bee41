//! Fetching the headers between two checkpoints.
//!
//! The checkpoint at its end vouches for a whole stretch, so stretches need no context and can be
//! fetched in any order, from any peers at once.

use bitcoin::block::Header;

use crate::rules::Hashed;
use crate::{BlockId, Chain, Error, FULL_BATCH, HeaderRequest, pow};

/// The headers above one checkpoint, up to and including the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stretch {
    /// The checkpoint below the first header.
    pub after: BlockId,
    /// The checkpoint that is the last header.
    pub end: BlockId,
}

/// What a reply did for a [`StretchDownload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StretchProgress {
    /// Send the download's next request.
    More,
    /// The stretch is held.
    Complete,
    /// The peer lacks the stretch, which is no fault.
    Unavailable,
}

/// A stretch on its way from one peer. Its headers wait here until the checkpoint vouches for them.
#[derive(Debug)]
pub struct StretchDownload {
    stretch: Stretch,
    received: Vec<Hashed>,
}

impl StretchDownload {
    /// Starts on one of [`Chain::missing_stretches`].
    pub fn new(stretch: Stretch) -> Self {
        Self { stretch, received: Vec::new() }
    }

    /// The stretch that is being fetched.
    pub fn stretch(&self) -> Stretch {
        self.stretch
    }

    /// What to ask the peer for next.
    pub fn request(&self) -> HeaderRequest {
        HeaderRequest { locator: vec![self.last().hash], stop: Some(self.stretch.end.hash) }
    }

    /// See [`Chain::accept_stretch`].
    pub(crate) fn accept(
        &mut self,
        chain: &mut Chain,
        headers: &[Header],
    ) -> Result<StretchProgress, Error> {
        let progress = self.extend(chain, headers);
        if !matches!(progress, Ok(StretchProgress::More)) {
            self.received = Vec::new();
        }
        progress
    }

    fn extend(&mut self, chain: &mut Chain, headers: &[Header]) -> Result<StretchProgress, Error> {
        let stretch = self.stretch;
        let Some(position) = chain.params().stretches().position(|known| known == stretch) else {
            return Err(Error::UnknownStretch(stretch));
        };
        let mut last = self.last();
        let wanted = (stretch.end.height - last.height) as usize;
        if headers.len() < wanted.min(FULL_BATCH) || headers[0].prev_blockhash != last.hash {
            return Ok(StretchProgress::Unavailable);
        }

        self.received.reserve_exact(wanted);
        for &header in headers.iter().take(wanted) {
            let next = Hashed::new(header);
            last = next.id_after(last)?;
            pow::check_claim(&header, last, chain.params())?;
            self.received.push(next);
        }
        if last.height < stretch.end.height {
            Ok(StretchProgress::More)
        } else if last == stretch.end {
            chain.hold_stretch(position + 1, &self.received)?;
            Ok(StretchProgress::Complete)
        } else {
            Err(Error::OtherChain(last))
        }
    }

    fn last(&self) -> BlockId {
        let Stretch { after, .. } = self.stretch;
        let hash = self.received.last().map_or(after.hash, |last| last.hash);
        BlockId { height: after.height + self.received.len() as u32, hash }
    }
}
