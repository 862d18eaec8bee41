//! BIP329 files. Whatever is accepted can be stored, and its export can be imported to the same effect.
#![no_main]

use bitcoin::Network;
use bloomlight_wallet::input::{LabelRecord, parse_labels};
use bloomlight_wallet::{Labels, Store};
use libfuzzer_sys::fuzz_target;

const NETWORK: Network = Network::Regtest;

fuzz_target!(|text: &str| {
    if let Ok(records) = parse_labels(text, NETWORK) {
        let exported = through_a_store(&records);
        // Further fields may hold numbers that round each time they are read.
        let core = |it: LabelRecord| (it.subject, it.label, it.origin, it.spendable);
        assert!(
            through_a_store(&exported).into_iter().map(core).eq(exported.into_iter().map(core))
        );
    }
});

fn through_a_store(records: &[LabelRecord]) -> Vec<LabelRecord> {
    let store = Store::in_memory(NETWORK, 0).unwrap();
    Labels::new(&store).import(records).unwrap();
    Labels::new(&store).export().unwrap()
}
