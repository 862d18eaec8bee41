//! Reading a long list in parts.

use bitcoin::Txid;

/// A part of a list whose entries are named by `K`. The default is all of it.
#[derive(Clone, Copy, Debug)]
pub struct Page<K = Txid> {
    /// Start after this entry, the last of the page before. One that has no place in the list gives
    /// [`StoreError::UnknownCursor`](crate::StoreError::UnknownCursor), so an empty page is the end.
    pub after: Option<K>,
    /// The most entries to return.
    pub limit: Option<u32>,
}

impl<K> Page<K> {
    pub(super) fn size(&self) -> usize {
        self.limit.map_or(usize::MAX, |limit| limit as usize)
    }
}

impl<K> Default for Page<K> {
    fn default() -> Self {
        Self { after: None, limit: None }
    }
}
