//! Proof-of-work arithmetic: adding up work, and retargeting.

use bitcoin::block::Header;
use bitcoin::{CompactTarget, Target, Work};

use crate::{BlockId, Error, Params};

/// The seconds that a block is meant to take.
pub(crate) const SPACING: i64 = 600;

/// A running total of work.
#[derive(Clone, Debug)]
pub(crate) struct WorkSum {
    total: Work,
    /// The work of the last bits added: it takes a long division, and bits seldom change.
    last: Option<(CompactTarget, Work)>,
}

impl Default for WorkSum {
    fn default() -> Self {
        Self { total: Work::from_le_bytes([0; 32]), last: None }
    }
}

impl WorkSum {
    pub(crate) fn add(&mut self, bits: CompactTarget) {
        let work = match self.last {
            Some((last_bits, work)) if last_bits == bits => work,
            _ => Target::from(bits).to_work(),
        };
        self.last = Some((bits, work));
        self.total = self.total + work;
    }

    pub(crate) fn total(&self) -> Work {
        self.total
    }
}

/// Checks that a header has the work that it claims, which needs none of its ancestors.
pub(crate) fn check_claim(header: &Header, block: BlockId, params: &Params) -> Result<(), Error> {
    let target = header.target();
    // Negative and overflowing bits do not survive the round trip.
    let well_formed = target != Target::ZERO && target.to_compact_lossy() == header.bits;
    if !well_formed || target > params.pow_limit().into() {
        Err(Error::InvalidTarget(block))
    } else if !target.is_met_by(block.hash) {
        Err(Error::InsufficientWork(block))
    } else {
        Ok(())
    }
}

/// The bits that follow a period at `base` which took `span` seconds.
///
/// This is Core's `CalculateNextWorkRequired`, worked on the mantissa because a 256-bit product
/// overflows at the limits that tests mine at.
pub(crate) fn retarget(base: CompactTarget, span: i64, params: &Params) -> CompactTarget {
    /// Bytes kept below the mantissa through the division: more than the compact form can show.
    const FRACTION: usize = 8;

    let intended = i64::from(params.period()) * SPACING;
    let span = span.clamp(intended / 4, intended * 4);
    let (exponent, mantissa) = (base.to_consensus() >> 24, base.to_consensus() & 0x007f_ffff);
    let scaled =
        ((i128::from(mantissa) * i128::from(span)) << (8 * FRACTION)) / i128::from(intended);

    // Little-endian, with room for any exponent. The mantissa's three bytes lie below exponent 0.
    let mut wide = [0; 256 + size_of::<i128>()];
    wide[exponent as usize..][..size_of::<i128>()].copy_from_slice(&scaled.to_le_bytes());
    let (target, overflow) = wide[FRACTION + 3..].split_first_chunk().expect("over 32 bytes");
    let target = Target::from_le_bytes(*target);
    if overflow.iter().any(|&byte| byte != 0) || target > params.pow_limit().into() {
        params.pow_limit()
    } else {
        target.to_compact_lossy()
    }
}
