//! How full mainnet's blocks are, which tells how long a scan of them takes.

/// Heights of mainnet, with the millions of transactions up to each.
///
/// They are rounded from Core's `chainparams.cpp`, as of various releases. Where that gives only a
/// time, the height is good to a few dozen blocks. Between two rows the blocks are taken to be
/// alike, which a month's can belie by a factor of two or three, and those of the first row's
/// years by far more.
const MAINNET: &[(u32, u64)] = &[
    (0, 0),
    (216_116, 11),
    (295_000, 37),
    (446_482, 184),
    (506_081, 295),
    (654_683, 582),
    (784_000, 821),
    (840_000, 991),
    (880_000, 1_146),
    (910_000, 1_227),
    (935_000, 1_305),
];

/// Roughly how many transactions mainnet holds up to `height`. Future blocks count as recent ones do.
pub fn mainnet_transactions(height: u32) -> u64 {
    let next = MAINNET.partition_point(|&(row, _)| row < height).clamp(1, MAINNET.len() - 1);
    let ((from, before), (to, after)) = (MAINNET[next - 1], MAINNET[next]);
    let per_block = (after - before) * 1_000_000 / u64::from(to - from);
    before * 1_000_000 + per_block * u64::from(height - from)
}
