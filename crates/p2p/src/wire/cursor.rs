//! Reading a payload in place, never past its end and never trusting a count.

use bitcoin::consensus::{Decodable, deserialize_partial};

use super::Command;
use crate::Error;

/// The unread part of one message's payload.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    command: Command,
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(command: Command, payload: &'a [u8]) -> Self {
        Self { command, rest: payload }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(crate) fn malformed(&self, reason: &'static str) -> Error {
        Error::Malformed { what: self.command.into(), reason }
    }

    pub(crate) fn misencoded(&self) -> Error {
        self.malformed("a field is cut short or wrongly encoded")
    }

    pub(crate) fn check_size(&self, size: u64, limit: usize) -> Result<usize, Error> {
        Error::check_size(self.command.into(), size, limit)
    }

    pub(crate) fn finish(&self) -> Result<(), Error> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.malformed("bytes follow its end")) }
    }

    fn truncated(&self) -> Error {
        self.malformed("it ends too soon")
    }

    pub(crate) fn bytes(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..length).ok_or_else(|| self.truncated())
    }

    /// Uses the `bitcoin` crate's decoder, which allocates for whatever counts it reads: check
    /// those first.
    pub(crate) fn decode<T: Decodable>(&mut self) -> Result<T, Error> {
        let (value, length) = deserialize_partial(self.rest).map_err(|_| self.misencoded())?;
        self.bytes(length)?;
        Ok(value)
    }

    pub(crate) fn compact_size(&mut self) -> Result<u64, Error> {
        self.decode().map(|bitcoin::VarInt(value)| value)
    }

    /// Reads a count of at most `limit` items, which must fit the rest at `item_bytes` each.
    pub(crate) fn count(&mut self, limit: usize, item_bytes: usize) -> Result<usize, Error> {
        let count = self.compact_size().and_then(|count| self.check_size(count, limit))?;
        if count > self.rest.len() / item_bytes {
            return Err(self.truncated());
        }
        Ok(count)
    }

    /// Reads a length of at most `limit`, and that many bytes.
    pub(crate) fn prefixed_bytes(&mut self, limit: usize) -> Result<&'a [u8], Error> {
        let length = self.count(limit, 1)?;
        self.bytes(length)
    }

    /// Reads a [count](Self::count), and that many items.
    pub(crate) fn list<T>(
        &mut self,
        limit: usize,
        item_bytes: usize,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let count = self.count(limit, item_bytes)?;
        (0..count).map(|_| item(self)).collect()
    }
}
