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

    fn last(&self) -> BlockId {
        let Stretch { after, .. } = self.stretch;
        let hash = self.received.last().map_or(after.hash, |last| last.hash);
        BlockId { height: after.height + self.received.len() as u32, hash }
    }
}

impl Chain {
    /// The stretches not held that end at or above `from_height`, in ascending order.
    ///
    /// The newest is among them whenever it is missing, since the tail cannot start without it.
    pub fn missing_stretches(
        &self,
        from_height: u32,
    ) -> impl DoubleEndedIterator<Item = Stretch> + use<> {
        let from_height = from_height.min(self.first_needed());
        let is_missing = |stretch: &Stretch| {
            let end = stretch.end.height;
            end >= from_height && self.held_until(end) == end
        };
        // Collected, so that the caller can change the chain while going through them.
        self.params.stretches().filter(is_missing).collect::<Vec<_>>().into_iter()
    }

    /// Takes the reply to [`StretchDownload::request`].
    ///
    /// After anything but [`StretchProgress::More`] the download is back at its start, so no peer
    /// is ever asked to continue another's unproved headers.
    pub fn accept_stretch(
        &mut self,
        download: &mut StretchDownload,
        headers: &[Header],
    ) -> Result<StretchProgress, Error> {
        let progress = self.continue_stretch(download, headers);
        if !matches!(progress, Ok(StretchProgress::More)) {
            download.received = Vec::new();
        }
        progress
    }

    fn continue_stretch(
        &mut self,
        download: &mut StretchDownload,
        headers: &[Header],
    ) -> Result<StretchProgress, Error> {
        let stretch = download.stretch;
        let Some(position) = self.params.stretches().position(|known| known == stretch) else {
            return Err(Error::UnknownStretch(stretch));
        };
        let mut last = download.last();
        let wanted = (stretch.end.height - last.height) as usize;
        if headers.len() < wanted.min(FULL_BATCH) || headers[0].prev_blockhash != last.hash {
            return Ok(StretchProgress::Unavailable);
        }

        download.received.reserve_exact(wanted);
        for &header in headers.iter().take(wanted) {
            let next = Hashed::new(header);
            last = next.id_after(last)?;
            pow::check_claim(&header, last, &self.params)?;
            download.received.push(next);
        }
        if last.height < stretch.end.height {
            Ok(StretchProgress::More)
        } else if last == stretch.end {
            self.hold_stretch(position + 1, &download.received)?;
            Ok(StretchProgress::Complete)
        } else {
            Err(Error::OtherChain(last))
        }
    }
}
