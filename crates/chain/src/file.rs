//! The header file: one 80-byte record a height, at that height's offset.
//!
//! A record is a header with its own hash in place of its parent's, which is in the record before.
//! So every byte is covered by a hash, the newest record's too, and the file may end after any
//! record. Heights never written are holes, which read as zeros and so as damage. Genesis and its
//! hash come from the parameters, and its record stays empty.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bitcoin::BlockHash;
use bitcoin::block::Header;
use bitcoin::consensus::{Encodable, deserialize};
use bitcoin::hashes::Hash;

use crate::rules::Hashed;
use crate::{FULL_BATCH, Params, StoreError};

const RECORD: usize = Header::SIZE;
/// Where a header has its parent's hash, and a record its own.
const HASH: Range<usize> = 4..36;

/// Bytes that behave like a file.
trait Medium: Read + Write + Seek + Send + Sync {
    fn cut(&mut self, len: u64) -> io::Result<()>;
}

impl Medium for File {
    fn cut(&mut self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }
}

impl Medium for Cursor<Vec<u8>> {
    fn cut(&mut self, len: u64) -> io::Result<()> {
        self.get_mut().truncate(len as usize);
        Ok(())
    }
}

pub(crate) struct HeaderFile {
    medium: Box<dyn Medium>,
    path: PathBuf,
    writable: bool,
}

impl HeaderFile {
    pub(crate) fn open(path: &Path, writable: bool) -> Result<Self, StoreError> {
        let opened = File::options().read(true).write(writable).create(writable).open(path);
        let path = path.to_owned();
        match opened {
            Ok(file) => Ok(Self { medium: Box::new(file), path, writable }),
            Err(error) if !writable && error.kind() == io::ErrorKind::NotFound => {
                Ok(Self { writable, ..Self::in_memory() })
            }
            Err(source) => Err(StoreError::Io { path, source }),
        }
    }

    pub(crate) fn in_memory() -> Self {
        Self { medium: Box::new(Cursor::new(Vec::new())), path: PathBuf::new(), writable: true }
    }

    pub(crate) fn check_writable(&self) -> Result<(), StoreError> {
        if self.writable { Ok(()) } else { Err(StoreError::ReadOnly) }
    }

    /// The first height past the end of the file.
    pub(crate) fn end(&mut self) -> Result<u32, StoreError> {
        let len = self.attempt(|medium| medium.seek(SeekFrom::End(0)))?;
        Ok(u32::try_from(len / RECORD as u64).unwrap_or(u32::MAX))
    }

    /// The headers at `heights`, up to the first that fails its hash or a checkpoint.
    pub(crate) fn read(
        &mut self,
        heights: Range<u32>,
        params: &Params,
    ) -> Result<Vec<Hashed>, StoreError> {
        let mut run = Vec::with_capacity(heights.len());
        if heights.contains(&0) {
            run.push(Hashed { header: params.genesis_header(), hash: params.genesis().hash });
        }
        let start = heights.start.max(1);
        if start >= heights.end {
            return Ok(run);
        }

        let len = offset(heights.end) - offset(start - 1);
        let mut bytes = Vec::with_capacity(len as usize);
        self.attempt(|medium| {
            medium.seek(SeekFrom::Start(offset(start - 1)))?;
            medium.take(len).read_to_end(&mut bytes)
        })?;
        let Some((before, records)) = bytes.as_chunks::<RECORD>().0.split_first() else {
            return Ok(run);
        };

        let mut parent = params.checkpoint_at(start - 1).unwrap_or_else(|| own_hash(before));
        for (height, record) in (start..).zip(records) {
            let next = decode(record, parent)
                .filter(|next| params.checkpoint_at(height).is_none_or(|hash| hash == next.hash));
            let Some(next) = next else { break };
            parent = next.hash;
            run.push(next);
        }
        Ok(run)
    }

    /// Stores `run` from height `start` upwards.
    pub(crate) fn write(&mut self, start: u32, run: &[Hashed]) -> Result<(), StoreError> {
        self.check_writable()?;
        self.attempt(|medium| {
            medium.seek(SeekFrom::Start(offset(start)))?;
            run.chunks(FULL_BATCH).try_for_each(|batch| {
                medium.write_all(batch.iter().map(encode).collect::<Vec<_>>().as_flattened())
            })
        })
    }

    /// Zeroes the record at `height`, unless the file is read-only.
    pub(crate) fn erase(&mut self, height: u32) -> Result<(), StoreError> {
        if !self.writable || height >= self.end()? {
            return Ok(());
        }
        self.attempt(|medium| {
            medium.seek(SeekFrom::Start(offset(height)))?;
            medium.write_all(&[0; RECORD])
        })
    }

    /// Drops the records from `height` upwards, unless the file is read-only.
    pub(crate) fn cut(&mut self, height: u32) -> Result<(), StoreError> {
        if !self.writable || height >= self.end()? {
            return Ok(());
        }
        self.attempt(|medium| medium.cut(offset(height)))
    }

    fn attempt<T>(
        &mut self,
        operation: impl FnOnce(&mut Box<dyn Medium>) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        operation(&mut self.medium)
            .map_err(|source| StoreError::Io { path: self.path.clone(), source })
    }
}

fn offset(height: u32) -> u64 {
    u64::from(height) * RECORD as u64
}

fn own_hash(record: &[u8; RECORD]) -> BlockHash {
    BlockHash::from_slice(&record[HASH]).expect("the field is as long as a hash")
}

fn encode(&Hashed { header, hash }: &Hashed) -> [u8; RECORD] {
    let mut record = [0; RECORD];
    Header { prev_blockhash: hash, ..header }
        .consensus_encode(&mut record.as_mut_slice())
        .expect("a record is as long as a header");
    record
}

fn decode(record: &[u8; RECORD], parent: BlockHash) -> Option<Hashed> {
    let stored: Header = deserialize(record).ok()?;
    let decoded = Hashed::new(Header { prev_blockhash: parent, ..stored });
    (decoded.hash == stored.prev_blockhash).then_some(decoded)
}
