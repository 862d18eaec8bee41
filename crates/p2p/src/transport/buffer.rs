//! The buffer in which frames are received, decrypted and decoded.

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Error;

/// The usual size: one read brings in a thousand small messages.
const CAPACITY: usize = 256 * 1024;
/// A buffer up to this size is never shrunk, or blocks between small messages would reallocate it.
const KEPT_CAPACITY: usize = 4 * CAPACITY;

/// Bytes received and not yet consumed. It outgrows [`KEPT_CAPACITY`] only while a frame needs that.
#[derive(Default)]
pub(crate) struct ReadBuffer {
    bytes: Vec<u8>,
    start: usize,
    consumed: usize,
}

impl ReadBuffer {
    pub(crate) fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Consumes and returns the next `length` bytes, if that many have arrived.
    pub(crate) fn take(&mut self, length: usize) -> Option<&mut [u8]> {
        let taken = self.bytes[self.start..].get_mut(..length)?;
        self.start += length;
        self.consumed += length;
        Some(taken)
    }

    /// How many bytes have arrived that [`Self::take_consumed`] has yet to report.
    pub(crate) fn unreported(&self) -> usize {
        self.consumed + self.unread().len()
    }

    /// How many bytes have been consumed since the last call.
    pub(crate) fn take_consumed(&mut self) -> usize {
        std::mem::take(&mut self.consumed)
    }

    /// Reads until `needed` bytes are unread, a length that the caller has checked. Cancel-safe.
    pub(crate) async fn fill(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        needed: usize,
    ) -> Result<(), Error> {
        self.bytes.drain(..std::mem::take(&mut self.start));
        // The extra room takes in the next frame's length, so two large frames share one buffer.
        let size = if needed > CAPACITY { needed + CAPACITY / 4 } else { CAPACITY };
        if size == CAPACITY && self.bytes.capacity() > KEPT_CAPACITY {
            self.bytes.shrink_to(size);
        }
        self.bytes.reserve_exact(size.saturating_sub(self.bytes.len()));
        while self.bytes.len() < needed {
            if stream.read_buf(&mut self.bytes).await? == 0 {
                return Err(Error::Closed);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn shrinks_back_after_a_large_frame() {
        let large = 3_000_000;
        let bytes: Vec<u8> = (0..large + 2 * CAPACITY).map(|index| (index % 251) as u8).collect();
        let (mut stream, mut buffer) = (&bytes[..], ReadBuffer::default());

        buffer.fill(&mut stream, large).await.unwrap();
        assert!(buffer.take(large).unwrap() == &bytes[..large]);
        buffer.fill(&mut stream, CAPACITY).await.unwrap();

        assert_eq!(buffer.bytes.capacity(), CAPACITY);
        assert!(buffer.unread() == &bytes[large..][..CAPACITY]);
    }
}
