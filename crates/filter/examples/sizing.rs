//! Sizes a Bloom filter, fills it, and compares the expected false-positive rate with a measured one.
//!
//! `cargo run -p bloomlight-filter --example sizing -- [ELEMENTS] [RATE]`

use std::error::Error;

use bloomlight_filter::{BloomFilter, FalsePositiveRate, Shape, Update};

const PROBES: u32 = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let elements: u32 = arguments.next().map_or(Ok(1_000), |text| text.parse())?;
    let rate = arguments.next().map_or(Ok(FalsePositiveRate::default()), |text| text.parse())?;

    let shape = Shape::optimal(elements as usize, rate);
    let mut filter = BloomFilter::new(shape, 0, Update::None);
    for index in 0..elements {
        filter.insert(format!("watched {index}").as_bytes())?;
    }
    let false_positives =
        (0..PROBES).filter(|index| filter.contains(format!("other {index}").as_bytes())).count();

    println!("{} bytes, {} hash functions", shape.bytes(), shape.hash_functions());
    println!("fill      {:.1}%", 100.0 * filter.fill());
    println!("wanted    {:.6}", rate.get());
    println!("expected  {:.6}", shape.expected_rate(elements as usize));
    println!("measured  {:.6}", false_positives as f64 / f64::from(PROBES));
    Ok(())
}
